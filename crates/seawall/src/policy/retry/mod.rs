//! Makes a failed call again, where that is safe and will not swamp the service.
//!
//! ```
//! use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
//!
//! use seawall::prelude::*;
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let calls = AtomicU32::new(0);
//! let flaky = service_fn(async |_query: &str| match calls.fetch_add(1, Relaxed) {
//!     0 => Err(BoxError::from("connection reset")),
//!     _ => Ok("rows"),
//! });
//!
//! let retry = Retry::builder().safe_if(|query: &&str| query.starts_with("SELECT")).build()?;
//! assert_eq!(retry.layer(flaky).oneshot("SELECT 1").await?, "rows");
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `attempts` | 3, the first included |
//! | `backoff` | 50 ms, doubled each time, less up to half at random |
//! | `max_backoff` | 5 s |
//! | `budget` | one retry for every ten calls |
//! | `reserve` | 50 retries |
//! | `max_replay_size`, after `.http()` | 1 MiB |
//!
//! # What is repeated
//!
//! | Service | Safe to repeat |
//! |---|---|
//! | HTTP | GET, HEAD, OPTIONS, TRACE, PUT and DELETE |
//! | gRPC | methods listed as [read-only](crate::http::HttpLayer::read_only_methods) or [idempotent](crate::http::HttpLayer::idempotent_methods) |
//! | Any | what [`safe_if`](RetryBuilder::safe_if) allows |
//!
//! Such a call is retried after a failure, or after a 429 or RESOURCE_EXHAUSTED that says when to
//! come back. [`retry_if`](crate::http::HttpLayer::retry_if) chooses other responses. `Retry-After` and `grpc-retry-pushback-ms` are added to the pause. The last result
//! stands if the pause would pass the deadline, if the service asks for more than `max_backoff`, or
//! if it is a [`Rejection`](crate::Rejection) such as an open circuit or a rate limit. Only three
//! rejections are failures, and so are retried: `TimedOut`, `Unreachable` and `NoEndpoint`. A failure
//! also stands if it leaves the circuit of the retry's own stack open for longer than the pause.
//!
//! A write is retried only if it was never sent, or if the service answered it. After a timeout, a
//! lost reply, a 502, a 504 or DEADLINE_EXCEEDED, the first copy could still land after the caller's
//! next write. `safe_if` says that even this does no harm, as with an idempotency key.
//!
//! A balancer's endpoint speaks only for itself. While there is an available one that the call has
//! not tried, the retry goes there, however long a pause was asked for, and after a 429 too. It
//! goes at once, unless you have set `backoff`.
//!
//! A request body is sent again if it is at most
//! [`max_replay_size`](crate::http::HttpLayer::max_replay_size) and the failed attempt has let go of
//! it. Otherwise it is sent once, whole. Over a [balancer](crate::balance), a retry goes to another
//! endpoint, unless a `Buffer` or another task lies between the two.

mod budget;
mod closure;
mod safety;
mod service;
mod settings;
mod state;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use seawall_core::{
    Error,
    policy::Policy,
    protocol::ProtocolKind,
    run::{Closures, Repeat},
    settings::Configurable,
    watch::Watched,
};
use serde_json::Value;

pub use self::{
    budget::BudgetHandle,
    safety::{ByMethod, SafeIf},
    settings::RetryBuilder,
};
pub(crate) use self::{
    budget::{Budget, BudgetSettings, DEFAULT_RESERVE, DEFAULT_SHARE},
    safety::{Safety, ToSafeIf},
    settings::Settings,
};
use self::{closure::Closure, service::RetryService, state::RetryState};
use crate::util::{into_layer, plain_layer};

/// A layer that makes a failed call again, where that is safe and the budget allows.
#[derive(Clone, Debug)]
pub struct Retry<K = ByMethod> {
    state: Arc<RetryState>,
    safety: K,
}

impl Retry {
    /// A builder with the default settings.
    pub fn builder() -> RetryBuilder {
        RetryBuilder::new(Settings::default())
    }
}

impl<K> Retry<K> {
    /// A handle that reads this layer's counts.
    pub fn handle(&self) -> BudgetHandle {
        self.state.counts.clone()
    }

    /// Makes an async call that is safe to repeat. Each attempt calls a clone of the closure.
    pub async fn run<Out, Err>(
        &self,
        call: impl AsyncFnOnce() -> Result<Out, Err> + Clone,
    ) -> Result<Out, Error<Err>> {
        // A retry can wrap a service that borrows, and so needs no channel to the closure.
        let (mut inner, protocol) =
            (Closure(move || call.clone()()), Closures::new(Repeat::Allowed));
        let calling = service::first_attempt(&mut inner, &&*self.state, &ByMethod, &protocol, ());
        calling.await
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.state.budget
    }

    /// The same layer, for requests of type `T`.
    pub(crate) fn for_requests<T>(&self) -> Retry<SafeIf<T>>
    where
        K: ToSafeIf<T>,
    {
        Retry { state: self.state.clone(), safety: self.safety.to_safe_if() }
    }
}

impl<K: Clone> Policy for Retry<K> {
    type Service<S, P> = RetryService<S, K, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        RetryService { inner, layer: self.clone(), protocol }
    }
}

impl<K> Configurable for Retry<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        Settings::clone(&self.state.settings.load())
    }

    fn can_update(&self, _new: &Settings) -> bool {
        true
    }

    fn update(&self, new: Settings) {
        self.state.budget.update(new.budget_settings());
        self.state.repeats.store(new.attempts > 1, Relaxed);
        self.state.settings.store(Arc::new(new));
    }
}

impl<K> Watched for Retry<K> {
    fn snapshot(&self) -> Option<Value> {
        let settings = self.settings();
        Some(self.state.counts.snapshot(
            "retry",
            &Settings {
                backoff: Some(settings.first_backoff()),
                max_backoff: Some(settings.max_backoff()),
                ..settings
            },
        ))
    }
}

plain_layer!(Retry<K>);
into_layer!(RetryBuilder => Retry<K>);
