//! Sends a slow call a second time, and takes whichever succeeds first.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! let fixed = Hedge::after(Duration::from_millis(50)).build()?;
//! let learnt = Hedge::after_percentile(95.0).build()?;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(learnt.http());
//! assert_eq!(learnt.handle().extra_calls(), 0);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `budget` | one hedge for every ten calls |
//! | `reserve` | 50 hedges |
//! | `max_replay_size`, after `.http()` | 1 MiB |
//!
//! It repeats GET, HEAD, OPTIONS and TRACE, the gRPC methods listed as read-only, and what
//! [`safe_if`](HedgeBuilder::safe_if) allows. Unlike [`retry`](crate::retry) it leaves every write
//! alone: the second of two DELETEs may answer first with a 404, and a PUT that lost may land after
//! the caller's next write.
//!
//! A call is repeated once at most, and over a balancer to
//! another endpoint. The loser is dropped. If one call fails the other is awaited, and if both do,
//! the first call's failure stands. A call that fails before its hedge is due is not repeated.
//!
//! A percentile is of roughly the last two thousand successes, to within 9%. Nothing is hedged until
//! there have been 50.

mod latency;
mod service;
mod settings;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use seawall_core::{
    policy::Policy, protocol::ProtocolKind, run_methods, settings::Configurable, watch::Watched,
};
use serde_json::Value;

pub use self::settings::HedgeBuilder;
pub(crate) use self::settings::Settings;
use self::{latency::Latencies, service::HedgeService};
pub use crate::policy::retry::{BudgetHandle, ByMethod, SafeIf};
use crate::{
    policy::retry::{Budget, Retry, ToSafeIf},
    util::{into_layer, plain_layer},
};

/// A layer that sends a slow call a second time, and takes whichever succeeds first.
#[derive(Clone, Debug)]
pub struct Hedge<K = ByMethod> {
    state: Arc<HedgeState>,
    safety: K,
    /// That of a retry in the same stack, which takes the place of its own.
    shared_budget: Option<Arc<Budget>>,
}

#[derive(Debug)]
struct HedgeState {
    settings: ArcSwap<Settings>,
    budget: Arc<Budget>,
    counts: BudgetHandle,
    latencies: Latencies,
}

impl HedgeState {
    /// `None` until enough calls have been timed.
    fn delay(&self) -> Option<Duration> {
        self.settings.load().after.or_else(|| self.latencies.estimate())
    }

    fn succeeded(&self, took: Duration) {
        let settings = self.settings.load();
        if settings.after.is_none() {
            self.latencies.record(took, settings.percentile());
        }
    }
}

impl Hedge {
    /// Hedges calls that have taken this long.
    pub fn after(delay: Duration) -> HedgeBuilder {
        HedgeBuilder::new(Settings { after: Some(delay), ..Settings::default() })
    }

    /// Hedges calls that are slower than this percentile of recent ones, such as `95.0`.
    pub fn after_percentile(percentile: f64) -> HedgeBuilder {
        HedgeBuilder::new(Settings { after_percentile: Some(percentile), ..Settings::default() })
    }
}

impl<K> Hedge<K> {
    /// A handle that reads this layer's counts.
    pub fn handle(&self) -> BudgetHandle {
        self.state.counts.clone()
    }

    run_methods!(repeating);

    pub(crate) fn under_budget_of<R>(self, retry: Option<&Retry<R>>) -> Self {
        Self { shared_budget: retry.map(|retry| retry.budget().clone()), ..self }
    }

    fn budget(&self) -> &Arc<Budget> {
        self.shared_budget.as_ref().unwrap_or(&self.state.budget)
    }

    /// The same layer, for requests of type `T`.
    pub(crate) fn for_requests<T>(&self) -> Hedge<SafeIf<T>>
    where
        K: ToSafeIf<T>,
    {
        Hedge { state: self.state.clone(), safety: self.safety.to_safe_if(), shared_budget: None }
    }
}

impl<K: Clone> Policy for Hedge<K> {
    type Service<S, P> = HedgeService<S, K, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        HedgeService { inner, layer: self.clone(), protocol }
    }
}

impl<K> Configurable for Hedge<K> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        Settings::clone(&self.state.settings.load())
    }

    fn can_update(&self, _new: &Settings) -> bool {
        true
    }

    fn update(&self, new: Settings) {
        self.state.budget.update(new.budget_settings());
        self.state.settings.store(Arc::new(new));
    }
}

impl<K> Watched for Hedge<K> {
    fn snapshot(&self) -> Option<Value> {
        Some(self.state.counts.snapshot("hedge", &self.settings()))
    }
}

plain_layer!(Hedge<K>);
into_layer!(HedgeBuilder => Hedge<K>);
