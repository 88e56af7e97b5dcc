use std::{sync::Arc, time::Duration};

use super::{
    Buckets, Plan, RateLimit, WithoutStore,
    buckets::Rules,
    quota::{Quota, Shape},
};
use crate::{
    ConfigError,
    config::Check,
    gate::{Door, Queue, keyed_builder},
    key::{Global, Keyed, PerRequest, Reader, Reads},
    store::LimitStore,
    time::FOREVER,
};

const DEFAULT_COLD_FACTOR: f64 = 3.0;
const DEFAULT_QUEUE: usize = 1024;
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    is_named: bool,
    plan: Plan,
    pub(super) has_plans: bool,
    shape: Shape,
    cold_factor: Option<f64>,
    is_shadow: bool,
    queue: Option<usize>,
    max_wait: Option<Duration>,
    pub(super) report_quota: bool,
    pub(super) max_keys: usize,
    pub(super) store: Option<Arc<dyn LimitStore>>,
    pub(super) without_store: WithoutStore,
}

impl Settings {
    fn rules(&self, check: &Check<'_>) -> Result<Rules, ConfigError> {
        let quota = self.quota(check)?;
        check.positive("max_wait", self.max_wait)?;
        Ok(Rules { quota, queue: self.queue(&quota), is_shadow: self.is_shadow })
    }

    fn quota(&self, check: &Check<'_>) -> Result<Quota, ConfigError> {
        let Plan { count, period, burst } = self.plan;
        check.positive("rate", Some(count))?;
        check.that("rate", !period.is_zero(), "its period must be more than zero")?;
        check.that("rate", period <= FOREVER, "its period must be at most 30 years")?;
        let quota = Quota::new(self.plan, self.shape(check)?);
        if let Some(burst) = burst {
            check.positive("burst", Some(burst))?;
            check.that("burst", self.shape == Shape::TokenBucket, "only a token bucket has one")?;
            let refills = quota.time_for(burst.into()) < FOREVER;
            check.that("burst", refills, "would take more than 30 years to refill at this rate")?;
        }
        Ok(quota)
    }

    fn shape(&self, check: &Check<'_>) -> Result<Shape, ConfigError> {
        let Shape::WarmUp { period, cold_factor } = self.shape else {
            check.that("cold_factor", self.cold_factor.is_none(), "needs `warm_up`")?;
            return Ok(self.shape);
        };
        check.positive("warm_up", Some(period))?;
        check.that(
            "warm_up",
            self.store.is_none(),
            "it is one instance's, and cannot be shared",
        )?;
        let cold_factor = self.cold_factor.unwrap_or(cold_factor);
        check.that("cold_factor", (1.0..=1e6).contains(&cold_factor), "must be 1 to a million")?;
        Ok(Shape::WarmUp { period, cold_factor })
    }

    fn queue(&self, quota: &Quota) -> Option<Queue> {
        let waits = self.max_wait.is_some() || matches!(quota.shape, Shape::WarmUp { .. });
        let length = self.queue.or(waits.then_some(DEFAULT_QUEUE))?;
        let extra = match quota.shape {
            // Its queue is bounded by its length, so the wait must let that drain.
            Shape::LeakyBucket => quota.time_for(length as u64).mul_f64(1.1),
            Shape::WarmUp { period, .. } => period.min(FOREVER),
            Shape::TokenBucket | Shape::SlidingWindow => Duration::ZERO,
        };
        let max_wait = self.max_wait.unwrap_or(DEFAULT_MAX_WAIT + extra);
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
            name: "rate_limit".into(),
            is_named: false,
            plan: Plan::per(count, period),
            has_plans: false,
            shape: Shape::TokenBucket,
            cold_factor: None,
            is_shadow: false,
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
        (self.settings.name, self.settings.is_named) = (name.into(), true);
        self
    }

    /// How many tokens the bucket holds, and so how many calls can pass at once after a lull.
    pub fn burst(mut self, tokens: u32) -> Self {
        self.settings.plan.burst = Some(tokens);
        self
    }

    /// Makes this a leaky bucket: calls leave evenly spaced, and up to `queue` wait their turn.
    pub fn leaky_bucket(mut self, queue: usize) -> Self {
        self.settings.shape = Shape::LeakyBucket;
        self.queue(queue)
    }

    /// Makes this a sliding window: no stretch of one period has more than the count.
    ///
    /// It remembers each call in the window, in 16 bytes.
    pub fn sliding_window(mut self) -> Self {
        self.settings.shape = Shape::SlidingWindow;
        self
    }

    /// Spaces calls evenly, starting slower and reaching the full rate after this much steady use.
    /// As much idleness makes it cold again. Calls wait their turn.
    pub fn warm_up(mut self, period: Duration) -> Self {
        self.settings.shape = Shape::WarmUp { period, cold_factor: DEFAULT_COLD_FACTOR };
        self
    }

    /// How many times slower than its full rate a [`warm_up`](Self::warm_up) starts.
    pub fn cold_factor(mut self, factor: f64) -> Self {
        self.settings.cold_factor = Some(factor);
        self
    }

    /// Gives a request's key another rate than the limiter's own. When a key's plan changes, what
    /// it has spent stays spent, even if that is more than the new plan holds. In a shared limiter
    /// with plans, the same goes for a change to the limiter's own rate.
    pub fn plan_by<T>(
        mut self,
        plan: impl Fn(&T) -> Option<Plan> + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Reads<T>,
    {
        self.settings.has_plans = true;
        self.reading(|reader| reader.closures().plan = Some(Arc::new(plan)))
    }

    /// Lets every call through at once, and only counts and logs those that it would refuse. A
    /// list of denied networks still applies.
    pub fn shadow(mut self) -> Self {
        self.settings.is_shadow = true;
        self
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
    pub fn cost_by<T>(
        self,
        cost: impl Fn(&T) -> u32 + Send + Sync + 'static,
    ) -> RateLimitBuilder<PerRequest<T>>
    where
        K: Reads<T>,
    {
        self.reading(|reader| reader.closures().cost = Some(Arc::new(cost)))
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
        if !self.settings.is_named && self.settings.store.is_none() {
            self.name(name)
        } else {
            self
        }
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(mut self) -> Result<RateLimit<K>, ConfigError> {
        let check = Check::layer(&self.settings.name)?;
        check.earlier(self.reader.fault())?;
        let rules = self.settings.rules(&check)?;
        check.positive("max_keys", Some(self.settings.max_keys))?;
        if self.settings.store.is_some() {
            check.shared_name(self.settings.is_named)?;
            self.reader.read_digests();
        }
        Ok(RateLimit(Door::new(
            &self.settings.name.clone(),
            Buckets::new(self.settings, rules),
            self.reader,
        )))
    }
}

keyed_builder!(RateLimitBuilder);
