//! How fast one flow of calls is sent, by how many of them its service accepts.

use std::time::Duration;

use seawall_core::protocol::Shed;
use tokio::time::Instant;

/// A window lasts this long, and has at least so many responses.
const WINDOW: Duration = Duration::from_millis(200);
const WINDOW_CALLS: f64 = 32.0;
/// The share of two windows in a row that must be shed for calls to be held back. One alone may be
/// the start or the end of an outage.
const MANY_SHED: f64 = 0.25;
/// Sending more than is accepted finds any new room.
const GAIN: f64 = 1.2;
/// While a quota lets nothing through, this share of calls is sent.
const TRICKLE: f64 = 0.1;
/// After so many accepted in a row, the rate doubles.
const ROOM_AFTER: u32 = 16;
/// Holding back is given up if the rate of accepted calls falls to this share.
const HARMFUL: f64 = 0.7;
/// So it is if this share is still shed, where a sixth is expected.
const FUTILE: f64 = 0.35;
/// It is then not tried for so many windows, and for longer each time.
const FIRST_REST: u32 = 16;
const REST_FACTOR: u32 = 8;
const LONGEST_REST: u32 = 8192;
/// So many calls, or this much time's worth, can go together.
const BURST: f64 = 4.0;
const BURST_TIME: f64 = 0.02;

#[derive(Debug)]
pub(super) struct Pace {
    since: Instant,
    accepted: f64,
    shed: f64,
    accepted_in_a_row: u32,
    had_many_shed: bool,
    hold: Option<Hold>,
    /// Windows until it may hold back again, and what that becomes if it does harm.
    rest: u32,
    next_rest: u32,
    pub(super) last_shed: Instant,
}

/// Rates are in calls a second.
#[derive(Debug)]
struct Hold {
    rate: f64,
    /// What was accepted before it began.
    first_accepted: f64,
    windows: u32,
    /// A token bucket, as of when. Calls that wait make it negative.
    tokens: (f64, Instant),
    /// Whether any call has been held back since the rate last doubled.
    has_held: bool,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            since: now,
            accepted: 0.0,
            shed: 0.0,
            accepted_in_a_row: 0,
            had_many_shed: false,
            hold: None,
            rest: 0,
            next_rest: FIRST_REST,
            last_shed: now,
        }
    }

    /// How long until a call can go.
    pub(super) fn wait(&mut self, now: Instant) -> Duration {
        let Some(Hold { rate, tokens: (tokens, then), has_held, .. }) = &mut self.hold else {
            return Duration::ZERO;
        };
        (*tokens, *then) = (
            (*tokens + (now - *then).as_secs_f64() * *rate).min(BURST.max(*rate * BURST_TIME)),
            now,
        );
        *has_held |= *tokens < 1.0;
        Duration::try_from_secs_f64((1.0 - *tokens).max(0.0) / *rate).unwrap_or(Duration::MAX)
    }

    pub(super) fn send(&mut self) {
        self.hold.iter_mut().for_each(|hold| hold.tokens.0 -= 1.0);
    }

    pub(super) fn accepted(&mut self, now: Instant) {
        (self.accepted, self.accepted_in_a_row) = (self.accepted + 1.0, self.accepted_in_a_row + 1);
        self.hold.take_if(|hold| hold.first_accepted == 0.0);
        if self.accepted_in_a_row >= ROOM_AFTER {
            self.accepted_in_a_row = 0;
            self.hold.take_if(|hold| !std::mem::take(&mut hold.has_held));
            self.hold.iter_mut().for_each(|hold| hold.rate *= 2.0);
        }
        self.end_window(None, now);
    }

    pub(super) fn was_shed(&mut self, why: Shed, now: Instant) {
        (self.shed, self.accepted_in_a_row, self.last_shed) = (self.shed + 1.0, 0, now);
        self.end_window(Some(why), now);
    }

    fn end_window(&mut self, latest: Option<Shed>, now: Instant) {
        let (calls, time) = (self.accepted + self.shed, now - self.since);
        let is_futile = self.hold.as_ref().is_some_and(|hold| hold.first_accepted > 0.0)
            && self.shed >= (calls * FUTILE).max(WINDOW_CALLS / 4.0);
        if (calls < WINDOW_CALLS || time < WINDOW) && !is_futile {
            return;
        }
        let (accepted, sent) = (self.accepted / time.as_secs_f64(), calls / time.as_secs_f64());
        // A service that serves nothing at all is the breaker's business.
        let has_many_shed =
            self.shed >= calls * MANY_SHED && (accepted > 0.0 || latest == Some(Shed::Quota));
        let is_lasting = std::mem::replace(&mut self.had_many_shed, has_many_shed) && has_many_shed;
        match &mut self.hold {
            Some(hold) if is_futile || accepted < hold.first_accepted * HARMFUL => {
                (self.hold, self.rest) = (None, self.next_rest);
                self.next_rest = (self.next_rest * REST_FACTOR).min(LONGEST_REST);
            }
            Some(hold) if accepted > 0.0 && self.shed > 0.0 => {
                (hold.rate, hold.windows) = (accepted * GAIN, hold.windows.saturating_add(1));
                if hold.windows > FIRST_REST {
                    self.next_rest = FIRST_REST;
                }
            }
            Some(_) => {}
            None if self.rest > 0 => self.rest -= 1,
            None if is_lasting && self.accepted_in_a_row < ROOM_AFTER / 2 => {
                let rate = if accepted > 0.0 { accepted * GAIN } else { sent * TRICKLE };
                self.hold = Some(Hold {
                    rate,
                    first_accepted: accepted,
                    windows: 0,
                    tokens: (1.0, now),
                    has_held: true,
                });
            }
            None => {}
        }
        (self.since, self.accepted, self.shed) = (now, 0.0, 0.0);
    }
}
