use std::{hash::Hash, sync::Arc};

use arc_swap::ArcSwap;
use seawall_core::{Rejection, watch::Watched};
use serde_json::{Value, json};

use super::{Compartments, Permit, compartment::Compartment};
use crate::key::KeyId;

/// Reads a [`Bulkhead`](super::Bulkhead): all of it, or one [`key`](Self::key)'s share.
#[derive(Clone, Debug)]
pub struct BulkheadHandle {
    compartments: Arc<ArcSwap<Compartments>>,
    key: Option<KeyId>,
}

impl BulkheadHandle {
    pub(super) fn new(compartments: Arc<ArcSwap<Compartments>>) -> Self {
        Self { compartments, key: None }
    }

    /// A handle on one key's share. Give the type that the key's closure returns, or a `&str` for
    /// a header, host or route.
    pub fn key(&self, key: impl Hash) -> Self {
        Self { compartments: self.compartments.clone(), key: Some(KeyId::of(key)) }
    }

    /// How many permits there are now, for one key if it is keyed. `usize::MAX` is no limit.
    pub fn limit(&self) -> usize {
        self.compartments.load().limit(self.key)
    }

    /// How many permits are out.
    pub fn in_flight(&self) -> usize {
        self.total().map_or_else(|| self.sum(Compartment::in_flight), |total| total.in_flight())
    }

    /// How many calls wait for a permit.
    pub fn queued(&self) -> usize {
        let queued = |compartment: &Compartment| compartment.queue.len();
        self.sum(queued) + self.total().map_or(0, |total| queued(&total))
    }

    /// How many calls the whole bulkhead has refused.
    pub fn refused(&self) -> u64 {
        self.compartments.load().refused.get()
    }

    /// Takes a permit, without waiting, for work that does not go through a tower service.
    pub fn try_acquire(&self) -> Result<Permit, Rejection> {
        self.compartments.load().try_acquire(self.key)
    }

    fn total(&self) -> Option<Arc<Compartment>> {
        self.compartments.load().total.clone().filter(|_| self.key.is_none())
    }

    fn sum(&self, count: impl Fn(&Compartment) -> usize) -> usize {
        let mut sum = 0;
        self.compartments.load().by_key.visit(self.key, |compartment| sum += count(compartment));
        sum
    }
}

impl Watched for BulkheadHandle {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({
            "type": "bulkhead",
            "limit": Some(self.limit()).filter(|limit| *limit < usize::MAX),
            "in_flight": self.in_flight(),
            "queued": self.queued(),
            "refused": self.refused(),
            "settings": self.compartments.load().settings.load().in_force(),
        }))
    }
}
