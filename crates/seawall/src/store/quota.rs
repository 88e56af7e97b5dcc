//! What fixed windows, refunds, leases and several limits on one call need of a store.

use std::{sync::Arc, time::Duration};

use super::{Charge, Charged, Digest, LimitStore, StoreError, StoreFuture};

/// A [`LimitStore`] that can do more than charge one bucket. Without it, a rate per hour or day is
/// a token bucket, a handle cannot give tokens back, and a limiter that needs more fails to build.
pub trait QuotaStore: Send + Sync {
    /// Makes all the updates atomically, and gives a balance for each. If any
    /// [`Take`](Operation::Take) is refused, none takes anything.
    fn update<'a>(&'a self, updates: &'a [BucketUpdate]) -> StoreFuture<'a, Vec<Balance>>;

    /// Names the server, or the part of it, that has this bucket. Updates go together if this is
    /// the same, even to different stores, so it must differ between stores that are not one.
    fn shard(&self, update: &BucketUpdate) -> u64;
}

/// One change to one bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketUpdate {
    /// The limit's name.
    pub limiter: Arc<str>,
    /// The name of the limits that are charged with it. Their buckets for one key should share a shard.
    pub group: Arc<str>,
    /// Calls without a key share a bucket.
    pub key: Option<Digest>,
    /// The bucket's quota, and in its `cost` the tokens that the operation is about.
    pub charge: Charge,
    /// If present, at most the charge's `burst` may be taken in each window, and any more that are
    /// spent count against the windows that follow. The debt is one interval for each token spent.
    pub fixed_window: Option<FixedWindow>,
    /// What to do.
    pub operation: Operation,
}

/// When a fixed window ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixedWindow {
    /// This long after its first call.
    FromFirstUse(Duration),
    /// At the next multiple of this since a Monday's midnight in UTC.
    Calendar(Duration),
}

/// What is done with a charge's tokens.
///
/// After a refund or a reset, the store must ignore `known_debt` for as long as the bucket would
/// otherwise have been in debt, since other instances still know of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Takes them, unless the call would wait for more than its `max_wait`.
    Take {
        /// How many more tokens to take as well, if they are there.
        lease: u32,
        /// A token bucket that grants a lease first raises its debt to this, so that it is not full
        /// while the tokens are unspent.
        lease_time: Duration,
    },
    /// Takes them even if they are not there.
    Spend,
    /// Gives them back, unless the window that they were taken in has ended.
    Refund {
        /// How long ago they were taken.
        age: Duration,
    },
    /// Forgets all that has been spent.
    Reset,
}

impl Operation {
    pub(crate) const TAKE: Self = Self::Take { lease: 0, lease_time: Duration::ZERO };
}

/// The state of a bucket after a [`BucketUpdate`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    /// As in [`Charged`].
    pub wait: Duration,
    /// As in [`Charged`].
    pub debt: Duration,
    /// How many tokens were taken for a lease.
    pub leased: u32,
    /// For a fixed window, the time until it ends.
    pub window_left: Duration,
}

impl dyn LimitStore {
    /// Sends updates in the way that the store takes them.
    pub(crate) async fn send(&self, updates: &[BucketUpdate]) -> Result<Vec<Balance>, StoreError> {
        let balances = match (self.quotas(), updates) {
            (Some(store), _) => store.update(updates).await?,
            (None, [only @ BucketUpdate { operation: Operation::Take { .. }, .. }]) => {
                let Charged { wait, debt } =
                    self.charge(&only.limiter, only.key, only.charge).await?;
                vec![Balance { wait, debt, ..Balance::default() }]
            }
            (None, _) => return Err(StoreError::new("it is not a `QuotaStore`")),
        };
        let is_whole = balances.len() == updates.len();
        is_whole.then_some(balances).ok_or_else(|| StoreError::new("a balance is missing"))
    }
}
