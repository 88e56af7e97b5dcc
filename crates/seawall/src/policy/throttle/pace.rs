//! When one flow of calls is held back, by how many of them its service accepts.

use std::time::Duration;

use seawall_core::protocol::Shed;
use tokio::time::Instant;

use super::hold::{Acceptance, Hold};

/// A window lasts this long, and has at least so many responses.
const WINDOW: Duration = Duration::from_millis(200);
const WINDOW_CALLS: f64 = 32.0;
/// The share of two windows in a row that must be shed for calls to be held back. One alone may be
/// the start or the end of an outage.
const MANY_SHED: f64 = 0.25;
/// After so many accepted in a row, the rate doubles.
const ROOM_AFTER: u32 = 16;
/// If holding back is futile, it is not tried for so many windows, and for longer each time.
const FIRST_REST: u32 = 16;
const REST_FACTOR: u32 = 8;
const LONGEST_REST: u32 = 8192;

#[derive(Debug)]
pub(super) struct Pace {
    since: Instant,
    accepted: f64,
    shed: f64,
    accepted_in_a_row: u32,
    /// The window before this one, if many of its calls were shed.
    earlier: Option<Acceptance>,
    hold: Option<Hold>,
    /// Windows until it may hold back again, and what that becomes if it is futile.
    rest: u32,
    next_rest: u32,
    pub(super) last_shed: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            since: now,
            accepted: 0.0,
            shed: 0.0,
            accepted_in_a_row: 0,
            earlier: None,
            hold: None,
            rest: 0,
            next_rest: FIRST_REST,
            last_shed: now,
        }
    }

    /// How long until a call can go.
    pub(super) fn wait(&mut self, now: Instant) -> Duration {
        self.hold.as_mut().map_or(Duration::ZERO, |hold| hold.wait(now))
    }

    pub(super) fn send(&mut self) {
        self.hold.iter_mut().for_each(Hold::send);
    }

    pub(super) fn accepted(&mut self, now: Instant) {
        (self.accepted, self.accepted_in_a_row) = (self.accepted + 1.0, self.accepted_in_a_row + 1);
        self.hold.take_if(|hold| hold.is_trickle());
        self.hold.iter_mut().for_each(Hold::accepted);
        if self.accepted_in_a_row >= ROOM_AFTER {
            self.accepted_in_a_row = 0;
            self.hold.take_if(|hold| !hold.has_held);
            self.hold.iter_mut().for_each(Hold::double);
        }
        self.end_window(None, now);
    }

    pub(super) fn was_shed(&mut self, why: Shed, now: Instant) {
        (self.shed, self.accepted_in_a_row, self.last_shed) = (self.shed + 1.0, 0, now);
        self.hold.iter_mut().for_each(Hold::was_shed);
        if self.hold.take_if(|hold| hold.is_futile()).is_some() {
            self.rest = self.next_rest;
            self.next_rest = (self.next_rest * REST_FACTOR).min(LONGEST_REST);
        }
        self.end_window(Some(why), now);
    }

    fn end_window(&mut self, latest: Option<Shed>, now: Instant) {
        let (calls, time) = (self.accepted + self.shed, now - self.since);
        if calls < WINDOW_CALLS || time < WINDOW {
            return;
        }
        let (rate, share) = (self.accepted / time.as_secs_f64(), self.accepted / calls);
        // A service that serves nothing at all is the breaker's business.
        let has_many_shed =
            self.shed >= calls * MANY_SHED && (rate > 0.0 || latest == Some(Shed::Quota));
        let earlier = self.earlier.filter(|_| has_many_shed);
        self.earlier = has_many_shed.then_some(Acceptance { rate, share });
        if let Some(hold) = &mut self.hold {
            hold.end_window(rate);
            if hold.windows > FIRST_REST {
                self.next_rest = FIRST_REST;
            }
        } else if self.rest > 0 {
            self.rest -= 1;
        } else if let Some(earlier) = earlier.filter(|_| self.accepted_in_a_row < ROOM_AFTER / 2) {
            // The better of the two windows counts, so that bad luck does not hold back too much.
            let best = Acceptance { rate: rate.max(earlier.rate), share: share.max(earlier.share) };
            self.hold = Some(if rate > 0.0 {
                Hold::new(best, now)
            } else {
                Hold::trickle(calls / time.as_secs_f64(), now)
            });
        }
        (self.since, self.accepted, self.shed) = (now, 0.0, 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers a call a second for an hour, and counts those that were accepted and shed.
    fn offer(mut accepts: impl FnMut(u64) -> bool) -> (u32, u32) {
        let start = Instant::now();
        let (mut pace, mut accepted, mut shed) = (Pace::new(start), 0, 0);
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            if !pace.wait(now).is_zero() {
                continue;
            }
            pace.send();
            if accepts(second) {
                accepted += 1;
                pace.accepted(now);
            } else {
                shed += 1;
                pace.was_shed(Shed::Overload, now);
            }
        }
        (accepted, shed)
    }

    #[test]
    fn a_service_that_sheds_at_random_loses_under_one_call_in_a_hundred() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (accepted, shed) = offer(|_| random.bool());
            let held = 3600 - accepted - shed;
            assert!((1..72).contains(&held), "{held} held back with seed {seed}");
        }
    }

    #[test]
    fn a_run_of_accepted_calls_does_not_end_the_hold_on_a_service_that_is_still_full() {
        // It serves a call in three seconds, and now and then has room for ten more.
        let (mut tokens, mut then) = (0.0, 0);
        let (accepted, shed) = offer(|second| {
            tokens += (second - then) as f64 / 3.0 + 10.0 * (second / 600 - then / 600) as f64;
            then = second;
            (tokens >= 1.0).then(|| tokens -= 1.0).is_some()
        });
        assert!(accepted >= 1240 && shed < accepted / 3, "{accepted} accepted, {shed} shed");
    }
}
