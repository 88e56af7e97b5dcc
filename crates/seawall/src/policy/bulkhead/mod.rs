//! Lets only so many calls be in flight at once.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! // 64 calls in all, of which no tenant has more than 16.
//! let bulkhead = Bulkhead::max_concurrent(16)
//!     .by_header("x-tenant")
//!     .max_total(64)
//!     .max_wait(Duration::from_millis(200))
//!     .build()?;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(bulkhead.http());
//! assert_eq!(bulkhead.handle().key("acme").in_flight(), 0);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! # With no numbers
//!
//! [`Bulkhead::builder`], or an empty table, has no limit while the service is well. When calls get
//! slow together and come faster than they end, it sets a limit at what the service can work on, and
//! queues the rest. It refuses only once that limit has been seen to help, and the overload has lasted.
//!
//! - A call gives its permit back at the response's head, or after ten times the usual latency, so
//!   streams, uploads and long polls do not starve short calls.
//! - When calls hang and hold the service's workers, a limit would starve the rest. It is lifted if they
//!   take most of its permits' time, or a fifth of the service's time while the load has not risen.
//!   Its usual long polls do not count.
//! - Paths under `/health`, `/healthz`, `/live`, `/livez`, `/ready`, `/readyz` and gRPC's health service pass.
//! - In a server, it also refuses calls while the runtime has been behind with its tasks for a second.
//!
//! # The queue
//!
//! A bulkhead with a number refuses at once, unless `queue` or `max_wait` is set. With `max_wait`,
//! calls wait that long, in order of arrival. Otherwise:
//!
//! - A burst waits, for up to 30 s. Under a number, a call gives up if the queue stands still for 1 s,
//!   and for twice as long as calls have been taking.
//! - An overload has lasted once the queue keeps growing and waiting has become futile: half of the calls in
//!   excess are being lost anyway, or the oldest has waited 5 s and eight times as long as calls take.
//!   The newest then go first, as they also do while calls come twice as fast as they are served.
//! - After a second of such growth, a call that has been passed over is refused once it has waited a
//!   quarter of the time that calls take. It waits longer if the queue grows so slowly that its turn may
//!   yet come, or if calls come in bursts.
//! - A call whose deadline leaves less time than calls take gives way to the next.
//! - Callers who have had far less than others go first, and are not cut. A caller is an address,
//!   or what [`fair_share_by`](BulkheadBuilder::fair_share_by) says.
//!
//! Calls of high priority wait only behind each other.
//!
//! # Settings
//!
//! | Setting | Default |
//! |---|---|
//! | `queue` | none; `max_concurrent` if only `max_wait` is set; 65,536 with no numbers |
//! | `max_wait` | as above |
//! | `adapt_within` | off; for [`Bulkhead::adaptive`], 1 to 1,000, starting at 20 |
//! | `max_total` | none |
//! | `release` | when the response's body ends |
//! | `reader_idle` | 30 s |
//! | `max_keys` | 10,000 |
//!
//! [`Bulkhead::adaptive`] always has a limit, and moves it. It grows while it is being reached and latency
//! is flat, and settles where the time to a response's head is half as much again as without a queue.
//! Under lasting overload it halves for a moment now and then, to measure that again, as it does
//! when a lower limit brings no lower latency. It suits calls
//! of one kind: key it, or use one for each route, where quick and slow calls mix.
//! [`priority_by`](BulkheadBuilder::priority_by) sheds the calls that matter least first.
//!
//! A stream that waits for the service keeps its permit however long it is quiet. One whose caller
//! has stopped reading loses it after `reader_idle`. A WebSocket keeps its permit through an
//! [`UpgradePermit`](crate::http::UpgradePermit).

mod adaptive;
mod arrivals;
mod automatic;
mod codel;
mod compartment;
mod compartment_permit;
mod compartments;
mod detector;
mod handle;
mod hang;
mod idle_readers;
mod overload;
mod permit;
mod permit_time;
mod queue;
mod run_queue;
mod settings;
mod shares;
#[cfg(test)]
mod tests;
mod usual;
mod waiter;

use std::sync::Arc;

use arc_swap::ArcSwap;
use seawall_core::{
    admission::{Admission, AdmissionLayer, AdmissionService, Decision},
    policy::Policy,
    protocol::{ProtocolKind, ServiceId, Subject},
    run_methods,
    settings::Configurable,
    watch::Watched,
};
use serde_json::Value;

pub(crate) use self::{compartments::Compartments, settings::Settings};
pub use self::{
    handle::BulkheadHandle,
    permit::Permit,
    settings::{BulkheadBuilder, Release},
};
use crate::{
    key::{Extract, Extractor, Global, PerRequest, RequestFn},
    util::{admission_by_layer, into_layer, plain_layer},
};
pub use seawall_core::context::Priority;

/// A layer that lets only so many calls be in flight at once.
#[derive(Clone, Debug)]
pub struct Bulkhead<K: Extractor = Global>(AdmissionLayer<KeyedCompartments<K>>);

