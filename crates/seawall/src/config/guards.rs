//! The tables of the limiters, the breaker, the timeout and the bulkhead.

use std::time::Duration;

use super::{
    keying::keyed_table,
    numbers::{Number, OrOff},
    site::Spot,
    table::{set, switch, table},
    units::{Rate, Text, Time, words},
};
use crate::{
    Breaker, Bulkhead, ConfigError, RateLimit, Timeout,
    breaker::{BreakerBuilder, Window},
    bulkhead::{BulkheadBuilder, Release},
    limit::{RateLimitBuilder, WithoutStore},
    timeout::TimeoutBuilder,
};

const DEFAULT_RATE: Rate = Rate { count: 100, period: Duration::from_secs(1) };
const DEFAULT_LEAKY_QUEUE: usize = 100;
const DEFAULT_RESPONSE: Duration = Duration::from_secs(30);
const DEFAULT_MAX_CONCURRENT: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Algorithm {
    TokenBucket,
    LeakyBucket,
    SlidingWindow,
}

words!(Algorithm {
    "token_bucket" => TokenBucket,
    "leaky_bucket" => LeakyBucket,
    "sliding_window" => SlidingWindow,
});
words!(WithoutStore { "limit_locally" => LimitLocally, "allow" => Allow, "refuse" => Refuse });
words!(Release { "at_body_end" => AtBodyEnd, "at_head" => AtHead });

keyed_table! {
    LimitTable
    live {
        rate: Text<Rate>,
        burst: Number<u32>,
        queue: Number<usize>,
        max_wait: Time,
        shadow: bool,
    }
    fixed {
        algorithm: Text<Algorithm>,
        warm_up: Time,
        cold_factor: Number<f64>,
        quota_headers: bool,
        max_keys: Number<usize>,
        shared: bool,
        without_store: Text<WithoutStore>,
    }
}

impl LimitTable {
    pub(super) fn builder(&self, spot: &Spot<'_>) -> Result<RateLimitBuilder, ConfigError> {
        let Rate { count, period } = self.rate.as_ref().map_or(DEFAULT_RATE, |rate| rate.0);
        let is_shared = spot.is_shared(self.shared)?;
        if self.warm_up.is_some() {
            spot.require("warm_up", self.algorithm.is_none(), "cannot go with `algorithm`")?;
            spot.require("warm_up", !is_shared, "it is one instance's: set `shared = false`")?;
        }
        let builder = RateLimit::per(count, period).name(&spot.name);
        let builder = match self.algorithm.as_ref().map(|algorithm| algorithm.0) {
            None | Some(Algorithm::TokenBucket) => builder,
            Some(Algorithm::LeakyBucket) => builder.leaky_bucket(DEFAULT_LEAKY_QUEUE),
            Some(Algorithm::SlidingWindow) => builder.sliding_window(),
        };
        let builder = set!(builder, self => burst, queue, max_wait, warm_up, cold_factor);
        let builder = set!(builder, self => max_keys, without_store);
        let builder = switch(builder, self.shadow, RateLimitBuilder::shadow);
        let builder = switch(builder, self.quota_headers, RateLimitBuilder::quota_headers);
        #[cfg(feature = "redis")]
        if let Some(redis) = spot.redis().filter(|_| is_shared) {
            return Ok(builder.shared(redis));
        }
        Ok(builder)
    }
}

keyed_table! {
    BreakerTable
    live {
        consecutive_failures: OrOff<u32>,
        failure_rate: OrOff<f64>,
        slow_call_rate: OrOff<f64>,
        slow_call: Time,
        min_calls: Number<u32>,
        open_for: Time,
        max_open_for: Time,
        probes: Number<u32>,
        probe_timeout: Time,
    }
    fixed {
        window: Text<Window>,
        max_keys: Number<usize>,
    }
}

impl BreakerTable {
    pub(super) fn builder(&self, name: &str) -> BreakerBuilder {
        self.adjust(Breaker::builder().name(name))
    }

    pub(super) fn adjust(&self, builder: BreakerBuilder) -> BreakerBuilder {
        let builder = set!(builder, self => consecutive_failures, failure_rate, slow_call_rate);
        let builder = set!(builder, self => slow_call, window, min_calls, max_keys);
        set!(builder, self => open_for, max_open_for, probes, probe_timeout)
    }
}

table! {
    TimeoutTable
    live {
        response: Time,
        overall: Time,
        upload_idle: Time,
        body_idle: Time,
        body_total: Time,
    }
    fixed {}
}

impl TimeoutTable {
    pub(super) fn builder(&self) -> TimeoutBuilder {
        let has_limit = self.response.is_some() || self.overall.is_some();
        let builder = if has_limit { Timeout::builder() } else { Timeout::after(DEFAULT_RESPONSE) };
        set!(builder, self => response, overall, upload_idle, body_idle, body_total)
    }
}

keyed_table! {
    BulkheadTable
    live {
        max_concurrent: Number<usize>,
        queue: Number<usize>,
        max_wait: Time,
        max_total: Number<usize>,
        adapt_within: [Number<usize>; 2],
    }
    fixed {
        release: Text<Release>,
        reader_idle: Time,
        max_keys: Number<usize>,
    }
}

impl BulkheadTable {
    pub(super) fn builder(&self) -> BulkheadBuilder {
        let mut builder = match (self.max_concurrent, self.adapt_within) {
            (None, Some(_)) => Bulkhead::adaptive(),
            (limit, _) => {
                Bulkhead::max_concurrent(limit.map_or(DEFAULT_MAX_CONCURRENT, |limit| limit.0))
            }
        };
        if let Some([min, max]) = self.adapt_within {
            builder = builder.adapt_within(min.0..=max.0);
        }
        set!(builder, self => queue, max_wait, max_total, release, reader_idle, max_keys)
    }

    /// The changes to keys that are live in other ways. Two of them cannot come or go, and an
    /// adaptive limit has started already.
    pub(super) fn other_fixed_changes(&self, new: &Self) -> impl Iterator<Item = &'static str> {
        let total = self.max_total.is_some() != new.max_total.is_some();
        let range = self.adapt_within.is_some() != new.adapt_within.is_some();
        let start = new.adapt_within.is_some() && self.max_concurrent != new.max_concurrent;
        let keys = [("max_total", total), ("adapt_within", range), ("max_concurrent", start)];
        keys.into_iter().filter_map(|(key, differs)| differs.then_some(key))
    }
}
