use std::{sync::Arc, time::Duration};

use super::{
    Buckets, RateLimit, WithoutStore,
    engine::{Quota, Shape},
};
use crate::{
    ConfigError,
    config::Check,
    gate::{Door, Queue, keyed_builder},
    key::{Global, Keyed, PerRequest, Reader, Reads},
    store::LimitStore,
    time::FOREVER,
};

const DEFAULT_NAME: &str = "rate_limit";
const DEFAULT_QUEUE: usize = 1024;
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) count: u32,
    pub(super) period: Duration,
    leaky: bool,
    burst: Option<u32>,
    queue: Option<usize>,
    max_wait: Option<Duration>,
    pub(super) report_quota: bool,
    pub(super) max_keys: usize,
    pub(super) store: Option<Arc<dyn LimitStore>>,
    pub(super) without_store: WithoutStore,
}

impl Settings {
    fn quota(&self, check: &Check<'_>) -> Result<Quota, ConfigError> {
        check.positive("rate", Some(self.count))?;
        check.that("rate", !self.period.is_zero(), "its period must be more than zero")?;
        check.that("rate", self.period <= FOREVER, "its period must be at most 30 years")?;
        check.positive("burst", self.burst)?;
        check.that("burst", !self.leaky || self.burst.is_none(), "a leaky bucket has no burst")?;
        let burst = self.burst.unwrap_or(self.count);
        let shape = if self.leaky { Shape::Leaky } else { Shape::Tokens { burst } };
        let quota = Quota::new(self.count, self.period, shape);
        let refills = self.burst.is_none() || quota.time_for(burst.into()) < FOREVER;
        check.that("burst", refills, "would take more than 30 years to refill at this rate")?;
        Ok(quota)
    }

    fn queue(&self, quota: Quota) -> Option<Queue> {
        let length = self.queue.or(self.max_wait.map(|_| DEFAULT_QUEUE))?;
        // A leaky bucket's queue is bounded by its length, so the wait must let it drain.
        let drain = if self.leaky { quota.time_for(length as u64) } else { Duration::ZERO };
        let max_wait = self.max_wait.unwrap_or(drain + drain / 10 + DEFAULT_MAX_WAIT);
        (length > 0).then_some(Queue { length, max_wait })
    }
}

/// The settings of a [`RateLimit`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitBuilder<K = Global> {
    settings: Settings,
    reader: K,
}

impl RateLimitBuilder {
    pub(super) fn new(count: u32, period: Duration) -> Self {
        let settings = Settings {
            name: DEFAULT_NAME.into(),
            count,
            period,
            leaky: false,
            burst: None,
            queue: None,
            max_wait: None,
            report_quota: false,
            max_keys: 100_000,
            store: None,
            without_store: WithoutStore::LimitLocally,
        };
        Self { settings, reader: Global }
    }
}

impl<K: Reader> RateLimitBuilder<K> {
    /// Names the layer in logs, errors and `RateLimit` headers, and in a shared store, which needs a name.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// How many tokens the bucket holds, and so how many calls can pass at once after a lull.
    pub fn burst(mut self, tokens: u32) -> Self {
        self.settings.burst = Some(tokens);
        self
    }

    /// Makes this a leaky bucket: calls leave evenly spaced, and up to `queue` wait their turn.
    pub fn leaky_bucket(mut self, queue: usize) -> Self {
        self.settings.leaky = true;
        self.queue(queue)
    }

    /// Lets up to this many calls for each key wait for tokens, in order of arrival.
    pub fn queue(mut self, length: usize) -> Self {
        self.settings.queue = Some(length);
        self
    }

    /// Lets calls wait this long for tokens. One whose turn would come later is refused at once.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.max_wait = Some(time);
        self
    }

    /// How many tokens a request takes. One that costs nothing always passes, and one that costs
    /// more than the burst never does.
    pub fn cost<T>(
        self,
        cost: impl Fn(&T) -> u32 + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Reads<T>,
    {
        self.reading(|reader| reader.cost = Some(Arc::new(cost)))
    }

    /// Adds `RateLimit` and `RateLimit-Policy` to HTTP responses.
    pub fn quota_headers(mut self) -> Self {
        self.settings.report_quota = true;
        self
    }

    /// How many keys have a bucket of their own.
    pub fn max_keys(mut self, count: usize) -> Self {
        self.settings.max_keys = count;
        self
    }

    /// Shares the buckets with every instance that has a limiter of the same [`name`](Self::name).
    pub fn shared(mut self, store: impl LimitStore) -> Self {
        self.settings.store = Some(Arc::new(store));
        self
    }

    /// What a shared limiter does while its store cannot be reached.
    pub fn without_store(mut self, then: WithoutStore) -> Self {
        self.settings.without_store = then;
        self
    }

    /// Names the layer for its place in a stack, unless it has a name.
    pub(super) fn or_name(self, name: &str) -> Self {
        if *self.settings.name == *DEFAULT_NAME && self.settings.store.is_none() {
            self.name(name)
        } else {
            self
        }
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(mut self) -> Result<RateLimit<K>, ConfigError> {
        let check = Check::layer(&self.settings.name)?;
        check.earlier(self.reader.fault())?;
        let quota = self.settings.quota(&check)?;
        check.positive("max_wait", self.settings.max_wait)?;
        check.positive("max_keys", Some(self.settings.max_keys))?;
        if self.settings.store.is_some() {
            check.shared_name(*self.settings.name != *DEFAULT_NAME)?;
            self.reader.read_digests();
        }
        let queue = self.settings.queue(quota);
        Ok(RateLimit(Door::new(Buckets::new(self.settings, quota, queue), self.reader)))
    }
}

keyed_builder!(RateLimitBuilder);
