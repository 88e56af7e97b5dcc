//! Finding the buckets that a request is charged to, and what it costs.

use std::{num::NonZeroU32, sync::Arc};

use arc_swap::ArcSwap;
use seawall_core::{
    Rejection,
    admission::{Admission, Decision},
};
use tokio::time::Instant;

use super::{
    Buckets, LimitPermit, WithoutStore, buckets::RateLimits, debit::Debit, meters::Demand,
    plans::PlanChoice, quota::Quota, transaction::Transaction,
};
use crate::key::{Access, Extract, Extractor, KeyId, PerRequest, RequestFn};

/// How one limit reads a request.
#[derive(Clone, Debug, Default)]
pub(super) struct LimitExtractor<K: Extractor> {
    pub(super) key: K,
    pub(super) cost: RequestFn<K, u32>,
    pub(super) plan: RequestFn<K, PlanChoice>,
}

#[derive(Clone, Debug)]
pub(super) struct Limit<K: Extractor> {
    pub(super) buckets: Arc<Buckets>,
    pub(super) extractor: LimitExtractor<K>,
}

/// All the limits of one layer. There is at least one.
#[derive(Clone, Debug)]
pub(super) struct Limits<K: Extractor> {
    pub(super) all: Vec<Limit<K>>,
    pub(super) current: CurrentLimits,
}

/// What a limiter's handles act on, which a reload can replace.
pub(super) type CurrentLimits = Arc<ArcSwap<Vec<Arc<Buckets>>>>;

/// One key's bucket in one limit.
#[derive(Clone, Debug)]
pub(super) struct Bucket {
    pub(super) buckets: Arc<Buckets>,
    pub(super) key: Option<KeyId>,
    pub(super) access: Access,
    pub(super) plan: PlanChoice,
}

impl<K: Extractor> LimitExtractor<K> {
    pub(super) fn per_request<T>(&self) -> LimitExtractor<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let Self { key, cost, plan } = self;
        LimitExtractor {
            key: key.per_request(),
            cost: cost.per_request(),
            plan: plan.per_request(),
        }
    }
}

impl<K: Extractor> Limit<K> {
    #[inline]
    fn read<T>(&self, request: &T) -> (Option<KeyId>, Access, PlanChoice)
    where
        K: Extract<T>,
    {
        let key = self.extractor.key.key(request);
        let plan = (key.access == Access::Limited).then(|| self.extractor.plan.call(request));
        (key.id, key.access, plan.flatten().unwrap_or(PlanChoice::Known(None)))
    }

    pub(super) fn bucket<T>(&self, request: &T) -> Bucket
    where
        K: Extract<T>,
    {
        let (key, access, plan) = self.read(request);
        Bucket { buckets: self.buckets.clone(), key, access, plan }
    }

    #[inline]
    fn cost<T>(&self, request: &T) -> u32
    where
        K: Extract<T>,
    {
        self.extractor.cost.call(request).unwrap_or(1)
    }
}

impl<K: Extractor> Limits<K> {
    pub(super) fn new(all: Vec<Limit<K>>) -> Self {
        let buckets = all.iter().map(|limit| limit.buckets.clone()).collect();
        Self { all, current: Arc::new(ArcSwap::from_pointee(buckets)) }
    }

    fn admit_by_all<T>(&self, request: &T) -> Decision<LimitPermit>
    where
        K: Extract<T>,
    {
        admit(self.all.iter().map(|it| (it.bucket(request), it.cost(request))).collect())
    }
}

impl<T, K: Extract<T>> Admission<T> for Limits<K> {
    type Permit = LimitPermit;

    #[inline]
    fn admit(&self, request: &T) -> Decision<LimitPermit> {
        let [only] = &self.all[..] else {
            return self.admit_by_all(request);
        };
        let ((key, access, plan), cost) = (only.read(request), only.cost(request));
        if let (Access::Limited, PlanChoice::Known(plan), Some(cost)) =
            (access, &plan, NonZeroU32::new(cost))
        {
            let limits = only.buckets.limits();
            let demand = Demand { key, quota: limits.quota_under(*plan), cost };
            if limits.is_simple && only.buckets.take_at_once(&demand, &limits) {
                return Decision::Admit(LimitPermit::default());
            }
        }
        admit(vec![(Bucket { buckets: only.buckets.clone(), key, access, plan }, cost)])
    }
}

