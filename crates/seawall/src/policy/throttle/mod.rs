//! Holds a client's calls back while the service says that it has too many.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::prelude::*;
//!
//! // Calls wait their turn for up to a second. Without `max_wait`, they are refused at once.
//! let throttle = Throttle::builder().max_wait(Duration::from_secs(1)).build()?;
//! let client = throttle.http().layer(axum::Router::<()>::new());
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! This is adaptive throttling, as in Google's *Site Reliability Engineering* (chapter 21). Once a
//! quarter of calls are shed, it sends a fifth more than the service has been accepting, evenly spaced.
//! If the same share is still shed, holding back does not help, and it stops.
//!
//! | The service says | Held back | With |
//! |---|---|---|
//! | 503 or UNAVAILABLE | Some calls to that route or method | `Overloaded` |
//! | 429 or RESOURCE_EXHAUSTED | Some of that caller's calls to it | `RateLimited` |
//! | `Retry-After` or `grpc-retry-pushback-ms` with either, or a `RateLimit` with nothing left | All of that caller's calls to it, for that long. Once a second route has said so, those to the whole host | `RateLimited` |
//!
//! A caller is an address and an `Authorization`, `X-API-Key` or `API-Key` header. A pause lasts a
//! minute at most. One of a second or less is how HTTP says "soon", and is left to the first two rows,
//! as is one from a replica that has peers. It acts only on HTTP and gRPC.

mod flows;
mod hold;
mod pace;
mod settings;

use std::sync::Arc;

use seawall_core::{
    Outcome,
    admission::{Admission, AdmissionLayer, AdmissionService, Decision, Permit, Watch},
    policy::Policy,
    protocol::{Backpressure, ProtocolKind, Subject},
    settings::Configurable,
    watch::Watched,
};
use serde_json::{Value, json};

use self::flows::Flows;
pub(crate) use self::settings::Settings;
pub use self::settings::ThrottleBuilder;
use crate::util::IntoLayer;

/// A layer that holds calls back while the service sheds them. It is its own handle.
#[derive(Clone, Debug)]
pub struct Throttle(AdmissionLayer<Arc<Flows>>);

impl Throttle {
    /// A builder with the default settings.
    pub fn builder() -> ThrottleBuilder {
        ThrottleBuilder::new(Settings::default())
    }

    /// How many calls it has refused.
    pub fn refused(&self) -> u64 {
        self.0.policy().refused.get()
    }
}

/// A call whose response the throttle will read.
#[derive(Debug)]
pub struct ThrottlePermit {
    flows: Arc<Flows>,
    subject: Subject,
}

impl Permit for ThrottlePermit {
    fn answered(&mut self, said: &dyn Fn() -> Option<Backpressure>) {
        if let Some(said) = said() {
            self.flows.record(self.subject, said);
        }
    }

    fn body_follows(&mut self, _head: Outcome) -> Watch {
        Watch::Done
    }
}

impl<T> Admission<T> for Throttle {
    type Permit = ThrottlePermit;

    fn admit(&self, _request: &T) -> Decision<ThrottlePermit> {
        Decision::Skip
    }

    fn admit_subject(
        &self,
        _request: &T,
        subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<ThrottlePermit> {
        self.0
            .metrics()
            .count(subject().map_or(Decision::Skip, |subject| self.0.policy().admit(subject)))
    }

    fn add_route(&self, route: &str) {
        self.0.metrics().rejected.add_route(route);
    }
}

impl Policy for Throttle {
    type Service<S, P> = AdmissionService<S, Self, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::new(inner, self.clone(), protocol)
    }
}

impl Configurable for Throttle {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        Settings::clone(&self.0.policy().settings.load())
    }

    fn can_update(&self, _new: &Settings) -> bool {
        true
    }

    fn update(&self, new: Settings) {
        self.0.policy().settings.store(Arc::new(new));
    }
}

impl Watched for Throttle {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({ "type": "throttle", "refused": self.refused(), "settings": self.settings() }))
    }
}

impl IntoLayer for Throttle {
    type Layer = Self;

    fn into_layer(self, _slot: &str) -> Result<Self, seawall_core::ConfigError> {
        Ok(self)
    }
}
