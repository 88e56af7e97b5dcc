use std::{hash::Hash, num::NonZeroU32, sync::Arc};

use tokio::time::Instant;

use super::Buckets;
use crate::{
    Rejection,
    key::{Digester, KeyId},
};

/// Reads a [`RateLimit`](super::RateLimit) and takes tokens from it: from its one bucket, or from
/// one [`key`](Self::key)'s.
#[derive(Clone, Debug)]
pub struct RateLimitHandle {
    buckets: Arc<Buckets>,
    key: Option<KeyId>,
}

impl RateLimitHandle {
    pub(super) fn new(buckets: Arc<Buckets>) -> Self {
        Self { buckets, key: None }
    }

    /// A handle on one key's bucket. Give the type that the key's closure returns, a `&str` for a
    /// header, host or route, or an `IpAddr` (for IPv6, the prefix) for a client.
    pub fn key(&self, key: impl Hash) -> Self {
        let key = if self.buckets.settings.store.is_some() {
            let mut digester = Digester::of_key();
            key.hash(&mut digester);
            KeyId::of_shared(digester.digest())
        } else {
            KeyId::of(key)
        };
        Self { buckets: self.buckets.clone(), key: Some(key) }
    }

    /// How many tokens the bucket holds now.
    pub fn remaining(&self) -> u32 {
        self.buckets.meters.standing(self.key, self.buckets.rules.get().quota, Instant::now()).0
    }

    /// How many calls wait for tokens.
    pub fn queued(&self) -> usize {
        self.buckets.queued(self.key)
    }

    /// How many calls the whole limiter has refused, or in shadow would have.
    pub fn refused(&self) -> u64 {
        self.buckets.refused.get()
    }

    /// How many keys have a bucket that is not full.
    pub fn keys(&self) -> usize {
        self.buckets.meters.keys(self.buckets.rules.get().quota)
    }

    /// Takes tokens, without waiting, for work that does not go through a tower service. Like the
    /// rest of the handle it goes by this instance's buckets, and does not ask a shared store.
    pub fn try_acquire(&self, cost: u32) -> Result<(), Rejection> {
        let Some(cost) = NonZeroU32::new(cost) else { return Ok(()) };
        self.buckets.try_take(self.key, cost).map_err(|refusal| refusal.why)
    }
}
