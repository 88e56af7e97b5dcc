//! Retry, and what it has in common with hedging: the budget and the rule of what is safe.

mod budget;
mod builder;
mod safety;
mod service;

use std::sync::Arc;

use arc_swap::ArcSwap;

pub(crate) use self::budget::{Allowance, Budget};
use self::builder::Settings;
pub use self::{
    builder::RetryBuilder,
    safety::{ByMethod, SafeIf, Safety},
    service::{RetryFuture, RetryService},
};
use crate::{
    config::into_layer,
    protocol::{Pattern, plain_layer},
    retune::Retune,
};

/// A layer that makes a failed call again, where that is safe and the budget allows.
#[derive(Clone, Debug)]
pub struct Retry<K = ByMethod> {
    policy: Arc<Policy>,
    safety: K,
}

#[derive(Debug)]
struct Policy {
    settings: ArcSwap<Settings>,
    budget: Arc<Budget>,
}

impl Retry {
    /// A builder with the default settings.
    pub fn builder() -> RetryBuilder {
        RetryBuilder::new()
    }
}

impl<K> Retry<K> {
    /// A handle that reads this layer's counts.
    pub fn handle(&self) -> BudgetHandle {
        BudgetHandle(self.policy.budget.clone())
    }
}

impl<K: Clone> Pattern for Retry<K> {
    type Service<S, P> = RetryService<S, K, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        RetryService { inner, layer: self.clone(), protocol }
    }
}

#[doc(hidden)]
impl<K> Retune for Retry<K> {
    fn retune(&self, model: &Self) {
        self.policy.settings.store(model.policy.settings.load_full());
    }
}

plain_layer!(Retry<K>);
into_layer!(RetryBuilder => Retry<K>);

/// Reads a [`Retry`] or a [`Hedge`](crate::hedge::Hedge).
#[derive(Clone, Debug)]
pub struct BudgetHandle(pub(crate) Arc<Budget>);

impl BudgetHandle {
    /// How many extra calls it has made.
    pub fn extra_calls(&self) -> u64 {
        self.0.spent.get()
    }

    /// How many it would have made but for the budget.
    pub fn over_budget(&self) -> u64 {
        self.0.denied.get()
    }
}