/// A bulkhead's compartments, and how it reads a request.
#[derive(Clone, Debug)]
struct KeyedCompartments<K: Extractor> {
    compartments: Arc<Compartments>,
    /// What its handles act on, which a reload can replace.
    current: Arc<ArcSwap<Compartments>>,
    extractor: K,
    priority: RequestFn<K, Priority>,
    tenant: RequestFn<K, u64>,
}

impl<T, K: Extract<T>> Admission<T> for KeyedCompartments<K> {
    type Permit = Permit;

    fn admit(&self, request: &T) -> Decision<Permit> {
        self.admit_subject(request, || None)
    }

    #[inline]
    fn admit_subject(
        &self,
        request: &T,
        subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<Permit> {
        let tenant = || self.tenant.call(request);
        self.extractor.key(request).decide(|key| {
            self.compartments.admit(key, self.priority.call(request), tenant, subject)
        })
    }
}

impl Bulkhead {
    /// A bulkhead [with no numbers](self#with-no-numbers), which has no limit until it sees an overload.
    pub fn builder() -> BulkheadBuilder {
        BulkheadBuilder::new(Settings::default())
    }

    /// A bulkhead for this many calls, or if it is keyed this many for each key.
    pub fn max_concurrent(limit: usize) -> BulkheadBuilder {
        BulkheadBuilder::new(Settings { max_concurrent: Some(limit), ..Settings::default() })
    }

    /// A bulkhead that finds its limit from latency, between 1 and 1,000 and starting at 20.
    pub fn adaptive() -> BulkheadBuilder {
        BulkheadBuilder::new(Settings::default()).adapt_within(1..=1000)
    }
}

impl<K: Extractor> Bulkhead<K> {
    run_methods!();

    /// A handle that reads this bulkhead and takes permits from it.
    pub fn handle(&self) -> BulkheadHandle {
        BulkheadHandle::new(self.0.policy().current.clone())
    }

    fn compartments(&self) -> &Arc<Compartments> {
        &self.0.policy().compartments
    }

    pub(crate) fn per_request<T>(&self) -> Bulkhead<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let KeyedCompartments { compartments, current, extractor, priority, tenant } =
            self.0.policy();
        Bulkhead(self.0.with_policy(KeyedCompartments {
            compartments: compartments.clone(),
            current: current.clone(),
            extractor: extractor.per_request(),
            priority: priority.per_request(),
            tenant: tenant.per_request(),
        }))
    }

    /// This policy's way of reading requests, over the state of another.
    #[cfg(feature = "config")]
    pub(crate) fn with_state_of(&self, other: &Self) -> Self {
        Self(self.0.with_policy(KeyedCompartments {
            compartments: other.compartments().clone(),
            ..self.0.policy().clone()
        }))
    }

    /// The same bulkhead, whose handles are those of another.
    #[cfg(feature = "config")]
    pub(crate) fn with_handles_of(&self, other: &Self) -> Self {
        let current = other.0.policy().current.clone();
        Self(self.0.with_policy(KeyedCompartments { current, ..self.0.policy().clone() }))
    }

    /// Has those handles act on this bulkhead from now on.
    #[cfg(feature = "config")]
    pub(crate) fn take_over_handles(&self) {
        self.0.policy().current.store(self.compartments().clone());
    }

    /// The same policy, for one of the services that it wraps.
    pub(crate) fn for_service(&self, service: ServiceId) -> Self {
        let policy = self.0.policy();
        let Some(extractor) = policy.extractor.for_service(service) else { return self.clone() };
        Self(self.0.with_policy(KeyedCompartments { extractor, ..policy.clone() }))
    }
}

#[cfg(feature = "reqwest")]
impl<T> Bulkhead<PerRequest<T>> {
    /// The same bulkhead, with this key if it has none. A number that was set stays one for all calls.
    pub(crate) fn or_keyed(&self, key: &PerRequest<T>) -> Self {
        let mut policy = self.0.policy().clone();
        if !policy.extractor.info().has_key && policy.compartments.settings.load().is_automatic() {
            policy.extractor.extend(key);
        }
        Self(self.0.with_policy(policy))
    }
}

impl<K: Extractor> Policy for Bulkhead<K> {
    type Service<S, P> = AdmissionService<S, Self, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::new(inner, self.for_service(protocol.service()), protocol)
    }
}

impl<K: Extractor> Configurable for Bulkhead<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        Settings::clone(&self.compartments().settings.load())
    }

    fn can_update(&self, new: &Settings) -> bool {
        self.settings().has_shape_of(new)
    }

    fn update(&self, new: Settings) {
        self.compartments().update(new);
    }
}

impl<K: Extractor> Watched for Bulkhead<K> {
    fn snapshot(&self) -> Option<Value> {
        self.handle().snapshot()
    }
}

admission_by_layer!(Bulkhead gives Permit);
plain_layer!(Bulkhead<K: Extractor>);
into_layer!(BulkheadBuilder => Bulkhead<K: Extractor>);
