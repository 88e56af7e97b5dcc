//! What one key has spent, in each shape of limiter. Times are nanoseconds on the limiter's clock.

use std::{num::NonZeroU32, time::Duration};

use super::{
    gcra,
    log::Log,
    quota::{Quota, Shape},
    warm_up::WarmUp,
    window::Window,
};
use crate::{
    key::Claim,
    store::{Balance, Operation},
    util::time::{FOREVER, nanos},
};

/// A call that leaves a window this soon may have left it by the time that a store is told.
const IN_TRANSIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Meter {
    pub(super) quota: Quota,
    /// When a bucket is full, or a warming limiter is free.
    due: u64,
    detail: Detail,
}

#[derive(Debug)]
enum Detail {
    Bucket,
    /// How many of the tokens that a cold limiter has stored up have been used.
    Warmth(f64),
    Log(Box<Log>),
    Window(Window),
}

impl Meter {
    pub(super) fn new(quota: Quota) -> Self {
        let detail = match quota.shape {
            Shape::TokenBucket | Shape::LeakyBucket => Detail::Bucket,
            Shape::WarmUp { .. } => Detail::Warmth(0.0),
            Shape::FixedWindow | Shape::CalendarWindow => Detail::Window(Window::default()),
            Shape::SlidingWindow => {
                let mut log = Box::<Log>::default();
                log.cover(&quota);
                Detail::Log(log)
            }
        };
        Self { quota, due: 0, detail }
    }

    pub(super) fn bucket(quota: Quota, full_at: u64) -> Self {
        Self { quota, due: full_at, detail: Detail::Bucket }
    }

    /// Goes over to another quota. What has been spent stays spent. Only a token bucket and a
    /// fixed window can turn into each other.
    pub(super) fn follow(&mut self, quota: &Quota, now: u64) {
        if self.quota == *quota {
            return;
        }
        let debt = match self.detail {
            Detail::Window(window) => {
                window.at(&self.quota, now).spent.saturating_mul(self.quota.interval)
            }
            _ => self.debt(now),
        };
        match (&mut self.detail, quota.shape.is_fixed_window()) {
            (Detail::Bucket, true) => {
                let window =
                    Window::default().spend(quota, debt.div_ceil(self.quota.interval), now);
                // What a larger plan allowed is no debt under this one.
                (self.detail, self.due) =
                    (Detail::Window(Window { expires: window.end, ..window }), 0);
            }
            (Detail::Bucket | Detail::Window(_), false) => {
                (self.detail, self.due) = (Detail::Bucket, now + quota.convert(debt, &self.quota));
            }
            (Detail::Log(log), _) => log.cover(quota),
            (Detail::Window(_) | Detail::Warmth(_), _) => {}
        }
        self.quota = *quota;
    }

    /// Reads it as if it had gone over to this quota, which may be only a guess at the key's plan.
    pub(super) fn read_under<T>(
        &mut self,
        quota: &Quota,
        now: u64,
        read: impl FnOnce(&Self) -> T,
    ) -> T {
        let detail = match self.detail {
            Detail::Bucket => Detail::Bucket,
            Detail::Window(window) => Detail::Window(window),
            // These lose nothing by it.
            Detail::Log(_) | Detail::Warmth(_) => {
                self.follow(quota, now);
                return read(self);
            }
        };
        let mut copy = Self { detail, ..*self };
        copy.follow(quota, now);
        read(&copy)
    }

    /// As [`follow`](Self::follow), for a quota that replaces the old one for good. So a bucket
    /// owes no more than it now holds.
    pub(super) fn retune(&mut self, quota: &Quota, now: u64) {
        self.follow(quota, now);
        match &mut self.detail {
            Detail::Bucket => self.due = self.due.min(now + quota.whole_debt()),
            Detail::Window(window) => *window = window.retune(quota, now),
            Detail::Log(_) | Detail::Warmth(_) => {}
        }
    }

    pub(super) fn charge(&mut self, cost: NonZeroU32, at: u64) -> Result<(), Duration> {
        let debt = self.debt(at);
        if matches!(self.detail, Detail::Bucket) {
            return gcra::charge(&self.quota, debt, cost).map(|debt| self.due = at + debt);
        }
        match self.wait(0, cost, at) {
            Duration::ZERO => self.spend(cost, at),
            wait => return Err(wait),
        }
        Ok(())
    }

    /// How long until a call passes at the soonest, behind others whose costs add up to `ahead`.
    pub(super) fn wait(&self, ahead: u64, cost: NonZeroU32, now: u64) -> Duration {
        let (quota, debt) = (&self.quota, Duration::from_nanos(self.debt(now)));
        if let Detail::Window(window) = self.detail {
            return window.wait(quota, ahead + u64::from(cost.get()), now);
        }
        let Detail::Log(log) = &self.detail else {
            let replay = quota.burst_for(cost).saturating_sub(cost.get());
            return (debt + quota.time_for(ahead)).saturating_sub(quota.time_for(replay.into()));
        };
        let (count, wanted) = (u64::from(quota.count.max(1)), ahead + u64::from(cost.get()));
        let whole_windows = (wanted - 1) / count;
        let must_leave = (log.total + wanted - whole_windows * count).saturating_sub(count);
        let room_at = log.when_gone(must_leave).map_or(0, |made| made + nanos(quota.period));
        let later = quota.period.saturating_mul(whole_windows.try_into().unwrap_or(u32::MAX));
        let wait = Duration::from_nanos(room_at.saturating_sub(now)).saturating_add(later);
        if cost.get() >= log.refused_cost { wait.max(debt) } else { wait }
    }

