//! Time arithmetic that saturates.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

/// Longer than any process lives, yet safe to add to an instant on every platform.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// `start + wait`, where a wait beyond [`FOREVER`] counts as that.
#[inline]
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// `time`, less up to this share of it at random.
pub(crate) fn jittered(time: Duration, share: f64) -> Duration {
    let time = nanos(time);
    Duration::from_nanos(time.saturating_sub((time as f64 * share * fastrand::f64()) as u64))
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

/// An optional setting that every call reads, and a reload may change.
#[derive(Debug, Default)]
pub(crate) struct AtomicDuration(AtomicU64);

impl AtomicDuration {
    pub(crate) fn new(time: Option<Duration>) -> Self {
        let this = Self::default();
        this.set(time);
        this
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        self.0.load(Relaxed).checked_sub(1).map(Duration::from_nanos)
    }

    pub(crate) fn set(&self, time: Option<Duration>) {
        self.0.store(time.map_or(0, |time| nanos(time) + 1), Relaxed);
    }
}

/// Turns instants into nanoseconds since a layer was built, which fit in an atomic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch(Instant);

impl Epoch {
    pub(crate) fn now() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn at(start: Instant) -> Self {
        Self(start)
    }

    #[inline]
    pub(crate) fn nanos_at(self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.0))
    }

    pub(crate) fn instant_at(self, nanos: u64) -> Instant {
        self.0 + Duration::from_nanos(nanos)
    }
}
