//! Stops calling a service that is failing, and probes it until it recovers.
//!
//! ```
//! use seawall::{Rejection, breaker::State, prelude::*};
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let breaker = Breaker::builder().consecutive_failures(2).build()?;
//! let service = breaker.layer(service_fn(async |()| Err::<(), BoxError>("down".into())));
//!
//! for _ in 0..2 {
//!     service.clone().oneshot(()).await.unwrap_err();
//! }
//! assert_eq!(breaker.handle().state(), State::Open);
//! let refused = service.oneshot(()).await.unwrap_err();
//! assert!(matches!(refused.downcast_ref(), Some(Rejection::CircuitOpen { .. })));
//! # Ok(()) }
//! ```
//!
//! # With no settings
//!
//! It opens only when nothing succeeds: after 10 failures in a row, and more where failures are
//! usual. So a service that is overloaded or flaky goes on getting calls.
//!
//! While it is open, one call in 25 goes through as a probe, and more at first. So does the first call
//! after a pause of 4 s. The first success closes it. Only in a long outage with fewer than four calls a
//! second does that pause grow, to 30 s at most, so that the service is still spared nine calls in ten.
//!
//! Over HTTP and gRPC it refuses only calls like those that failed:
//!
//! - If the failures were all for a few callers, routes or URLs, the others pass. A caller is an
//!   address, so behind a proxy, [name the proxy](crate::http::HttpLayer::client_address).
//! - A route or gRPC method that fails while others succeed is shut out alone, by the same rule, and the
//!   state stays closed. Paths that differ only in segments that look like ids are one route.
//!
//! # With thresholds
//!
//! Setting any of the first four makes it count all calls alike, and gives the rest these defaults.
//! Setting any of the last five makes it stay open for a set time, and then wait for its probes.
//!
//! | Setting | Default |
//! |---|---|
//! | `consecutive_failures` | 10 |
//! | `failure_rate` | 0.5 |
//! | `window` | the last 100 calls |
//! | `min_calls` | 20 |
//! | `slow_call_rate` | off. A call is slow from `slow_call`, 1 s |
//! | `open_for` | 5 s, doubled by each failed probe, less up to 20% at random |
//! | `max_open_for` | 60 s |
//! | `probes` | 3 |
//! | `probe_timeout` | 10 s |
//!
//! A keyed breaker has at most `max_keys` circuits, by default 10,000. From seven eighths of that, it
//! forgets the closed ones that have been idle longest.
//!
//! # What counts
//!
//! On a plain service every `Err` is a failure; change that with
//! [`classify`](crate::ClassifyExt::classify). For HTTP and gRPC see [`http`](crate::http). A panic
//! is a failure, and so is a call that a seawall timeout drops. These do not count:
//!
//! - A balancer's endpoint that breaks, hangs or cannot be reached, while another is well.
//! - Time in a bulkhead's or a limiter's queue.
//! - A call that its caller drops, or that passes the caller's own deadline. The exception is one that
//!   had waited longer than recent successes took, while no other call succeeded, for `slow_call` or,
//!   with no settings, ten times as long as they took. That is what a hung service looks like.
//!
//! A stream that is a probe succeeds at its first message. Any other probe with a good head and an
//! endless body succeeds at `probe_timeout`.
//!
//! # Readiness
//!
//! With one circuit, the breaker takes any service and decides in `poll_ready`. A service that was
//! readied before the circuit opened still makes its one call. Over HTTP with no thresholds, a service
//! that is ready is held until `call`, when the request is known. With a [key](crate::key) the
//! breaker is always ready, and the service must be `Clone`.

mod adaptive;
mod circuit;
mod circuits;
mod endpoint;
mod engine;
mod handle;
mod pacer;
mod service;
mod settings;
#[cfg(test)]
mod tests;
mod ticket;
mod window;

use std::sync::Arc;

use seawall_core::{
    admission::{Admission, AdmissionLayer, AdmissionService, Decision},
    policy::Policy,
    protocol::{ProtocolKind, ServiceId, Subject},
    run_methods,
    settings::Configurable,
    watch::{Visit, Watched},
};

pub(crate) use self::{
    circuits::Circuits, endpoint::EndpointCircuit, engine::Admitted, service::BreakerService,
    settings::Settings,
};
pub use self::{
    engine::State,
    handle::{BreakerHandle, Transition, Transitions},
    settings::BreakerBuilder,
    ticket::Ticket,
    window::Window,
};
use crate::{
    key::{Extract, Extractor, Global, PerRequest},
    util::{admission_by_layer, into_layer, plain_layer},
};

