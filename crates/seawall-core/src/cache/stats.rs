use crate::counter::Counter;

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
    /// Lookups that went to the origin, or were refused.
    pub misses: u64,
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

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub(super) hits: Counter,
    pub(super) shared_hits: Counter,
    pub(super) stale: Counter,
    pub(super) coalesced: Counter,
    pub(super) misses: Counter,
}
