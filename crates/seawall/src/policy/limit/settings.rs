//! A limiter's settings, and their builder.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    ConfigError,
    admission::AdmissionLayer,
    check::Check,
    settings::{Unit, text, unit},
    words,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Buckets, KeyedBuckets, Plan, RateLimit, WithoutStore,
    buckets::RateLimits,
    quota::{Quota, Shape},
};
use crate::{
    key::{Extract, Extractor, Global, Keyed, PerRequest, RequestFn, keyed_builder},
    store::LimitStore,
    util::{queue::QueueLimits, time::FOREVER},
};

const DEFAULT_COLD_FACTOR: f64 = 3.0;
const DEFAULT_QUEUE: usize = 1024;
const DEFAULT_LEAKY_QUEUE: usize = 100;
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(1);

/// A limiter's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(skip)]
    pub(crate) is_named: bool,
    #[serde(with = "unit")]
    pub(crate) rate: Rate,
    #[serde(with = "unit")]
    pub(crate) burst: Option<u32>,
    #[serde(with = "unit")]
    pub(crate) algorithm: Algorithm,
    /// Whether the builder was given two algorithms.
    #[serde(skip)]
    pub(crate) has_two_algorithms: bool,
    #[serde(with = "unit")]
    pub(crate) warm_up: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) cold_factor: Option<f64>,
    #[serde(with = "unit")]
    pub(crate) shadow: bool,
    #[serde(with = "unit")]
    pub(crate) queue: Option<usize>,
    #[serde(with = "unit")]
    pub(crate) max_wait: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) quota_headers: bool,
    #[serde(with = "unit")]
    pub(crate) max_keys: usize,
    #[serde(with = "unit")]
    pub(crate) without_store: WithoutStore,
    #[serde(skip)]
    pub(crate) has_plans: bool,
    /// The size of the key's type, if it comes from one closure of the user's.
    #[serde(skip)]
    pub(crate) key_size: Option<usize>,
    #[serde(skip)]
    pub(crate) store: Option<Arc<dyn LimitStore>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "rate_limit".into(),
            is_named: false,
            rate: Rate { count: 100, period: Duration::from_secs(1) },
            burst: None,
            algorithm: Algorithm::TokenBucket,
            has_two_algorithms: false,
            warm_up: None,
            cold_factor: None,
            shadow: false,
            queue: None,
            max_wait: None,
            quota_headers: false,
            max_keys: 100_000,
            without_store: WithoutStore::LimitLocally,
            has_plans: false,
            key_size: None,
            store: None,
        }
    }
}

/// A count for each period.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    pub(super) count: u32,
    pub(super) period: Duration,
}

impl Unit for Rate {
    const EXPECTED: &str = r#"a whole count for a time, such as "100/s", "5/m" or "10/30s""#;

    fn read(value: &Value) -> Option<Self> {
        let text = text(value)?;
        let (count, period) = text.split_once('/')?;
        let period = period.trim();
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let period = Duration::read(&format!("{one}{period}").into())?;
        Some(Self { count: count.trim().parse().ok()?, period })
    }

    fn write(&self) -> Value {
        format!("{}/{}", self.count, self.period.write().as_str().unwrap_or_default()).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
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

impl Settings {
    /// What calls go by, once the settings have been checked.
    pub(super) fn limits(&self) -> RateLimits {
        let quota = self.quota();
        RateLimits {
            quota,
            queue: self.queue(&quota),
            is_shadow: self.shadow,
            reports_quota: self.quota_headers && !self.shadow,
            without_store: self.without_store,
        }
    }

    /// Whether buckets that were made under these settings can take those.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |it: &Self| (it.shape(), it.max_keys);
        shape(self) == shape(other)
    }

    fn quota(&self) -> Quota {
        let Rate { count, period } = self.rate;
        Quota::new(Plan { count, period, burst: self.burst }, self.shape())
    }

    fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        let (Rate { count, period }, burst) = (self.rate, self.burst);
        check.positive("rate", Some(count))?;
        check.that("rate", !period.is_zero(), "its period must be more than zero")?;
        check.that("rate", period <= FOREVER, "its period must be at most 30 years")?;
        self.check_shape(check)?;
        let quota = self.quota();
        if let Some(burst) = burst {
            check.positive("burst", Some(burst))?;
            check.that(
                "burst",
                quota.shape == Shape::TokenBucket,
                "only a token bucket has one",
            )?;
            let refills = quota.time_for(burst.into()) < FOREVER;
            check.that("burst", refills, "would take more than 30 years to refill at this rate")?;
        }
        check.positive("max_wait", self.max_wait)?;
        check.positive("max_keys", Some(self.max_keys))
    }

    fn check_shape(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        let is_window = self.algorithm == Algorithm::SlidingWindow;
        let has_two = self.has_two_algorithms || (is_window && self.warm_up.is_some());
        check.that("sliding_window", !has_two, "cannot go with `leaky_bucket` or `warm_up`")?;
        let Shape::WarmUp { period, cold_factor } = self.shape() else {
            return check.that("cold_factor", self.cold_factor.is_none(), "needs `warm_up`");
        };
        check.positive("warm_up", Some(period))?;
        let problem = "it is one instance's, and cannot be shared. In a file, set `shared = false`";
        check.that("warm_up", self.store.is_none(), problem)?;
        check.that("cold_factor", (1.0..=1e6).contains(&cold_factor), "must be 1 to a million")
    }

