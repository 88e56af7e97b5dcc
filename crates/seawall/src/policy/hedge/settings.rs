//! A hedge's settings, and their builder.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use seawall_core::{ConfigError, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{Hedge, HedgeState, Latencies};
use crate::{
    policy::retry::{
        Budget, BudgetHandle, BudgetSettings, ByMethod, DEFAULT_RESERVE, DEFAULT_SHARE, SafeIf,
    },
    util::metrics::HEDGES,
};

const DEFAULT_PERCENTILE: f64 = 95.0;

/// A hedge's settings. Its constructors and its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(with = "unit")]
    pub(crate) after: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) after_percentile: Option<f64>,
    #[serde(with = "unit")]
    pub(crate) budget: Option<f64>,
    #[serde(with = "unit")]
    pub(crate) reserve: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "hedge".into(),
            after: None,
            after_percentile: None,
            budget: DEFAULT_SHARE,
            reserve: DEFAULT_RESERVE,
        }
    }
}

impl Settings {
    pub(super) fn budget_settings(&self) -> BudgetSettings {
        BudgetSettings { share: self.budget, reserve: self.reserve }
    }

    /// A budget of its own would have no effect beside a retry.
    pub(crate) fn check_beside_retry(&self) -> Result<(), ConfigError> {
        let is_unset = self.budget_settings() == Self::default().budget_settings();
        Check::layer(&self.name)?.that(
            "budget",
            is_unset,
            "beside a retry it spends that one's: set it there",
        )
    }

    pub(super) fn percentile(&self) -> f64 {
        self.after_percentile.unwrap_or(DEFAULT_PERCENTILE)
    }
}

/// The settings of a [`Hedge`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HedgeBuilder<K = ByMethod> {
    settings: Settings,
    safety: K,
}

impl HedgeBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, safety: ByMethod }
    }

    /// Also hedges the requests that this closure allows. A plain service needs one. For HTTP it
    /// takes `&Parts`.
    pub fn safe_if<T>(
        self,
        is_safe: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> HedgeBuilder<SafeIf<T>> {
        HedgeBuilder { settings: self.settings, safety: SafeIf(Arc::new(is_safe)) }
    }
}

impl<K> HedgeBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// The most hedges for each call, over all callers. `None` is no limit.
    pub fn budget(mut self, share: impl Into<Option<f64>>) -> Self {
        self.settings.budget = share.into();
        self
    }

    /// How many hedges the budget can save up, and starts with.
    pub fn reserve(mut self, count: u32) -> Self {
        self.settings.reserve = count;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Hedge<K>, ConfigError> {
        let Self { settings, safety } = self;
        let check = Check::layer(&settings.name)?;
        check.positive("after", settings.after)?;
        let has_both = settings.after.is_some() && settings.after_percentile.is_some();
        check.that("after", !has_both, "cannot go with `after_percentile`")?;
        let percentile = settings.percentile();
        let problem = format_args!("must be at least 50 and less than 100, not {percentile}");
        check.that("after_percentile", (50.0..100.0).contains(&percentile), problem)?;
        settings.budget_settings().check(&check)?;
        let (budget, counts) =
            (Budget::new(settings.budget_settings()), BudgetHandle::new(HEDGES, &settings.name));
        let state = HedgeState {
            settings: ArcSwap::from_pointee(settings),
            budget,
            counts,
            latencies: Latencies::new(),
        };
        Ok(Hedge { state: Arc::new(state), safety, shared_budget: None })
    }
}
