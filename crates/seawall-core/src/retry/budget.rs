//! The cap on extra calls, as a share of the callers' own.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    ConfigError,
    config::Check,
    counter::Counter,
    telemetry::{Metric, OVER_BUDGET},
};

/// The balance is kept in millionths of a call.
const CALL: u64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    /// What each call earns. `None` is no limit.
    pub(crate) share: Option<f64>,
    /// How many extra calls can be saved up.
    pub(crate) reserve: u32,
}

impl Allowance {
    pub(crate) const DEFAULT: Self = Self { share: Some(0.1), reserve: 50 };

    pub(crate) fn check(self, check: &Check<'_>) -> Result<(), ConfigError> {
        check.share("budget", self.share)?;
        check.positive("reserve", Some(self.reserve))
    }
}

/// Counts what is owed rather than what is saved, so that while nothing is, a call only reads it.
/// Time earns nothing, or a quiet service in an outage would get more than its share.
#[derive(Debug)]
pub(crate) struct Budget {
    owed: AtomicU64,
    pub(super) spent: Counter,
    pub(super) denied: Counter,
}

impl Budget {
    pub(crate) fn new(spent: Metric, layer: &Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            owed: AtomicU64::new(0),
            spent: Counter::reported(spent, layer, &[]),
            denied: Counter::reported(OVER_BUDGET, layer, &[]),
        })
    }

    #[inline]
    pub(crate) fn earn(&self, allowance: impl FnOnce() -> Allowance) {
        if self.owed.load(Relaxed) > 0 {
            let earned = allowance().share.map_or(u64::MAX, |share| (share * CALL as f64) as u64);
            self.owed.update(Relaxed, Relaxed, |owed| owed.saturating_sub(earned));
        }
    }

    pub(crate) fn try_spend(&self, allowance: Allowance) -> bool {
        let spend =
            |owed| (owed + CALL <= u64::from(allowance.reserve) * CALL).then_some(owed + CALL);
        let allowed =
            allowance.share.is_none() || self.owed.fetch_update(Relaxed, Relaxed, spend).is_ok();
        if allowed { &self.spent } else { &self.denied }.increment();
        allowed
    }
}

#[cfg(test)]
mod tests;