    fn shape(&self) -> Shape {
        match (self.warm_up, self.algorithm) {
            (Some(period), _) => Shape::WarmUp {
                period,
                cold_factor: self.cold_factor.unwrap_or(DEFAULT_COLD_FACTOR),
            },
            (None, Algorithm::TokenBucket) => Shape::TokenBucket,
            (None, Algorithm::LeakyBucket) => Shape::LeakyBucket,
            (None, Algorithm::SlidingWindow) => Shape::SlidingWindow,
        }
    }

    fn choose(&mut self, algorithm: Algorithm) {
        self.has_two_algorithms |= ![Algorithm::TokenBucket, algorithm].contains(&self.algorithm);
        self.algorithm = algorithm;
    }

    fn queue(&self, quota: &Quota) -> Option<QueueLimits> {
        let waits = self.max_wait.is_some() || matches!(quota.shape, Shape::WarmUp { .. });
        let leaky = (quota.shape == Shape::LeakyBucket).then_some(DEFAULT_LEAKY_QUEUE);
        let length = self.queue.or(leaky).or(waits.then_some(DEFAULT_QUEUE))?;
        let extra = match quota.shape {
            // Its queue is bounded by its length, so the wait must let that drain.
            Shape::LeakyBucket => quota.time_for(length as u64).mul_f64(1.1),
            Shape::WarmUp { period, .. } => period.min(FOREVER),
            Shape::TokenBucket | Shape::SlidingWindow => Duration::ZERO,
        };
        let max_wait = self.max_wait.unwrap_or(DEFAULT_MAX_WAIT + extra);
        (length > 0).then_some(QueueLimits { length, max_wait })
    }
}

/// The settings of a [`RateLimit`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitBuilder<K: Extractor = Global> {
    settings: Settings,
    extractor: K,
    cost: RequestFn<K, u32>,
    plan: RequestFn<K, Option<Plan>>,
}

impl RateLimitBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, extractor: Global, cost: RequestFn::default(), plan: RequestFn::default() }
    }
}

impl<K: Extractor> RateLimitBuilder<K> {
    /// Names the layer in logs, errors and `RateLimit` headers, and in a shared store, which needs a name.
    pub fn name(mut self, name: &str) -> Self {
        (self.settings.name, self.settings.is_named) = (name.into(), true);
        self
    }

    /// How many tokens the bucket holds, and so how many calls can pass at once after a lull.
    pub fn burst(mut self, tokens: u32) -> Self {
        self.settings.burst = Some(tokens);
        self
    }

    /// Makes this a leaky bucket: calls leave evenly spaced, and up to `queue` wait their turn.
    pub fn leaky_bucket(mut self, queue: usize) -> Self {
        self.settings.choose(Algorithm::LeakyBucket);
        self.queue(queue)
    }

    /// Makes this a sliding window: no stretch of one period has more than the count.
    ///
    /// It remembers each call in the window, in 16 bytes.
    pub fn sliding_window(mut self) -> Self {
        self.settings.choose(Algorithm::SlidingWindow);
        self
    }

    /// Spaces calls evenly, starting slower and reaching the full rate after this much steady use.
    /// As much idleness makes it cold again. Calls wait their turn.
    pub fn warm_up(mut self, period: Duration) -> Self {
        self.settings.warm_up = Some(period);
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
        K: Extract<T>,
    {
        self.settings.has_plans = true;
        let mut builder = self.reading(|_| {});
        builder.plan.set("plan_by", &mut builder.extractor, plan);
        builder
    }

    /// Lets every call through at once, and only counts and logs those that it would refuse. A
    /// list of denied networks still applies.
    pub fn shadow(mut self) -> Self {
        self.settings.shadow = true;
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
        K: Extract<T>,
    {
        let mut builder = self.reading(|_| {});
        builder.cost.set("cost_by", &mut builder.extractor, cost);
        builder
    }

    /// Adds `RateLimit` and `RateLimit-Policy` to HTTP responses.
    pub fn quota_headers(mut self) -> Self {
        self.settings.quota_headers = true;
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
        check.earlier(self.extractor.info().fault.as_ref())?;
        self.settings.check(&check)?;
        if self.settings.store.is_some() {
            check.shared_name(self.settings.is_named)?;
            self.extractor.read_digests();
            self.settings.key_size = self.extractor.info().size;
        }
        let Self { settings, extractor, cost, plan } = self;
        let (name, buckets) = (settings.name.clone(), Arc::new(Buckets::new(settings)));
        buckets.watch_store();
        AdmissionLayer::new(&name, KeyedBuckets { buckets, extractor, cost, plan }).map(RateLimit)
    }
}

keyed_builder!(RateLimitBuilder, cost, plan);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them_and_read_back() {
        let rate = |text: &str| {
            let rate = Rate::read(&Rate::read(&text.into())?.write())?;
            Some((rate.count, rate.period.as_secs()))
        };
        assert_eq!(
            ["100/s", "5/m", "5 / minute", "2/h", "1/d", "10/30s"].map(rate),
            [(100, 1), (5, 60), (5, 60), (2, 3600), (1, 86_400), (10, 30)].map(Some)
        );
        for text in ["100", "100/", "/s", "100/60", "100/M", "0.5/s", "1,000/s"] {
            assert_eq!(rate(text), None, "{text}");
        }
    }
}
