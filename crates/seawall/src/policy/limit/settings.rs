//! The settings of one limit.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    ConfigError, Ending,
    check::Check,
    settings::{Unit, list, text, unit},
    words,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Plan, WithoutStore,
    buckets::RateLimits,
    quota::{Quota, Shape},
};
use crate::{
    store::LimitStore,
    util::{queue::QueueLimits, time::FOREVER},
};

const DEFAULT_COLD_FACTOR: f64 = 3.0;
const DEFAULT_QUEUE: usize = 1024;
const DEFAULT_LEAKY_QUEUE: usize = 100;
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_hours(24);

/// A limiter's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(skip)]
    pub(crate) is_named: bool,
    /// The name of all the limits that are charged together with it.
    #[serde(skip)]
    pub(crate) group: Arc<str>,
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
    pub(crate) metered: bool,
    #[serde(with = "list")]
    pub(crate) refund_if: Vec<Ending>,
    #[serde(with = "list")]
    pub(crate) reset_if: Vec<Ending>,
    #[serde(with = "unit")]
    pub(crate) quota_headers: bool,
    #[serde(with = "unit")]
    pub(crate) max_keys: usize,
    #[serde(with = "unit")]
    pub(crate) without_store: WithoutStore,
    #[serde(skip)]
    pub(crate) has_plans: bool,
    #[serde(skip)]
    pub(crate) has_key: bool,
    /// Whether a config may give it a rate of another shape while it runs.
    #[serde(skip)]
    pub(crate) is_reloaded: bool,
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
            group: "rate_limit".into(),
            rate: Rate { count: 100, period: Duration::from_secs(1) },
            burst: None,
            algorithm: Algorithm::Auto,
            has_two_algorithms: false,
            warm_up: None,
            cold_factor: None,
            shadow: false,
            queue: None,
            max_wait: None,
            metered: false,
            refund_if: Vec::new(),
            reset_if: Vec::new(),
            quota_headers: false,
            max_keys: 100_000,
            without_store: WithoutStore::LimitLocally,
            has_plans: false,
            has_key: false,
            is_reloaded: false,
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
    /// A token bucket, or for a long period with no burst a fixed window.
    Auto,
    TokenBucket,
    LeakyBucket,
    SlidingWindow,
    FixedWindow,
    CalendarWindow,
}

words!(Algorithm {
    "auto" => Auto,
    "token_bucket" => TokenBucket,
    "leaky_bucket" => LeakyBucket,
    "sliding_window" => SlidingWindow,
    "fixed_window" => FixedWindow,
    "calendar_window" => CalendarWindow,
});
words!(WithoutStore { "limit_locally" => LimitLocally, "allow" => Allow, "refuse" => Refuse });

impl Settings {
    /// What calls go by, once the settings have been checked.
    pub(super) fn limits(&self) -> RateLimits {
        let (quota, is_volatile) = (self.quota(), self.metered || !self.reset_if.is_empty());
        let settles = is_volatile || !self.refund_if.is_empty();
        RateLimits {
            quota,
            shape: self.shape(),
            settles,
            is_volatile,
            is_simple: self.store.is_none() && !settles && !self.quota_headers,
            queue: self.queue(&quota),
            is_shadow: self.shadow,
            reports_quota: self.quota_headers && !self.shadow,
            without_store: self.without_store,
        }
    }

