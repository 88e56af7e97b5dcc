//! The cap on extra calls, as a share of the callers' own.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use seawall_core::{ConfigError, check::Check, telemetry::Metric};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    key::{Claim, KeyId, KeyTable},
    util::{counter::Counter, metrics::OVER_BUDGET},
};

/// The balance is kept in millionths of a call.
const CALL: u64 = 1_000_000;
/// Beyond this many hosts that owe, those that owe least are forgiven.
const MAX_HOSTS: usize = 1024;

pub(crate) const DEFAULT_SHARE: Option<f64> = Some(0.1);
pub(crate) const DEFAULT_RESERVE: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BudgetSettings {
    /// What each call earns. `None` is no limit.
    pub(crate) share: Option<f64>,
    /// How many extra calls can be saved up.
    pub(crate) reserve: u32,
}

impl BudgetSettings {
    pub(crate) fn check(self, check: &Check<'_>) -> Result<(), ConfigError> {
        check.share("budget", self.share)?;
        check.positive("reserve", Some(self.reserve))
    }
}

/// Counts what is owed rather than what is saved, so that while nothing is, a call only reads it.
/// Time earns nothing, or a quiet service in an outage would get more than its share.
#[derive(Debug)]
pub(crate) struct Budget {
    owed: KeyTable<AtomicU64>,
    settings: ArcSwap<BudgetSettings>,
}

impl Budget {
    pub(crate) fn new(settings: BudgetSettings) -> Arc<Self> {
        let owed = KeyTable::new(AtomicU64::new(0), MAX_HOSTS);
        Arc::new(Self { owed, settings: ArcSwap::from_pointee(settings) })
    }

    pub(crate) fn update(&self, settings: BudgetSettings) {
        self.settings.store(Arc::new(settings));
    }

    #[inline]
    pub(crate) fn earn(&self, host: Option<u64>) {
        self.owed.peek(host.map(KeyId::of), |owed| {
            if owed.load(Relaxed) > 0 {
                let share = self.settings.load().share;
                let earned = share.map_or(u64::MAX, |share| (share * CALL as f64) as u64);
                owed.update(Relaxed, Relaxed, |owed| owed.saturating_sub(earned));
            }
        });
    }

    /// Pays for one extra call if it can, and counts it either way.
    pub(crate) fn try_spend(&self, host: Option<u64>, counts: &BudgetHandle) -> bool {
        let BudgetSettings { share, reserve } = **self.settings.load();
        let spend = |owed| (owed + CALL <= u64::from(reserve) * CALL).then_some(owed + CALL);
        let claim = |owed: &AtomicU64| match owed.load(Relaxed) {
            0 => Claim::Lapsed,
            rank => Claim::Weak { rank },
        };
        let pay = |owed: &AtomicU64| owed.fetch_update(Relaxed, Relaxed, spend).is_ok();
        let allowed = share.is_none()
            || self.owed.with(host.map(KeyId::of), Instant::now, claim, AtomicU64::default, pay);
        if allowed { &counts.0.spent } else { &counts.0.denied }.increment();
        allowed
    }
}

/// Reads a [`Retry`](super::Retry) or a [`Hedge`](crate::Hedge).
#[derive(Clone, Debug)]
pub struct BudgetHandle(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    spent: Counter,
    denied: Counter,
}

impl BudgetHandle {
    pub(crate) fn new(spent: Metric, layer: &Arc<str>) -> Self {
        let (spent, denied) =
            (Counter::reported(spent, layer, &[]), Counter::reported(OVER_BUDGET, layer, &[]));
        Self(Arc::new(Counts { spent, denied }))
    }

    /// How many extra calls it has made.
    pub fn extra_calls(&self) -> u64 {
        self.0.spent.get()
    }

    /// How many it would have made but for the budget.
    pub fn over_budget(&self) -> u64 {
        self.0.denied.get()
    }

    pub(crate) fn snapshot(&self, kind: &str, settings: &impl Serialize) -> Value {
        json!({ "type": kind, "extra_calls": self.extra_calls(), "over_budget": self.over_budget(), "settings": settings })
    }
}

#[cfg(test)]
mod tests;
