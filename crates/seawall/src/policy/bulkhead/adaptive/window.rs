//! The calls that ended under one limit.

/// Times are in seconds.
#[derive(Debug, Default)]
pub(super) struct SampleWindow {
    pub(super) calls: f64,
    /// The calls that were slow and did not succeed.
    pub(super) lost: f64,
    seconds: f64,
    squares: f64,
    /// The most calls that were in flight.
    pub(super) peak: usize,
    pub(super) was_full: bool,
}

impl SampleWindow {
    pub(super) fn add(&mut self, took: f64) {
        self.calls += 1.0;
        self.seconds += took;
        self.squares += took * took;
    }

    pub(super) fn latency(&self) -> f64 {
        (self.seconds / self.calls).max(1e-6)
    }

    pub(super) fn standard_error(&self) -> f64 {
        ((self.squares / self.calls - self.latency().powi(2)).max(0.0) / self.calls).sqrt()
    }
}
