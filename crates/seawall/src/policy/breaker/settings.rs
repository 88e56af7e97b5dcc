//! A breaker's settings, and their builder.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    ConfigError,
    admission::AdmissionLayer,
    check::Check,
    settings::{Unit, text, unit},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Breaker, Circuits, KeyedCircuits, Window};
use crate::key::{Extractor, Global, keyed_builder};

const DEFAULT_MIN_CALLS: u32 = 20;
const MAX_WINDOW_CALLS: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Threshold<T> {
    Auto,
    /// `None` turns the rule off.
    Set(Option<T>),
}

impl<T> Threshold<T> {
    fn or(self, default: T) -> Option<T> {
        if let Self::Set(limit) = self { limit } else { Some(default) }
    }
}

impl<T: Unit> Unit for Threshold<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn read(value: &Value) -> Option<Self> {
        let is_auto = text(value).is_some_and(|text| text.eq_ignore_ascii_case("auto"));
        if is_auto { Some(Self::Auto) } else { Unit::read(value).map(Self::Set) }
    }

    fn write(&self) -> Value {
        if let Self::Set(limit) = self { limit.write() } else { "auto".into() }
    }
}

/// A breaker's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    /// The balancer, if this is one of its endpoints' breakers. Such a one has other defaults, and its
    /// circuit counts for the balancer in metrics.
    #[serde(skip)]
    pub(crate) balancer: Option<Arc<str>>,
    #[serde(with = "unit")]
    pub(crate) consecutive_failures: Threshold<u32>,
    #[serde(with = "unit")]
    pub(crate) failure_rate: Threshold<f64>,
    #[serde(with = "unit")]
    pub(crate) slow_call_rate: Option<f64>,
    #[serde(with = "unit")]
    pub(crate) slow_call: Duration,
    #[serde(with = "unit")]
    pub(crate) window: Option<Window>,
    #[serde(with = "unit")]
    pub(crate) min_calls: Option<u32>,
    #[serde(with = "unit")]
    pub(crate) open_for: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) max_open_for: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) probes: Option<u32>,
    #[serde(with = "unit")]
    pub(crate) probe_timeout: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) max_keys: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "breaker".into(),
            balancer: None,
            consecutive_failures: Threshold::Auto,
            failure_rate: Threshold::Auto,
            slow_call_rate: None,
            slow_call: Duration::from_secs(1),
            window: None,
            min_calls: None,
            open_for: None,
            max_open_for: None,
            probes: None,
            probe_timeout: None,
            max_keys: 10_000,
        }
    }
}

impl Settings {
    pub(super) fn layer(&self) -> &Arc<str> {
        self.balancer.as_ref().unwrap_or(&self.name)
    }

    /// From when a call counts towards the rate of slow calls, if there is such a rule.
    pub(super) fn slow_from(&self) -> Option<Duration> {
        self.slow_call_rate.map(|_| self.slow_call)
    }

    /// Whether the user has left it to seawall to say when the circuit opens.
    pub(crate) fn has_no_thresholds(&self) -> bool {
        (self.consecutive_failures, self.failure_rate, self.window, self.min_calls)
            == (Threshold::Auto, Threshold::Auto, None, None)
    }

    /// An endpoint's is opened by its balancer instead, which compares it with the others.
    pub(super) fn is_adaptive(&self) -> bool {
        self.has_no_thresholds() && self.balancer.is_none()
    }

    /// Whether an open circuit lets a share of calls through, in place of waiting for `open_for`.
    pub(super) fn is_paced(&self) -> bool {
        self.is_adaptive()
            && self.slow_call_rate.is_none()
            && (self.open_for, self.max_open_for, self.probes, self.probe_timeout)
                == (None, None, None, None)
    }

    pub(super) fn consecutive_failures(&self) -> Option<u32> {
        self.consecutive_failures.or(if self.balancer.is_some() { 5 } else { 10 })
    }

    pub(super) fn failure_rate(&self) -> Option<f64> {
        self.failure_rate.or(0.5)
    }

    pub(super) fn window(&self) -> Window {
        self.window.unwrap_or(Window::Calls(100))
    }

    pub(super) fn min_calls(&self) -> u32 {
        self.min_calls.unwrap_or(match self.window() {
            Window::Calls(size) => size.min(DEFAULT_MIN_CALLS),
            Window::Time(_) => DEFAULT_MIN_CALLS,
        })
    }

    pub(super) fn open_for(&self) -> Duration {
        self.open_for.unwrap_or(Duration::from_secs(5))
    }

    pub(super) fn max_open_for(&self) -> Duration {
        let usual = Duration::from_secs(if self.balancer.is_some() { 30 } else { 60 });
        self.max_open_for.unwrap_or(self.open_for().max(usual))
    }

    pub(super) fn probes(&self) -> u32 {
        self.probes.unwrap_or(if self.balancer.is_some() { 1 } else { 3 })
    }

    pub(super) fn probe_timeout(&self) -> Duration {
        self.probe_timeout.unwrap_or(Duration::from_secs(10))
    }

