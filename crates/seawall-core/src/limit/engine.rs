//! The limiter's arithmetic, on governor's GCRA.
//!
//! A bucket's whole state is its *debt*: the nanoseconds until it is full again. governor is shown
//! the debt on a clock stopped at zero, so the real clock and the store of keys stay ours.

use std::{cell::Cell, num::NonZeroU32, time::Duration};

use governor::{
    RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{NotKeyed, StateStore},
};

use crate::{
    store::Charge,
    time::{FOREVER, nanos},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Tokens {
        burst: u32,
    },
    /// A call leaves only when the bucket has no debt, whatever it costs.
    Leaky,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Quota {
    /// Nanoseconds for each token.
    interval: u64,
    shape: Shape,
}

impl Quota {
    pub(super) fn new(count: u32, period: Duration, shape: Shape) -> Self {
        // Rounded up, so that the rate is never more than was asked for.
        Self { interval: nanos(period).div_ceil(count.into()), shape }
    }

    /// How long it takes to gain so many tokens.
    pub(super) fn time_for(self, tokens: u64) -> Duration {
        Duration::from_nanos(self.interval.saturating_mul(tokens)).min(FOREVER)
    }

    /// Whether a call of this cost could ever be admitted.
    pub(super) fn can_afford(self, cost: NonZeroU32) -> bool {
        match self.shape {
            Shape::Tokens { burst } => cost.get() <= burst,
            Shape::Leaky => self.time_for(cost.get().into()) < FOREVER,
        }
    }

    /// How many tokens a bucket with this debt holds.
    pub(super) fn remaining(self, debt: u64) -> u32 {
        u64::from(self.burst(NonZeroU32::MIN).get()).saturating_sub(debt.div_ceil(self.interval))
            as u32
    }

    /// How long until a call of this cost passes, behind others whose costs add up to `ahead`.
    pub(super) fn wait(self, debt: u64, ahead: u64, cost: NonZeroU32) -> Duration {
        let spare = self.burst(cost).get().saturating_sub(cost.get());
        (Duration::from_nanos(debt) + self.time_for(ahead))
            .saturating_sub(self.time_for(spare.into()))
    }

    /// The same call as a store is asked to decide it.
    pub(super) fn for_store(self, cost: NonZeroU32, max_wait: Duration) -> Charge {
        let interval = Duration::from_nanos(self.interval);
        Charge { interval, burst: self.burst(cost).get(), cost: cost.get(), max_wait }
    }

    /// The debt after a call, or how long it must wait. The cost must be affordable.
    #[inline]
    pub(super) fn charge(self, debt: u64, cost: NonZeroU32) -> Result<u64, Duration> {
        let quota = governor::Quota::with_period(Duration::from_nanos(self.interval))
            .ok_or(FOREVER)?
            .allow_burst(self.burst(cost));
        let debt = Cell::new(debt);
        let limiter =
            RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(quota, Debt(&debt), Stopped);
        match limiter.check_n(cost) {
            Ok(Ok(())) => Ok(debt.get()),
            Ok(Err(refused)) => Err(refused.wait_time_from(Stopped.now())),
            Err(_too_costly) => Err(FOREVER),
        }
    }

    #[inline]
    fn burst(self, cost: NonZeroU32) -> NonZeroU32 {
        match self.shape {
            Shape::Tokens { burst } => NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN),
            Shape::Leaky => cost,
        }
    }
}

struct Debt<'a>(&'a Cell<u64>);

impl StateStore for Debt<'_> {
    type Key = NotKeyed;

    #[inline]
    fn measure_and_replace<T, F, E>(&self, _key: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (decision, debt) = decide(Some(self.0.get().into()))?;
        self.0.set(debt.into());
        Ok(decision)
    }
}

struct Stopped;

impl Clock for Stopped {
    type Instant = Nanos;

    #[inline]
    fn now(&self) -> Nanos {
        Nanos::default()
    }
}
