//! Finding a limit from latency, by a gradient method as in Netflix's concurrency-limits.
//!
//! By Little's law, calls beyond what the origin can work on only queue inside it, and latency grows
//! in step with the limit. So after each window of calls the limit is scaled by how far latency is
//! from half as much again as the *baseline*, the latency without a queue.
//!
//! Under lasting overload the baseline cannot be seen. So now and then the limit is halved for a
//! window, and again for as long as that makes latency fall. The same is done at once when shrinking
//! the limit does not help, for then the work itself has become slower.

use std::time::Duration;

use seawall_core::Outcome;

const TOLERANCE: f64 = 1.5;
const TIGHT_TOLERANCE: f64 = 1.35;
const MAX_GROWTH: f64 = 1.5;
const MAX_SHRINK: f64 = 0.5;
/// A window has twice the limit's calls, so that slow ones end within it too, and at least this many.
const MIN_WINDOW: f64 = 20.0;
const WINDOWS_BETWEEN_PROBES: u32 = 40;
/// Below this gradient the limit has stopped growing.
const SETTLED: f64 = 1.15;
/// From this many times the baseline there is a queue inside the service.
const HAS_QUEUE: f64 = 1.15;
/// Halving a limit that is well above the origin's capacity takes off more latency than this.
const STILL_QUEUEING: f64 = 0.6;
const MAY_BE_QUEUEING: f64 = 0.75;
/// When more of a window's calls than this were slow and did not succeed, its latency says little.
const MAX_LOST: f64 = 0.1;

/// The range of an adaptive limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub(super) min: usize,
    pub(super) max: usize,
}

#[derive(Debug)]
pub(super) struct Controller {
    pub(super) range: Range,
    limit: f64,
    baseline: Option<f64>,
    window: SampleWindow,
    /// Counts windows. Only calls admitted in the current one tell of the current limit.
    number: u32,
    next_probe: u32,
    /// While probing, the latency of the window before.
    probing_from: Option<f64>,
    descent: Option<Descent>,
    tolerance: f64,
    /// Whether the baseline was measured by another, and may have some queueing in it.
    is_unverified: bool,
    is_saturated: bool,
    idle_windows: u32,
}

/// A run of windows that have each shrunk the limit.
#[derive(Debug)]
struct Descent {
    from_limit: f64,
    worst_latency: f64,
}

#[derive(Debug, Default)]
struct SampleWindow {
    calls: f64,
    lost: f64,
    seconds: f64,
    peak: usize,
    was_full: bool,
}

impl Controller {
    pub(super) fn new(range: Range, initial: usize) -> Self {
        let (limit, window) = (initial as f64, SampleWindow::default());
        Self {
            range,
            limit,
            baseline: None,
            window,
            number: 0,
            next_probe: 0,
            probing_from: None,
            descent: None,
            tolerance: TOLERANCE,
            is_unverified: false,
            is_saturated: false,
            idle_windows: 0,
        }
    }

    /// For an automatic limit, which has a queue of its own and so needs less of one in the service.
    /// The baseline is in seconds.
    pub(super) fn with_baseline(self, baseline: f64) -> Self {
        Self {
            baseline: Some(baseline.max(1e-6)),
            tolerance: TIGHT_TOLERANCE,
            is_unverified: true,
            ..self
        }
    }

    pub(super) fn baseline(&self) -> Duration {
        Duration::from_secs_f64(self.baseline.unwrap_or_default())
    }

    /// Whether the limit is holding calls back, and latency shows that a higher one would not help.
    pub(super) fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    /// For how many windows the limit has held nothing back.
    pub(super) fn idle_windows(&self) -> u32 {
        self.idle_windows
    }

    pub(super) fn limit(&self) -> usize {
        (self.limit.round() as usize).clamp(self.range.min, self.range.max)
    }

    /// Returns the window that the call belongs to.
    pub(super) fn admitted(&mut self, in_flight: usize) -> u32 {
        self.window.peak = self.window.peak.max(in_flight);
        self.number
    }

    pub(super) fn turned_away(&mut self) {
        self.window.was_full = true;
    }

    pub(super) fn ended(&mut self, window: u32, took: Duration, outcome: Outcome) {
        let (took, succeeded) = (took.as_secs_f64(), outcome == Outcome::Success);
        // A quick failure, or a caller that soon left, says nothing of the queue.
        let is_telling =
            succeeded || self.baseline.is_none_or(|baseline| took > baseline * TOLERANCE);
        if window != self.number || !is_telling {
            return;
        }
        self.window.calls += 1.0;
        self.window.lost += f64::from(u8::from(!succeeded));
        self.window.seconds += took;
        if self.window.calls >= MIN_WINDOW.max(2.0 * self.limit) {
            let window = std::mem::take(&mut self.window);
            self.limit =
                self.next_limit(&window).clamp(self.range.min as f64, self.range.max as f64);
            self.number = self.number.wrapping_add(1);
            self.idle_windows =
                if window.was_full { 0 } else { self.idle_windows.saturating_add(1) };
        }
    }

    fn next_limit(&mut self, window: &SampleWindow) -> f64 {
        let latency = (window.seconds / window.calls).max(1e-6);
        self.next_probe = self.next_probe.saturating_sub(1);
        if window.lost > window.calls * MAX_LOST && window.was_full {
            return self.limit * MAX_SHRINK;
        }
        if let Some(before) = self.probing_from.take() {
            self.baseline = Some(latency);
            if latency < before * if self.is_unverified { MAY_BE_QUEUEING } else { STILL_QUEUEING }
            {
                return self.probe(latency);
            }
            self.is_unverified = false;
        }

        // It falls only halfway, so that one lucky window does not set it.
        let baseline =
            self.baseline.map_or(latency, |baseline| baseline.min(baseline.midpoint(latency)));
        self.baseline = Some(baseline);
        let gradient = (self.tolerance * baseline / latency).clamp(MAX_SHRINK, MAX_GROWTH);
        self.is_saturated = window.was_full && latency > baseline * HAS_QUEUE;
        let is_due = gradient < SETTLED && self.next_probe == 0;
        let is_futile = self.shrinking_is_futile(gradient, latency);
        if window.was_full && (is_due || is_futile) {
            return self.probe(latency);
        }
        // A limit that is hardly used has not been shown to be too low, or to be the trouble.
        let is_used = window.was_full || window.peak as f64 * 2.0 >= self.limit;
        if is_used { self.limit * gradient } else { self.limit }
    }

    /// Whether the limit has halved, or can fall no further, and latency has not followed it.
    fn shrinking_is_futile(&mut self, gradient: f64, latency: f64) -> bool {
        if gradient >= 1.0 {
            self.descent = None;
            return false;
        }
        let descent =
            self.descent.get_or_insert(Descent { from_limit: self.limit, worst_latency: latency });
        descent.worst_latency = descent.worst_latency.max(latency);
        let has_fallen = self.limit <= (descent.from_limit / 2.0).max(self.range.min as f64);
        has_fallen && latency >= descent.worst_latency * STILL_QUEUEING
    }

    fn probe(&mut self, latency: f64) -> f64 {
        self.descent = None;
        (self.probing_from, self.next_probe) = (Some(latency), WINDOWS_BETWEEN_PROBES);
        // Rounded up, or a limit of three would fall to one.
        self.limit().div_ceil(2) as f64
    }
}

#[cfg(test)]
mod tests;
