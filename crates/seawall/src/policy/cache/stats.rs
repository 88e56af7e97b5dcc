use std::{ptr, sync::Arc};

use seawall_core::telemetry::Rejections;

use crate::{
    policy::share::Source,
    util::{
        counter::Counter,
        metrics::{CACHE_LOAD_ERRORS, CACHE_LOOKUPS, COALESCED},
    },
};

/// What a cache holds and how it has answered. Each lookup counts once, in one of the first five.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Lookups answered fresh from the local tier.
    pub hits: u64,
    /// Lookups answered fresh from the shared tier.
    pub shared_hits: u64,
    /// Lookups answered with a value past its TTL.
    pub stale: u64,
    /// Lookups given the result of another caller's load.
    pub coalesced: u64,
    /// Lookups that went to the origin, were refused, or found nothing in `get`.
    pub misses: u64,
    /// Loads and refreshes of a key that failed, whether or not a stale value answered for them.
    pub load_errors: u64,
    /// Calls to the shared store that failed.
    pub store_errors: u64,
    /// The entries in the local tier, expired ones included.
    pub entries: usize,
    /// The bytes that they count for.
    pub size: u64,
    /// The loads under way.
    pub loading: usize,
}

impl CacheStats {
    /// The share of lookups that were answered from a tier, fresh or stale. Zero before the first.
    pub fn hit_rate(&self) -> f64 {
        let stored = self.hits + self.shared_hits + self.stale;
        stored as f64 / (stored + self.coalesced + self.misses).max(1) as f64
    }
}

#[derive(Debug)]
pub(super) struct Counters {
    pub(super) hits: Counter,
    pub(super) shared_hits: Counter,
    stale: Counter,
    shared_stale: Counter,
    pub(super) coalesced: Counter,
    pub(super) misses: Counter,
    pub(super) load_errors: Counter,
    pub(super) rejected: Rejections,
}

impl Counters {
    pub(super) fn new(layer: &Arc<str>) -> Self {
        let lookups = |result, tier| {
            Counter::reported(CACHE_LOOKUPS, layer, &[("result", result), ("tier", tier)])
        };
        Self {
            hits: lookups("hit", "local"),
            shared_hits: lookups("hit", "shared"),
            stale: lookups("stale", "local"),
            shared_stale: lookups("stale", "shared"),
            misses: lookups("miss", "origin"),
            coalesced: Counter::reported(COALESCED, layer, &[]),
            load_errors: Counter::reported(CACHE_LOAD_ERRORS, layer, &[]),
            rejected: Rejections::new(layer, &["overloaded", "timed_out", "deadline_exceeded"]),
        }
    }

    /// Counts an answer from an entry. `if_fresh` is one of these counters.
    #[inline]
    pub(super) fn served(&self, source: Source, if_fresh: &Counter) {
        match source {
            Source::Stale if ptr::eq(if_fresh, &self.shared_hits) => &self.shared_stale,
            Source::Stale => &self.stale,
            _ => if_fresh,
        }
        .increment();
    }

    pub(super) fn stale(&self) -> u64 {
        self.stale.get() + self.shared_stale.get()
    }
}
