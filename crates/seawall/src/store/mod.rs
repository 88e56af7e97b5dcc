//! What a fleet shares its state through. Redis implements all these traits, and so can you.
//!
//! | Trait | For |
//! |---|---|
//! | [`CacheStore`] | a cache's shared tier, leases and invalidations |
//! | [`LimitStore`] | a rate limiter's buckets |
//! | [`QuotaStore`] | its fixed windows, refunds and leases, and several limits on one call |
//! | [`FilterStore`] | a key filter's bitmaps |
//!
//! Every call must end in bounded time, for a request may be waiting on it. One that has failed may
//! still take effect later: the layers allow for that.
//!
//! This store keeps a limiter's buckets in memory. It leaves out sliding windows and changes of
//! quota, which [`Charge`] describes.
//!
//! ```
//! use std::{collections::HashMap, sync::{Arc, Mutex}};
//!
//! use seawall::{prelude::*, store::{Charge, Charged, Digest, LimitStore, StoreFuture}};
//! use tokio::time::Instant;
//! use tower::{BoxError, service_fn};
//!
//! /// When each bucket is full.
//! #[derive(Clone, Debug, Default)]
//! struct Memory(Arc<Mutex<HashMap<(String, Option<Digest>), Instant>>>);
//!
//! impl LimitStore for Memory {
//!     fn charge<'a>(&'a self, limiter: &'a str, key: Option<Digest>, charge: Charge) -> StoreFuture<'a, Charged> {
//!         let (now, mut buckets) = (Instant::now(), self.0.lock().unwrap());
//!         let full_at = buckets.entry((limiter.into(), key)).or_insert(now);
//!         let debt = *full_at - now + charge.interval * charge.cost;
//!         let wait = debt.saturating_sub(charge.interval * charge.burst);
//!         if wait <= charge.max_wait {
//!             *full_at = now + debt;
//!         }
//!         Box::pin(std::future::ready(Ok(Charged { wait, debt: *full_at - now })))
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let store = Memory::default();
//! let instance = || RateLimit::per_hour(1).name("api").shared(store.clone()).build();
//! let service = service_fn(async |()| Ok::<_, BoxError>(()));
//!
//! assert!(instance()?.layer(service).oneshot(()).await.is_ok());
//! assert!(instance()?.layer(service).oneshot(()).await.is_err());
//! # Ok(()) }
//! ```

mod backlog;
mod cache;
mod filter;
mod limit;
mod quota;

pub(crate) use self::backlog::Backlog;
pub use self::{
    cache::{
        Acquire, Acquired, CacheStore, Change, End, Event, Lease, Listener, Place, Reading, Record,
        Target, Validity,
    },
    filter::{FilterShape, FilterStore, INSERT_GRACE, Lookup},
    limit::{Charge, Charged, LimitStore},
    quota::{Balance, BucketUpdate, FixedWindow, Operation, QuotaStore},
};
pub use crate::key::digest::Digest;
use std::{fmt, pin::Pin, sync::Arc};

/// The result of a call to a store.
pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

/// A shared store could not be reached, or refused a command.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("shared store: {0}")]
pub struct StoreError(Arc<str>);

impl StoreError {
    /// An error with this text, which goes into logs and so must hold no key or password.
    pub fn new(problem: impl fmt::Display) -> Self {
        Self(problem.to_string().into())
    }

    /// That text.
    pub fn problem(&self) -> &str {
        &self.0
    }
}
