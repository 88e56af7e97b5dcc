//! Any subset of the layers, in the right order, as one layer.
//!
//! From the outside in:
//!
//! | Place | Why it is there |
//! |---|---|
//! | deadline | Fixed on entry from `overall` and `grpc-timeout`. Every wait and attempt obeys it. |
//! | `client_limit` | A client over its limit costs nothing further in, and no fallback masks its 429. |
//! | `fallback` | It answers for everything below, and is never cached. |
//! | `key_filter` | A key that does not exist costs no lookup, and its refusal is never cached. |
//! | `cache` or `coalesce` | Hits cost the origin's guards nothing. Stale data can answer for an open circuit or a timeout. |
//! | `retry` or `hedge` | A shared call is repeated once for all its waiters. Each attempt meets the guards below. |
//! | `breaker` | An open circuit spends no tokens. |
//! | `origin_limit` | Only calls that will reach the origin are counted. |
//! | `timeout` | It covers the wait in the bulkhead's queue, and the breaker sees it. |
//! | `bulkhead` | It counts calls that are really in flight. |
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
//!     .cache(HttpCache::builder().default_ttl(Duration::from_secs(30)))
//!     .breaker(Breaker::builder())
//!     .timeout(Duration::from_secs(2))
//!     .bulkhead(Bulkhead::max_concurrent(64))
//!     .build()?;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(stack.http());
//! assert_eq!(stack.cache().stats().hits, 0);
//! # Ok::<(), seawall::ConfigError>(())
//! ```

mod builder;

use std::fmt;

pub use seawall_core::protocol::Off;
use seawall_core::{
    breaker::{BreakerHandle, Circuits},
    bulkhead::{BulkheadHandle, Compartments},
    filter::{FilterState, KeyFilter},
    gate::Station,
    key::PerRequest,
    limit::{Buckets, RateLimitHandle},
    protocol::{Pattern, Plain},
    retune::Retune,
    timeout::{Timeout, TimeoutHandle},
};
use tower_layer::Layer;

pub use self::builder::StackBuilder;
use crate::http::Parts;

/// Several layers as one. Clones share their state.
///
/// `T` is what its closures read: [`Parts`] for HTTP, or a plain service's request. `C` is its
/// cache or coalescer, `F` its fallback and `R` its retry or hedge, if it has them. So a stack for
/// HTTP is a `Stack`, or with a cache a `Stack<Parts, HttpCache>`.
pub struct Stack<T = Parts, C = Off, F = Off, R = Off> {
    guards: Guards<T>,
    sharing: C,
    fallback: F,
    repeating: R,
}

/// The places whose type is the same whether or not they are filled.
struct Guards<T> {
    deadline: Timeout,
    client_limit: Station<Buckets, T>,
    key_filter: Station<FilterState, T>,
    breaker: Station<Circuits, T>,
    origin_limit: Station<Buckets, T>,
    attempt: Timeout<PerRequest<T>>,
    bulkhead: Station<Compartments, T>,
}

impl<T> Stack<T> {
    /// A builder with every place empty.
    pub fn builder() -> StackBuilder<T> {
        StackBuilder::new()
    }
}

impl<T, C, F, R> Stack<T, C, F, R> {
    /// The handle of the limit on each client.
    pub fn client_limit(&self) -> Option<RateLimitHandle> {
        self.guards.client_limit.handle()
    }

    /// The fallback.
    pub fn fallback(&self) -> &F {
        &self.fallback
    }

    /// The key filter.
    pub fn key_filter(&self) -> Option<KeyFilter> {
        self.guards.key_filter.handle()
    }

    /// The cache or the coalescer.
    pub fn cache(&self) -> &C {
        &self.sharing
    }

    /// The retry or the hedge.
    pub fn retry(&self) -> &R {
        &self.repeating
    }

    /// The breaker's handle.
    pub fn breaker(&self) -> Option<BreakerHandle> {
        self.guards.breaker.handle()
    }

