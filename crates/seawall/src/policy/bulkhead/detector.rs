//! Noticing, while there is no limit, that a queue is growing inside the service.
//!
//! As in CoDel (Nichols and Jacobson, 2012), the sign is that even the quickest calls are slow. A CUSUM
//! test (Page, 1954) weighs that evidence, and calls must also be arriving faster than they succeed.
//!
//! A queue that grows quickly gives only a few slow successes, and then every caller gives up. So a
//! run of such losses completes the evidence. Alone it is none, for a service that hangs gives it too.
//!
//! Calls that hang and hold the workers also leave a queue, and a limit would only give them its permits.
//! Their sign is a stall that ends when a caller gives up, or what was seen under a limit. After that,
//! while some calls are still lost, the only evidence is that most are, or that the load has risen.

use std::time::Duration;

use tokio::time::Instant;

use super::arrivals::Arrivals;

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
/// The hang is over once the calls in flight have succeeded, and at least so many in a row. It takes more if it has recurred.
const AFTER_A_HANG: u32 = 64;
const AFTER_MORE_HANGS: u32 = 512;
/// A success counts as this many while calls are quick.
const QUICK_AFTER_A_HANG: u32 = 2;
/// In a hang, it takes so many calls to show that the load has risen too.
const RISEN_IN_A_HANG: f64 = 128.0;
/// The first calls to end are the quickest, so with fewer samples the slow ones count in the baseline too.
const FEW_SAMPLES: f64 = 32.0;
/// No call counts for more than this many times the mean, or a few long polls would hide any queue.
const OUTLIER: f64 = 4.0;
/// Long polls are counted over about so many calls, so that the start of a hang hardly adds to them.
const LONG_POLL_MEMORY: f64 = 512.0;
/// As a share of the other calls in flight.
const FEW_LONG_POLLS: f64 = 0.25;
/// By chance, calls in flight are often this many times their mean.
const ROOM: f64 = 1.5;
/// An alarm that was dismissed is forgotten after so many successes.
const DOUBTED_FOR: u32 = 48;

#[derive(Debug)]
pub(super) struct Detector {
    /// In seconds, over so many calls.
    mean: f64,
    /// The mean time between successes, while calls are quick.
    gap: f64,
    samples: f64,
    /// While calls are quick, how many more are in flight than their latency accounts for.
    long_polls: f64,
    threshold: u32,
    suspicion: Option<Suspicion>,
    dismissed: Option<Dismissed>,
    /// A success clears this count, or in a hang takes a little off it.
    losses: u32,
    last_success: Option<Instant>,
    /// Whether a call has since been lost that was long enough to be behind a stall.
    has_hung: bool,
    /// Since a hang, how many more calls must succeed in a row for slowness to be evidence.
    hang_ends_in: u32,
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

/// What is known of an overload when it is noticed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    /// Successes a second.
    pub(super) throughput: f64,
    /// In seconds, without the queue and with it.
    pub(super) baseline: f64,
    pub(super) latency: f64,
    pub(super) load: Arrivals,
    /// How many calls used to be in flight, if that is known.
    usual_concurrency: f64,
}

impl Overload {
    /// Well below what the service can work on, by Little's law. When work has just become slower, few
    /// calls end, so the calls that used to be in flight count too.
    pub(super) fn trial_limit(&self) -> f64 {
        (self.throughput * self.baseline).max(self.usual_concurrency / 2.0) / 2.0
    }

    /// What it can work on, if calls take so many seconds. The trouble may pass, so this leaves room for
    /// the usual load.
    pub(super) fn limit(&self, baseline: f64) -> f64 {
        (self.throughput * baseline).max(self.usual_concurrency * ROOM)
    }
}