/// A layer that stops calling a failing service, and probes it until it recovers.
#[derive(Clone, Debug)]
pub struct Breaker<K = Global>(AdmissionLayer<KeyedCircuits<K>>);

/// A breaker's circuits, and how it finds a request's.
#[derive(Clone, Debug)]
struct KeyedCircuits<K> {
    circuits: Arc<Circuits>,
    extractor: K,
    is_in_stack: bool,
}

impl<T, K: Extract<T>> Admission<T> for KeyedCircuits<K> {
    type Permit = Ticket;

    fn admit(&self, request: &T) -> Decision<Ticket> {
        self.admit_subject(request, || None)
    }

    #[inline]
    fn admit_subject(
        &self,
        request: &T,
        subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<Ticket> {
        self.extractor.key(request).decide(|key| {
            let (circuit, subject) = (self.circuits.with(key, Arc::clone), subject());
            circuit.or_name(|| self.extractor.describe(request));
            match circuit.enter(subject) {
                Ok(entry) => {
                    Decision::Admit(Ticket::new(circuit, entry, subject).in_stack(self.is_in_stack))
                }
                Err(why) => Decision::Refuse(circuit.refusal(why, subject)),
            }
        })
    }
}

impl Breaker {
    /// A builder with the default settings.
    pub fn builder() -> BreakerBuilder {
        BreakerBuilder::new(Settings::default())
    }
}

impl<K: Extractor> Breaker<K> {
    run_methods!();

    /// A handle that reads and controls this breaker.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle::new(self.circuits().clone())
    }

    fn circuits(&self) -> &Arc<Circuits> {
        &self.0.policy().circuits
    }

    pub(crate) fn for_stack<T>(&self) -> Breaker<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let KeyedCircuits { circuits, extractor, .. } = self.0.policy();
        Breaker(self.0.with_policy(KeyedCircuits {
            circuits: circuits.clone(),
            extractor: extractor.per_request(),
            is_in_stack: true,
        }))
    }

    /// This policy's way of reading requests, over the state of another.
    #[cfg(feature = "config")]
    pub(crate) fn with_state_of(&self, other: &Self) -> Self {
        Self(self.0.with_policy(KeyedCircuits {
            circuits: other.circuits().clone(),
            ..self.0.policy().clone()
        }))
    }

    /// For when its keys come to mean something else. If the whole breaker is forced, it stays so.
    #[cfg(feature = "config")]
    pub(crate) fn forget_history(&self) {
        self.circuits().forget_history();
    }

    /// The same policy, for one of the services that it wraps.
    pub(crate) fn for_service(&self, service: ServiceId) -> Self {
        let policy = self.0.policy();
        let Some(extractor) = policy.extractor.for_service(service) else { return self.clone() };
        Self(self.0.with_policy(KeyedCircuits { extractor, ..policy.clone() }))
    }
}

#[cfg(feature = "reqwest")]
impl<T> Breaker<PerRequest<T>> {
    /// The same breaker, with this key if it has none.
    pub(crate) fn or_keyed(&self, key: &PerRequest<T>) -> Self {
        let mut policy = self.0.policy().clone();
        if !policy.extractor.info().has_key {
            policy.extractor.extend(key);
        }
        Self(self.0.with_policy(policy))
    }
}

impl Policy for Breaker {
    type Service<S, P> = BreakerService<S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        BreakerService::new(inner, self.clone(), protocol)
    }
}

/// Which circuit applies is not known until the request is, so readiness cannot be forwarded.
impl<T> Policy for Breaker<PerRequest<T>> {
    type Service<S, P> = AdmissionService<S, Self, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::new(inner, self.for_service(protocol.service()), protocol)
    }
}

impl<K: Extractor> Configurable for Breaker<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        Settings::clone(&self.circuits().settings.load())
    }

    fn can_update(&self, _new: &Settings) -> bool {
        true
    }

    fn update(&self, new: Settings) {
        self.circuits().update(new);
    }
}

impl<K: Extractor> Watched for Breaker<K> {
    fn members(&self, visit: &mut Visit<'_>) {
        visit("", &self.handle());
    }
}

admission_by_layer!(Breaker gives Ticket);
plain_layer!(Breaker<K>);
into_layer!(BreakerBuilder => Breaker<K: Extractor>);