    /// The handle of the limit on calls to the origin.
    pub fn origin_limit(&self) -> Option<RateLimitHandle> {
        self.guards.origin_limit.handle()
    }

    /// The timeout's handle. A stack with no timeout of its own still obeys callers' deadlines.
    pub fn timeout(&self) -> TimeoutHandle {
        self.guards.attempt.handle()
    }

    /// The bulkhead's handle.
    pub fn bulkhead(&self) -> Option<BulkheadHandle> {
        self.guards.bulkhead.handle()
    }
}

type Under<L, S, P> = <L as Pattern>::Service<S, P>;
type Attempt<T, S, P> = Under<Timeout<PerRequest<T>>, Under<Station<Compartments, T>, S, P>, P>;
type Origin<T, S, P> =
    Under<Station<Circuits, T>, Under<Station<Buckets, T>, Attempt<T, S, P>, P>, P>;
type Lookup<T, C, S, P> = Under<Station<FilterState, T>, Under<C, S, P>, P>;
type Entrance<T, S, P> = Under<Timeout, Under<Station<Buckets, T>, S, P>, P>;

impl<T, C: Pattern, F: Pattern, R: Pattern> Pattern for Stack<T, C, F, R> {
    type Service<S, P> = Entrance<T, Under<F, Lookup<T, C, Under<R, Origin<T, S, P>, P>, P>, P>, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        let Self { guards, sharing, fallback, repeating } = self;
        let service = guards.bulkhead.apply(inner, protocol.clone());
        let service = guards.attempt.apply(service, protocol.clone());
        let service = guards.origin_limit.apply(service, protocol.clone());
        let service = guards.breaker.apply(service, protocol.clone());
        let service = repeating.apply(service, protocol.clone());
        let service = sharing.apply(service, protocol.clone());
        let service = guards.key_filter.apply(service, protocol.clone());
        let service = fallback.apply(service, protocol.clone());
        let service = guards.client_limit.apply(service, protocol.clone());
        guards.deadline.apply(service, protocol)
    }
}

impl<S, T, C: Pattern, F: Pattern, R: Pattern> Layer<S> for Stack<T, C, F, R> {
    type Service = Under<Self, S, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}

#[doc(hidden)]
impl<T, C: Retune, F: Retune, R: Retune> Retune for Stack<T, C, F, R> {
    fn retune(&self, model: &Self) {
        self.guards.deadline.retune(&model.guards.deadline);
        self.guards.client_limit.retune(&model.guards.client_limit);
        self.fallback.retune(&model.fallback);
        self.sharing.retune(&model.sharing);
        self.repeating.retune(&model.repeating);
        self.guards.breaker.retune(&model.guards.breaker);
        self.guards.origin_limit.retune(&model.guards.origin_limit);
        self.guards.attempt.retune(&model.guards.attempt);
        self.guards.bulkhead.retune(&model.guards.bulkhead);
    }
}

/// The name of the layer in one place of a named stack.
#[cfg(any(feature = "admin", feature = "config"))]
pub(crate) fn layer_name(stack: &str, place: &str) -> String {
    if stack.is_empty() { place.into() } else { format!("{stack}.{place}") }
}

impl<T, C: Clone, F: Clone, R: Clone> Clone for Stack<T, C, F, R> {
    fn clone(&self) -> Self {
        let Guards { deadline, client_limit, key_filter, breaker, origin_limit, attempt, bulkhead } =
            &self.guards;
        let guards = Guards {
            deadline: deadline.clone(),
            client_limit: client_limit.clone(),
            key_filter: key_filter.clone(),
            breaker: breaker.clone(),
            origin_limit: origin_limit.clone(),
            attempt: attempt.clone(),
            bulkhead: bulkhead.clone(),
        };
        Self {
            guards,
            sharing: self.sharing.clone(),
            fallback: self.fallback.clone(),
            repeating: self.repeating.clone(),
        }
    }
}

impl<T, C, F, R> fmt::Debug for Stack<T, C, F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").finish_non_exhaustive()
    }
}
