//! How the time that calls spend in the service under a limit divides between useful calls and the rest.
//!
//! When some calls hang and hold the service's workers, the rest are slow, as in an overload. With no limit,
//! those that hang spend most of their callers' patience in the service's own queue, and do little harm.
//! A limit would let them in while they are fresh, and so starve the rest.

use std::time::Duration;

use tokio::time::Instant;

/// Calls hang if at least so many are lost, and they take this many times as long as all successes.
const LOSSES: u32 = 2;
const FACTOR: u32 = 2;
/// The service is also held up if calls are in flight for this many times their useful time. So many more
/// calls' time is allowed for chance.
const HELD_UP: f64 = 1.25;
const SLACK: usize = 4;
/// All counts are halved after this many successes.
const HALF_LIFE: u32 = 128;

#[derive(Debug, Default)]
pub(super) struct PermitTime {
    /// Calls that were let in before the first success waited behind the old queue.
    first_success: Option<Instant>,
    /// When the latest success was let in.
    latest_start: Option<Instant>,
    successes: u32,
    useful: Duration,
    losses: u32,
    lost: Duration,
    /// The time in flight of all calls since the old queue drained, counted up to `busy_until`.
    busy: Duration,
    busy_until: Option<Instant>,
}

impl PermitTime {
    /// Whether a call that ends now was let in after the old queue had drained.
    pub(super) fn is_after_backlog(&self, took: Duration, now: Instant) -> bool {
        self.first_success.is_some_and(|then| took <= now - then)
    }

    /// So many calls have been in flight since this was last told.
    pub(super) fn advance(&mut self, in_flight: f64, now: Instant) {
        if let Some(until) = &mut self.busy_until {
            self.busy += (now - *until).mul_f64(in_flight);
            *until = now.max(*until);
        }
    }

    /// How long a useful call takes. The work may have become slower since the baseline was measured.
    pub(super) fn usual(&self, baseline: Duration) -> Duration {
        baseline.max(self.useful / self.successes.max(1))
    }

    /// Counts a call that took no longer than calls do, however it ended.
    pub(super) fn ordinary(&mut self, took: Duration, now: Instant) {
        if !self.is_after_backlog(took, now) {
            return;
        }
        self.busy_until.get_or_insert(now);
        self.useful += took;
        self.successes += 1;
        if self.successes == 2 * HALF_LIFE {
            (self.successes, self.losses) = (HALF_LIFE, self.losses / 2);
            for time in [&mut self.useful, &mut self.lost, &mut self.busy] {
                *time /= 2;
            }
        }
    }

    pub(super) fn succeeded(&mut self, took: Duration, now: Instant) {
        self.first_success.get_or_insert(now);
        self.latest_start = now.checked_sub(took);
    }

    /// Counts some of the time of a call that was slow and did not succeed, if a later one has overtaken it. Otherwise the
    /// whole service may have stood still.
    pub(super) fn lost(&mut self, took: Duration, counted: Duration, now: Instant) {
        if self.successes > 0 && self.latest_start.is_some_and(|start| now - start < took) {
            (self.losses, self.lost) = (self.losses.saturating_add(1), self.lost + counted);
        }
    }

    pub(super) fn is_mostly_lost(&self) -> bool {
        self.losses >= LOSSES && self.lost > self.useful * FACTOR
    }

    /// Whether calls that do not end are holding much of the service.
    pub(super) fn is_held_up(&self, limit: usize, baseline: Duration) -> bool {
        let usual = self.usual(baseline);
        self.busy > self.useful.mul_f64(HELD_UP) + usual.mul_f64((limit + SLACK) as f64)
    }
}
