use std::{hash::Hash, num::NonZeroU32, sync::Arc};

use seawall_core::{Rejection, watch::Watched};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Buckets, Plan, meters::Demand, quota::Quota};
use crate::key::{Access, KeyId, RequestKey};

/// Reads a [`RateLimit`](super::RateLimit) and takes tokens from it: from its one bucket, or from
/// one [`key`](Self::key)'s.
#[derive(Clone, Debug)]
pub struct RateLimitHandle {
    buckets: Arc<Buckets>,
    key: Option<KeyId>,
    /// What the limiter read from a request, if the handle was made for one.
    request: Option<(Access, Option<Plan>)>,
}

impl RateLimitHandle {
    pub(super) fn new(buckets: Arc<Buckets>) -> Self {
        Self { buckets, key: None, request: None }
    }

    pub(super) fn for_request(buckets: Arc<Buckets>, key: RequestKey, plan: Option<Plan>) -> Self {
        Self { buckets, key: key.id, request: Some((key.access, plan)) }
    }

    /// A handle on one key's bucket. Give what the key's closure returns, a `&str` for a header,
    /// host or route, or an `IpAddr` (for IPv6, the prefix) for a client. For several keys, give a
    /// tuple of them. An integer may be of any type, except inside a tuple for a shared limiter.
    ///
    /// A key does not tell its plan, so the handle goes by that of the key's latest call, for as
    /// long as its bucket is not full. [`RateLimit::handle_for`](super::RateLimit::handle_for)
    /// always knows the plan.
    pub fn key(&self, key: impl Hash) -> Self {
        let settings = &self.buckets.settings;
        let key = match settings.store {
            Some(_) => KeyId::of_shared_key(key, settings.key_size),
            None => KeyId::of(key),
        };
        Self { buckets: self.buckets.clone(), key: Some(key), request: None }
    }

    /// How many tokens the bucket holds now.
    pub fn remaining(&self) -> u32 {
        self.buckets.meters.allowance(self.key, self.quota(), Instant::now()).0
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
        self.buckets.meters.keys(self.buckets.limits().quota)
    }

    /// Takes tokens, without waiting, for work that does not go through a tower service. Like the
    /// rest of the handle it goes by this instance's buckets, and does not ask a shared store.
    pub fn try_acquire(&self, cost: u32) -> Result<(), Rejection> {
        match (self.request.map_or(Access::Limited, |(access, _)| access), NonZeroU32::new(cost)) {
            (Access::Denied, _) => Err(Rejection::Denied),
            (Access::Exempt, _) | (_, None) => Ok(()),
            (Access::Limited, Some(cost)) => {
                let demand = Demand { key: self.key, quota: self.quota(), cost };
                self.buckets.try_take(&demand).map_err(|refusal| refusal.why)
            }
        }
    }

    fn quota(&self) -> Quota {
        let limits = self.buckets.limits();
        match self.request {
            Some((_, plan)) => limits.quota_under(plan),
            None => self.buckets.meters.last_quota(self.key, limits.quota),
        }
    }
}

impl Watched for RateLimitHandle {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({
            "type": "rate_limit",
            "queued": self.queued(),
            "refused": self.refused(),
            "key_count": self.keys(),
            "settings": self.buckets.latest.load().0,
        }))
    }
}
