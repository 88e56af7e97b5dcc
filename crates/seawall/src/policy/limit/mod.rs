//! Admits calls at no more than a set rate.
//!
//! ```
//! use seawall::{Rejection, prelude::*};
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let limit = RateLimit::per_minute(60).burst(1).by_key(|user: &&str| *user).build()?;
//! let service = limit.layer(service_fn(async |_user: &'static str| Ok::<_, BoxError>(())));
//!
//! service.clone().oneshot("ada").await?;
//! service.clone().oneshot("bo").await?;
//! let refused = service.oneshot("ada").await.unwrap_err();
//! assert!(matches!(refused.downcast_ref(), Some(Rejection::RateLimited { .. })));
//! # Ok(()) }
//! ```
//!
//! A **token bucket** lets a burst through at once, and in any interval `t` admits at most
//! `burst + rate × t`. It refuses at once, unless `queue` or `max_wait` is set. A **leaky bucket**
//! (`.leaky_bucket(queue)`) has no burst: calls leave evenly spaced, and those that find the queue
//! full are refused.
//!
//! A **sliding window** (`.sliding_window()`) never admits more than the count in any one period. A
//! **warm-up** (`.warm_up(period)`) spaces calls like a leaky bucket, but starts slower, as Guava's
//! `SmoothWarmingUp` does. Any shape can give each key [its own rate](RateLimitBuilder::plan_by), or
//! run in [shadow](RateLimitBuilder::shadow) to show what it would refuse.
//!
//! | Setting | Default |
//! |---|---|
//! | `burst` | the count for one period |
//! | `cost_by` | 1 |
//! | `queue` | none; 1,024 for a warm-up, or if only `max_wait` is set |
//! | `max_wait` | 1 s, plus a warm-up's period or the time that a leaky bucket's queue takes to drain |
//! | `cold_factor` | 3 |
//! | `quota_headers` | off |
//! | `max_keys` | 100,000 |
//! | `shared` | no: each instance has its own buckets |
//! | `without_store` | each instance applies the whole limit by itself |
//!
//! Waiters go in order of arrival and hold no tokens, so one that leaves wastes nothing. tokio's
//! timer ticks each millisecond. A waiter that it wakes up to 2 ms late does not delay those
//! behind it, so that rates above 1,000 a second are reached.
//!
//! A [shared](RateLimitBuilder::shared) limiter gives each waiter its turn in the store when it
//! arrives, so there a waiter that leaves does not make room: its turn goes unused.
//!
//! Every refusal has `Retry-After`, rounded up to at least 1. `quota_headers` adds `RateLimit` and
//! `RateLimit-Policy` as in draft-ietf-httpapi-ratelimit-headers-11. Its `r` is the tokens that are
//! left, and its `t` the seconds until there is another.

mod buckets;
mod conversion;
mod fleet;
mod gcra;
mod handle;
mod meter;
mod meters;
mod permit;
mod quota;
mod settings;
#[cfg(test)]
mod tests;
mod warm_up;

use std::{sync::Arc, time::Duration};

use seawall_core::{
    admission::{Admission, AdmissionLayer, AdmissionService, Decision},
    policy::Policy,
    protocol::{ProtocolKind, ServiceId},
    run_methods,
    settings::Configurable,
    watch::Watched,
};
use serde_json::Value;

use self::settings::Rate;
pub(crate) use self::{buckets::Buckets, permit::LimitPermit, settings::Settings};
pub use self::{
    fleet::WithoutStore, handle::RateLimitHandle, quota::Plan, settings::RateLimitBuilder,
};
use crate::{
    key::{Extract, Extractor, Global, PerRequest, RequestFn},
    util::{admission_by_layer, into_layer, plain_layer},
};

/// A layer that admits calls at no more than a set rate.
#[derive(Clone, Debug)]
pub struct RateLimit<K: Extractor = Global>(AdmissionLayer<KeyedBuckets<K>>);

