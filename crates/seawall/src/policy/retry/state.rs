use std::sync::{Arc, atomic::AtomicBool};

use arc_swap::ArcSwap;

use super::{Budget, BudgetHandle, Settings};

/// What the clones of one [`Retry`](super::Retry) share.
#[derive(Debug)]
pub struct RetryState {
    pub(super) settings: ArcSwap<Settings>,
    /// Whether `attempts` is over one, which every call asks.
    pub(super) repeats: AtomicBool,
    pub(super) budget: Arc<Budget>,
    pub(super) counts: BudgetHandle,
}
