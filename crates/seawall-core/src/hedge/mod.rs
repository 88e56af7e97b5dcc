//! Hedging: a second call when the first is slow.

mod builder;
mod latency;
mod service;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;

pub use self::{
    builder::HedgeBuilder,
    service::{HedgeFuture, HedgeService},
};
use self::{
    builder::{Settings, When},
    latency::Latencies,
};
use crate::{
    config::into_layer,
    protocol::{Pattern, plain_layer},
    retry::{Budget, BudgetHandle, ByMethod},
    retune::Retune,
};

/// A layer that sends a slow call a second time, and takes whichever succeeds first.
#[derive(Clone, Debug)]
pub struct Hedge<K = ByMethod> {
    policy: Arc<Policy>,
    safety: K,
}

#[derive(Debug)]
struct Policy {
    settings: ArcSwap<Settings>,
    budget: Arc<Budget>,
    latencies: Latencies,
}

impl Policy {
    /// `None` until enough calls have been timed.
    fn delay(&self) -> Option<Duration> {
        match self.settings.load().when {
            When::After(delay) => Some(delay),
            When::Percentile(_) => self.latencies.estimate(),
        }
    }

    fn succeeded(&self, took: Duration) {
        if let When::Percentile(percentile) = self.settings.load().when {
            self.latencies.record(took, percentile);
        }
    }
}

impl Hedge {
    /// Hedges calls that have taken this long.
    pub fn after(delay: Duration) -> HedgeBuilder {
        HedgeBuilder::new(When::After(delay))
    }

    /// Hedges calls that are slower than this percentile of recent ones, such as `95.0`.
    pub fn after_percentile(percentile: f64) -> HedgeBuilder {
        HedgeBuilder::new(When::Percentile(percentile))
    }
}

impl<K> Hedge<K> {
    /// A handle that reads this layer's counts.
    pub fn handle(&self) -> BudgetHandle {
        BudgetHandle(self.policy.budget.clone())
    }
}

impl<K: Clone> Pattern for Hedge<K> {
    type Service<S, P> = HedgeService<S, K, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        HedgeService { inner, layer: self.clone(), protocol }
    }
}

#[doc(hidden)]
impl<K> Retune for Hedge<K> {
    fn retune(&self, model: &Self) {
        self.policy.settings.store(model.policy.settings.load_full());
    }
}

plain_layer!(Hedge<K>);
into_layer!(HedgeBuilder => Hedge<K>);
