use std::{sync::Arc, time::Duration};

use seawall_core::Outcome;
use tokio::time::Instant;

use super::compartment::Compartment;

/// One call's share of a compartment, given back when dropped.
#[derive(Debug)]
pub(super) struct CompartmentPermit {
    pub(super) compartment: Arc<Compartment>,
    pub(super) state: PermitState,
    /// Under a limit that moves, until the answer has come.
    pub(super) timing: Option<Timing>,
    /// Whether a layer has started its call and has no answer yet, so that a drop means that the caller left.
    pub(super) is_running: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) window: u32,
    pub(super) start: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PermitState {
    Held,
    /// It was given while there was no limit, and is not counted against one.
    Unlimited,
    /// It is on a lease, or the body is between reads. `until` is on the compartment's clock.
    Idle {
        until: u64,
    },
}

impl CompartmentPermit {
    /// The head of the response has come, or never will.
    #[inline]
    pub(super) fn answered(&mut self, outcome: Outcome) {
        let was_running = std::mem::take(&mut self.is_running) || self.timing.is_some();
        if let Some(timing) = self.timing.take() {
            self.compartment.adapt(timing, self.state, outcome);
        }
        if was_running && outcome == Outcome::Abandoned {
            self.compartment.queue.abandoned();
        }
    }

    /// Starts the time in which the caller must read on.
    pub(super) fn mark_idle(&mut self) {
        self.mark_idle_for(self.compartment.reader_idle);
    }

    pub(super) fn mark_idle_for(&mut self, time: Duration) {
        let until = self.compartment.reclaim_time(time);
        self.compartment.idle_readers.mark_idle(until);
        self.state = PermitState::Idle { until };
    }

    /// The caller reads on. False if the permit was reclaimed and no other is free.
    pub(super) fn resume(&mut self) -> bool {
        let is_held = self.leave_idle() || self.compartment.take(None);
        if is_held {
            self.state = PermitState::Held;
        }
        is_held
    }

    /// Whether the permit is still this call's.
    #[inline]
    fn leave_idle(&self) -> bool {
        match self.state {
            PermitState::Held => true,
            PermitState::Unlimited => false,
            PermitState::Idle { until } => self.compartment.idle_readers.leave(until),
        }
    }
}

impl Drop for CompartmentPermit {
    #[inline]
    fn drop(&mut self) {
        self.answered(Outcome::Abandoned);
        if self.leave_idle() {
            self.compartment.give_back();
        }
    }
}
