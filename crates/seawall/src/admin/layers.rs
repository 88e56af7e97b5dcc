//! What each layer shows in a snapshot.

use std::hash::Hash;

use http::StatusCode;
use seawall_core::{
    cache::CacheLayer,
    key::Reader,
    share::{ByKey, Sharing},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tower::util::Either;

use super::{
    AdminBuilder,
    command::{Control, Refusal, Target},
};
use crate::{
    Balancer, Breaker, Bulkhead, Cache, Coalesce, Fallback, Hedge, HttpCache, IsolatedPool,
    KeyFilter, RateLimit, Retry, Stack, Timeout,
    balance::EndpointStatus,
    breaker::BreakerHandle,
    bulkhead::BulkheadHandle,
    cache::CacheStats,
    coalesce::CoalesceStats,
    fallback::FallbackHandle,
    limit::RateLimitHandle,
    retry::BudgetHandle,
    stack::{Off, layer_name},
    timeout::TimeoutHandle,
};

/// A layer, a stack, a balancer or a Redis connection, which an [`Admin`](super::Admin) can show.
///
/// Only seawall implements it. Its methods are hidden, and may change in any release.
pub trait Watched {
    #[doc(hidden)]
    fn show(&self, name: &str, admin: &mut AdminBuilder);

    /// What it is called in a stack, where that is not the name of its place.
    #[doc(hidden)]
    fn own_place(&self) -> Option<&'static str> {
        None
    }
}

/// Implements [`Watched`] for a layer, by a closure over its handle.
macro_rules! shown {
    ($([$($generics:tt)*] $layer:ty, $this:ident => $handle:expr, $read:expr $(, as $place:literal)?;)*) => {$(
        impl<$($generics)*> Watched for $layer {
            fn show(&self, name: &str, admin: &mut AdminBuilder) {
                let $this = self;
                let handle = $handle;
                admin.add(name, None, move || $read(&handle));
            }

            $(fn own_place(&self) -> Option<&'static str> {
                Some($place)
            })?
        }
    )*};
}

shown! {
    [] RateLimitHandle, this => this.clone(), rate_limit;
    [K: Reader] RateLimit<K>, this => this.handle(), rate_limit;
    [] BulkheadHandle, this => this.clone(), bulkhead;
    [K: Reader] Bulkhead<K>, this => this.handle(), bulkhead;
    [] IsolatedPool, this => this.handle(), bulkhead;
    [] TimeoutHandle, this => this.clone(), timeout;
    [K: Reader] Timeout<K>, this => this.handle(), timeout;
    [K] Retry<K>, this => this.handle(), |budget| extra_calls("retry", budget);
    [K] Hedge<K>, this => this.handle(), |budget| extra_calls("hedge", budget), as "hedge";
    [F] Fallback<F>, this => this.handle(), fallback;
    [R: Sharing] Coalesce<R>, this => this.clone(), coalesce, as "coalesce";
    [] KeyFilter, this => this.clone(), key_filter;
    [S: Send + 'static, K: Send + Sync + 'static] Balancer<S, K>, this => this.clone(), balancer;
}

#[cfg(feature = "redis")]
shown! {
    [] crate::Redis, this => this.clone(), |redis: &Self| {
        json!({ "type": "redis", "connected": redis.is_connected(), "errors": redis.errors() })
    };
}

fn rate_limit(limit: &RateLimitHandle) -> Value {
    let (queued, refused) = (limit.queued(), limit.refused());
    json!({ "type": "rate_limit", "queued": queued, "refused": refused, "key_count": limit.keys() })
}

fn bulkhead(bulkhead: &BulkheadHandle) -> Value {
    json!({
        "type": "bulkhead",
        "limit": bulkhead.limit(),
        "in_flight": bulkhead.in_flight(),
        "queued": bulkhead.queued(),
        "refused": bulkhead.refused(),
    })
}

fn timeout(timeout: &TimeoutHandle) -> Value {
    json!({ "type": "timeout", "expired": timeout.expired() })
}

fn extra_calls(kind: &str, budget: &BudgetHandle) -> Value {
    json!({ "type": kind, "extra_calls": budget.extra_calls(), "over_budget": budget.over_budget() })
}

fn fallback(fallback: &FallbackHandle) -> Value {
    json!({ "type": "fallback", "answered": fallback.answered() })
}

fn key_filter(filter: &KeyFilter) -> Value {
    json!({ "type": "key_filter", "refused": filter.refused() })
}

fn coalesce<R: Sharing>(layer: &Coalesce<R>) -> Value {
    let CoalesceStats { in_flight, queued, coalesced, .. } = layer.handle().stats();
    json!({ "type": "coalesce", "in_flight": in_flight, "queued": queued, "coalesced": coalesced })
}