/// Beside a metered limit the others count calls, so a cost is not about them.
#[derive(Clone, Copy)]
pub(super) struct CostRule {
    has_metered: bool,
}

impl CostRule {
    pub(super) fn among<'a>(mut limits: impl Iterator<Item = &'a Arc<Buckets>>) -> Self {
        Self { has_metered: limits.any(|buckets| buckets.latest.load().0.metered) }
    }

    pub(super) fn applies_to(self, buckets: &Buckets) -> bool {
        !self.has_metered || buckets.latest.load().0.metered
    }
}

impl Buckets {
    /// The whole of most calls' way through a limiter. It allocates nothing.
    #[inline]
    fn take_at_once(&self, demand: &Demand, limits: &RateLimits) -> bool {
        let now = Instant::now();
        demand.quota.can_afford(demand.cost)
            && limits.queue.is_none_or(|_| self.cost_ahead(demand.key, now) == 0)
            && self.meters.charge(demand, now, now).is_ok()
    }
}

fn admit(mut charges: Vec<(Bucket, u32)>) -> Decision<LimitPermit> {
    if charges.iter().any(|(bucket, _)| bucket.access == Access::Denied) {
        return Rejection::Denied.into();
    }
    if charges.iter().all(|(bucket, _)| bucket.access == Access::Exempt) {
        return Decision::Skip;
    }
    let decide = |charges: Vec<(Bucket, u32)>| {
        let debits = charges.into_iter().filter_map(|(bucket, cost)| bucket.debit(cost));
        Transaction::new(debits.collect()).decide(LimitPermit::new)
    };
    if !charges.iter().any(|(bucket, _)| bucket.plan.is_pending()) {
        return decide(charges);
    }
    Decision::Wait(Box::pin(async move {
        for (bucket, _) in &mut charges {
            bucket.plan.look_up().await;
        }
        decide(charges).decided().await.map(Option::unwrap_or_default)
    }))
}

impl Bucket {
    /// For a handle, which knows no request.
    pub(super) fn of(buckets: &Arc<Buckets>, key: Option<KeyId>) -> Self {
        Self {
            buckets: buckets.clone(),
            key,
            access: Access::Limited,
            plan: PlanChoice::Latest(None),
        }
    }

    pub(super) fn quota(&self, limits: &RateLimits) -> Quota {
        let latest_or = |plan| self.buckets.meters.last_quota(self.key, limits.quota_under(plan));
        match self.plan {
            PlanChoice::Known(plan) => limits.quota_under(plan),
            PlanChoice::Latest(plan) => latest_or(plan),
            PlanChoice::Unknown | PlanChoice::Pending(_) => latest_or(None),
        }
    }

    /// Whether to leave the store out, since it would convert the key's count to a quota that may not
    /// be its own. A limit that must not go without its store takes that risk.
    pub(super) fn is_guess(&self, limits: &RateLimits) -> bool {
        matches!(self.plan, PlanChoice::Unknown) && limits.without_store != WithoutStore::Refuse
    }

    /// `None` if the call passes uncounted.
    pub(super) fn debit(self, cost: u32) -> Option<Debit> {
        let limits = self.buckets.limits();
        // An estimate of nothing would pass a bucket that is deep in debt.
        let cost = if limits.is_volatile { cost.max(1) } else { cost };
        let cost = NonZeroU32::new(cost).filter(|_| self.access == Access::Limited)?;
        let demand = Demand { key: self.key, quota: self.quota(&limits), cost };
        let is_guess = self.is_guess(&limits);
        let debit = Debit::new(self.buckets, limits, demand);
        Some(if is_guess { debit.on_guess() } else { debit })
    }
}
