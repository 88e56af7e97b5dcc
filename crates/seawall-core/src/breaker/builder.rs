use std::{sync::Arc, time::Duration};

use super::{Breaker, Circuits, Window};
use crate::{
    ConfigError,
    config::Check,
    gate::{Door, keyed_builder},
    key::{Global, Reader},
    retune::LiveTime,
};

const DEFAULT_MIN_CALLS: u32 = 20;
const MAX_WINDOW_CALLS: u32 = 100_000;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    /// The layer that its circuits count for in metrics, if that is not itself.
    pub(super) part_of: Option<Arc<str>>,
    pub(super) consecutive_failures: Option<u32>,
    pub(super) failure_rate: Option<f64>,
    pub(super) slow_call_rate: Option<f64>,
    pub(super) slow_call: Duration,
    pub(super) window: Window,
    min_calls: Option<u32>,
    pub(super) open_for: Duration,
    max_open_for: Option<Duration>,
    /// Stands in for `max_open_for`, but gives way to a longer `open_for`.
    usual_max_open_for: Duration,
    pub(super) probes: u32,
    pub(super) probe_timeout: Duration,
    pub(super) max_keys: usize,
}

impl Settings {
    pub(super) fn layer(&self) -> &Arc<str> {
        self.part_of.as_ref().unwrap_or(&self.name)
    }

    /// From when a call counts towards the rate of slow calls, if there is such a rule.
    pub(super) fn slow_from(&self) -> LiveTime {
        LiveTime::new(self.slow_call_rate.map(|_| self.slow_call))
    }

    pub(super) fn min_calls(&self) -> u32 {
        self.min_calls.unwrap_or(match self.window {
            Window::Calls(size) => size.min(DEFAULT_MIN_CALLS),
            Window::Time(_) => DEFAULT_MIN_CALLS,
        })
    }

    pub(super) fn max_open_for(&self) -> Duration {
        self.max_open_for.unwrap_or(self.open_for.max(self.usual_max_open_for))
    }

    fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        check.positive("consecutive_failures", self.consecutive_failures)?;
        check.share("failure_rate", self.failure_rate)?;
        check.share("slow_call_rate", self.slow_call_rate)?;
        check.positive("slow_call", Some(self.slow_call))?;
        check.positive("min_calls", self.min_calls)?;
        match self.window {
            Window::Time(span) => check.positive("window", Some(span))?,
            Window::Calls(size) => {
                let problem = format_args!("must hold 1 to {MAX_WINDOW_CALLS} calls, not {size}");
                check.that("window", (1..=MAX_WINDOW_CALLS).contains(&size), problem)?;
                let problem = format_args!("can never be reached in a window of {size} calls");
                check.that("min_calls", self.min_calls() <= size, problem)?;
            }
        }
        check.positive("open_for", Some(self.open_for))?;
        let reaches = self.max_open_for() >= self.open_for;
        check.that("max_open_for", reaches, "must be at least `open_for`")?;
        check.positive("probes", Some(self.probes))?;
        check.positive("probe_timeout", Some(self.probe_timeout))?;
        check.positive("max_keys", Some(self.max_keys))
    }
}

/// The settings of a [`Breaker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BreakerBuilder<K = Global> {
    pub(super) settings: Settings,
    reader: K,
}

impl BreakerBuilder {
    pub(crate) fn new(usual_max_open_for: Duration) -> Self {
        let settings = Settings {
            name: "breaker".into(),
            part_of: None,
            consecutive_failures: Some(10),
            failure_rate: Some(0.5),
            slow_call_rate: None,
            slow_call: Duration::from_secs(1),
            window: Window::Calls(100),
            min_calls: None,
            open_for: Duration::from_secs(5),
            max_open_for: None,
            usual_max_open_for,
            probes: 3,
            probe_timeout: Duration::from_secs(10),
            max_keys: 10_000,
        };
        Self { settings, reader: Global }
    }
}

impl<K: Reader> BreakerBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Opens after this many failures in a row. `None` turns the rule off.
    pub fn consecutive_failures(mut self, count: impl Into<Option<u32>>) -> Self {
        self.settings.consecutive_failures = count.into();
        self
    }

    /// Opens when this share of the window's calls failed. `None` turns the rule off.
    pub fn failure_rate(mut self, share: impl Into<Option<f64>>) -> Self {
        self.settings.failure_rate = share.into();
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
        self.settings.window = window;
        self
    }

    /// How many calls the window must hold before a rate can open the circuit.
    pub fn min_calls(mut self, count: u32) -> Self {
        self.settings.min_calls = Some(count);
        self
    }

    /// How long the circuit stays open after it trips. This doubles each time that probes fail.
    pub fn open_for(mut self, time: Duration) -> Self {
        self.settings.open_for = time;
        self
    }

    /// The most that the open time grows to.
    pub fn max_open_for(mut self, time: Duration) -> Self {
        self.settings.max_open_for = Some(time);
        self
    }

    /// How many calls a half-open circuit lets through. It closes when all have succeeded.
    pub fn probes(mut self, count: u32) -> Self {
        self.settings.probes = count;
        self
    }

    /// How long a probe may go unanswered before it counts as failed. The call itself goes on.
    pub fn probe_timeout(mut self, time: Duration) -> Self {
        self.settings.probe_timeout = time;
        self
    }

    /// How many keys have a circuit of their own.
    pub fn max_keys(mut self, count: usize) -> Self {
        self.settings.max_keys = count;
        self
    }

    pub(crate) fn part_of(mut self, layer: &Arc<str>) -> Self {
        self.settings.part_of = Some(layer.clone());
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Breaker<K>, ConfigError> {
        let check = Check::layer(&self.settings.name)?;
        check.earlier(self.reader.fault())?;
        self.settings.check(&check)?;
        Ok(Breaker(Door::new(
            &self.settings.layer().clone(),
            Circuits::new(self.settings),
            self.reader,
        )))
    }
}

keyed_builder!(BreakerBuilder);
