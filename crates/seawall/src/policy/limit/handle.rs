use std::{hash::Hash, num::NonZeroU32, sync::Arc, time::Duration};

use seawall_core::{
    Rejection,
    admission::Decision,
    watch::{Command, CommandFuture, Visit, Watched},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Buckets, Reservation,
    debit::Debit,
    meters::Demand,
    operator,
    request::{Bucket, CostRule, CurrentLimits},
    reservation::confirmed,
    transaction::Transaction,
};
use crate::{
    key::{Access, KeyId},
    store::{Operation, StoreError},
    util::queue::QueueLimits,
};

/// Reads a [`RateLimit`](super::RateLimit) and takes tokens from it, for work that does not go through
/// a tower service: from its one bucket, or from one [`key`](Self::key)'s.
///
/// Its async methods ask a shared store. The others go by what this instance knows. Where there are
/// [several limits](super::RateLimitBuilder::and), it acts on them all.
#[derive(Clone, Debug)]
pub struct RateLimitHandle(Selection);

#[derive(Clone, Debug)]
enum Selection {
    /// The limits in force, or the one of them that has this name.
    Current(CurrentLimits, Option<Arc<str>>),
    /// Those of one key or request.
    Buckets(Vec<Bucket>),
}

impl RateLimitHandle {
    pub(super) fn following(limits: CurrentLimits) -> Self {
        Self(Selection::Current(limits, None))
    }

    pub(super) fn on(buckets: Vec<Bucket>) -> Self {
        Self(Selection::Buckets(buckets))
    }

    pub(super) fn buckets(&self) -> Vec<Bucket> {
        let (limits, name) = match &self.0 {
            Selection::Buckets(buckets) => return buckets.clone(),
            Selection::Current(limits, name) => (limits.load(), name.as_ref()),
        };
        let is_selected =
            |limit: &&Arc<Buckets>| name.is_none_or(|name| limit.settings.name == *name);
        limits.iter().filter(is_selected).map(|limit| Bucket::of(limit, None)).collect()
    }

    /// A handle on one key's bucket. Give what the key's closure returns, a `&str` for a header,
    /// host or route, or an `IpAddr` (for IPv6, the prefix) for a client. For several keys, give a
    /// tuple of them. An integer may be of any type, except inside a tuple for a shared limiter.
    ///
    /// A key does not tell its plan, so the handle goes by that of the key's latest call, for as
    /// long as its bucket is not full. [`RateLimit::handle_for`](super::RateLimit::handle_for)
    /// always knows the plan, and suits limits that have different keys.
    pub fn key(&self, key: impl Hash) -> Self {
        let buckets = self.buckets();
        let has_any_key = buckets.iter().any(|bucket| bucket.buckets.settings.has_key);
        let for_key = |Bucket { buckets, .. }: &Bucket| {
            let settings = &buckets.settings;
            let key = (settings.has_key || !has_any_key).then(|| match settings.store {
                Some(_) => KeyId::of_shared_key(&key, settings.key_size),
                None => KeyId::of(&key),
            });
            Bucket::of(buckets, key)
        };
        Self::on(buckets.iter().map(for_key).collect())
    }

    /// A handle on just the limit that has this [name](super::RateLimitBuilder::name).
    pub fn limit(&self, name: &str) -> Option<Self> {
        let is_named = |bucket: &Bucket| {
            let settings = &bucket.buckets.settings;
            *settings.name == *name || settings.label() == name
        };
        let bucket = self.buckets().into_iter().find(is_named)?;
        Some(match &self.0 {
            Selection::Current(limits, _) => {
                Self(Selection::Current(limits.clone(), Some(bucket.buckets.settings.name.clone())))
            }
            Selection::Buckets(_) => Self::on(vec![bucket]),
        })
    }

    /// How many tokens the bucket holds now, as far as this instance knows.
    pub fn remaining(&self) -> u32 {
        let left = |bucket: &Bucket| {
            let quota = bucket.quota(&bucket.buckets.limits());
            bucket.buckets.meters.allowance(bucket.key, quota, Instant::now()).0
        };
        self.buckets().iter().map(left).min().unwrap_or(u32::MAX)
    }

    /// How many tokens the bucket holds now.
    pub async fn available(&self) -> Result<u32, StoreError> {
        let mut least = u32::MAX;
        for bucket in self.with_plans().await {
            let (Bucket { buckets, key, .. }, limits) = (&bucket, bucket.buckets.limits());
            let quota = bucket.quota(&limits);
            least = least.min(if bucket.is_guess(&limits) {
                buckets.meters.allowance(*key, quota, Instant::now()).0
            } else {
                buckets.available(*key, quota).await?
            });
        }
        Ok(least)
    }

    /// How many calls wait for tokens.
    pub fn queued(&self) -> usize {
        self.buckets().iter().map(|bucket| bucket.buckets.queued(bucket.key)).sum()
    }

    /// How many calls the whole limiter has refused, or in shadow would have. A call counts for each
    /// limit that refused it.
    pub fn refused(&self) -> u64 {
        self.buckets().iter().map(|bucket| bucket.buckets.refused.get()).sum()
    }

