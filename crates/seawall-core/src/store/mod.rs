//! What a fleet shares its state through: Redis, or a store of your own.
//!
//! Every call to a store must end in bounded time. One that has failed may still take effect later.

mod backlog;
mod cache;
mod filter;
mod limit;

use std::{fmt, pin::Pin, sync::Arc};

pub(crate) use self::backlog::Backlog;
pub use self::{
    cache::{
        Acquire, Acquired, CacheStore, End, Event, Lease, Listener, Place, Reading, Record, Target,
    },
    filter::{FilterShape, FilterStore, INSERT_GRACE, Lookup},
    limit::{Charge, Charged, LimitStore},
};
pub use crate::key::Digest;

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
}
