//! The calls that one key has made in a sliding window.

use std::collections::VecDeque;

use super::quota::Quota;
use crate::util::time::nanos;

/// The calls in a sliding window, oldest first.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) calls: VecDeque<(u64, u32)>,
    pub(super) total: u64,
    /// A shared store has refused calls of this cost until the meter's `due`.
    pub(super) refused_cost: u32,
    /// The most of any plan that the key has had. It may go back to that plan, so calls are kept
    /// for as long as they could matter there.
    longest_period: u64,
    largest_count: u32,
}

impl Log {
    pub(super) fn cover(&mut self, quota: &Quota) {
        self.longest_period = self.longest_period.max(nanos(quota.period));
        self.largest_count = self.largest_count.max(quota.count);
    }

    /// The tokens taken in the period up to now.
    pub(super) fn within(&self, period: u64, now: u64) -> u64 {
        let gone = self.calls.iter().take_while(|(made, _)| made + period <= now);
        self.total - gone.map(|(_, cost)| u64::from(*cost)).sum::<u64>()
    }

    pub(super) fn matters_until(&self) -> u64 {
        self.calls.back().map_or(0, |(made, _)| made + self.longest_period)
    }

    pub(super) fn push(&mut self, cost: u32, at: u64) {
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

    /// Takes tokens off the latest calls that were made by then.
    pub(super) fn refund(&mut self, mut tokens: u32, taken_at: u64) {
        let mut index = self.calls.partition_point(|(made, _)| *made <= taken_at);
        while tokens > 0 && index > 0 {
            index -= 1;
            let refunded = self.calls[index].1.min(tokens);
            (tokens, self.total) = (tokens - refunded, self.total - u64::from(refunded));
            self.calls[index].1 -= refunded;
            if self.calls[index].1 == 0 {
                self.calls.remove(index);
            }
        }
    }

    /// When the call was made with which this many tokens will have left the window.
    pub(super) fn when_gone(&self, tokens: u64) -> Option<u64> {
        let mut left = tokens.checked_sub(1)?;
        let is_the_one = |(_, cost): &&(u64, u32)| {
            left.checked_sub((*cost).into()).map(|rest| left = rest).is_none()
        };
        self.calls.iter().find(is_the_one).map(|(made, _)| *made)
    }
}
