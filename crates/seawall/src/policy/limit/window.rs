//! What one key has spent in a fixed window. Times are nanoseconds on the limiter's clock.

use std::time::{Duration, SystemTime};

use super::quota::{Quota, Shape};
use crate::{
    store::Balance,
    util::time::{FOREVER, nanos},
};

/// The Unix epoch was this long after a Monday began.
const SINCE_MONDAY: Duration = Duration::from_hours(3 * 24);
/// The two clocks are read at slightly different times, which must not leave a sliver of a window.
const CLOCK_SKEW: Duration = Duration::from_millis(1);

/// A window opens with its first token. Tokens spent beyond its count are carried into the next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub(super) spent: u64,
    pub(super) end: u64,
    /// When the last of the tokens stop counting, under the plan that they were spent on.
    pub(super) expires: u64,
}

impl Window {
    /// As a store has told it. With no time left, it opens now.
    pub(super) fn mirrored(quota: &Quota, balance: Balance, now: u64) -> Self {
        let spent = (nanos(balance.debt) + quota.interval / 2) / quota.interval;
        let left = nanos(balance.window_left);
        Self::owing(quota, spent, if left == 0 { new_end(quota, now) } else { now + left })
    }

    /// One that carries what it has spent beyond its count into later windows.
    fn owing(quota: &Quota, spent: u64, end: u64) -> Self {
        Self { spent, end, expires: end + periods(quota, spent.saturating_sub(1) / count(quota)) }
    }

    /// The tokens that count against it. What a larger quota allowed is no debt under this one.
    pub(super) fn owed(self, quota: &Quota) -> u64 {
        if self.expires > self.end { self.spent } else { self.spent.min(count(quota)) }
    }

    /// The window that is open now, which is empty if none is.
    pub(super) fn at(self, quota: &Quota, now: u64) -> Self {
        let passed = now.checked_sub(self.end).map_or(0, |since| since / nanos(quota.period) + 1);
        match self.spent.saturating_sub(passed.saturating_mul(count(quota))) {
            spent @ 1.. if now < self.expires => {
                Self { spent, end: self.end + periods(quota, passed), ..self }
            }
            _ => Self::default(),
        }
    }

    /// How long until so many more tokens could be spent.
    pub(super) fn wait(self, quota: &Quota, tokens: u64, now: u64) -> Duration {
        let open = self.at(quota, now);
        let Some(later) = ((open.owed(quota) + tokens - 1) / count(quota)).checked_sub(1) else {
            return Duration::ZERO;
        };
        let turn = open.end_or_new(quota, now) + periods(quota, later);
        // What a larger plan allowed is no debt under this one.
        let is_forgiven = open.spent > 0 && tokens <= count(quota);
        Duration::from_nanos(if is_forgiven { turn.min(open.expires) } else { turn } - now)
    }

    pub(super) fn spend(self, quota: &Quota, tokens: u64, now: u64) -> Self {
        let open = self.at(quota, now);
        // It may have been opened under a longer period.
        let end = open.end_or_new(quota, now).min(now + longest(quota));
        Self::owing(quota, open.owed(quota).saturating_add(tokens), end)
    }

    /// Tokens that were taken in an earlier window have ended with it.
    pub(super) fn refund(self, quota: &Quota, tokens: u64, taken_at: u64, now: u64) -> Self {
        let open = self.at(quota, now);
        let is_own = taken_at + longest(quota) >= open.end;
        Self { spent: open.spent.saturating_sub(if is_own { tokens } else { 0 }), ..open }
    }

    /// Under a new quota it has no debt, but keeps what it has spent, since the old one may come back.
    pub(super) fn retune(self, quota: &Quota, now: u64) -> Self {
        let open = self.at(quota, now);
        let end = open.end.min(now + longest(quota));
        Self { end, expires: end, ..open }
    }

    fn end_or_new(self, quota: &Quota, now: u64) -> u64 {
        if self.spent > 0 { self.end } else { new_end(quota, now) }
    }
}

fn count(quota: &Quota) -> u64 {
    quota.count.max(1).into()
}

fn periods(quota: &Quota, count: u64) -> u64 {
    nanos(quota.period).saturating_mul(count).min(nanos(FOREVER))
}

/// The longest that a window lasts.
fn longest(quota: &Quota) -> u64 {
    let skew = if quota.shape == Shape::CalendarWindow { CLOCK_SKEW } else { Duration::ZERO };
    nanos(quota.period + skew)
}

/// The end of a window that opens now.
fn new_end(quota: &Quota, now: u64) -> u64 {
    if quota.shape != Shape::CalendarWindow {
        return now + nanos(quota.period);
    }
    let into_window = (utc() + SINCE_MONDAY + CLOCK_SKEW).as_nanos() % quota.period.as_nanos();
    now + longest(quota) - into_window as u64
}

/// The time since the Unix epoch. It follows tokio's clock while a test has paused that.
#[expect(
    clippy::disallowed_methods,
    reason = "it measures how far tokio's clock is from the real one"
)]
fn utc() -> Duration {
    let (ours, real) = (tokio::time::Instant::now().into_std(), std::time::Instant::now());
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (wall + ours.duration_since(real)).saturating_sub(real.duration_since(ours))
}
