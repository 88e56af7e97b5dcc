//! How the time under a limit divides between calls that succeed and calls that are lost.
//!
//! When some calls hang and hold the service's workers, the rest are slow, as in an overload. But the
//! calls that hang then take the permits too, and a limit only starves the rest.

use std::time::Duration;

use tokio::time::Instant;

/// Calls hang if at least so many are lost, and they take this many times as long as all successes.
const LOSSES: u32 = 2;
const FACTOR: u32 = 2;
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
}

impl PermitTime {
    /// Whether a call that ends now was let in after the old queue had drained.
    pub(super) fn is_after_backlog(&self, took: Duration, now: Instant) -> bool {
        self.first_success.is_some_and(|then| took <= now - then)
    }

    pub(super) fn succeeded(&mut self, took: Duration, now: Instant) {
        self.first_success.get_or_insert(now);
        self.latest_start = now.checked_sub(took);
        (self.successes, self.useful) = ((self.successes + 1) % HALF_LIFE, self.useful + took);
        if self.successes == 0 {
            (self.useful, self.losses, self.lost) =
                (self.useful / 2, self.losses / 2, self.lost / 2);
        }
    }

    /// Counts a call that was slow and did not succeed, if a later one has overtaken it. Otherwise the
    /// whole service may have stood still.
    pub(super) fn lost(&mut self, took: Duration, now: Instant) {
        if self.latest_start.is_some_and(|start| now - start < took) {
            (self.losses, self.lost) = (self.losses.saturating_add(1), self.lost + took);
        }
    }

    pub(super) fn is_mostly_lost(&self) -> bool {
        self.losses >= LOSSES && self.lost > self.useful * FACTOR
    }
}
