//! Noticing, while there is no limit, that a queue is growing inside the service.
//!
//! As in CoDel (Nichols and Jacobson, 2012), the sign is that even the quickest calls are slow. A CUSUM
//! test (Page, 1954) weighs that evidence, and calls must also be arriving faster than they succeed.
//!
//! A queue that grows quickly gives only a few slow successes, and then every caller gives up. So a
//! run of such losses completes the evidence. Alone it is none, for a service that hangs gives it too.
//!
//! Calls that hang and hold the workers also leave a queue, and a limit would only give them its permits.
//! Their sign is a stall that ends when a caller gives up. After one, and while calls are still lost,
//! only a run of losses is evidence.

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
/// Arrivals must exceed successes by so many standard deviations. Without a queue that difference is the
/// change in the calls in flight, so its variance does not grow beyond their number.
const SIGNIFICANT: f64 = 2.0;
/// From this score, so many slow calls in a row that do not succeed are enough.
const SCORE_BEFORE_LOSSES: u32 = 4;
const LOSSES: u32 = 12;
/// A call has waited through a stall if, for this many times the mean, no other succeeded.
pub(super) const STALL: f64 = 8.0;
/// The hang is over once so many calls in a row have succeeded.
const AFTER_A_HANG: u32 = 64;
/// The first calls to end are the quickest, so with fewer samples the slow ones count in the baseline too.
const FEW_SAMPLES: f64 = 32.0;
/// An alarm that was dismissed is forgotten after so many successes.
const DOUBTED_FOR: u32 = 48;

#[derive(Debug)]
pub(super) struct Detector {
    /// In seconds, over so many calls.
    mean: f64,
    samples: f64,
    threshold: u32,
    suspicion: Option<Suspicion>,
    dismissed: Option<Dismissed>,
    losses_in_a_row: u32,
    last_success: Option<Instant>,
    /// Whether a call has since been lost that was long enough to be behind a stall.
    has_hung: bool,
}

/// A stretch of mostly slow calls.
#[derive(Debug)]
struct Suspicion {
    /// The mean from before it.
    baseline: f64,
    peak: f64,
    score: u32,
    /// Since a stall, how many more calls must succeed in a row for slowness to be evidence.
    hang_ends_in: u32,
    /// These count from `since`, which moves on so that they stay recent.
    arrivals: f64,
    successes: f64,
    since: Instant,
    last_success: Instant,
}

/// What was measured under a limit that seemed not to help. If losses follow, it did.
#[derive(Debug)]
struct Dismissed {
    overload: Overload,
    successes: u32,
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
        Self {
            mean: 0.0,
            samples: 0.0,
            threshold: FIRST_THRESHOLD,
            suspicion: None,
            dismissed: None,
            losses_in_a_row: 0,
            last_success: None,
            has_hung: false,
        }
    }

    /// After a false alarm it goes by a new mean, and wants more evidence.
    pub(super) fn restart(&mut self, mean: Duration) {
        let threshold = (self.threshold * 2).min(MAX_THRESHOLD);
        *self = Self { mean: mean.as_secs_f64(), samples: 64.0, threshold, ..Self::new() };
    }

    /// Calls took this long under a limit, and so seemed to have no queue.
    pub(super) fn was_wrong(&mut self, limit: usize, mean: Duration) {
        self.restart(mean);
        let (throughput, baseline) = (limit as f64 / self.mean, self.mean);
        let overload = Overload { throughput, baseline, latency: baseline };
        self.dismissed = Some(Dismissed { overload, successes: 0 });
    }

    /// This overload was taken for a hang, since no call had ended after `last_success`.
    pub(super) fn stalled(&mut self, overload: Overload, last_success: Instant) {
        self.last_success = Some(last_success);
        self.dismissed = Some(Dismissed { overload, successes: 0 });
    }

    #[inline]
    pub(super) fn arrived(&mut self) {
        if let Some(suspicion) = &mut self.suspicion {
            suspicion.arrivals += 1.0;
        }
    }

    /// Counts a call that failed, or whose caller left.
    pub(super) fn failed(&mut self, took: Duration) -> Option<Overload> {
        let took = took.as_secs_f64();
        self.has_hung |= took > self.stall();
        // One that was not slow has not added to any queue.
        if let Some(suspicion) = self.suspicion.as_mut().filter(|it| took <= it.baseline * SLOW) {
            suspicion.arrivals -= 1.0;
        }
        let overload = match &self.dismissed {
            Some(dismissed) => Overload { latency: took, ..dismissed.overload },
            None => {
                self.suspicion.as_ref().filter(|it| it.score >= SCORE_BEFORE_LOSSES)?.overload()?
            }
        };
        self.losses_in_a_row += u32::from(took > overload.baseline);
        (self.losses_in_a_row >= LOSSES).then(|| self.alarm(overload))
    }

    #[inline]
    pub(super) fn succeeded(
        &mut self,
        took: Duration,
        in_flight: usize,
        now: Instant,
    ) -> Option<Overload> {
        let (took, in_flight) = (took.as_secs_f64(), in_flight as f64);
        self.losses_in_a_row = 0;
        let last_success = self.last_success.replace(now);
        let has_hung = std::mem::take(&mut self.has_hung);
        let follows_stall = has_hung
            && last_success.is_some_and(|then| (now - then).as_secs_f64().min(took) > self.stall());
        self.dismissed.take_if(|dismissed| {
            dismissed.successes += 1;
            dismissed.successes >= DOUBTED_FOR
        });
        if self.suspicion.is_none() && self.samples > 0.0 && took > self.mean * SLOW {
            self.suspicion = Some(Suspicion {
                baseline: self.mean,
                peak: took,
                score: 1,
                hang_ends_in: if follows_stall { AFTER_A_HANG } else { 0 },
                arrivals: 0.0,
                successes: 0.0,
                since: now,
                last_success: now,
            });
        } else if let Some(suspicion) = &mut self.suspicion {
            if follows_stall || (has_hung && suspicion.hang_ends_in > 0) {
                suspicion.hang_ends_in = AFTER_A_HANG;
            }
            if suspicion.record(took, now)
                && suspicion.hang_ends_in == 0
                && let Some(overload) = suspicion.verdict(self.threshold, in_flight, now)
            {
                return Some(self.alarm(overload));
            }
            // A burst's calls end from the quickest to the slowest too, but then none is left.
            self.suspicion.take_if(|suspicion| suspicion.score == 0 || in_flight == 0.0);
        }
        // The mean must move far more slowly than a queue that grows by a few calls in a hundred.
        self.samples = (self.samples + 1.0).min(64.0 * in_flight.max(4.0));
        self.mean += (took - self.mean) / self.samples;
        None
    }

    /// In seconds. The mean itself soon has the calls that waited in it.
    fn stall(&self) -> f64 {
        self.suspicion.as_ref().map_or(self.mean, |suspicion| suspicion.baseline) * STALL
    }

    fn alarm(&mut self, mut overload: Overload) -> Overload {
        let Self { mean, samples, threshold, .. } = *self;
        if samples < FEW_SAMPLES {
            overload.baseline = overload.baseline.max(mean);
        }
        *self = Self { mean: overload.baseline, samples, threshold, ..Self::new() };
        overload
    }
}

