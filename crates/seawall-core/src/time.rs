//! Time arithmetic that saturates.

use std::{cell::Cell, time::Duration};

use tokio::time::Instant;

use crate::scope::Scope;

/// Longer than any process lives, yet safe to add to an instant on every platform.
pub const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// `start + wait`, where a wait beyond [`FOREVER`] counts as that.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// `time`, less up to this share of it at random.
pub fn jittered(time: Duration, share: f64) -> Duration {
    let time = time.min(FOREVER);
    time - time.mul_f64(share * fastrand::f64()).min(time)
}

/// `time`, doubled so many times.
pub(crate) fn doubled(time: Duration, times: u32) -> Duration {
    time.saturating_mul(2u32.saturating_pow(times))
}

/// A duration in nanoseconds, at most [`FOREVER`].
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    if duration.as_secs() < FOREVER.as_secs() { duration } else { FOREVER }.as_nanos() as u64
}

thread_local!(static ARRIVAL: Cell<Option<Instant>> = const { Cell::new(None) });

/// The time, for a layer's `call`. Those of a stack run in one go, and share one reading.
#[inline]
pub(crate) fn arrival() -> Instant {
    ARRIVAL.get().unwrap_or_else(Instant::now)
}

/// Fixes the [`arrival`] until the result is dropped, or with `None` leaves it to the clock.
#[inline(always)]
pub(crate) fn fix_arrival(at: Option<Instant>) -> Scope<Instant> {
    Scope::enter(&ARRIVAL, at)
}

/// Turns instants into nanoseconds since a layer was built, which fit in an atomic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch(Instant);

impl Epoch {
    pub(crate) fn now() -> Self {
        Self(Instant::now())
    }

    #[inline]
    pub(crate) fn nanos_at(self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.0))
    }

    pub(crate) fn instant_at(self, nanos: u64) -> Instant {
        self.0 + Duration::from_nanos(nanos)
    }
}
