//! The limit of a bulkhead that has no numbers: none, until the service is seen to be overloaded.
//!
//! By Little's law, throughput times the unloaded latency is what the service can work on, as BBR finds
//! a congestion window. Both are rough at first, so the limit is tried at half of that. If calls are still
//! slow, there was no queue and the limit is lifted. Otherwise the gradient controller takes over.

use std::time::Duration;

use seawall_core::Outcome;
use tokio::time::Instant;

use super::{
    adaptive::{Controller, Range},
    codel::Discipline,
    detector::{Detector, SLOW, STALL},
    overload::Overload,
    permit_time::PermitTime,
};

/// A probe at a limit of one would leave a second worker idle, and lose callers whom it could have served.
const RANGE: Range = Range { min: 2, max: 1 << 20 };
/// A call that takes this many times the baseline is of another kind, such as an upload or a long
/// poll. It then gives its permit up, and is no sample.
const LEASE_FACTOR: f64 = 10.0;
const LEAST_LEASE: Duration = Duration::from_millis(50);
/// Calls that do not end are taken for long polls, up to this many times the usual number of those.
const LONG_POLL_MARGIN: f64 = 2.5;
/// The limit is lifted if half of so many successes are slow.
const TRIAL_CALLS: u32 = 6;
/// It is also lifted once it has held nothing back for so many windows.
const IDLE_WINDOWS: u32 = 40;

#[derive(Debug)]
pub(super) struct Automatic {
    detector: Detector,
    /// The calls in flight that were admitted while there was no limit. They do not count against one.
    pub(super) unlimited: usize,
    /// The other calls in flight, whether or not they still have their permits.
    admitted: usize,
    limited: Option<Limited>,
    /// Whether the latest trial ended in a stall.
    has_stalled: bool,
}

#[derive(Debug)]
struct Limited {
    controller: Controller,
    /// Until the limit has been seen to help.
    trial: Option<Trial>,
    /// The latest successes, and how many of them were too slow, and their time in all.
    successes: u32,
    slow: u32,
    total: Duration,
    last_ordinary: Instant,
    permit_time: PermitTime,
    overload: Overload,
}

#[derive(Debug)]
struct Trial {
    slow_from: Duration,
    lease: Duration,
    /// False after a trial that ended in a stall.
    may_stall: bool,
    /// Absent while no stall is looked for, as when the calls from before the limit are being lost.
    last_success: Option<Instant>,
}

impl Trial {
    fn succeeded(&mut self, now: Instant) {
        self.last_success = self.last_success.and(Some(now));
    }
}

impl Automatic {
    pub(super) fn new() -> Self {
        Self {
            detector: Detector::new(),
            unlimited: 0,
            admitted: 0,
            limited: None,
            has_stalled: false,
        }
    }

    pub(super) fn controller(&mut self) -> Option<&mut Controller> {
        self.limited.as_mut().map(|limited| &mut limited.controller)
    }

    pub(super) fn limit(&self) -> usize {
        self.limited.as_ref().map_or(usize::MAX, |limited| limited.controller.limit())
    }

    /// How long a call keeps its permit.
    pub(super) fn lease(&self) -> Duration {
        self.limited.as_ref().map_or(LEAST_LEASE, Limited::lease)
    }

    /// Counts a call that has been given a permit. Gives its window, unless the limit has since been lifted.
    pub(super) fn admitted(&mut self, permits: usize, now: Instant) -> Option<u32> {
        self.advance(now);
        let window = self.controller()?.admitted(permits);
        self.admitted += 1;
        Some(window)
    }

    #[inline]
    fn advance(&mut self, now: Instant) {
        if let Some(limited) = &mut self.limited {
            let long_polls = self.detector.usual.long_polls() * LONG_POLL_MARGIN;
            let in_flight = (self.unlimited + self.admitted) as f64;
            limited.permit_time.advance((in_flight - long_polls).max(0.0), now);
        }
    }

    /// A bound on the mean time of ordinary calls.
    pub(super) fn service_time(&self) -> Option<Duration> {
        self.limited.as_ref().map(|limited| limited.controller.baseline().mul_f64(SLOW))
    }

    /// The most that the queue may do. It refuses calls only once the service is known to have no room.
    pub(super) fn sternest(&self) -> Discipline {
        match &self.limited {
            None => Discipline::Fifo,
            Some(Limited { trial: None, controller, .. }) if controller.is_saturated() => {
                Discipline::Cut
            }
            Some(_) => Discipline::Lifo,
        }
    }

    /// Lifts a limit whose cause has turned out to be calls that hang.
    #[inline]
    pub(super) fn lift_if_hung(&mut self, now: Instant) -> bool {
        self.advance(now);
        let Some(limited) = &self.limited else { return false };
        let is_stalled = limited.is_stalled(self.unlimited, now);
        let is_hung = is_stalled || limited.is_held_up(now);
        if is_hung {
            self.has_stalled = is_stalled;
            self.lift_for_hang();
        }
        is_hung
    }

    fn lift_for_hang(&mut self) {
        if let Some(limited) = self.limited.take() {
            self.detector.was_hang(limited.overload);
        }
    }

    /// False if there is a limit.
    #[inline]
    pub(super) fn admit_unlimited(&mut self) -> bool {
        match &mut self.limited {
            Some(limited) => limited.overload.load.add(),
            None => {
                self.unlimited += 1;
                self.detector.arrived();
            }
        }
        self.limited.is_none()
    }