    /// The tokens that are there now, and the time until there are more.
    pub(super) fn allowance(&self, now: u64) -> (u32, Duration) {
        let (left, until_full) = self.standing(now);
        (left, self.wait(0, NonZeroU32::MIN.saturating_add(left), now).min(until_full))
    }

    /// The tokens that are there now, and the time until all are.
    pub(super) fn standing(&self, now: u64) -> (u32, Duration) {
        let burst = u64::from(self.quota.burst_for(NonZeroU32::MIN));
        let (spent, full_at) = match &self.detail {
            Detail::Log(log) => {
                let period = nanos(self.quota.period);
                let spent = if self.due > now { burst } else { log.within(period, now) };
                (spent, log.calls.back().map_or(0, |(made, _)| made + period).max(self.due))
            }
            Detail::Window(window) => {
                let open = window.at(&self.quota, now);
                (open.spent, open.expires.max(open.end))
            }
            _ => (self.debt(now).div_ceil(self.quota.interval), self.due),
        };
        (burst.saturating_sub(spent) as u32, Duration::from_nanos(full_at.saturating_sub(now)))
    }

    /// An empty bucket is never forgotten, for that would let a throttled caller through.
    pub(super) fn claim(&self, now: u64) -> Claim {
        match (self.standing(now), self.quota.shape) {
            ((0, reset), _) if !reset.is_zero() => Claim::Firm,
            (_, Shape::WarmUp { period, .. }) if self.due + nanos(period) > now => {
                Claim::Weak { rank: self.due }
            }
            ((_, Duration::ZERO), _) => match &self.detail {
                Detail::Log(log) if log.matters_until() > now => {
                    Claim::Weak { rank: log.matters_until() - now }
                }
                _ => Claim::Lapsed,
            },
            // A window's end says nothing of how much it has spent.
            ((left, _), shape) if shape.is_fixed_window() => {
                Claim::Weak { rank: nanos(self.quota.time_for((self.quota.count - left).into())) }
            }
            ((_, reset), _) => Claim::Weak { rank: nanos(reset) },
        }
    }

    /// Does to this meter what a store would.
    pub(super) fn adjust(&mut self, operation: Operation, tokens: NonZeroU32, now: u64) {
        let taken_at = match operation {
            Operation::Take { .. } | Operation::Spend => return self.spend(tokens, now),
            Operation::Reset => return *self = Self::new(self.quota),
            Operation::Refund { age } => now.saturating_sub(nanos(age)),
        };
        match &mut self.detail {
            Detail::Window(window) => {
                *window = window.refund(&self.quota, tokens.get().into(), taken_at, now);
            }
            Detail::Log(log) => {
                log.refund(tokens.get(), taken_at);
                self.due = 0;
            }
            Detail::Bucket | Detail::Warmth(_) => {
                self.due = self.due.saturating_sub(nanos(self.quota.time_for(tokens.get().into())));
            }
        }
    }

    /// Takes in what a shared store said to an update of this cost that was sent to it at `sent`. A
    /// sliding window learns only of a refusal.
    pub(super) fn mirror(&mut self, cost: u32, balance: Balance, sent: u64) {
        match &mut self.detail {
            Detail::Log(log) => (log.refused_cost, self.due) = (cost, sent + nanos(balance.wait)),
            Detail::Window(window) => *window = Window::mirrored(&self.quota, balance, sent),
            Detail::Bucket | Detail::Warmth(_) => self.due = sent + nanos(balance.debt),
        }
    }

    /// The least debt that a shared store can have for this key, unless some has been forgiven.
    pub(super) fn known_debt(&self, now: u64) -> Duration {
        let arrival = now + nanos(IN_TRANSIT);
        match &self.detail {
            Detail::Log(log) => self.quota.time_for(log.within(nanos(self.quota.period), arrival)),
            Detail::Window(window) => {
                let open = window.at(&self.quota, now);
                self.quota.time_for(if arrival < open.end { open.owed(&self.quota) } else { 0 })
            }
            Detail::Bucket | Detail::Warmth(_) => Duration::from_nanos(self.debt(now)),
        }
    }

    /// How long ago a sliding window's latest call was made, or a fixed window began.
    pub(super) fn known_age(&self, now: u64) -> Duration {
        Duration::from_nanos(match &self.detail {
            Detail::Log(log) => log.calls.back().map_or(0, |(made, _)| now.saturating_sub(*made)),
            Detail::Window(window) => {
                (now + nanos(self.quota.period)).saturating_sub(window.at(&self.quota, now).end)
            }
            Detail::Bucket | Detail::Warmth(_) => 0,
        })
    }

    /// When a bucket is full.
    pub(super) fn full_at(&self) -> u64 {
        self.due
    }

    fn debt(&self, now: u64) -> u64 {
        self.due.saturating_sub(now)
    }

    fn spend(&mut self, cost: NonZeroU32, at: u64) {
        match (&mut self.detail, self.quota.shape) {
            (Detail::Log(log), _) => log.push(cost.get(), at),
            (Detail::Window(window), _) => {
                *window = window.spend(&self.quota, cost.get().into(), at)
            }
            (Detail::Warmth(warmth), Shape::WarmUp { period, cold_factor }) => {
                let curve =
                    WarmUp::new(self.quota.interval as f64, nanos(period) as f64, cold_factor);
                let before = curve.cooled(*warmth, at.saturating_sub(self.due) as f64);
                let (after, time) = curve.take(before, cost.get().into());
                (*warmth, self.due) =
                    (after, at + nanos(Duration::from_nanos(time.round() as u64)));
            }
            _ => {
                let added = nanos(self.quota.time_for(cost.get().into()));
                self.due = at + (self.debt(at) + added).min(2 * nanos(FOREVER));
            }
        }
    }
}

#[cfg(test)]
mod tests;