impl Detector {
    pub(super) fn new() -> Self {
        Self {
            mean: 0.0,
            gap: 0.0,
            samples: 0.0,
            long_polls: 0.0,
            threshold: FIRST_THRESHOLD,
            suspicion: None,
            dismissed: None,
            losses: 0,
            last_success: None,
            has_hung: false,
            hang_ends_in: 0,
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
        *self = Self {
            mean,
            gap: self.gap,
            long_polls: self.long_polls,
            samples: 64.0,
            threshold: (self.threshold * 2).min(MAX_THRESHOLD),
            dismissed: Some(Dismissed { overload, successes: 0 }),
            last_success: Some(now),
            ..Self::new()
        };
    }

    /// This overload has been taken for a hang. If most calls are then lost, it was none.
    pub(super) fn was_hang(&mut self, overload: Overload) {
        self.hang_ends_in = AFTER_A_HANG;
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
        self.has_hung |=
            took > if self.hang_ends_in > 0 { self.baseline() * SLOW } else { self.stall() };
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
        let needed = if self.hang_ends_in > 0 { LOSSES_IN_A_HANG } else { LOSSES };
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
        self.losses =
            if self.hang_ends_in > 0 { self.losses.saturating_sub(QUICK_CALL) } else { 0 };
        let gap = self.last_success.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        let has_hung = std::mem::take(&mut self.has_hung);
        if has_hung && self.hang_ends_in > 0 && self.suspicion.is_some() {
            self.hang_ends_in = AFTER_MORE_HANGS.max(in_flight as u32);
        } else if has_hung && gap.min(took) > self.stall() {
            self.hang_ends_in = AFTER_A_HANG.max(in_flight as u32);
        }
        let progress = if self.suspicion.is_some() { 1 } else { QUICK_AFTER_A_HANG };
        self.hang_ends_in = self.hang_ends_in.saturating_sub(progress);
        self.dismissed.take_if(|dismissed| {
            dismissed.successes += 1;
            dismissed.successes >= DOUBTED_FOR
        });
        if self.suspicion.is_none() && self.samples > 0.0 && took > self.mean * SLOW {
            self.suspicion = Some(Suspicion {
                baseline: self.mean,
                peak: took,
                score: 1,
                load: Arrivals::new(self.usual_rate(), now),
                arrivals: 0.0,
                successes: 0.0,
                since: now,
                last_success: now,
            });
        } else if let Some(suspicion) = &mut self.suspicion {
            if self.hang_ends_in == 1 {
                // The calls that the hang lost are in no queue.
                suspicion.recount(now);
            }
            if suspicion.record(took, now)
                && (self.hang_ends_in == 0 || suspicion.has_risen_for_long(now))
                && let Some(overload) = suspicion.verdict(self.threshold, in_flight, now)
            {
                return Some(self.alarm(overload));
            }
            // A burst's calls end from the quickest to the slowest too, but then none is left.
            self.suspicion.take_if(|suspicion| suspicion.score == 0 || in_flight == 0.0);
        }
        // The mean must move far more slowly than a queue that grows by a few calls in a hundred.
        self.samples = (self.samples + 1.0).min(64.0 * in_flight.max(4.0));
        let most = if self.samples < FEW_SAMPLES { took } else { self.mean * OUTLIER };
        self.mean += (took.min(most) - self.mean) / self.samples;
        if self.hang_ends_in == 0 && (self.suspicion.is_none() || self.samples < FEW_SAMPLES) {
            self.gap += (gap - self.gap) / self.samples;
            let rate = self.usual_rate();
            let long_polls = if rate > 0.0 { in_flight - took * rate } else { 0.0 };
            self.long_polls += (long_polls - self.long_polls) / LONG_POLL_MEMORY;
        }
        None
    }

    /// In seconds. The mean itself soon has the calls that waited in it.
    fn baseline(&self) -> f64 {
        self.suspicion.as_ref().map_or(self.mean, |suspicion| suspicion.baseline)
    }

    /// How many calls are usually in flight for long, and slow no others. A few may be chance, and count as none.
    pub(super) fn long_polls(&self) -> f64 {
        let few = (self.usual_rate() * self.mean * FEW_LONG_POLLS).max(0.5);
        if self.long_polls > few { self.long_polls } else { 0.0 }
    }

    fn usual_rate(&self) -> f64 {
        if self.samples >= FEW_SAMPLES && self.gap > 0.0 { self.gap.recip() } else { 0.0 }
    }

    fn stall(&self) -> f64 {
        self.baseline() * STALL
    }

    fn alarm(&mut self, mut overload: Overload) -> Overload {
        let Self { mean, gap, long_polls, samples, threshold, .. } = *self;
        if samples < FEW_SAMPLES {
            overload.baseline = overload.baseline.max(mean);
        }
        *self =
            Self { mean: overload.baseline, gap, long_polls, samples, threshold, ..Self::new() };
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
