//! The token bucket's decision, on governor.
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

use super::quota::Quota;
use crate::util::time::FOREVER;

/// The debt after a call, or how long it must wait. The cost must be affordable.
#[inline]
pub(super) fn charge(quota: &Quota, debt: u64, cost: NonZeroU32) -> Result<u64, Duration> {
    let rule = governor::Quota::with_period(Duration::from_nanos(quota.interval))
        .ok_or(FOREVER)?
        .allow_burst(NonZeroU32::new(quota.burst_for(cost)).ok_or(FOREVER)?);
    let debt = Cell::new(debt);
    let limiter = RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(rule, Debt(&debt), Stopped);
    match limiter.check_n(cost) {
        Ok(Ok(())) => Ok(debt.get()),
        Ok(Err(refused)) => Err(refused.wait_time_from(Stopped.now())),
        Err(_too_costly) => Err(FOREVER),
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
