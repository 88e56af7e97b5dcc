//! Answers from another source when the service cannot.
//!
//! ```
//! use seawall::{fallback::Cause, prelude::*};
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let fallback = Fallback::function(async |id: u32, cause: Cause| format!("item {id} ({cause})")).build()?;
//! let service = fallback.layer(service_fn(async |_id: u32| Err::<String, BoxError>("down".into())));
//!
//! assert_eq!(service.oneshot(7).await?, "item 7 (error)");
//! # Ok(()) }
//! ```
//!
//! The source is a [`value`](Fallback::value), a [`function`](Fallback::function) or a second
//! [`service`](Fallback::service).
//!
//! | Setting | Default |
//! |---|---|
//! | `on` | every [`Cause`] |
//! | `for_writes_too` | off: only GET, HEAD, OPTIONS, TRACE and [listed](crate::http::HttpLayer::read_only_methods) gRPC methods |
//! | `max_replay_size`, after `.http()` | 1 MiB |
//!
//! In a stack, the fallback obeys the caller's deadline and `overall` too. For one that has to wait,
//! set `response` shorter than those, so that time is left.
//!
//! A rate limit's refusal is never a cause. On a plain service every call is taken to be a read,
//! and a function or second service needs a request that is `Clone`.
//!
//! # HTTP and gRPC
//!
//! ```
//! use axum::{extract::Request, http::Response, response::IntoResponse};
//! use seawall::prelude::*;
//!
//! let fixed = Fallback::value(Response::new(String::from("[]"))).build()?.http();
//! let computed = Fallback::function(async |_: Request, _cause| "sorry".into_response()).build()?.http();
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! The answer is an `http::Response`, and a fixed one needs a body that is `Clone`. It is given `Cache-Control: no-store`, a
//! `Seawall-Fallback` header that names the cause, and a [`FallbackUsed`] extension.
//!
//! The fallback decides on the response's head, so a failure in a body or in trailers stands. A
//! fixed value answers gRPC calls only if it is a gRPC response: see [`grpc_reply`]. A function or
//! second service is given the request's body again if that is at most
//! [`max_replay_size`](crate::http::HttpLayer::max_replay_size). If it is larger, the failure stands.

mod service;
mod settings;
mod source;

use std::sync::Arc;

use seawall_core::{
    opaque_debug, policy::Policy, protocol::ProtocolKind, run_methods, settings::Configurable,
    telemetry::ByCause, watch::Watched,
};
use serde_json::json;
use tower::Service;

pub(crate) use self::settings::Settings;
pub(crate) use self::{
    service::FallbackService,
    source::{AnswerSource, Reply},
};
pub use self::{
    settings::FallbackBuilder,
    source::{Computed, Value},
};
pub use crate::http::{call::FallbackUsed, grpc::grpc_reply};
use crate::util::{counter::Counter, into_layer, plain_layer};
pub use seawall_core::Cause;

/// A layer that answers from another source when the service fails.
pub struct Fallback<F>(Arc<FallbackState<F>>);

struct FallbackState<F> {
    source: F,
    settings: Settings,
    answered: Arc<Counter>,
    by_cause: ByCause,
}

opaque_debug!(Fallback<F>);

impl<V: Clone> Fallback<Value<V>> {
    /// Answers with a clone of one value. For HTTP it is a `Response` whose body can be cloned.
    pub fn value(value: V) -> FallbackBuilder<Value<V>> {
        FallbackBuilder::new(Value(value), Settings::default())
    }
}

impl<Req: Send + 'static, Answer> Fallback<Computed<Req, Answer>> {
    /// Answers with an async function of the request and the cause.
    pub fn function<Fut>(
        function: impl Fn(Req, Cause) -> Fut + Send + Sync + 'static,
    ) -> FallbackBuilder<Computed<Req, Answer>>
    where
        Fut: Future<Output = Answer> + Send + 'static,
    {
        FallbackBuilder::new(Computed::function(function), Settings::default())
    }

    /// Sends the request to a second service. If that returns an error, the first failure stands.
    pub fn service<S>(service: S) -> FallbackBuilder<Computed<Req, Answer>>
    where
        S: Service<Req, Response = Answer, Future: Send> + Clone + Send + 'static,
    {
        FallbackBuilder::new(Computed::service(service), Settings::default())
    }
}

impl<F> Fallback<F> {
    run_methods!();

    /// A handle that reads this fallback's count.
    pub fn handle(&self) -> FallbackHandle {
        FallbackHandle(self.0.answered.clone())
    }
}

impl<F> Clone for Fallback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> Policy for Fallback<F> {
    type Service<S, P> = FallbackService<S, F, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        FallbackService::new(inner, self.clone(), protocol)
    }
}

impl<F> Configurable for Fallback<F> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.0.settings.clone()
    }
}

impl<F> Watched for Fallback<F> {
    fn snapshot(&self) -> Option<serde_json::Value> {
        Some(
            json!({ "type": "fallback", "answered": self.0.answered.get(), "settings": self.0.settings }),
        )
    }
}

plain_layer!(Fallback<F>);
into_layer!(FallbackBuilder => Fallback<F>);

/// Reads a [`Fallback`].
#[derive(Clone, Debug)]
pub struct FallbackHandle(Arc<Counter>);

impl FallbackHandle {
    /// How many calls it has answered.
    pub fn answered(&self) -> u64 {
        self.0.get()
    }
}
