//! The rate limiter: a token bucket, a leaky bucket, a warm-up or a sliding window.

mod buckets;
mod builder;
mod conversion;
mod fleet;
mod gcra;
mod handle;
mod meter;
mod meters;
mod quota;
#[cfg(test)]
mod tests;
mod usage;
mod warm_up;

use std::{sync::Arc, time::Duration};

pub use self::{
    buckets::Buckets,
    builder::RateLimitBuilder,
    fleet::WithoutStore,
    handle::RateLimitHandle,
    quota::Plan,
    usage::{QuotaUsage, Token},
};
use crate::{
    config::into_layer,
    gate::{Door, Gated, Station},
    key::{Global, Reader, Reads},
    protocol::{Pattern, plain_layer},
};

/// A layer that admits calls at no more than a set rate.
#[derive(Clone, Debug)]
pub struct RateLimit<K = Global>(Arc<Door<Buckets, K>>);

impl RateLimit {
    /// A token bucket that gains `count` tokens in each `period`, evenly spaced.
    pub fn per(count: u32, period: Duration) -> RateLimitBuilder {
        RateLimitBuilder::new(count, period)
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

impl<K: Reader> RateLimit<K> {
    /// A handle that reads this limiter and takes tokens from it.
    pub fn handle(&self) -> RateLimitHandle {
        RateLimitHandle::new(self.0.gate.clone())
    }

    #[doc(hidden)]
    pub fn in_stack<T>(&self) -> Station<Buckets, T>
    where
        K: Reads<T>,
    {
        self.0.in_stack()
    }
}

impl<T> Station<Buckets, T> {
    /// The handle of the limiter in this place.
    pub fn handle(&self) -> Option<RateLimitHandle> {
        self.gate().map(RateLimitHandle::new)
    }
}

impl<K: Reader> Pattern for RateLimit<K> {
    type Service<S, P> = Gated<S, Buckets, K, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        Gated::new(inner, Some(self.0.clone()), protocol)
    }
}

plain_layer!(RateLimit<K>);
into_layer!(RateLimitBuilder => RateLimit<K: Reader>, named by or_name);
