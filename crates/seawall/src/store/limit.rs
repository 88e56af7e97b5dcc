//! What a rate limiter needs of a store.

use std::{fmt::Debug, time::Duration};

use super::{Listener, QuotaStore, StoreFuture};
use crate::key::Digest;

/// Buckets that several instances of a rate limiter share.
pub trait LimitStore: Debug + Send + Sync + 'static {
    /// Decides one call, atomically and on the store's own clock. Calls without a key share a bucket.
    fn charge<'a>(
        &'a self,
        limiter: &'a str,
        key: Option<Digest>,
        charge: Charge,
    ) -> StoreFuture<'a, Charged>;

    /// Starts to tell a limiter of [`DataLost`](super::Event::DataLost). It then sends each debt
    /// that it knows, in a charge of no cost. So that it does not send one that has been reset, tell
    /// it of each reset too, as an [`Invalidated`](super::Event::Invalidated) key, or everything for
    /// the bucket that has no key. By default it is never told.
    fn watch_for_loss(&self, _limiter: &str, _listener: Listener) {}

    /// Itself, if it is a [`QuotaStore`] too. A limiter then sends it everything through that.
    fn quotas(&self) -> Option<&dyn QuotaStore> {
        None
    }
}

/// One call's claim on a bucket.
///
/// A bucket's *debt* is the time until it is full. The call must wait for
/// `debt + (cost - burst) × interval`, and if it is admitted adds `cost × interval` to the debt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Charge {
    /// The time in which one token is gained. If it has changed, the debt must be converted so
    /// that it stands for as many tokens as before.
    pub interval: Duration,
    /// If present, the limiter is a sliding window of this length, in which at most `burst` tokens
    /// may be taken. Its debt is one interval for each token in the window. The oldest may count
    /// for just the share of the window that it has left, which tells callers when it leaves.
    pub window: Option<Duration>,
    /// How many tokens the bucket holds.
    pub burst: u32,
    /// How many the call takes. With none, it only tells the store of a new quota.
    pub cost: u32,
    /// The call is refused, and takes nothing, if it would have to wait longer.
    pub max_wait: Duration,
    /// Whether a key's quota may differ from call to call. If so, a converted debt must be kept
    /// whole. If not, it may be cut to what the new bucket holds.
    pub has_plans: bool,
    /// The least debt that the bucket has, by this instance's own clock and memory. A store that
    /// has far less has lost some, or its clock has jumped ahead.
    pub known_debt: Duration,
    /// For a sliding window, how long ago the latest of the calls in that debt was made. For a
    /// fixed window, how long ago it began.
    pub known_age: Duration,
    /// No call is ever given a turn further off than this, unless the store's clock has gone back.
    pub longest_wait: Duration,
}

/// A store's decision on a [`Charge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charged {
    /// How long the call must wait. It is refused if that is more than its `max_wait`.
    pub wait: Duration,
    /// The bucket's debt afterwards.
    pub debt: Duration,
}
