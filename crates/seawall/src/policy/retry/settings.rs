//! A retry's settings, and their builder.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use seawall_core::{ConfigError, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{
    Budget, BudgetHandle, BudgetSettings, ByMethod, DEFAULT_RESERVE, DEFAULT_SHARE, Retry,
    RetryState, SafeIf,
};
use crate::util::{
    metrics::RETRIES,
    time::{FOREVER, doubled, jittered},
};

const DEFAULT_BACKOFF: Duration = Duration::from_millis(50);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(5);

/// A retry's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(with = "unit")]
    pub(crate) attempts: u32,
    #[serde(with = "unit")]
    pub(crate) backoff: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) max_backoff: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) budget: Option<f64>,
    #[serde(with = "unit")]
    pub(crate) reserve: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "retry".into(),
            attempts: 3,
            backoff: None,
            max_backoff: None,
            budget: DEFAULT_SHARE,
            reserve: DEFAULT_RESERVE,
        }
    }
}

impl Settings {
    pub(super) fn budget_settings(&self) -> BudgetSettings {
        BudgetSettings { share: self.budget, reserve: self.reserve }
    }

    pub(super) fn first_backoff(&self) -> Duration {
        self.backoff.unwrap_or(DEFAULT_BACKOFF)
    }

    pub(super) fn max_backoff(&self) -> Duration {
        self.max_backoff.unwrap_or(self.first_backoff().max(DEFAULT_MAX_BACKOFF)).min(FOREVER)
    }

    /// The pause after so many attempts: doubled each time, capped, and then up to half taken off.
    pub(super) fn backoff(&self, attempts_made: u32) -> Duration {
        jittered(doubled(self.first_backoff(), attempts_made - 1).min(self.max_backoff()), 0.5)
    }
}

/// The settings of a [`Retry`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryBuilder<K = ByMethod> {
    pub(super) settings: Settings,
    safety: K,
}

impl RetryBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, safety: ByMethod }
    }

    /// Also repeats the requests that this closure allows. A plain service needs one. For HTTP it
    /// takes `&Parts`.
    pub fn safe_if<T>(
        self,
        is_safe: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> RetryBuilder<SafeIf<T>> {
        RetryBuilder { settings: self.settings, safety: SafeIf(Arc::new(is_safe)) }
    }
}

impl<K> RetryBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// The most times that one call is made, the first included.
    pub fn attempts(mut self, count: u32) -> Self {
        self.settings.attempts = count;
        self
    }

    /// The pause before the first retry. It doubles for each one after. Unless it is set, a retry at
    /// another of a balancer's endpoints has no pause.
    pub fn backoff(mut self, time: Duration) -> Self {
        self.settings.backoff = Some(time);
        self
    }

    /// The most that the pause grows to. A service that asks for a longer one is not retried.
    pub fn max_backoff(mut self, time: Duration) -> Self {
        self.settings.max_backoff = Some(time);
        self
    }

    /// The most retries for each call, over all callers. `None` is no limit.
    pub fn budget(mut self, share: impl Into<Option<f64>>) -> Self {
        self.settings.budget = share.into();
        self
    }

    /// How many retries the budget can save up, and starts with.
    pub fn reserve(mut self, count: u32) -> Self {
        self.settings.reserve = count;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Retry<K>, ConfigError> {
        let Self { settings, safety } = self;
        let check = Check::layer(&settings.name)?;
        check.positive("attempts", Some(settings.attempts))?;
        check.positive("backoff", settings.backoff)?;
        let reaches = settings.max_backoff.is_none_or(|max| max >= settings.first_backoff());
        check.that("max_backoff", reaches, "must be at least `backoff`")?;
        settings.budget_settings().check(&check)?;
        let (budget, counts) =
            (Budget::new(settings.budget_settings()), BudgetHandle::new(RETRIES, &settings.name));
        Ok(Retry {
            state: Arc::new(RetryState {
                repeats: (settings.attempts > 1).into(),
                settings: ArcSwap::from_pointee(settings),
                budget,
                counts,
            }),
            safety,
        })
    }
}
