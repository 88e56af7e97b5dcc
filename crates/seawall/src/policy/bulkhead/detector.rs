//! Noticing, while there is no limit, that a queue is growing inside the service.
//!
//! As in CoDel (Nichols and Jacobson, 2012), the sign is that even the quickest calls are slow. A CUSUM
//! test (Page, 1954) weighs that evidence, and calls must also be arriving faster than they succeed.
//!
//! A queue that grows quickly gives only a few slow successes, and then every caller gives up. So a
//! run of such losses completes the evidence. Alone it is none, for a service that hangs gives it too.
//!
//! During a [`Hang`], the only evidence is that most calls are lost, or that the load has risen.

use std::time::Duration;

use tokio::time::Instant;

use super::{arrivals::Arrivals, hang::Hang, overload::Overload, usual::Usual};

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
const LOSSES_IN_A_HANG: u32 = 48;
/// A call has waited through a stall if, for this many times the mean, no other succeeded.
pub(super) const STALL: f64 = 8.0;
/// In a hang, it takes so many calls to show that the load has risen too.
const RISEN_IN_A_HANG: f64 = 128.0;
/// An alarm that was dismissed is forgotten after so many successes.
const DOUBTED_FOR: u32 = 48;

#[derive(Debug)]
pub(super) struct Detector {
    pub(super) usual: Usual,
    threshold: u32,
    suspicion: Option<Suspicion>,
    dismissed: Option<Dismissed>,
    /// A success clears this count, or in a hang takes a little off it.
    losses: u32,
    last_success: Option<Instant>,
    hang: Hang,
}

/// A stretch of mostly slow calls.
#[derive(Debug)]
struct Suspicion {
    /// The mean from before it.
    baseline: f64,
    peak: f64,
    score: u32,
    load: Arrivals,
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

impl Detector {
    pub(super) fn new() -> Self {
        Self {
            usual: Usual::default(),
            threshold: FIRST_THRESHOLD,
            suspicion: None,
            dismissed: None,
            losses: 0,
            last_success: None,
            hang: Hang::default(),
        }
    }

    /// Calls took this long under a limit, and so seemed to have no queue. It goes by that mean from now,
    /// and wants more evidence.
    pub(super) fn was_wrong(&mut self, limit: usize, mean: Duration, load: Arrivals, now: Instant) {
        let mean = mean.as_secs_f64();
        let overload = Overload {
            throughput: limit as f64 / mean,
            baseline: mean,
            latency: mean,
            load,
            usual_concurrency: 0.0,
        };
        (self.usual.mean, self.usual.samples) = (mean, 64.0);
        *self = Self {
            usual: self.usual,
            threshold: (self.threshold * 2).min(MAX_THRESHOLD),
            dismissed: Some(Dismissed { overload, successes: 0 }),
            last_success: Some(now),
            ..Self::new()
        };
    }

    /// This overload has been taken for a hang. If most calls are then lost, it was none.
    pub(super) fn was_hang(&mut self, overload: Overload) {
        self.hang.begin();
        self.dismissed = Some(Dismissed { overload, successes: 0 });
    }

    #[inline]
    pub(super) fn arrived(&mut self) {
        if let Some(suspicion) = &mut self.suspicion {
            suspicion.arrivals += 1.0;
            suspicion.load.add();
        }
    }

    /// Counts a call that failed, or whose caller left.
    pub(super) fn failed(&mut self, took: Duration) -> Option<Overload> {
        let took = took.as_secs_f64();
        self.hang.has_lost_call |=
            took > if self.hang.is_on() { self.baseline() * SLOW } else { self.stall() };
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
        self.losses += u32::from(took > overload.baseline);
        let needed = if self.hang.is_on() { LOSSES_IN_A_HANG } else { LOSSES };
        (self.losses >= needed).then(|| self.alarm(overload))
    }

    #[inline]
    pub(super) fn succeeded(
        &mut self,
        took: Duration,
        in_flight: usize,
        now: Instant,
    ) -> Option<Overload> {
        let (took, in_flight) = (took.as_secs_f64(), in_flight as f64);
        self.losses = if self.hang.is_on() { self.losses.saturating_sub(QUICK_CALL) } else { 0 };
        let gap = self.last_success.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        let follows_stall = gap.min(took) > self.stall();
        self.hang.succeeded(follows_stall, self.suspicion.is_some(), in_flight as u32);
        self.dismissed.take_if(|dismissed| {
            dismissed.successes += 1;
            dismissed.successes >= DOUBTED_FOR
        });
        if self.suspicion.is_none() && self.usual.samples > 0.0 && took > self.usual.mean * SLOW {
            self.suspicion = Some(Suspicion {
                baseline: self.usual.mean,
                peak: took,
                score: 1,
                load: Arrivals::new(self.usual.rate(), now),
                arrivals: 0.0,
                successes: 0.0,
                since: now,
                last_success: now,
            });
        } else if let Some(suspicion) = &mut self.suspicion {
            if self.hang.is_ending() {
                // The calls that the hang lost are in no queue.
                suspicion.recount(now);
            }
            if suspicion.record(took, now)
                && (!self.hang.is_on() || suspicion.has_risen_for_long(now))
                && let Some(overload) = suspicion.verdict(self.threshold, in_flight, now)
            {
                return Some(self.alarm(overload));
            }
            // A burst's calls end from the quickest to the slowest too, but then none is left.
            self.suspicion.take_if(|suspicion| suspicion.score == 0 || in_flight == 0.0);
        }
        self.usual.add_latency(took, in_flight);
        if !self.hang.is_on() && (self.suspicion.is_none() || !self.usual.is_known()) {
            self.usual.add_traffic(took, gap, in_flight);
        }
        None
    }

    /// In seconds. The mean itself soon has the calls that waited in it.
    fn baseline(&self) -> f64 {
        self.suspicion.as_ref().map_or(self.usual.mean, |suspicion| suspicion.baseline)
    }

    fn stall(&self) -> f64 {
        self.baseline() * STALL
    }

    fn alarm(&mut self, mut overload: Overload) -> Overload {
        let Self { mut usual, threshold, .. } = *self;
        if !usual.is_known() {
            overload.baseline = overload.baseline.max(usual.mean);
        }
        usual.mean = overload.baseline;
        *self = Self { usual, threshold, ..Self::new() };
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
        is_slow
    }

    fn has_risen_for_long(&self, now: Instant) -> bool {
        self.load.count >= RISEN_IN_A_HANG
            && self.load.usual_rate > 0.0
            && self.load.have_risen(now)
    }

    fn recount(&mut self, now: Instant) {
        (self.arrivals, self.successes, self.since) = (0.0, 0.0, now);
    }

    fn overload(&self) -> Option<Overload> {
        let seconds = (self.last_success - self.since).as_secs_f64();
        (seconds > 0.0).then(|| Overload {
            throughput: self.successes / seconds,
            baseline: self.baseline,
            latency: self.peak,
            load: self.load,
            usual_concurrency: self.load.usual_rate * self.baseline,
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
            self.recount(now);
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
            detector.was_wrong(6, mean, Arrivals::new(1.0, Instant::now()), Instant::now());
            for _ in 0..successes {
                detector.succeeded(mean, 9, Instant::now());
            }
            assert_eq!(lose_calls(&mut detector), expected);
        }
    }
}
