//! Finding a limit from latency, by a gradient method as in Netflix's concurrency-limits.
//!
//! By Little's law, calls beyond what the origin can work on only queue inside it, and latency grows
//! in step with the limit. So after each window of calls the limit is scaled by how far latency is
//! from half as much again as the *baseline*, the latency without a queue.
//!
//! Under lasting overload the baseline cannot be seen. So now and then the limit is halved for a
//! window, and again for as long as that makes latency fall, unless it finds the baseline unchanged. The
//! same is done at once when shrinking the limit does not help, for then the work itself has become slower.

mod window;

use std::time::Duration;

use seawall_core::Outcome;

use self::window::SampleWindow;

const TOLERANCE: f64 = 1.5;
const TIGHT_TOLERANCE: f64 = 1.25;
const MAX_GROWTH: f64 = 1.5;
const MAX_SHRINK: f64 = 0.5;
/// A window has twice the limit's calls, so that slow ones end within it too, and at least this many.
const MIN_WINDOW: f64 = 20.0;
/// It goes on, up to this many calls, until its standard error is this share of its latency.
const MAX_WINDOW: f64 = 400.0;
const PRECISION: f64 = 0.1;
/// A difference of so many standard errors is not chance.
const SIGNIFICANT: f64 = 3.0;
const WINDOWS_BETWEEN_PROBES: u32 = 40;
/// Below this gradient the limit has stopped growing.
const SETTLED: f64 = 1.15;
/// From this many times the baseline there is a queue inside the service.
const HAS_QUEUE: f64 = 1.15;
/// Halving a limit that is well above the origin's capacity leaves less than this share of latency.
const STILL_QUEUEING: f64 = 0.75;
/// Two measures of the baseline agree if they are within this factor.
const AGREEMENT: f64 = 1.2;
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
    limit: usize,
    baseline: Option<f64>,
    window: SampleWindow,
    /// Counts windows. Only calls admitted in the current one tell of the current limit.
    number: u32,
    next_probe: u32,
    probe: Option<Probe>,
    descent: Option<Descent>,
    tolerance: f64,
    /// Until a probe has measured the baseline, it may have some queueing in it.
    is_unverified: bool,
    /// The latest limit that left a queue inside the service, until a higher one leaves none.
    saturated_at: Option<usize>,
    idle_windows: u32,
}

/// A run of windows that have each halved the limit, to measure the baseline.
#[derive(Clone, Copy, Debug)]
struct Probe {
    from_limit: usize,
    from_latency: f64,
    last_latency: f64,
}

/// A run of windows that have each shrunk the limit.
#[derive(Debug)]
struct Descent {
    from_limit: usize,
    worst_latency: f64,
}

impl Controller {
    pub(super) fn new(range: Range, initial: usize) -> Self {
        Self {
            range,
            limit: initial,
            baseline: None,
            window: SampleWindow::default(),
            number: 0,
            next_probe: 0,
            probe: None,
            descent: None,
            tolerance: TOLERANCE,
            is_unverified: true,
            saturated_at: None,
            idle_windows: 0,
        }
    }

    /// For an automatic limit, which has a queue of its own and so needs less of one in the service.
    /// The baseline is in seconds.
    pub(super) fn with_baseline(self, baseline: f64) -> Self {
        Self { baseline: Some(baseline.max(1e-6)), tolerance: TIGHT_TOLERANCE, ..self }
    }

    pub(super) fn baseline(&self) -> Duration {
        Duration::from_secs_f64(self.baseline.unwrap_or_default())
    }

    /// Whether the limit is holding calls back, and latency shows that a higher one would not help.
    pub(super) fn is_saturated(&self) -> bool {
        self.saturated_at.is_some()
    }

    /// For how many windows the limit has held nothing back.
    pub(super) fn idle_windows(&self) -> u32 {
        self.idle_windows
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.clamp(self.range.min, self.range.max)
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
        self.window.add(took);
        self.window.lost += f64::from(u8::from(!succeeded));
        if self.has_enough_samples() {
            let window = std::mem::take(&mut self.window);
            self.limit = self.next_limit(&window);
            self.number = self.number.wrapping_add(1);
            self.idle_windows =
                if window.was_full { 0 } else { self.idle_windows.saturating_add(1) };
        }
    }

