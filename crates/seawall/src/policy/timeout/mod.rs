//! Gives up on calls that take too long, and tells the code inside how long it has.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::{Deadline, prelude::*};
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let timeout = Timeout::after(Duration::from_secs(2)).build()?;
//! let service = timeout.layer(service_fn(async |()| {
//!     // Pass this on, as with tonic's `request.set_timeout(..)`.
//!     Ok::<_, BoxError>(Deadline::current().map(Deadline::remaining))
//! }));
//!
//! assert_eq!(service.oneshot(()).await?, Some(Duration::from_secs(2)));
//! # Ok(()) }
//! ```
//!
//! | Setting | Covers | Default |
//! |---|---|---|
//! | `response` | one attempt: readiness and the response's head | none |
//! | `response_by` | the same, chosen for each request | none |
//! | `overall` | the whole call up to the head, uploads and a stack's queues included | none |
//! | `upload_idle` | each pause in a request body | 30 s, if there is a response time |
//! | `body_idle` | each pause in a response body | with a `Content-Length`, the shorter of `response` and `overall`, but at least 1 s |
//! | `body_total` | the whole response body | none |
//!
//! A caller's `grpc-timeout` applies where it is shorter, and also covers the body. Otherwise a
//! stream of unknown length is never cut unless a body limit is set.
//!
//! Some gRPC servers send a stream's head only with its first message. So `response` does not apply to
//! a method once any call to it has had two messages. A config's default of 30 s applies only once a
//! call has shown the method to be unary.
//!
//! A timeout or stack that is called from inside another obeys the outer one's deadline too, so a
//! handler's outgoing calls through seawall end in time by themselves. A stack that
//! [sends its context](crate::stack::StackBuilder::send_context) tells the next server too.
//!
//! For a breaker, an outer deadline is a failure only if the call began with nine tenths of its own
//! time left. Otherwise it counts as the caller's.
//!
//! # Uploads
//!
//! Once the service starts to read a request body, only `upload_idle` applies, and `response`
//! starts again when the body ends. This needs a body that can be wrapped: axum's, tonic's, or a
//! `BoxBody` or `UnsyncBoxBody` whose error is `BoxError`, `hyper::Error`, `io::Error` or
//! `Infallible`. The upload of any other, hyper's `Incoming` included, counts as response time,
//! though not against the service, and one warning says so. Box it first.
//!
//! # Readiness
//!
//! The timeout takes any service and forwards its readiness. When that takes too long it reports
//! ready and refuses the call. The inner service then still waits for capacity until it is called
//! or dropped, as any service does whose `ready()` was given up.

mod body;
mod future;
mod limits;
mod service;
mod settings;
mod timer;

use std::{sync::Arc, time::Duration};

use seawall_core::{
    context::Recipients, policy::Policy, protocol::ProtocolKind, run_methods,
    settings::Configurable, watch::Watched,
};
use serde_json::{Value, json};

use self::{
    future::TimeoutFuture,
    service::TimeoutService,
    timer::{Role, Timer},
};
use crate::{
    key::{Extract, Extractor, Global, PerRequest, RequestFn},
    util::{into_layer, plain_layer},
};
pub use seawall_core::Deadline;

pub(crate) use self::settings::Settings;
pub use self::settings::TimeoutBuilder;

/// A layer that gives up on calls that take too long.
#[derive(Clone, Debug)]
pub struct Timeout<K: Extractor = Global> {
    timer: Arc<Timer>,
    role: Role,
    /// A stack's innermost layer knows best how much time is left.
    pub(crate) hints_to: Option<Recipients>,
    response_by: RequestFn<K, Option<Duration>>,
}

impl Timeout {
    /// A timeout on the wait for readiness and for the response, up to its head.
    pub fn after(response: Duration) -> TimeoutBuilder {
        Self::builder().response(response)
    }

    /// What an empty table or a preset means.
    pub(crate) fn usual() -> TimeoutBuilder {
        TimeoutBuilder::new(Settings::default().or_usual())
    }

    /// A timeout with no limits of its own yet. It obeys the caller's deadline.
    pub fn builder() -> TimeoutBuilder {
        TimeoutBuilder::new(Settings::default())
    }
}

impl<K: Extractor> Timeout<K> {
    run_methods!();

    /// A handle that reads this timeout's count.
    pub fn handle(&self) -> TimeoutHandle {
        TimeoutHandle(self.timer.clone())
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.timer.times(Role::Alone).shortest().is_some()
    }

    /// The half that limits each attempt in a stack.
    pub(crate) fn for_attempts<T>(&self) -> Timeout<PerRequest<T>>
    where
        K: Extract<T>,
    {
        Timeout {
            timer: self.timer.clone(),
            role: Role::Attempt,
            hints_to: None,
            response_by: self.response_by.per_request(),
        }
    }

    pub(crate) fn add_route(&self, route: &str) {
        self.timer.rejected.add_route(route);
    }

    /// The half that fixes the deadline of a whole call in a stack.
    pub(crate) fn for_calls(&self) -> Timeout {
        Timeout {
            timer: self.timer.clone(),
            role: Role::Call,
            hints_to: None,
            response_by: RequestFn::default(),
        }
    }
}

impl<K: Extractor> Policy for Timeout<K> {
    type Service<S, P> = TimeoutService<S, K, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        TimeoutService::new(inner, self.clone(), protocol)
    }
}

impl<K: Extractor> Configurable for Timeout<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.timer.settings()
    }

    fn can_update(&self, _new: &Settings) -> bool {
        true
    }

    fn update(&self, new: Settings) {
        self.timer.update(new);
    }
}

impl<K: Extractor> Watched for Timeout<K> {
    fn snapshot(&self) -> Option<Value> {
        self.handle().snapshot()
    }
}

plain_layer!(Timeout<K: Extractor>);
into_layer!(TimeoutBuilder => Timeout<K: Extractor>);

/// Reads a [`Timeout`].
#[derive(Clone, Debug)]
pub struct TimeoutHandle(Arc<Timer>);

impl TimeoutHandle {
    /// How many calls and bodies it has given up on.
    pub fn expired(&self) -> u64 {
        self.0.expired.get()
    }
}

impl Watched for TimeoutHandle {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({ "type": "timeout", "expired": self.expired(), "settings": self.0.settings() }))
    }
}
