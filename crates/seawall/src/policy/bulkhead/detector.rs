//! Noticing, while there is no limit, that a queue is growing inside the service.
//!
//! As in CoDel (Nichols and Jacobson, 2012), the sign is that even the quickest calls are slow. A CUSUM
//! test (Page, 1954) weighs that evidence, and calls must also be arriving faster than they succeed.

use std::time::Duration;

use tokio::time::Instant;

/// A call is slow from this many times the mean.
pub(super) const SLOW: f64 = 1.5;
/// Behind a queue, no call is much quicker than those just before it.
const NEAR_THE_PEAK: f64 = 0.6;
const PEAK_KEPT: f64 = 0.95;
/// A slow call adds one to the score, and any other takes off this much.
const QUICK_CALL: u32 = 2;
const FIRST_THRESHOLD: u32 = 6;
const MAX_THRESHOLD: u32 = 48;
/// Arrivals must exceed successes by this factor, and by two standard deviations.
const EXCESS: f64 = 1.25;

#[derive(Debug)]
pub(super) struct Detector {
    /// In seconds, over so many calls.
    mean: f64,
    samples: f64,
    threshold: u32,
    suspicion: Option<Suspicion>,
}

/// A stretch of mostly slow calls.
#[derive(Debug)]
struct Suspicion {
    /// The mean from before it.
    baseline: f64,
    peak: f64,
    score: u32,
    /// These count from `since`, which moves on so that they stay recent.
    arrivals: f64,
    successes: f64,
    since: Instant,
}

/// What is known of an overload when it is noticed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    /// Successes a second.
    pub(super) throughput: f64,
    /// In seconds, without the queue and with it.
    pub(super) baseline: f64,
    pub(super) latency: f64,
}

impl Detector {
    pub(super) fn new() -> Self {
        Self { mean: 0.0, samples: 0.0, threshold: FIRST_THRESHOLD, suspicion: None }
    }

    /// After a false alarm it goes by the mean that was measured under the limit, and wants more evidence.
    pub(super) fn was_wrong(&mut self, mean: Duration) {
        let threshold = (self.threshold * 2).min(MAX_THRESHOLD);
        *self = Self { mean: mean.as_secs_f64(), samples: 64.0, threshold, suspicion: None };
    }

    #[inline]
    pub(super) fn arrived(&mut self) {
        if let Some(suspicion) = &mut self.suspicion {
            suspicion.arrivals += 1.0;
        }
    }

    /// A call that failed or left without being slow has not added to any queue.
    pub(super) fn failed(&mut self, took: Duration) {
        if let Some(suspicion) = &mut self.suspicion
            && took.as_secs_f64() <= suspicion.baseline * SLOW
        {
            suspicion.arrivals -= 1.0;
        }
    }

    #[inline]
    pub(super) fn succeeded(
        &mut self,
        took: Duration,
        in_flight: usize,
        now: Instant,
    ) -> Option<Overload> {
        let (took, in_flight) = (took.as_secs_f64(), in_flight as f64);
        if self.suspicion.is_none() && self.samples > 0.0 && took > self.mean * SLOW {
            self.suspicion = Some(Suspicion {
                baseline: self.mean,
                peak: took,
                score: 1,
                arrivals: 0.0,
                successes: 0.0,
                since: now,
            });
        } else if let Some(suspicion) = &mut self.suspicion {
            if suspicion.record(took)
                && let Some(overload) = suspicion.verdict(self.threshold, in_flight, now)
            {
                (self.mean, self.suspicion) = (overload.baseline, None);
                return Some(overload);
            }
            // A burst's calls end from the quickest to the slowest too, but then none is left.
            self.suspicion.take_if(|suspicion| suspicion.score == 0 || in_flight == 0.0);
        }
        // The mean must move far more slowly than a queue that grows by a few calls in a hundred.
        self.samples = (self.samples + 1.0).min(64.0 * in_flight.max(4.0));
        self.mean += (took - self.mean) / self.samples;
        None
    }
}

impl Suspicion {
    /// Gives whether the call was slow.
    fn record(&mut self, took: f64) -> bool {
        let is_slow = took > self.baseline * SLOW && took > self.peak * NEAR_THE_PEAK;
        self.score = if is_slow {
            (self.score + 1).min(MAX_THRESHOLD)
        } else {
            self.score.saturating_sub(QUICK_CALL)
        };
        self.peak = took.max(self.peak * PEAK_KEPT);
        self.successes += 1.0;
        is_slow
    }

    fn verdict(&mut self, threshold: u32, in_flight: f64, now: Instant) -> Option<Overload> {
        let seconds = (now - self.since).as_secs_f64();
        let is_measured = self.successes >= (in_flight / 16.0).clamp(5.0, 64.0) && seconds > 0.0;
        if self.score >= threshold
            && is_measured
            && self.arrivals >= self.successes * EXCESS + 2.0 * self.successes.sqrt()
        {
            return Some(Overload {
                throughput: self.successes / seconds,
                baseline: self.baseline,
                latency: self.peak,
            });
        }
        if self.successes >= in_flight.max(128.0) {
            (self.arrivals, self.successes, self.since) = (0.0, 0.0, now);
        }
        None
    }
}
