//! What is known of an overload when it is noticed, and the limits that follow from that.

use super::arrivals::Arrivals;

/// By chance, calls in flight are often this many times their mean.
const ROOM: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    /// Successes a second.
    pub(super) throughput: f64,
    /// In seconds, without the queue and with it.
    pub(super) baseline: f64,
    pub(super) latency: f64,
    pub(super) load: Arrivals,
    /// How many calls used to be in flight, if that is known.
    pub(super) usual_concurrency: f64,
}

impl Overload {
    /// Well below what the service can work on, by Little's law. When work has just become slower, few
    /// calls end, so the calls that used to be in flight count too.
    pub(super) fn trial_limit(&self) -> f64 {
        (self.throughput * self.baseline).max(self.usual_concurrency / 2.0) / 2.0
    }

    /// What it can work on, if calls take so many seconds. The trouble may pass, so this leaves room for
    /// the usual load.
    pub(super) fn limit(&self, baseline: f64) -> f64 {
        (self.throughput * baseline).max(self.usual_concurrency * ROOM)
    }
}