    /// Whether buckets that were made under these settings can take those.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        // A token bucket and a fixed window can turn into each other.
        let family =
            |it: &Self| it.shape().filter(|it| *it != Shape::TokenBucket && !it.is_fixed_window());
        family(self) == family(other)
    }

    /// Its name among the limits that it is charged with. It is empty if that is their name.
    pub(super) fn label(&self) -> &str {
        match self.name.strip_prefix(&*self.group) {
            Some("") => "",
            rest => rest.and_then(|rest| rest.strip_prefix('.')).unwrap_or(&self.name),
        }
    }

    /// The limit beside which a store keeps its buckets. One with a name of its own may also be
    /// used apart from the group, and must be found in the same place then.
    pub(super) fn stored_with(&self) -> &Arc<str> {
        if self.label() == &*self.name { &self.name } else { &self.group }
    }

    /// Whether its buckets are where they can do more than be charged one by one.
    pub(super) fn has_quotas(&self) -> bool {
        self.store.as_ref().is_none_or(|store| store.quotas().is_some())
    }

    fn quota(&self) -> Quota {
        let Rate { count, period } = self.rate;
        let plan = Plan { count, period, burst: self.burst };
        Quota::new(plan, self.shape().unwrap_or(Shape::usual_for(plan)))
    }

    pub(super) fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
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
        self.check_settling(check)?;
        check.positive("max_wait", self.max_wait)?;
        check.positive("max_keys", Some(self.max_keys))
    }

    fn check_shape(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        let window = match self.algorithm {
            Algorithm::SlidingWindow => Some("sliding_window"),
            Algorithm::FixedWindow => Some("fixed_window"),
            Algorithm::CalendarWindow => Some("calendar_window"),
            Algorithm::Auto | Algorithm::TokenBucket | Algorithm::LeakyBucket => None,
        };
        let has_two = self.has_two_algorithms || (window.is_some() && self.warm_up.is_some());
        let problem = "cannot go with another algorithm, or with `warm_up`";
        check.that(window.unwrap_or("algorithm"), !has_two, problem)?;
        let period = self.rate.period;
        let fits = DAY.as_nanos().is_multiple_of(period.as_nanos()) || period == DAY * 7;
        let is_calendar = self.algorithm == Algorithm::CalendarWindow;
        check.that(
            "calendar_window",
            fits || !is_calendar,
            "needs a week, or a period that divides a day",
        )?;

        let Some(Shape::WarmUp { period, cold_factor }) = self.shape() else {
            return check.that("cold_factor", self.cold_factor.is_none(), "needs `warm_up`");
        };
        check.positive("warm_up", Some(period))?;
        let problem = "it is one instance's, and cannot be shared. In a file, set `shared = false`";
        check.that("warm_up", self.store.is_none(), problem)?;
        check.that("cold_factor", (1.0..=1e6).contains(&cold_factor), "must be 1 to a million")
    }

    fn check_settling(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        let is_sliding = self.algorithm == Algorithm::SlidingWindow;
        check.that(
            "metered",
            !(self.metered && is_sliding),
            "a sliding window cannot carry a debt",
        )?;
        let limits = self.limits();
        check.that(
            "shared",
            self.has_quotas() || !(limits.settles || limits.quota.shape.is_fixed_window()),
            "a fixed window, a refund, a reset or a metered cost needs a `QuotaStore`",
        )
    }

    /// `None` if each rate takes the shape that is usual for it.
    fn shape(&self) -> Option<Shape> {
        Some(match (self.warm_up, self.algorithm) {
            (Some(period), _) => Shape::WarmUp {
                period,
                cold_factor: self.cold_factor.unwrap_or(DEFAULT_COLD_FACTOR),
            },
            (None, Algorithm::Auto) if self.has_quotas() => return None,
            (None, Algorithm::Auto | Algorithm::TokenBucket) => Shape::TokenBucket,
            (None, Algorithm::LeakyBucket) => Shape::LeakyBucket,
            (None, Algorithm::SlidingWindow) => Shape::SlidingWindow,
            (None, Algorithm::FixedWindow) => Shape::FixedWindow,
            (None, Algorithm::CalendarWindow) => Shape::CalendarWindow,
        })
    }

    pub(super) fn choose(&mut self, algorithm: Algorithm) {
        if ![Algorithm::Auto, algorithm].contains(&self.algorithm) {
            self.has_two_algorithms = true;
        }
        // A window is kept, so that the error names it.
        if !self.has_two_algorithms || algorithm != Algorithm::LeakyBucket {
            self.algorithm = algorithm;
        }
    }

    fn queue(&self, quota: &Quota) -> Option<QueueLimits> {
        let waits = self.max_wait.is_some() || matches!(quota.shape, Shape::WarmUp { .. });
        let leaky = (quota.shape == Shape::LeakyBucket).then_some(DEFAULT_LEAKY_QUEUE);
        let length = self.queue.or(leaky).or(waits.then_some(DEFAULT_QUEUE))?;
        let extra = match quota.shape {
            // Its queue is bounded by its length, so the wait must let that drain.
            Shape::LeakyBucket => quota.time_for(length as u64).mul_f64(1.1),
            Shape::WarmUp { period, .. } => period.min(FOREVER),
            _ => Duration::ZERO,
        };
        let max_wait = self.max_wait.unwrap_or(DEFAULT_MAX_WAIT + extra);
        (length > 0).then_some(QueueLimits { length, max_wait })
    }
}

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