    /// The more that calls differ, the more of them it takes to know their mean, or which way to move.
    fn has_enough_samples(&self) -> bool {
        let window = &self.window;
        if window.calls < MIN_WINDOW.max(2.0 * self.limit() as f64) {
            return false;
        }
        let (latency, error) = (window.latency(), window.standard_error());
        let is_off_target =
            |baseline: f64| (latency - baseline * self.tolerance).abs() > SIGNIFICANT * error;
        error <= latency * PRECISION
            || window.calls >= MAX_WINDOW
            || (self.probe.is_none() && self.baseline.is_some_and(is_off_target))
    }

    fn next_limit(&mut self, window: &SampleWindow) -> usize {
        let (limit, latency) = (self.limit(), window.latency());
        self.next_probe = self.next_probe.saturating_sub(1);
        if window.lost > window.calls * MAX_LOST && window.was_full {
            return scale(limit, MAX_SHRINK);
        }
        if let Some(probe) = self.probe.take() {
            return self.after_probe(probe, latency);
        }

        // It falls only halfway, and only beyond doubt, so that lucky windows do not wear it down.
        let at_most = latency + SIGNIFICANT * window.standard_error();
        let baseline =
            self.baseline.map_or(latency, |baseline| baseline.min(baseline.midpoint(at_most)));
        self.baseline = Some(baseline);
        self.saturated_at = match self.saturated_at {
            _ if !window.was_full => None,
            _ if latency > baseline * HAS_QUEUE => Some(limit),
            earlier => earlier.filter(|earlier| limit <= *earlier),
        };

        let gradient = (self.tolerance * baseline / latency).clamp(MAX_SHRINK, MAX_GROWTH);
        let next = scale(limit, gradient);
        // While the limit falls steeply, a window's latency is nothing to compare a probe with.
        let is_settled = gradient < SETTLED && next >= scale(limit, STILL_QUEUEING);
        let is_futile = self.shrinking_is_futile(gradient, latency);
        if window.was_full && ((is_settled && self.next_probe == 0) || is_futile) {
            let probe = Probe { from_limit: limit, from_latency: latency, last_latency: latency };
            return self.halve(probe);
        }
        // A limit that is hardly used has not been shown to be too low, or to be the trouble.
        if window.was_full || window.peak * 2 >= limit { next } else { limit }
    }

    /// Whether the limit has halved, or can fall no further, and latency has not followed it.
    fn shrinking_is_futile(&mut self, gradient: f64, latency: f64) -> bool {
        if gradient >= 1.0 {
            self.descent = None;
            return false;
        }
        let limit = self.limit();
        let descent =
            self.descent.get_or_insert(Descent { from_limit: limit, worst_latency: latency });
        descent.worst_latency = descent.worst_latency.max(latency);
        let has_fallen = limit <= scale(descent.from_limit, 0.5).max(self.range.min);
        has_fallen && latency >= descent.worst_latency * STILL_QUEUEING
    }

    fn halve(&mut self, probe: Probe) -> usize {
        (self.probe, self.descent, self.next_probe) = (Some(probe), None, WINDOWS_BETWEEN_PROBES);
        scale(self.limit(), 0.5)
    }

    /// With the baseline found, it goes straight to the limit that the throughput before the probe needs.
    fn after_probe(&mut self, probe: Probe, latency: f64) -> usize {
        let agrees = |earlier: f64| latency.max(earlier) < latency.min(earlier) * AGREEMENT;
        let is_confirmed =
            self.baseline.replace(latency).is_some_and(agrees) && !self.is_unverified;
        let may_have_queue =
            latency < probe.last_latency * STILL_QUEUEING && self.limit() > self.range.min;
        if may_have_queue && !is_confirmed {
            return self.halve(Probe { last_latency: latency, ..probe });
        }
        self.is_unverified = false;
        self.saturated_at = (probe.from_latency > latency * HAS_QUEUE).then_some(probe.from_limit);
        scale(probe.from_limit, (self.tolerance * latency / probe.from_latency).min(MAX_GROWTH))
    }
}

/// Rounded up, for one call too many only waits, and one too few leaves a worker idle.
fn scale(limit: usize, factor: f64) -> usize {
    (limit as f64 * factor).ceil() as usize
}

#[cfg(test)]
mod tests;
