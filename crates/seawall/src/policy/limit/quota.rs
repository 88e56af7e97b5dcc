//! How much a limiter allows.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    store::{Charge, FixedWindow},
    util::time::{FOREVER, nanos},
};

/// From this period on, a rate reads as a quota. A token bucket would admit twice its count in the first period.
const QUOTA_PERIOD: Duration = Duration::from_hours(1);

/// A rate for one key, in place of the limiter's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Plan {
    pub(super) count: u32,
    pub(super) period: Duration,
    pub(super) burst: Option<u32>,
}

impl Plan {
    /// `count` tokens in each `period`. A count of zero refuses every call.
    pub const fn per(count: u32, period: Duration) -> Self {
        Self { count, period, burst: None }
    }

    /// `count` tokens a second.
    pub const fn per_second(count: u32) -> Self {
        Self::per(count, Duration::from_secs(1))
    }

    /// `count` tokens a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::per(count, Duration::from_mins(1))
    }

    /// `count` tokens an hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::per(count, Duration::from_hours(1))
    }

    /// `count` tokens a day.
    pub const fn per_day(count: u32) -> Self {
        Self::per(count, Duration::from_hours(24))
    }

    /// How many tokens a token bucket holds. The default is the count for one period.
    pub const fn burst(self, tokens: u32) -> Self {
        Self { burst: Some(tokens), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    TokenBucket,
    /// A call leaves only when the bucket has no debt, whatever it costs.
    LeakyBucket,
    /// A leaky bucket that starts slower, and slows again when it is idle.
    WarmUp {
        period: Duration,
        cold_factor: f64,
    },
    SlidingWindow,
    FixedWindow,
    /// A fixed window that ends by the UTC calendar.
    CalendarWindow,
}

impl Shape {
    /// The shape of a rate for which none has been chosen.
    pub(super) fn usual_for(plan: Plan) -> Self {
        let is_quota = plan.period >= QUOTA_PERIOD && plan.burst.is_none();
        if is_quota { Self::FixedWindow } else { Self::TokenBucket }
    }

    pub(super) fn is_window(self) -> bool {
        self == Self::SlidingWindow || self.is_fixed_window()
    }

    pub(super) fn is_fixed_window(self) -> bool {
        matches!(self, Self::FixedWindow | Self::CalendarWindow)
    }
}

/// A plan in a shape, with numbers that cannot overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quota {
    pub(super) shape: Shape,
    pub(super) count: u32,
    pub(super) period: Duration,
    /// Nanoseconds for each token.
    pub(super) interval: u64,
    burst: u32,
}

impl Quota {
    pub(super) fn new(plan: Plan, shape: Shape) -> Self {
        let period = plan.period.clamp(Duration::from_nanos(1), FOREVER);
        // Rounded up, so that the rate is never more than was asked for.
        let interval = nanos(period).div_ceil(plan.count.max(1).into());
        let burst = plan.burst.filter(|_| shape == Shape::TokenBucket).unwrap_or(plan.count);
        let burst = u64::from(burst).min(2 * nanos(FOREVER) / interval) as u32;
        Self { shape, count: plan.count, period, interval, burst }
    }

    /// The most tokens that can be taken at once, by calls of this cost.
    #[inline]
    pub(super) fn burst_for(&self, cost: NonZeroU32) -> u32 {
        match self.shape {
            Shape::LeakyBucket | Shape::WarmUp { .. } => cost.get(),
            _ => self.burst,
        }
    }

    /// How long it takes to gain so many tokens.
    pub(super) fn time_for(&self, tokens: u64) -> Duration {
        Duration::from_nanos(self.interval.saturating_mul(tokens)).min(FOREVER)
    }

    /// Whether a call of this cost could ever be admitted.
    #[inline]
    pub(super) fn can_afford(&self, cost: NonZeroU32) -> bool {
        let span = self.interval.saturating_mul(cost.get().into());
        self.count > 0 && cost.get() <= self.burst_for(cost) && span <= nanos(FOREVER)
    }

    /// A debt under another quota, as the same number of tokens.
    pub(super) fn convert(&self, debt: u64, from: &Self) -> u64 {
        let converted =
            (u128::from(debt) * u128::from(self.interval)).div_ceil(from.interval.into());
        converted.min((2 * nanos(FOREVER)).into()) as u64
    }

    /// As [`convert`](Self::convert), from a quota that this one replaces for good, so the debt is
    /// no more than its bucket holds.
    pub(super) fn take_over(&self, debt: u64, from: &Self) -> u64 {
        self.convert(debt, from).min(self.whole_debt())
    }

    /// The debt of an empty bucket.
    pub(super) fn whole_debt(&self) -> u64 {
        nanos(self.time_for(self.burst_for(NonZeroU32::MIN).into()))
    }

    pub(super) fn fixed_window(&self) -> Option<FixedWindow> {
        match self.shape {
            Shape::FixedWindow => Some(FixedWindow::FromFirstUse(self.period)),
            Shape::CalendarWindow => Some(FixedWindow::Calendar(self.period)),
            _ => None,
        }
    }

    /// The same call as a store is asked to decide it.
    pub(super) fn for_store(
        &self,
        cost: NonZeroU32,
        max_wait: Duration,
        has_plans: bool,
    ) -> Charge {
        Charge {
            interval: Duration::from_nanos(self.interval),
            window: (self.shape == Shape::SlidingWindow).then_some(self.period),
            burst: self.burst_for(cost),
            cost: cost.get(),
            max_wait,
            has_plans,
            known_debt: Duration::ZERO,
            known_age: Duration::ZERO,
            longest_wait: max_wait,
        }
    }
}

#[cfg(test)]
mod tests;
