//! The rate that a flow of calls is held to, and whether holding it back helps.
//!
//! A service with a fixed capacity accepts most of what is then sent. One that sheds at random accepts
//! the same share as before. A CUSUM test (Page, 1954) weighs each response between the two.

use std::time::Duration;

use tokio::time::Instant;

/// Sending more than is accepted finds any new room.
const GAIN: f64 = 1.2;
/// While a quota lets nothing through, this share of calls is sent.
const TRICKLE: f64 = 0.1;
/// From the first of these log-likelihood ratios the rate is not lowered. The second is odds of 55 to 1.
const DOUBTFUL: f64 = 1.0;
const FUTILE: f64 = 4.0;
/// So many calls, or this much time's worth, can go together.
const BURST: f64 = 4.0;
const BURST_TIME: f64 = 0.02;

/// How many calls were accepted: in a second, and as a share of those sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Acceptance {
    pub(super) rate: f64,
    pub(super) share: f64,
}

#[derive(Debug)]
pub(super) struct Hold {
    /// Calls a second.
    rate: f64,
    /// The lowest that the rate has been.
    lowest: f64,
    /// The share of calls that was accepted before it began, unless none was.
    first_share: Option<f64>,
    /// The evidence that this share has not risen.
    futility: f64,
    probe: Probe,
    pub(super) windows: u32,
    /// A token bucket, as of when. Calls that wait make it negative.
    tokens: (f64, Instant),
    /// Whether any call has been held back since the rate last doubled.
    pub(super) has_held: bool,
}

/// Whether the rate has been raised to look for room. Calls that are shed for that are no evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Probe {
    Off,
    Doubled,
    /// Until the window ends, for some of those calls are still to be answered.
    Undone,
}

impl Hold {
    pub(super) fn new(Acceptance { rate, share }: Acceptance, now: Instant) -> Self {
        Self::at(rate * GAIN, Some(share), now)
    }

    /// For a flow of so many calls a second, none of which is accepted.
    pub(super) fn trickle(sent: f64, now: Instant) -> Self {
        Self::at(sent * TRICKLE, None, now)
    }

    fn at(rate: f64, first_share: Option<f64>, now: Instant) -> Self {
        Self {
            rate,
            lowest: rate,
            first_share,
            futility: 0.0,
            probe: Probe::Off,
            windows: 0,
            tokens: (1.0, now),
            has_held: true,
        }
    }

    pub(super) fn is_trickle(&self) -> bool {
        self.first_share.is_none()
    }

    pub(super) fn is_futile(&self) -> bool {
        self.futility >= FUTILE
    }

    /// How long until a call can go.
    pub(super) fn wait(&mut self, now: Instant) -> Duration {
        let (tokens, then) = self.tokens;
        let most = BURST.max(self.rate * BURST_TIME);
        let tokens = (tokens + (now - then).as_secs_f64() * self.rate).min(most);
        self.tokens = (tokens, now);
        self.has_held |= tokens < 1.0;
        Duration::try_from_secs_f64((1.0 - tokens).max(0.0) / self.rate).unwrap_or(Duration::MAX)
    }

    pub(super) fn send(&mut self) {
        self.tokens.0 -= 1.0;
    }

    pub(super) fn accepted(&mut self) {
        self.weigh(|share| share);
    }

    pub(super) fn was_shed(&mut self) {
        self.weigh(|share| 1.0 - share);
        // A rate that has risen may only have gone too far.
        if self.probe == Probe::Doubled || (self.is_futile() && self.rate > self.lowest * GAIN) {
            self.rate = (self.rate / 2.0).max(self.lowest);
            (self.probe, self.futility) = (Probe::Undone, 0.0);
        }
    }

    /// Takes the chance of a response, given the share of calls that is accepted.
    fn weigh(&mut self, chance: impl Fn(f64) -> f64) {
        if let Some(first_share) = self.first_share.filter(|_| self.probe == Probe::Off) {
            let likelihood_ratio = chance(first_share) / chance(1.0 / GAIN);
            self.futility = (self.futility + likelihood_ratio.ln()).max(0.0);
        }
    }

    pub(super) fn double(&mut self) {
        (self.rate, self.probe, self.has_held) = (self.rate * 2.0, Probe::Doubled, false);
    }

    /// Takes how many calls a second were accepted in the window.
    pub(super) fn end_window(&mut self, accepted: f64) {
        if self.probe == Probe::Doubled {
            return;
        }
        // Where calls are shed at random, following the accepted rate down would have no end.
        let least = if self.futility < DOUBTFUL && accepted > 0.0 { 0.0 } else { self.rate };
        self.rate = (accepted * GAIN).max(least);
        self.lowest = self.lowest.min(self.rate);
        (self.probe, self.windows) = (Probe::Off, self.windows.saturating_add(1));
    }
}
