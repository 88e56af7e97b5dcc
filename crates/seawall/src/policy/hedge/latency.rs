//! A percentile of recent latencies, from a histogram that needs no lock.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::util::time::nanos;

/// Each bucket is about 9% wider than the one before, from a microsecond to over an hour.
const PER_DOUBLING: f64 = 8.0;
const BUCKETS: usize = 256;
const ESTIMATE_EVERY: u64 = 50;
/// Counts are halved this often, so that the estimate follows a change.
const FADE_EVERY: u64 = 1000;

#[derive(Debug)]
pub(super) struct Latencies {
    counts: Box<[AtomicU32]>,
    recorded: AtomicU64,
    /// In nanoseconds. Zero until there is one.
    estimate: AtomicU64,
}

impl Latencies {
    pub(super) fn new() -> Self {
        let counts = (0..BUCKETS).map(|_| AtomicU32::new(0)).collect();
        Self { counts, recorded: AtomicU64::new(0), estimate: AtomicU64::new(0) }
    }

    pub(super) fn estimate(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.estimate.load(Relaxed))).filter(|time| !time.is_zero())
    }

    /// Counts that race with the fading may be a little off, which an estimate can bear.
    pub(super) fn record(&self, took: Duration, percentile: f64) {
        let bucket = ((took.as_secs_f64() * 1e6).log2() * PER_DOUBLING) as usize;
        self.counts[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
        let recorded = self.recorded.fetch_add(1, Relaxed) + 1;
        if recorded.is_multiple_of(ESTIMATE_EVERY) {
            self.estimate.store(nanos(self.upper_edge_of(percentile)), Relaxed);
        }
        if recorded.is_multiple_of(FADE_EVERY) {
            self.counts.iter().for_each(|count| count.store(count.load(Relaxed) / 2, Relaxed));
        }
    }

    fn upper_edge_of(&self, percentile: f64) -> Duration {
        let counts = self.counts.iter().map(|count| f64::from(count.load(Relaxed)));
        let mut left = counts.clone().sum::<f64>() * percentile / 100.0;
        let passed = counts.take_while(|count| {
            left -= count;
            left > 0.0
        });
        Duration::from_secs_f64(((passed.count() + 1) as f64 / PER_DOUBLING).exp2() / 1e6)
    }
}

#[cfg(test)]
mod tests;