fn balancer<S, K>(balancer: &Balancer<S, K>) -> Value {
    let endpoints: Vec<_> = balancer.endpoints().iter().map(endpoint).collect();
    json!({ "type": "balancer", "endpoints": endpoints })
}

fn endpoint(endpoint: &EndpointStatus) -> Value {
    let EndpointStatus { name, state, weight, in_flight, .. } = endpoint;
    json!({ "name": name, "state": state.as_str(), "weight": weight, "in_flight": in_flight })
}

fn cache(stats: CacheStats) -> Value {
    json!({
        "type": "cache",
        "hit_rate": stats.hit_rate(),
        "hits": stats.hits,
        "shared_hits": stats.shared_hits,
        "stale": stats.stale,
        "coalesced": stats.coalesced,
        "misses": stats.misses,
        "store_errors": stats.store_errors,
        "entries": stats.entries,
        "bytes": stats.size,
        "loading": stats.loading,
    })
}

impl Watched for BreakerHandle {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        let breaker = self.clone();
        admin.add(name, Some(Control::Breaker(self.clone())), move || {
            json!({ "type": "breaker", "state": breaker.state().as_str(), "key_count": breaker.keys() })
        });
    }
}

impl<K: Reader> Watched for Breaker<K> {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        self.handle().show(name, admin);
    }
}

/// Shows a cache, whose keys are invalidated by the given expression.
macro_rules! show_cache {
    ($this:expr, $name:expr, $admin:expr, |$cache:ident, $key:pat_param| $invalidate:expr) => {{
        let (watched, controlled) = ($this.clone(), $this.clone());
        let control = Control::cache(move |target| {
            let $cache = controlled.clone();
            async move {
                match target {
                    Target::Key($key) => $invalidate,
                    Target::Tag(tag) => Ok($cache.invalidate_tag(&tag).await?),
                }
            }
        });
        $admin.add($name, control, move || cache(watched.stats()));
    }};
}

impl Watched for HttpCache {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        show_cache!(self, name, admin, |layer, url| {
            let url: String = serde_json::from_value(url)?;
            if !url.starts_with('/') && !url.contains("://") {
                let problem = "give a path that starts with `/`, or a whole URL";
                return Err(Refusal(StatusCode::BAD_REQUEST, problem.into()));
            }
            Ok(layer.invalidate(&url).await?)
        });
    }
}

impl<K, V> Watched for Cache<K, V>
where
    K: DeserializeOwned + Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        show_cache!(self, name, admin, |typed, key| {
            let key = serde_json::from_value(key)?;
            Ok(typed.invalidate(key).await?)
        });
    }
}

impl<Req, K, V> Watched for CacheLayer<ByKey<Req, K, V>>
where
    ByKey<Req, K, V>: Sharing,
{
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        let problem = "to invalidate its keys, watch the `Cache` that this layer was made from";
        show_cache!(self, name, admin, |layer, _| Err(Refusal(
            StatusCode::BAD_REQUEST,
            problem.into()
        )));
    }
}

impl Watched for Off {
    fn show(&self, _: &str, _: &mut AdminBuilder) {}
}

impl<L: Watched> Watched for Option<L> {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        self.iter().for_each(|layer| layer.show(name, admin));
    }

    fn own_place(&self) -> Option<&'static str> {
        self.as_ref()?.own_place()
    }
}

impl<A: Watched, B: Watched> Watched for Either<A, B> {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        match self {
            Self::Left(layer) => layer.show(name, admin),
            Self::Right(layer) => layer.show(name, admin),
        }
    }

    fn own_place(&self) -> Option<&'static str> {
        match self {
            Self::Left(layer) => layer.own_place(),
            Self::Right(layer) => layer.own_place(),
        }
    }
}

impl<T, C: Watched, F: Watched, R: Watched> Watched for Stack<T, C, F, R> {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        let places: [(&str, &dyn Watched); 9] = [
            ("client_limit", &self.client_limit()),
            ("fallback", self.fallback()),
            ("key_filter", &self.key_filter()),
            ("cache", self.cache()),
            ("retry", self.retry()),
            ("breaker", &self.breaker()),
            ("origin_limit", &self.origin_limit()),
            ("timeout", &self.timeout()),
            ("bulkhead", &self.bulkhead()),
        ];
        for (place, layer) in places {
            layer.show(&layer_name(name, layer.own_place().unwrap_or(place)), admin);
        }
    }
}

#[cfg(feature = "config")]
impl<S: Watched> Watched for crate::config::LiveStack<S> {
    fn show(&self, name: &str, admin: &mut AdminBuilder) {
        self.stack().show(name, admin);
        #[cfg(feature = "redis")]
        self.redis().cloned().show(&layer_name(name, "redis"), admin);
    }
}
