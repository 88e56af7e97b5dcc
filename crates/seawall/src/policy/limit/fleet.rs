//! A limiter whose buckets are in a shared store.
//!
//! The local buckets mirror what the store last said. A debt only grows by others' calls, so a key
//! that the mirror refuses needs no round trip. And if the store is lost, limiting goes on from
//! where the fleet stood.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use seawall_core::{
    Deadline,
    admission::{Decision, Refusal},
};
use tokio::time::{Instant, sleep};

use super::{
    Buckets, LimitPermit,
    buckets::RateLimits,
    meter::Meter,
    meters::Demand,
    quota::{Quota, Shape},
};
use crate::{
    key::KeyId,
    store::{Charge, Charged, Event, LimitStore, Listener},
    util::time::{after, nanos},
};

const RETRY_WITHOUT_STORE: Duration = Duration::from_secs(1);

/// What a shared limiter does while its store cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WithoutStore {
    /// Each instance applies the whole limit by itself.
    LimitLocally,
    /// Every call passes.
    Allow,
    /// Every call is refused.
    Refuse,
}

impl RateLimits {
    /// What tells a store of a quota, and takes nothing.
    pub(super) fn free_charge(&self, quota: Quota) -> Charge {
        let demand = Demand { key: None, quota, cost: NonZeroU32::MIN };
        Charge { cost: 0, ..self.charge(&demand, self.longest_wait(&demand)) }
    }

    fn charge(&self, demand: &Demand, max_wait: Duration) -> Charge {
        let longest_wait = self.queue.map_or(Duration::ZERO, |queue| queue.max_wait);
        Charge { longest_wait, ..demand.quota.for_store(demand.cost, max_wait, false) }
    }
}

/// As [`Meter::allowance`], for a call that a store has admitted.
fn allowance(quota: Quota, wait: Duration, debt: Duration) -> (u32, Duration) {
    let (left, until_more) = Meter::bucket(quota, nanos(debt)).allowance(nanos(wait));
    if quota.shape != Shape::SlidingWindow {
        return (left, until_more);
    }
    // A window's oldest token stands in the debt for the share of the window that it has left.
    (left, until_more.saturating_mul(quota.count).min(quota.period))
}

impl Buckets {
    pub(super) fn admit_by_store(
        self: &Arc<Self>,
        store: &Arc<dyn LimitStore>,
        demand: Demand,
        limits: RateLimits,
    ) -> Decision<LimitPermit> {
        let now = Instant::now();
        let max_wait = Deadline::cap(after(now, limits.longest_wait(&demand))) - now;
        let known_wait = self.meters.wait(&demand, 0, now);
        if known_wait > max_wait {
            return self.refuse(&demand, known_wait).into();
        }

        let (this, store) = (self.clone(), store.clone());
        Decision::Wait(Box::pin(async move {
            this.conversion.note_runtime();
            let key = demand.key.map(KeyId::shared_name);
            let charge = this.with_known_debt(limits.charge(&demand, max_wait), &demand, &limits);
            let Ok(charged) = store.charge(&this.settings.name, key, charge).await else {
                return this.decide_without_store(demand, limits).await;
            };
            let Charged { wait, debt } = charged;
            if let Some(latest) = this.learn(demand, &limits, charged, wait <= max_wait, now) {
                // This charge may have landed after the conversion, and undone it.
                let name = this.settings.name.clone();
                tokio::spawn(async move {
                    store.charge(&name, key, latest.free_charge(latest.quota)).await
                });
            }
            if wait > max_wait {
                return this.refuse(&demand, wait);
            }
            if !wait.is_zero() && !limits.is_shadow {
                let _counted = this.line(demand.key, now).join(usize::MAX, 0);
                sleep(wait).await;
            }
            Ok(LimitPermit(this.usage(&demand.quota, || allowance(demand.quota, wait, debt))))
        }))
    }

    /// Has the store's losses made good from the mirror, for instances that have not seen a key.
    pub(super) fn watch_store(self: &Arc<Self>) {
        let (Some(store), this) = (&self.settings.store, Arc::downgrade(self)) else { return };
        store.watch_for_loss(Listener(Arc::new(move |event| {
            this.upgrade()
                .inspect(|this| {
                    if event == Event::DataLost {
                        this.restore()
                    }
                })
                .is_some()
        })));
    }

    fn restore(self: &Arc<Self>) {
        let (Some(store), this) = (&self.settings.store, Arc::downgrade(self)) else { return };
        self.conversion.start(store, &self.settings.name, self.meters.keys_in_debt(), move |key| {
            let this = this.upgrade()?;
            let limits = this.limits();
            let quota = this.meters.last_quota(key, limits.quota);
            let demand = Demand { key, quota, cost: NonZeroU32::MIN };
            Some(this.with_known_debt(limits.free_charge(quota), &demand, &limits))
        });
    }

    fn with_known_debt(&self, charge: Charge, demand: &Demand, limits: &RateLimits) -> Charge {
        // After a change of quota, the mirror's debts are no longer in this call's terms.
        let _unchanging = self.conversion.changing.read();
        let is_current = self.limits().quota == limits.quota;
        let (known_debt, known_age) = if is_current {
            self.meters.known_debt(demand, Instant::now())
        } else {
            Default::default()
        };
        Charge { known_debt, known_age, has_plans: self.settings.has_plans, ..charge }
    }

    /// Mirrors what the store said. Gives the latest limits if the call's quota has been replaced.
    fn learn(
        &self,
        demand: Demand,
        limits: &RateLimits,
        charged: Charged,
        admitted: bool,
        sent: Instant,
    ) -> Option<RateLimits> {
        let (_unchanging, latest) = (self.conversion.changing.read(), self.limits());
        if demand.quota != limits.quota || latest.quota == limits.quota {
            self.meters.learn(&demand, charged, admitted, sent);
            return None;
        }
        let quota = latest.quota;
        let debt = quota.take_over(nanos(charged.debt), &limits.quota);
        let converted = Charged { wait: Duration::ZERO, debt: Duration::from_nanos(debt) };
        self.meters.learn(&Demand { quota, ..demand }, converted, admitted, sent);
        Some(latest)
    }

    async fn decide_without_store(
        self: &Arc<Self>,
        demand: Demand,
        limits: RateLimits,
    ) -> Result<LimitPermit, Refusal> {
        match limits.without_store {
            WithoutStore::Allow => Ok(LimitPermit(None)),
            WithoutStore::Refuse => self.refuse(&demand, RETRY_WITHOUT_STORE),
            WithoutStore::LimitLocally => {
                self.admit_locally(&demand, &limits).decided().await.map(Option::unwrap_or_default)
            }
        }
    }
}