    #[inline]
    pub(super) fn unlimited_ended(&mut self, took: Duration, outcome: Outcome, now: Instant) {
        self.advance(now);
        self.unlimited -= 1;
        let overload = match outcome {
            _ if self.limited.is_some() => None,
            Outcome::Success => self.detector.succeeded(took, self.unlimited, now),
            _ => self.detector.failed(took),
        };
        if let Some(overload) = overload {
            // Work that has become far slower also looks like a stall, so the next trial is seen through.
            let last_success = (!std::mem::take(&mut self.has_stalled)).then_some(now);
            self.limited = Some(Limited::new(overload, self.unlimited, last_success, now));
        }
        if let Some(Limited { controller, trial: Some(trial), .. }) = &mut self.limited {
            if self.unlimited == 0 {
                trial.last_success = trial.may_stall.then_some(now);
            } else if outcome == Outcome::Success {
                trial.succeeded(now);
            } else if took > controller.baseline() {
                trial.last_success = None;
            }
        }
    }

    pub(super) fn ended(&mut self, window: u32, took: Duration, outcome: Outcome, now: Instant) {
        self.advance(now);
        self.admitted -= 1;
        let Some(limited) = &mut self.limited else { return };
        if outcome == Outcome::Success && !limited.helps_after(took, now) {
            let mean = limited.total / limited.successes;
            self.detector.was_wrong(limited.controller.limit(), mean, limited.overload.load, now);
            self.limited = None;
            return;
        }
        let usual = limited.permit_time.usual(limited.controller.baseline());
        if outcome != Outcome::Success && took > usual.mul_f64(SLOW) {
            // A long poll has held nothing but its permit, and that only for its lease.
            let may_be_poll = self.detector.usual.long_polls() > 0.0;
            let counted = if may_be_poll { took.min(usual.mul_f64(LEASE_FACTOR)) } else { took };
            limited.permit_time.lost(took, counted, now);
            if limited.permit_time.is_mostly_lost() {
                return self.lift_for_hang();
            }
        } else if took < limited.lease() {
            limited.permit_time.ordinary(took, now);
        }
        // While there are ordinary successes, any other call says more about its route or its caller than about a queue.
        let usual = limited.controller.baseline().div_f64(LEASE_FACTOR)..limited.lease();
        let is_ordinary = outcome == Outcome::Success && usual.contains(&took);
        if is_ordinary {
            limited.last_ordinary = now;
        }
        let is_sample = is_ordinary || now - limited.last_ordinary > limited.lease();
        if is_sample && limited.trial.is_none() {
            limited.controller.ended(window, took, outcome);
        }
        self.limited.take_if(|limited| limited.controller.idle_windows() >= IDLE_WINDOWS);
    }
}

/// One that starts at this limit, for calls of so many seconds.
fn controller(limit: f64, baseline: f64) -> Controller {
    Controller::new(RANGE, limit.ceil() as usize).with_baseline(baseline)
}

impl Limited {
    fn new(
        overload: Overload,
        backlog: usize,
        last_success: Option<Instant>,
        now: Instant,
    ) -> Self {
        let Overload { throughput, baseline, latency, .. } = overload;
        let controller = controller(overload.trial_limit(), baseline);
        let trial = Trial {
            slow_from: Duration::from_secs_f64((baseline * SLOW).max(latency / 2.0)),
            lease: Duration::from_secs_f64(2.0 * backlog as f64 / throughput),
            may_stall: last_success.is_some(),
            last_success,
        };
        Self {
            controller,
            trial: Some(trial),
            successes: 0,
            slow: 0,
            total: Duration::ZERO,
            last_ordinary: now,
            permit_time: PermitTime::default(),
            overload,
        }
    }

    fn lease(&self) -> Duration {
        let usual = self.controller.baseline().mul_f64(LEASE_FACTOR).max(LEAST_LEASE);
        self.trial.as_ref().map_or(usual, |trial| trial.lease.max(usual))
    }

    /// Whether a limit on trial has seen no success for long. A queue would be moving.
    fn is_stalled(&self, backlog: usize, now: Instant) -> bool {
        let stall = self.permit_time.usual(self.controller.baseline()).mul_f64(STALL);
        let last_success = self.trial.as_ref().and_then(|trial| trial.last_success);
        last_success.is_some_and(|then| now - then > stall)
            && (backlog > 0 || !self.overload.load.have_risen(now))
    }

    /// Whether calls that do not end, and not more load, are why the service has no room.
    fn is_held_up(&self, now: Instant) -> bool {
        self.permit_time.is_held_up(self.controller.limit(), self.controller.baseline())
            && !self.overload.load.have_risen(now)
    }

    /// Counts a success. False once half are slow although few are let in.
    fn helps_after(&mut self, took: Duration, now: Instant) -> bool {
        self.permit_time.succeeded(took, now);
        if let Some(trial) = &mut self.trial {
            trial.succeeded(now);
        }
        let (slow_from, needed) = match &self.trial {
            Some(_) if !self.permit_time.is_after_backlog(took, now) => return true,
            Some(trial) => (trial.slow_from, TRIAL_CALLS),
            None => (self.lease(), 6 * TRIAL_CALLS),
        };
        (self.successes, self.slow) =
            (self.successes + 1, self.slow + u32::from(took >= slow_from));
        self.total += took;
        if self.slow * 2 >= needed {
            return false;
        }
        if self.successes >= needed {
            if self.trial.is_some() {
                // Quick calls of another kind may have made up the mean from before the limit.
                let baseline = self.controller.baseline().max(self.total / self.successes);
                let baseline = baseline.as_secs_f64();
                self.controller = controller(self.overload.limit(baseline), baseline);
            }
            (self.trial, self.successes, self.slow, self.total) = (None, 0, 0, Duration::ZERO);
        }
        true
    }
}
