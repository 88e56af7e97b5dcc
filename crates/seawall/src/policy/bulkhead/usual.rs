//! How a service's calls usually go, for an overload to be compared with. Times are in seconds.

/// The first calls to end are the quickest, so fewer samples than this mislead.
const FEW_SAMPLES: f64 = 32.0;
/// No call counts for more than this many times the mean, or a few long polls would hide any queue.
const OUTLIER: f64 = 8.0;
const LEAST_OUTLIER: f64 = 0.001;
/// Long polls are counted over about so many calls, so that the start of a hang hardly adds to them.
const LONG_POLL_MEMORY: f64 = 512.0;
/// So few, or this share of the other calls in flight, may be chance.
const FEW_LONG_POLLS: f64 = 0.5;
const FEW_LONG_POLLS_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usual {
    /// The time that a success takes, over so many samples.
    pub(super) mean: f64,
    pub(super) samples: f64,
    /// The mean time between successes.
    gap: f64,
    /// How many more calls are in flight than their latency accounts for.
    long_polls: f64,
}

impl Usual {
    #[inline]
    pub(super) fn add_latency(&mut self, took: f64, in_flight: f64) {
        // The mean must move far more slowly than a queue that grows by a few calls in a hundred.
        self.samples = (self.samples + 1.0).min(64.0 * in_flight.max(4.0));
        let most = if self.is_known() { (self.mean * OUTLIER).max(LEAST_OUTLIER) } else { took };
        self.mean += (took.min(most) - self.mean) / self.samples;
    }

    /// For a success while the service is well, `gap` after the one before.
    #[inline]
    pub(super) fn add_traffic(&mut self, took: f64, gap: f64, in_flight: f64) {
        self.gap += (gap - self.gap) / self.samples;
        let rate = self.rate();
        let long_polls = if rate > 0.0 { in_flight - took * rate } else { 0.0 };
        self.long_polls += (long_polls - self.long_polls) / LONG_POLL_MEMORY;
    }

    pub(super) fn is_known(&self) -> bool {
        self.samples >= FEW_SAMPLES
    }

    /// Calls a second, or zero until that is known.
    pub(super) fn rate(&self) -> f64 {
        if self.is_known() && self.gap > 0.0 { self.gap.recip() } else { 0.0 }
    }

    /// How many calls are in flight for long, and slow no others.
    pub(super) fn long_polls(&self) -> f64 {
        let few = (self.rate() * self.mean * FEW_LONG_POLLS_SHARE).max(FEW_LONG_POLLS);
        if self.long_polls > few { self.long_polls } else { 0.0 }
    }
}
