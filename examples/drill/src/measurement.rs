//! What happened in one run. Every moment is counted from its start.

use std::time::Duration;

/// How a call ended for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The page that was asked for, or "not found" if there is no such page.
    Fresh,
    /// The same, from a cache entry past its TTL.
    Stale,
    /// Any other response: an error, a refusal or a fallback's stand-in.
    Useless,
    /// Nothing within the caller's patience.
    GaveUp,
    /// A connection failed that the scenario did not mean to break.
    Broken,
}

impl Reply {
    pub fn is_answer(self) -> bool {
        matches!(self, Self::Fresh | Self::Stale)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// When it was due. A call that a busy machine sends late is charged for the delay.
    pub start: Duration,
    pub latency: Duration,
    pub reply: Reply,
}

#[derive(Clone, Debug)]
pub struct Measurement {
    /// In order of their start.
    pub calls: Vec<Call>,
    /// When each call reached the origin.
    pub origin_calls: Vec<Duration>,
}

impl Measurement {
    /// How many calls ended in such a way.
    pub fn count(&self, counts: impl Fn(Reply) -> bool) -> usize {
        self.calls.iter().filter(|call| counts(call.reply)).count()
    }

    /// The latency that this percentage of the answered calls kept within, by nearest rank.
    ///
    /// Other calls are left out, or refusing everyone at once would look fast.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        let answered = self.calls.iter().filter(|call| call.reply.is_answer());
        let mut latencies: Vec<_> = answered.map(|call| call.latency).collect();
        latencies.sort_unstable();
        let rank = (latencies.len() * percent).div_ceil(100);
        latencies.get(rank.saturating_sub(1)).copied()
    }
}
