//! What a rate limiter needs of a store.

use std::{fmt::Debug, time::Duration};

use super::StoreFuture;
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
    /// may be taken. Its debt is one interval for each token in the window.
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
}

/// A store's decision on a [`Charge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charged {
    /// How long the call must wait. It is refused if that is more than its `max_wait`.
    pub wait: Duration,
    /// The bucket's debt afterwards.
    pub debt: Duration,
}