    /// With the defaults that are in use spelled out.
    pub(super) fn in_force(&self) -> Self {
        let mut all = self.clone();
        if !self.has_no_thresholds() {
            all.consecutive_failures = Threshold::Set(self.consecutive_failures());
            all.failure_rate = Threshold::Set(self.failure_rate());
            (all.window, all.min_calls) = (Some(self.window()), Some(self.min_calls()));
        }
        if !self.is_paced() {
            (all.open_for, all.max_open_for) = (Some(self.open_for()), Some(self.max_open_for()));
            (all.probes, all.probe_timeout) = (Some(self.probes()), Some(self.probe_timeout()));
        }
        all
    }

    fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        check.positive("consecutive_failures", self.consecutive_failures())?;
        check.share("failure_rate", self.failure_rate())?;
        check.share("slow_call_rate", self.slow_call_rate)?;
        check.positive("slow_call", Some(self.slow_call))?;
        check.positive("min_calls", self.min_calls)?;
        match self.window() {
            Window::Time(span) => check.positive("window", Some(span))?,
            Window::Calls(size) => {
                let problem = format_args!("must hold 1 to {MAX_WINDOW_CALLS} calls, not {size}");
                check.that("window", (1..=MAX_WINDOW_CALLS).contains(&size), problem)?;
                let problem = format_args!("can never be reached in a window of {size} calls");
                check.that("min_calls", self.min_calls() <= size, problem)?;
            }
        }
        check.positive("open_for", self.open_for)?;
        let reaches = self.max_open_for() >= self.open_for();
        check.that("max_open_for", reaches, "must be at least `open_for`")?;
        check.positive("probes", self.probes)?;
        check.positive("probe_timeout", self.probe_timeout)?;
        check.positive("max_keys", Some(self.max_keys))
    }
}

/// The settings of a [`Breaker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BreakerBuilder<K = Global> {
    pub(crate) settings: Settings,
    extractor: K,
}

impl BreakerBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, extractor: Global }
    }
}

impl<K: Extractor> BreakerBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Opens after this many failures in a row. `None` turns the rule off.
    pub fn consecutive_failures(mut self, count: impl Into<Option<u32>>) -> Self {
        self.settings.consecutive_failures = Threshold::Set(count.into());
        self
    }

    /// Opens when this share of the window's calls failed. `None` turns the rule off.
    pub fn failure_rate(mut self, share: impl Into<Option<f64>>) -> Self {
        self.settings.failure_rate = Threshold::Set(share.into());
        self
    }

    /// Opens when this share of the window's calls took [`slow_call`](Self::slow_call) or longer.
    pub fn slow_call_rate(mut self, share: impl Into<Option<f64>>) -> Self {
        self.settings.slow_call_rate = share.into();
        self
    }

    /// From when a call is slow, counted from the end of its upload to the head of its response.
    ///
    /// A slow call that its caller abandons is a failure if nothing succeeded in the meantime.
    pub fn slow_call(mut self, threshold: Duration) -> Self {
        self.settings.slow_call = threshold;
        self
    }

    /// The calls over which rates are measured.
    pub fn window(mut self, window: Window) -> Self {
        self.settings.window = Some(window);
        self
    }

    /// How many calls the window must hold before a rate can open the circuit.
    pub fn min_calls(mut self, count: u32) -> Self {
        self.settings.min_calls = Some(count);
        self
    }

    /// How long the circuit stays open after it trips. This doubles each time that probes fail.
    pub fn open_for(mut self, time: Duration) -> Self {
        self.settings.open_for = Some(time);
        self
    }

    /// The most that the open time grows to.
    pub fn max_open_for(mut self, time: Duration) -> Self {
        self.settings.max_open_for = Some(time);
        self
    }

    /// How many calls a half-open circuit lets through. It closes when all have succeeded.
    pub fn probes(mut self, count: u32) -> Self {
        self.settings.probes = Some(count);
        self
    }

    /// How long a probe may go unanswered before it counts as failed. The call itself goes on.
    pub fn probe_timeout(mut self, time: Duration) -> Self {
        self.settings.probe_timeout = Some(time);
        self
    }

    /// How many keys have a circuit of their own.
    pub fn max_keys(mut self, count: usize) -> Self {
        self.settings.max_keys = count;
        self
    }

    pub(crate) fn for_endpoint_of(mut self, balancer: &Arc<str>) -> Self {
        self.settings.balancer = Some(balancer.clone());
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Breaker<K>, ConfigError> {
        let check = Check::layer(&self.settings.name)?;
        check.earlier(self.extractor.info().fault.as_ref())?;
        self.settings.check(&check)?;
        let name = self.settings.layer().clone();
        let circuits = Arc::new(Circuits::new(self.settings));
        AdmissionLayer::with_causes(
            &name,
            KeyedCircuits { circuits, extractor: self.extractor, is_in_stack: false },
            &["circuit_open"],
        )
        .map(Breaker)
    }
}

keyed_builder!(BreakerBuilder);
