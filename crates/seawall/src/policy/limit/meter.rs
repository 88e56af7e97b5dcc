//! What one key has spent, in each shape of limiter. Times are nanoseconds on the limiter's clock.

use std::{collections::VecDeque, num::NonZeroU32, time::Duration};

use super::{
    gcra,
    quota::{Quota, Shape},
    warm_up::WarmUp,
};
use crate::{key::Claim, store::Charged, util::time::nanos};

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
}

/// The calls in a sliding window, oldest first.
#[derive(Debug, Default)]
struct Log {
    calls: VecDeque<(u64, u32)>,
    total: u64,
    /// A shared store has refused calls of this cost until the meter's `due`.
    refused_cost: u32,
    /// The most of any plan that the key has had. It may go back to that plan, so calls are kept
    /// for as long as they could matter there.
    longest_period: u64,
    largest_count: u32,
}

impl Meter {
    pub(super) fn new(quota: Quota) -> Self {
        let detail = match quota.shape {
            Shape::TokenBucket | Shape::LeakyBucket => Detail::Bucket,
            Shape::WarmUp { .. } => Detail::Warmth(0.0),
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

    /// Goes over to another quota of the same shape. What has been spent stays spent.
    pub(super) fn follow(&mut self, quota: &Quota, now: u64) {
        if self.quota == *quota {
            return;
        }
        match &mut self.detail {
            Detail::Bucket => self.due = now + quota.convert(self.debt(now), &self.quota),
            Detail::Log(log) => log.cover(quota),
            Detail::Warmth(_) => {}
        }
        self.quota = *quota;
    }

    /// As [`follow`](Self::follow), for a quota that replaces the old one for good. So a bucket
    /// owes no more than it now holds.
    pub(super) fn retune(&mut self, quota: &Quota, now: u64) {
        self.follow(quota, now);
        if matches!(self.detail, Detail::Bucket) {
            self.due = self.due.min(now + quota.whole_debt());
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
            ((_, reset), _) => Claim::Weak { rank: nanos(reset) },
        }
    }

    /// Takes in what a shared store decided about a call that was sent to it at `sent`.
    pub(super) fn learn(&mut self, cost: NonZeroU32, charged: Charged, admitted: bool, sent: u64) {
        match &mut self.detail {
            Detail::Log(_) if admitted => self.spend(cost, sent),
            Detail::Log(log) => {
                (log.refused_cost, self.due) = (cost.get(), sent + nanos(charged.wait))
            }
            _ => self.due = self.due.max(sent + nanos(charged.debt)),
        }
    }

    /// The least debt that a shared store can have for this key.
    pub(super) fn known_debt(&self, now: u64) -> Duration {
        let Detail::Log(log) = &self.detail else { return Duration::from_nanos(self.debt(now)) };
        self.quota.time_for(log.within(nanos(self.quota.period), now + nanos(IN_TRANSIT)))
    }

    /// How long ago a window's latest call was made.
    pub(super) fn known_age(&self, now: u64) -> Duration {
        let Detail::Log(log) = &self.detail else { return Duration::ZERO };
        Duration::from_nanos(log.calls.back().map_or(0, |(made, _)| now.saturating_sub(*made)))
    }

    fn debt(&self, now: u64) -> u64 {
        self.due.saturating_sub(now)
    }

    fn spend(&mut self, cost: NonZeroU32, at: u64) {
        match (&mut self.detail, self.quota.shape) {
            (Detail::Log(log), _) => log.push(cost.get(), at),
            (Detail::Warmth(warmth), Shape::WarmUp { period, cold_factor }) => {
                let curve =
                    WarmUp::new(self.quota.interval as f64, nanos(period) as f64, cold_factor);
                let before = curve.cooled(*warmth, at.saturating_sub(self.due) as f64);
                let (after, time) = curve.take(before, cost.get().into());
                (*warmth, self.due) =
                    (after, at + nanos(Duration::from_nanos(time.round() as u64)));
            }
            _ => {}
        }
    }
}

impl Log {
    fn cover(&mut self, quota: &Quota) {
        self.longest_period = self.longest_period.max(nanos(quota.period));
        self.largest_count = self.largest_count.max(quota.count);
    }

    /// The tokens taken in the period up to now.
    fn within(&self, period: u64, now: u64) -> u64 {
        let gone = self.calls.iter().take_while(|(made, _)| made + period <= now);
        self.total - gone.map(|(_, cost)| u64::from(*cost)).sum::<u64>()
    }

    fn matters_until(&self) -> u64 {
        self.calls.back().map_or(0, |(made, _)| made + self.longest_period)
    }

    fn push(&mut self, cost: u32, at: u64) {
        // A call no longer matters once it is too old for every plan, or later ones fill them all.
        while let Some((_, gone)) = self.calls.pop_front_if(|(made, oldest)| {
            *made + self.longest_period <= at
                || self.total - u64::from(*oldest) >= self.largest_count.into()
        }) {
            self.total -= u64::from(gone);
        }
        // Threads may read the clock in one order and come here in another.
        self.calls.push_back((self.calls.back().map_or(at, |(latest, _)| at.max(*latest)), cost));
        self.total += u64::from(cost);
    }

    /// When the call was made with which this many tokens will have left the window.
    fn when_gone(&self, tokens: u64) -> Option<u64> {
        let mut left = tokens.checked_sub(1)?;
        let is_the_one = |(_, cost): &&(u64, u32)| {
            left.checked_sub((*cost).into()).map(|rest| left = rest).is_none()
        };
        self.calls.iter().find(is_the_one).map(|(made, _)| *made)
    }
}

#[cfg(test)]
mod tests;