impl Suspicion {
    /// Gives whether the call was slow.
    fn record(&mut self, took: f64, now: Instant) -> bool {
        let is_slow = took > self.baseline * SLOW && took > self.peak * NEAR_THE_PEAK;
        self.score = if is_slow {
            (self.score + 1).min(MAX_THRESHOLD)
        } else {
            self.score.saturating_sub(QUICK_CALL)
        };
        self.peak = took.max(self.peak * PEAK_KEPT);
        (self.successes, self.last_success) = (self.successes + 1.0, now);
        if self.hang_ends_in == 1 {
            // The calls that the hang lost are in no queue.
            (self.arrivals, self.successes, self.since) = (0.0, 0.0, now);
        }
        self.hang_ends_in = self.hang_ends_in.saturating_sub(1);
        is_slow
    }

    fn overload(&self) -> Option<Overload> {
        let seconds = (self.last_success - self.since).as_secs_f64();
        (seconds > 0.0).then(|| Overload {
            throughput: self.successes / seconds,
            baseline: self.baseline,
            latency: self.peak,
        })
    }

    fn verdict(&mut self, threshold: u32, in_flight: f64, now: Instant) -> Option<Overload> {
        let is_measured = self.successes >= (in_flight / 16.0).clamp(5.0, 64.0);
        if self.score >= threshold
            && is_measured
            && self.arrivals - self.successes >= SIGNIFICANT * self.successes.min(in_flight).sqrt()
        {
            return self.overload();
        }
        if self.successes >= in_flight.max(128.0) {
            (self.arrivals, self.successes, self.since) = (0.0, 0.0, now);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has seen many calls of 2 s, and then some of these lengths, a second apart.
    fn after_successes(seconds: &[u64]) -> Detector {
        let (mut detector, start) = (Detector::new(), Instant::now());
        for (second, took) in (0..).zip([2; 100].iter().chain(seconds)) {
            let now = start + Duration::from_secs(second);
            detector.arrived();
            assert!(detector.succeeded(Duration::from_secs(*took), 9, now).is_none());
        }
        detector
    }

    fn lose_calls(detector: &mut Detector) -> Option<(f64, f64)> {
        let overload = (0..LOSSES).find_map(|_| detector.failed(Duration::from_secs(10)))?;
        Some((overload.throughput, overload.baseline))
    }

    #[test]
    fn losses_are_an_overload_after_slow_successes_and_a_hang_without_them() {
        assert_eq!(lose_calls(&mut after_successes(&[4, 6, 8, 9])), Some((1.0, 2.0)));
        assert_eq!(lose_calls(&mut after_successes(&[2, 2, 2, 9])), None);
    }

    #[test]
    fn losses_bring_back_a_limit_that_has_only_just_been_lifted() {
        for (successes, expected) in [(5, Some((1.5, 4.0))), (DOUBTED_FOR, None)] {
            let (mut detector, mean) = (Detector::new(), Duration::from_secs(4));
            detector.was_wrong(6, mean);
            for _ in 0..successes {
                detector.succeeded(mean, 9, Instant::now());
            }
            assert_eq!(lose_calls(&mut detector), expected);
        }
    }
}
