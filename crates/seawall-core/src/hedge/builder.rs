use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;

use super::{Hedge, Latencies, Policy};
use crate::{
    ConfigError,
    config::Check,
    retry::{Allowance, Budget, ByMethod, SafeIf},
    telemetry::HEDGES,
};

#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    After(Duration),
    Percentile(f64),
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) when: When,
    pub(super) allowance: Allowance,
}

/// The settings of a [`Hedge`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HedgeBuilder<K = ByMethod> {
    settings: Settings,
    safety: K,
}

impl HedgeBuilder {
    pub(super) fn new(when: When) -> Self {
        Self {
            settings: Settings { name: "hedge".into(), when, allowance: Allowance::DEFAULT },
            safety: ByMethod,
        }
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
        self.settings.allowance.share = share.into();
        self
    }

    /// How many hedges the budget can save up, and starts with.
    pub fn reserve(mut self, count: u32) -> Self {
        self.settings.allowance.reserve = count;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Hedge<K>, ConfigError> {
        let Self { settings, safety } = self;
        let check = Check::layer(&settings.name)?;
        match settings.when {
            When::After(delay) => check.positive("after", Some(delay))?,
            When::Percentile(percentile) => {
                let problem =
                    format_args!("must be at least 50 and less than 100, not {percentile}");
                check.that("after_percentile", (50.0..100.0).contains(&percentile), problem)?;
            }
        }
        settings.allowance.check(&check)?;
        let budget = Budget::new(HEDGES, &settings.name);
        let (settings, latencies) = (ArcSwap::from_pointee(settings), Latencies::new());
        Ok(Hedge { policy: Arc::new(Policy { settings, budget, latencies }), safety })
    }
}
