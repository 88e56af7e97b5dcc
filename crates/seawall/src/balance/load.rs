//! How loaded an endpoint looks: a peak EWMA of its latency, as in Finagle's balancer, with a penalty
//! for recent failures.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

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
const NEGLIGIBLE: f64 = 1e-3;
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

/// A figure that fades, and when it was set. Zero is none.
///
/// Calls that end together may overwrite each other's figures. That loses a sample of an average,
/// where a lock would make every choice wait.
#[derive(Debug, Default)]
struct Fading {
    bits: AtomicU64,
    nanos: AtomicU64,
    calls: AtomicU64,
}

impl Fading {
    /// As it was set.
    #[inline]
    fn get(&self) -> Option<f64> {
        Some(f64::from_bits(self.bits.load(Relaxed))).filter(|figure| *figure > 0.0)
    }

    #[inline]
    fn kept(&self, now: Tick) -> f64 {
        now.kept_since(Tick { nanos: self.nanos.load(Relaxed), calls: self.calls.load(Relaxed) })
    }

    #[inline]
    fn at(&self, now: Tick) -> Option<f64> {
        self.get().map(|figure| figure * self.kept(now))
    }

    #[inline]
    fn set(&self, figure: f64, now: Tick) {
        self.nanos.store(now.nanos, Relaxed);
        self.calls.store(now.calls, Relaxed);
        self.bits.store(figure.to_bits(), Relaxed);
    }
}

#[derive(Debug, Default)]
pub(super) struct PeakEwma {
    /// In seconds. It jumps up at once, and comes down slowly.
    latency: Fading,
    /// Recent calls that failed or were refused. Time and successes wear them away.
    penalties: Fading,
}

impl PeakEwma {
    /// In seconds. `None` before its first success.
    #[inline]
    pub(super) fn latency(&self, now: Tick) -> Option<f64> {
        self.latency.at(now)
    }

    /// As it was last measured.
    pub(super) fn peak(&self) -> Option<Duration> {
        self.latency.get().map(Duration::from_secs_f64)
    }

    /// How many times its load counts, for the calls that it has lately failed or refused.
    #[inline]
    pub(super) fn penalty_factor(&self, now: Tick) -> f64 {
        let penalties = self.penalties.at(now).filter(|penalties| *penalties > 1.0);
        penalties.map_or(1.0, |penalties| PENALTY_FACTOR.powf(penalties - 1.0))
    }

    #[inline]
    pub(super) fn record(&self, took: Duration, outcome: Outcome, now: Tick) {
        let (took, known) = (took.as_secs_f64().max(1e-6), self.latency.get());
        let penalties = self.penalties.at(now);
        match outcome {
            Outcome::Success => {
                self.note_latency(took, now);
                if let Some(penalties) = penalties {
                    let left = penalties * PENALTIES_KEPT_BY_SUCCESS;
                    self.penalties.set(if left < NEGLIGIBLE { 0.0 } else { left }, now);
                }
            }
            // All that is known is that it would have taken longer.
            Outcome::Abandoned => self.note_latency(took.max(known.unwrap_or(0.0)), now),
            Outcome::Failure | Outcome::Neutral => {
                // Failing fast is not being fast.
                if let Some(known) = known {
                    self.note_latency(took.max(known), now);
                }
                self.penalties.set((penalties.unwrap_or(0.0) + 1.0).min(MAX_PENALTIES), now);
            }
        }
    }

    #[inline]
    fn note_latency(&self, took: f64, now: Tick) {
        let (known, kept) = (self.latency.get().unwrap_or(0.0), self.latency.kept(now));
        self.latency.set(took.max(known * kept + took * (1.0 - kept)), now);
    }
}