/// A limiter's buckets, and how it reads a request.
#[derive(Clone, Debug)]
struct KeyedBuckets<K: Extractor> {
    buckets: Arc<Buckets>,
    extractor: K,
    cost: RequestFn<K, u32>,
    plan: RequestFn<K, Option<Plan>>,
}

impl<T, K: Extract<T>> Admission<T> for KeyedBuckets<K> {
    type Permit = LimitPermit;

    #[inline]
    fn admit(&self, request: &T) -> Decision<LimitPermit> {
        self.extractor.key(request).decide(|key| {
            self.buckets.admit(
                key,
                self.cost.call(request).unwrap_or(1),
                self.plan.call(request).flatten(),
            )
        })
    }
}

impl RateLimit {
    /// A token bucket that gains `count` tokens in each `period`, evenly spaced.
    pub fn per(count: u32, period: Duration) -> RateLimitBuilder {
        RateLimitBuilder::new(Settings { rate: Rate { count, period }, ..Settings::default() })
    }

    /// A token bucket that gains `count` tokens a second.
    pub fn per_second(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_secs(1))
    }

    /// A token bucket that gains `count` tokens a minute.
    pub fn per_minute(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_mins(1))
    }

    /// A token bucket that gains `count` tokens an hour.
    pub fn per_hour(count: u32) -> RateLimitBuilder {
        Self::per(count, Duration::from_hours(1))
    }
}

impl<K: Extractor> RateLimit<K> {
    run_methods!();

    /// A handle that reads this limiter and takes tokens from it.
    pub fn handle(&self) -> RateLimitHandle {
        RateLimitHandle::new(self.buckets().clone())
    }

    fn buckets(&self) -> &Arc<Buckets> {
        &self.0.policy().buckets
    }

    pub(crate) fn per_request<T>(&self) -> RateLimit<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let KeyedBuckets { buckets, extractor, cost, plan } = self.0.policy();
        RateLimit(self.0.with_policy(KeyedBuckets {
            buckets: buckets.clone(),
            extractor: extractor.per_request(),
            cost: cost.per_request(),
            plan: plan.per_request(),
        }))
    }

    /// This policy's way of reading requests, over the state of another.
    #[cfg(feature = "config")]
    pub(crate) fn with_state_of(&self, other: &Self) -> Self {
        Self(self.0.with_policy(KeyedBuckets {
            buckets: other.buckets().clone(),
            ..self.0.policy().clone()
        }))
    }

    /// Whether both are one limiter.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.is(&other.0)
    }

    /// The same policy, for one of the services that it wraps.
    pub(crate) fn for_service(&self, service: ServiceId) -> Self {
        let policy = self.0.policy();
        let Some(extractor) = policy.extractor.for_service(service) else { return self.clone() };
        Self(self.0.with_policy(KeyedBuckets { extractor, ..policy.clone() }))
    }
}

impl<T> RateLimit<PerRequest<T>> {
    /// A handle on the bucket that this request would be charged to, under its plan and the lists
    /// of networks. For HTTP, give the request's `Parts`.
    pub fn handle_for(&self, request: &T) -> RateLimitHandle {
        let KeyedBuckets { buckets, extractor, plan, .. } = self.0.policy();
        RateLimitHandle::for_request(
            buckets.clone(),
            extractor.key(request),
            plan.call(request).flatten(),
        )
    }
}

impl<K: Extractor> Policy for RateLimit<K> {
    type Service<S, P> = AdmissionService<S, Self, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::new(inner, self.for_service(protocol.service()), protocol)
    }
}

impl<K: Extractor> Configurable for RateLimit<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.buckets().latest.load().0.clone()
    }

    fn can_update(&self, new: &Settings) -> bool {
        self.buckets().settings.has_shape_of(new)
    }

    fn update(&self, new: Settings) {
        self.buckets().update(new);
    }
}

impl<K: Extractor> Watched for RateLimit<K> {
    fn snapshot(&self) -> Option<Value> {
        self.handle().snapshot()
    }
}

admission_by_layer!(RateLimit gives LimitPermit);
plain_layer!(RateLimit<K: Extractor>);
into_layer!(RateLimitBuilder => RateLimit<K: Extractor>, named by or_name);