    /// How many keys have a bucket that is not full.
    pub fn keys(&self) -> usize {
        self.buckets()
            .iter()
            .map(|Bucket { buckets, .. }| buckets.meters.keys(buckets.limits().quota))
            .sum()
    }

    /// Takes tokens from this instance's bucket, without waiting and without asking a shared store.
    pub fn try_acquire(&self, cost: u32) -> Result<(), Rejection> {
        let mut debits = debits(self.buckets(), cost, Duration::ZERO)?;
        debits.iter_mut().for_each(|debit| debit.shared = None);
        match Transaction::new(debits).decide(drop) {
            Decision::Refuse(refusal) => Err(refusal.why),
            _ => Ok(()),
        }
    }

    /// Takes tokens if they are there. The cost is at least 1, and can be an estimate that is settled afterwards.
    ///
    /// If some of several limits are [`metered`](super::RateLimitBuilder::metered), it is theirs,
    /// and the others are charged 1.
    pub async fn acquire(&self, cost: u32) -> Result<Reservation, Rejection> {
        self.acquire_within(cost, Duration::ZERO).await
    }

    /// As [`acquire`](Self::acquire), but waits for its turn. It is refused at once if that is
    /// further off than `max_wait`.
    pub async fn acquire_within(
        &self,
        cost: u32,
        max_wait: Duration,
    ) -> Result<Reservation, Rejection> {
        let debits = debits(self.with_plans().await, cost.max(1), max_wait)?;
        let taken = Transaction::new(debits).decide(Reservation).decided().await;
        Ok(taken.map_err(|refusal| refusal.why)?.unwrap_or(Reservation(Vec::new())))
    }

    /// Gives back tokens that were taken lately. A bucket never holds more than its burst. If some of
    /// several limits are metered, only those get any.
    ///
    /// It fails if a shared store cannot be reached. The change then holds only on this instance.
    pub async fn refund(&self, tokens: u32) -> Result<(), StoreError> {
        let Some(tokens) = NonZeroU32::new(tokens) else { return Ok(()) };
        let rule = CostRule::among(self.buckets().iter().map(|bucket| &bucket.buckets));
        let refund = Operation::Refund { age: Duration::ZERO };
        self.adjust(tokens, refund, |bucket| rule.applies_to(&bucket.buckets)).await
    }

    /// Forgets all that the bucket has spent. For a key, a limit that all keys share is left alone.
    /// It fails as [`refund`](Self::refund) does.
    pub async fn reset(&self) -> Result<(), StoreError> {
        let is_for_key = self.buckets().iter().any(|bucket| bucket.key.is_some());
        self.adjust(NonZeroU32::MIN, Operation::Reset, |bucket| bucket.key.is_some() == is_for_key)
            .await
    }

    async fn adjust(
        &self,
        cost: NonZeroU32,
        operation: Operation,
        is_concerned: impl Fn(&Bucket) -> bool,
    ) -> Result<(), StoreError> {
        let adjust = |bucket: Bucket| {
            let limits = bucket.buckets.limits();
            let demand = Demand { key: bucket.key, quota: bucket.quota(&limits), cost };
            if bucket.is_guess(&limits) && operation != Operation::Reset {
                return bucket.buckets.adjust_here(demand, operation);
            }
            bucket.buckets.adjust(demand, operation)
        };
        confirmed(self.with_plans().await.into_iter().filter(is_concerned).map(adjust).collect())
            .await
    }

    async fn with_plans(&self) -> Vec<Bucket> {
        let mut buckets = self.buckets();
        for bucket in &mut buckets {
            bucket.plan.look_up().await;
        }
        buckets
    }
}

fn debits(buckets: Vec<Bucket>, cost: u32, max_wait: Duration) -> Result<Vec<Debit>, Rejection> {
    if buckets.iter().any(|bucket| bucket.access == Access::Denied) {
        return Err(Rejection::Denied);
    }
    let rule = CostRule::among(buckets.iter().map(|bucket| &bucket.buckets));
    let debit = |bucket: Bucket| {
        let cost = if rule.applies_to(&bucket.buckets) { cost } else { 1 };
        let mut debit = bucket.debit(cost)?;
        // A queue of no length keeps a call that will not wait from passing those that do.
        let length = if max_wait.is_zero() { 0 } else { usize::MAX };
        let has_queue = debit.queue.is_some() || length > 0;
        debit.queue = has_queue.then_some(QueueLimits { length, max_wait });
        debit.trusts_mirror = false;
        Some(debit)
    };
    Ok(buckets.into_iter().filter_map(debit).collect())
}

impl Watched for RateLimitHandle {
    fn snapshot(&self) -> Option<Value> {
        let [only] = &self.buckets()[..] else { return None };
        Some(json!({
            "type": "rate_limit",
            "queued": self.queued(),
            "refused": self.refused(),
            "key_count": self.keys(),
            "settings": only.buckets.latest.load().0,
        }))
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        let Command::Reset(key) = command else { return None };
        Some(Box::pin(operator::reset(self.clone(), key)))
    }

    fn members(&self, visit: &mut Visit<'_>) {
        let buckets = self.buckets();
        for bucket in buckets.iter().filter(|_| buckets.len() > 1) {
            visit(bucket.buckets.settings.label(), &Self::on(vec![bucket.clone()]));
        }
    }
}
