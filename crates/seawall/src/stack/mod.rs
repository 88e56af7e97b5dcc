//! Any subset of the layers, in the right order, as one layer.
//!
//! From the outside in:
//!
//! | Slot | Why it is there |
//! |---|---|
//! | deadline | Fixed on entry from `overall` and `grpc-timeout`. Every wait and attempt obeys it. |
//! | `client_limit` | A client over its limit costs nothing further in, and no fallback masks its 429. |
//! | your own, at [`Stage::Call`] | They are asked once for each call. |
//! | `key_filter` | A key that does not exist costs no lookup, and its refusal is never cached. |
//! | `fallback` | It answers for everything below, and is never cached. |
//! | `cache` or `coalesce` | Hits cost the origin's guards nothing. Stale data can answer for an open circuit or a timeout. |
//! | `retry`, then `hedge` | A shared call is repeated once for all its waiters, under one budget. Each attempt meets the guards below. |
//! | `breaker` | An open circuit spends no tokens. |
//! | `throttle` | It sees what the origin says to each attempt. |
//! | `origin_limit` | Only calls that will reach the origin are counted. |
//! | your own, at [`Stage::Attempt`] | They are asked about each attempt that would reach the origin. |
//! | `bulkhead` | It counts calls that are really in flight. |
//! | `timeout` | The service has its whole time, however long a call has waited in our queues. |
//! | `chaos` | The layers above must take its faults for the service's. |
//!
//! A stack is always ready, and readies the service inside it once a call is admitted.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! let stack = Stack::builder()
//!     .client_limit(RateLimit::per_second(100).burst(20).by_client_ip())
//!     .cache(HttpCache::builder().public().default_ttl(Duration::from_secs(30)))
//!     .breaker(Breaker::builder())
//!     .timeout(Duration::from_secs(2))
//!     .bulkhead(Bulkhead::max_concurrent(64))
//!     .build()?;
//!
//! // The cache is public, so the stack goes only on routes that are the same for everyone.
//! let app: Router = Router::new()
//!     .route("/items", get(async || "items").layer(stack.http()))
//!     .route("/health", get(async || "ok"));
//! assert_eq!(stack.cache().stats().hits, 0);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Treat some paths or gRPC methods differently | [`Routes`] |
//! | Guard an async closure | [`run`](Stack::run), or [`run_idempotent`](Stack::run_idempotent) to have it retried |
//! | Add a policy of your own | [`StackBuilder::admission`] |
//! | Put any tower layer round each attempt | [`Stack::around_attempts`] |
//! | Keep one in a field, whatever layers it has | [`HttpStack`], [`Guard`] or, for a tonic client, `http::GuardedChannel` |

mod any;
mod boxed;
mod builder;
mod custom;
mod guard;
mod guards;
mod halves;
mod repeat;
#[cfg(feature = "reqwest")]
mod reqwest;
mod routes;

pub use seawall_core::policy::Off;
use seawall_core::{
    context::Recipients,
    opaque_debug,
    policy::Policy,
    protocol::{Plain, ProtocolKind},
    run_methods,
    watch::{Visit, Watched, walk},
};
use tower_layer::Layer;

pub(crate) use self::guards::Guards;
use self::halves::{RoundAttempt, RoundCall};
#[cfg(feature = "reqwest")]
pub use self::reqwest::ReqwestExt;
#[cfg(feature = "config")]
pub(crate) use self::{
    any::{AnyStack, Overrides},
    custom::CustomPolicy,
    guards::Optional,
    routes::{RouteSpec, RouteTable},
};
pub use self::{
    builder::{Slot, StackBuilder},
    custom::Stage,
    guard::Guard,
    repeat::RetryAndHedge,
    routes::{HttpStack, Routes},
};
use crate::{
    http::Parts,
    policy::{
        breaker::{Breaker, BreakerHandle},
        bulkhead::{Bulkhead, BulkheadHandle},
        filter::KeyFilter,
        limit::RateLimitHandle,
        retry::Retry,
        throttle::Throttle,
        timeout::{Timeout, TimeoutHandle},
    },
};

/// The service that policy `L` makes of `S` under protocol `P`.
type Under<L, S, P> = <L as Policy>::Service<S, P>;

/// Several layers as one. Clones share their state.
///
/// `T` is what its closures read: [`Parts`] for HTTP, or a plain service's request. `C` is its
/// cache or coalescer, `F` its fallback and `R` its retry or hedge, if it has them. So a stack for
/// HTTP is a `Stack`, or with a cache a `Stack<Parts, HttpCache>`.
pub struct Stack<T = Parts, C = Off, F = Off, R = Off> {
    pub(crate) guards: Guards<T>,
    pub(crate) cache: C,
    pub(crate) fallback: F,
    pub(crate) repeat: R,
}

