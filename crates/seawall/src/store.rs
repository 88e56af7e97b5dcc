//! What a fleet shares its state through. Redis implements all three traits, and so can you.
//!
//! | Trait | For |
//! |---|---|
//! | [`CacheStore`] | a cache's shared tier, leases and invalidations |
//! | [`LimitStore`] | a rate limiter's buckets |
//! | [`FilterStore`] | a key filter's bitmaps |
//!
//! Every call must end in bounded time, for a request may be waiting on it. One that has failed may
//! still take effect later: the layers allow for that.

pub use seawall_core::store::{
    Acquire, Acquired, CacheStore, Charge, Charged, Digest, End, Event, FilterShape, FilterStore,
    INSERT_GRACE, Lease, LimitStore, Listener, Lookup, Place, Reading, Record, StoreError,
    StoreFuture, Target,
};
