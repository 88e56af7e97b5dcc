use std::sync::Arc;

use super::compartment::Compartment;
use crate::protocol::Outcome;

/// One call's share of a compartment, given back when dropped.
#[derive(Debug)]
pub(super) struct Seat {
    pub(super) compartment: Arc<Compartment>,
    pub(super) state: Use,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Use {
    Held,
    /// Under an adaptive limit, until the answer has come. `start` is on the compartment's clock.
    Timed {
        window: u32,
        start: u64,
    },
    /// The body is between reads. `until` is on the compartment's clock.
    Parked {
        until: u64,
    },
}

impl Seat {
    /// The head of the response has come, or never will.
    #[inline]
    pub(super) fn answered(&mut self, outcome: impl FnOnce() -> Outcome) {
        if let Use::Timed { window, start } = self.state {
            self.state = Use::Held;
            self.compartment.adapt(window, start, outcome());
        }
    }

    /// Starts the time in which the caller must read on.
    pub(super) fn park(&mut self) {
        let until = self.compartment.forfeit_time();
        self.compartment.parking.park(until);
        self.state = Use::Parked { until };
    }

    /// The caller reads on. False if the seat was forfeit and no other is free.
    pub(super) fn resume(&mut self) -> bool {
        let seated = self.leave_parking() || self.compartment.take(None);
        if seated {
            self.state = Use::Held;
        }
        seated
    }

    /// Whether the seat is still this call's.
    #[inline]
    fn leave_parking(&self) -> bool {
        let Use::Parked { until } = self.state else { return true };
        self.compartment.parking.leave(until)
    }
}

impl Drop for Seat {
    #[inline]
    fn drop(&mut self) {
        self.answered(|| Outcome::Abandoned);
        if self.leave_parking() {
            self.compartment.give_back();
        }
    }
}
