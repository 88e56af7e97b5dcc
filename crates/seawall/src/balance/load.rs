//! How loaded an endpoint looks: a peak EWMA of its latency, as in Finagle's balancer, with a penalty
//! for recent failures.

use std::time::Duration;

use seawall_core::Outcome;

/// How fast a bad record is forgotten, so that an endpoint that is being avoided is tried again.
const MEMORY: Duration = Duration::from_secs(5);
/// It also lasts for so many of the balancer's calls, or where those are few most would be such tries.
const MEMORY_IN_CALLS: f64 = 50.0;
/// Decay over less than this share of the memory is as good as linear, which spares a busy balancer `exp`.
const LINEAR_BELOW: f64 = 0.01;
/// Each penalty after the first multiplies an endpoint's load by this. It compounds, so that failing
/// at once never looks better than being busy.
const PENALTY_FACTOR: f64 = 1.25;
const PENALTIES_KEPT_BY_SUCCESS: f64 = 0.9;
/// Bounds how long an endpoint is avoided after it recovers.
const MAX_PENALTIES: f64 = 60.0;

/// A time on the balancer's clock, and how many calls the balancer had had by then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tick {
    pub(super) nanos: u64,
    pub(super) calls: u64,
}

impl Tick {
    /// How much of a record from `then` still counts.
    #[inline]
    fn kept_since(self, then: Self) -> f64 {
        let in_calls = self.calls.saturating_sub(then.calls) as f64 * MEMORY_IN_CALLS.recip();
        let in_time =
            self.nanos.saturating_sub(then.nanos) as f64 * (MEMORY.as_nanos() as f64).recip();
        let age = in_time.min(in_calls);
        if age < LINEAR_BELOW { 1.0 - age } else { (-age).exp() }
    }
}

#[derive(Debug, Default)]
pub(super) struct PeakEwma {
    /// In seconds, as of when. It jumps up at once, and comes down slowly.
    latency: Option<(f64, Tick)>,
    /// Recent calls that failed or were refused, as of when. Time and successes wear them away.
    penalties: Option<(f64, Tick)>,
}

impl PeakEwma {
    /// In seconds. `None` before its first success.
    #[inline]
    pub(super) fn latency(&self, now: Tick) -> Option<f64> {
        self.latency.map(|(latency, then)| latency * now.kept_since(then))
    }

    /// As it was last measured.
    pub(super) fn peak(&self) -> Option<Duration> {
        self.latency.map(|(latency, _)| Duration::from_secs_f64(latency))
    }

    /// How many times its load counts, for the calls that it has lately failed or refused.
    #[inline]
    pub(super) fn penalty_factor(&self, now: Tick) -> f64 {
        let penalties = self.penalties(now);
        if penalties > 1.0 { PENALTY_FACTOR.powf(penalties - 1.0) } else { 1.0 }
    }

    pub(super) fn record(&mut self, took: Duration, outcome: Outcome, now: Tick) {
        let (took, penalties) = (took.as_secs_f64(), self.penalties(now));
        let known = self.latency.map(|(known, _)| known);
        match outcome {
            Outcome::Success => {
                self.note_latency(took.max(1e-6), now);
                self.penalties =
                    (penalties > 0.0).then_some((penalties * PENALTIES_KEPT_BY_SUCCESS, now));
            }
            // All that is known is that it would have taken longer.
            Outcome::Abandoned => self.note_latency(took.max(known.unwrap_or(0.0)), now),
            Outcome::Failure | Outcome::Neutral => {
                // Failing fast is not being fast.
                if let Some(known) = known {
                    self.note_latency(took.max(known), now);
                }
                self.penalties = Some(((penalties + 1.0).min(MAX_PENALTIES), now));
            }
        }
    }

    fn penalties(&self, now: Tick) -> f64 {
        self.penalties.map_or(0.0, |(penalties, then)| penalties * now.kept_since(then))
    }

    fn note_latency(&mut self, took: f64, now: Tick) {
        let (known, then) = self.latency.unwrap_or((0.0, now));
        let kept = now.kept_since(then);
        self.latency = Some((took.max(known * kept + took * (1.0 - kept)), now));
    }
}