opaque_debug!(Stack<T, C, F, R>);

impl<T> Stack<T> {
    /// A builder with every slot empty.
    pub fn builder() -> StackBuilder<T> {
        StackBuilder::new()
    }

    /// What a server needs to keep answering under overload, with no number to tune: a
    /// [bulkhead that finds its own limit](crate::bulkhead#with-no-numbers), and a timeout of 30 s.
    ///
    /// Any slot can be filled again, or [emptied](StackBuilder::without).
    pub fn server() -> StackBuilder<T> {
        Self::builder().bulkhead(Bulkhead::builder()).timeout(Timeout::usual()).into_preset()
    }

    /// What a client needs: all of [`server`](Self::server), with a retry, a breaker and a throttle.
    /// It also [sends its context](StackBuilder::send_context), except with a request that names a public host.
    pub fn client() -> StackBuilder<T, Off, Off, Retry> {
        Self::server()
            .retry(Retry::builder())
            .breaker(Breaker::builder())
            .throttle(Throttle::builder())
            .send_context_to(Recipients::Private)
            .into_preset()
    }

    pub(crate) fn of(guards: Guards<T>) -> Self {
        Self { guards, cache: Off, fallback: Off, repeat: Off }
    }
}

impl<T, C, F, R> Stack<T, C, F, R> {
    run_methods!();

    /// The handle of the limit on each client.
    pub fn client_limit(&self) -> Option<RateLimitHandle> {
        Some(self.guards.client_limit.get()?.handle())
    }

    /// The fallback.
    pub fn fallback(&self) -> &F {
        &self.fallback
    }

    /// The key filter.
    pub fn key_filter(&self) -> Option<KeyFilter> {
        Some(self.guards.key_filter.get()?.filter())
    }

    /// The cache or the coalescer.
    pub fn cache(&self) -> &C {
        &self.cache
    }

    /// The retry, the hedge, or [both](RetryAndHedge).
    pub fn retry(&self) -> &R {
        &self.repeat
    }

    /// The breaker's handle.
    pub fn breaker(&self) -> Option<BreakerHandle> {
        Some(self.guards.breaker.get()?.handle())
    }

    /// The throttle.
    pub fn throttle(&self) -> Option<Throttle> {
        self.guards.throttle.get()
    }

    /// The handle of the limit on calls to the origin.
    pub fn origin_limit(&self) -> Option<RateLimitHandle> {
        Some(self.guards.origin_limit.get()?.handle())
    }

    /// The timeout's handle. A stack with no timeout of its own still obeys callers' deadlines.
    pub fn timeout(&self) -> TimeoutHandle {
        self.guards.timeout.handle()
    }

    /// The bulkhead's handle.
    pub fn bulkhead(&self) -> Option<BulkheadHandle> {
        Some(self.guards.bulkhead.get()?.handle())
    }
}

impl<T, C: Policy, F: Policy, R: Policy> Policy for Stack<T, C, F, R> {
    type Service<S, P> = RoundCall<T, C, F, R, RoundAttempt<T, S, P>, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        self.round_call(self.guards.round_attempt(inner, &protocol), &protocol)
    }
}

impl<S, T, C: Policy, F: Policy, R: Policy> Layer<S> for Stack<T, C, F, R> {
    type Service = Under<Self, S, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}

impl<T, C: Clone, F: Clone, R: Clone> Clone for Stack<T, C, F, R> {
    fn clone(&self) -> Self {
        let Self { guards, cache, fallback, repeat } = self;
        Self {
            guards: guards.clone(),
            cache: cache.clone(),
            fallback: fallback.clone(),
            repeat: repeat.clone(),
        }
    }
}

impl<T, C: Watched, F: Watched, R: Watched> Watched for Stack<T, C, F, R> {
    fn members(&self, visit: &mut Visit<'_>) {
        self.guards.members(visit);
        // These slots take more than one kind of policy, each of which goes by its own name.
        for slot in [&self.cache as &dyn Watched, &self.fallback, &self.repeat] {
            walk("", slot, &mut |_, policy| {
                if let Some(snapshot) = policy.snapshot() {
                    visit(snapshot["type"].as_str().unwrap_or_default(), policy);
                }
            });
        }
    }
}
