//! Which calls an open circuit lets through as probes, where no times are set.

use std::time::Duration;

use seawall_core::CallContext;
use tokio::time::Instant;

use crate::util::time::after;

/// The first gap is short, so that opening in error costs few calls. It doubles with each probe.
const FIRST_GAP: u32 = 3;
const MAX_GAP: u32 = 24;
/// Where calls are few, one is let through after this long, for as long as the budget lasts.
const PAUSE: Duration = Duration::from_secs(4);
const PAUSE_OVER_BUDGET: Duration = Duration::from_secs(30);
/// A probe from a circuit further out goes on sooner, or each tier would pass only one in many of the
/// last one's. Not all go on, since one may fan out to hundreds.
const PAUSE_FOR_PROBES: Duration = Duration::from_millis(50);
/// The budget is in refused calls, of which each probe costs this many. So in a long outage the
/// service is spared more than nine calls in ten.
const PROBE_COST: u32 = 16;
const FULL_BUDGET: u32 = 15 * PROBE_COST;

/// It does not wait for a probe to end, for one that hangs would hide a recovery.
#[derive(Debug)]
pub(super) struct Pacer {
    /// How many calls are refused between probes.
    gap: u32,
    refused: u32,
    last_probe: Instant,
    budget: u32,
    /// Whether calls were so frequent when it opened that no budget is needed. If they become few, a
    /// circuit further out is sparing the service already.
    was_busy: bool,
}

impl Pacer {
    /// `spacing` is the mean time between the failures that have opened it, if that is known.
    pub(super) fn new(spacing: Option<Duration>, now: Instant) -> Self {
        let was_busy = spacing.is_some_and(|spacing| spacing < PAUSE / (2 * PROBE_COST));
        Self { gap: FIRST_GAP, refused: 0, last_probe: now, budget: FULL_BUDGET, was_busy }
    }

    /// The most time until the next probe. Zero if this call would be one.
    pub(super) fn wait(&self, now: Instant) -> Duration {
        let pause =
            if self.budget < PROBE_COST && !self.was_busy { PAUSE_OVER_BUDGET } else { PAUSE };
        let is_probe =
            CallContext::inherited().is_probe && now - self.last_probe >= PAUSE_FOR_PROBES;
        if self.refused < self.gap && !is_probe {
            return after(self.last_probe, pause) - now;
        }
        Duration::ZERO
    }

    /// An error is the [`wait`](Self::wait).
    pub(super) fn admit(&mut self, now: Instant) -> Result<(), Duration> {
        let wait = self.wait(now);
        if !wait.is_zero() {
            (self.refused, self.budget) = (self.refused + 1, (self.budget + 1).min(FULL_BUDGET));
            return Err(wait);
        }
        let (gap, budget) = ((self.gap * 2).min(MAX_GAP), self.budget.saturating_sub(PROBE_COST));
        *self = Self { gap, refused: 0, last_probe: now, budget, ..*self };
        Ok(())
    }

    /// A probe that could not connect has cost the service nothing.
    pub(super) fn refund(&mut self) {
        self.budget = (self.budget + PROBE_COST).min(FULL_BUDGET);
    }
}
