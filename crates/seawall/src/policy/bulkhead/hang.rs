//! Whether calls have lately hung and held the service's workers.
//!
//! They leave a queue, as an overload does, but a limit would only give them its permits. Their sign is a
//! stall that ends when a caller gives up, or what was seen under a limit.

/// A hang is over once the calls in flight have succeeded, and at least so many in a row. It takes more
/// if it has recurred.
const SUCCESSES: u32 = 64;
const SUCCESSES_IF_RECURRING: u32 = 512;
/// A success counts as this many while calls are quick.
const QUICK_SUCCESS: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Hang {
    /// Whether a slow call has been lost since the last success.
    pub(super) has_lost_call: bool,
    successes_left: u32,
}

impl Hang {
    pub(super) fn begin(&mut self) {
        self.successes_left = SUCCESSES;
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.successes_left > 0
    }

    pub(super) fn is_ending(&self) -> bool {
        self.successes_left == 1
    }

    #[inline]
    pub(super) fn succeeded(&mut self, follows_stall: bool, calls_are_slow: bool, in_flight: u32) {
        let has_lost_call = std::mem::take(&mut self.has_lost_call);
        if has_lost_call && self.is_on() && calls_are_slow {
            self.successes_left = SUCCESSES_IF_RECURRING.max(in_flight);
        } else if has_lost_call && follows_stall {
            self.successes_left = SUCCESSES.max(in_flight);
        }
        let progress = if calls_are_slow { 1 } else { QUICK_SUCCESS };
        self.successes_left = self.successes_left.saturating_sub(progress);
    }
}
