//! A limit whose buckets are in a shared store.
//!
//! The local buckets mirror what the store last said. So a key that has just been refused needs no
//! round trip. And if the store is lost, limiting goes on from where the fleet stood.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::{task::JoinHandle, time::Instant};

use super::{
    Buckets,
    buckets::{RateLimits, longest_wait},
    meter::Meter,
    meters::Demand,
    quota::{Quota, Shape},
    shared_key::SharedKey,
    window::Window,
};
use crate::{
    key::KeyId,
    store::{Balance, BucketUpdate, Charge, Event, Listener, Operation, StoreError, Target},
    util::time::nanos,
};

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

/// A change to a bucket that may still be on its way to the store. It goes on if this is dropped.
#[derive(Debug)]
pub(super) struct Adjustment(Option<JoinHandle<Result<(), StoreError>>>);

impl Adjustment {
    pub(super) async fn confirmed(self) -> Result<(), StoreError> {
        let Some(task) = self.0 else { return Ok(()) };
        task.await.map_err(StoreError::new)?
    }
}

/// As [`Meter::allowance`], as of the turn that a store has given a call.
pub(super) fn allowance(quota: Quota, balance: Balance) -> (u32, Duration) {
    let turn = nanos(balance.wait);
    if quota.shape.is_fixed_window() {
        let window =
            Window { expires: u64::MAX, ..Window::mirrored(&quota, balance, 0) }.at(&quota, turn);
        let left = u64::from(quota.count).saturating_sub(window.spent) as u32;
        return (left, Duration::from_nanos(window.end.saturating_sub(turn)));
    }
    let (left, until_more) = Meter::bucket(quota, nanos(balance.debt)).allowance(turn);
    if quota.shape != Shape::SlidingWindow {
        return (left, until_more);
    }
    // A window's oldest token stands in the debt for the share of the window that it has left.
    (left, until_more.saturating_mul(quota.count).min(quota.period))
}

impl Buckets {
    /// Changes what a key has spent, here and in the store.
    pub(super) fn adjust(self: &Arc<Self>, demand: Demand, operation: Operation) -> Adjustment {
        let (store, now) = (self.settings.store.clone(), Instant::now());
        let Some((store, runtime)) =
            store.and_then(|store| Some((store, self.conversion.runtime()?)))
        else {
            return self.adjust_here(demand, operation);
        };
        let (this, shared) = (self.clone(), self.shared_keys.get(demand.key, now));
        let mut state = shared.state.lock();
        state.doubt_mirror(now);
        if operation == Operation::Reset {
            state.drop_lease(now);
        }
        let under_way = state.settlement.start();
        drop(state);
        Adjustment(Some(runtime.spawn(async move {
            let (_under_way, limits, sent) = (under_way, this.limits(), Instant::now());
            // Tokens that were taken before a change of rate are given back under the new one.
            let quota = if this.settings.has_plans { demand.quota } else { limits.quota };
            let demand = Demand { quota, ..demand };
            let operation = match operation {
                Operation::Refund { age } => Operation::Refund { age: age + (sent - now) },
                other => other,
            };
            let update = this.update_for(&demand, &limits, operation, Duration::ZERO);
            let balances = store.send(&[update]).await;
            // The mirror changes only now, or a call in between would have the store count it twice.
            match &balances {
                Ok(balances) if quota.shape != Shape::SlidingWindow => {
                    this.mirror(&shared, demand, &limits, balances[0], sent);
                }
                _ => this.meters.adjust(&demand, operation, sent),
            }
            balances.map(drop)
        })))
    }

    pub(super) fn adjust_here(&self, demand: Demand, operation: Operation) -> Adjustment {
        self.meters.adjust(&demand, operation, Instant::now());
        Adjustment(None)
    }

    /// Asks the store how many tokens a key has.
    pub(super) async fn available(
        &self,
        key: Option<KeyId>,
        quota: Quota,
    ) -> Result<u32, StoreError> {
        let (Some(store), now) = (&self.settings.store, Instant::now()) else {
            return Ok(self.meters.allowance(key, quota, Instant::now()).0);
        };
        let shared = self.shared_keys.get(key, now);
        shared.settled().await;
        let (limits, sent) = (self.limits(), Instant::now());
        let balance = store.send(&[self.free_update(key, quota, &limits)]).await?[0];
        if quota.shape != Shape::SlidingWindow {
            self.mirror(
                &shared,
                Demand { key, quota, cost: NonZeroU32::MIN },
                &limits,
                balance,
                sent,
            );
        }
        let left = allowance(quota, Balance { wait: Duration::ZERO, ..balance }).0;
        Ok(left + shared.state.lock().leased(&quota, Instant::now()))
    }

    pub(super) fn update_for(
        &self,
        demand: &Demand,
        limits: &RateLimits,
        operation: Operation,
        max_wait: Duration,
    ) -> BucketUpdate {
        // After a change of quota, the mirror's debts are no longer in this call's terms.
        let _unchanging = self.conversion.changing.read();
        let is_current = self.limits().quota == limits.quota;
        let (known_debt, known_age) = match is_current {
            true => self.meters.known_debt(demand, Instant::now()),
            false => Default::default(),
        };
        let mut update = self.bare_update(demand, limits, operation, max_wait);
        update.charge =
            Charge { known_debt, known_age, has_plans: self.settings.has_plans, ..update.charge };
        update
    }

    /// The part of the store that has this key's bucket.
    pub(super) fn shard(&self, demand: &Demand, limits: &RateLimits) -> Option<u64> {
        let update = self.bare_update(demand, limits, Operation::TAKE, Duration::ZERO);
        Some(self.settings.store.as_ref()?.quotas()?.shard(&update))
    }

    /// What tells the store of a quota and of the known debt, and takes nothing.
    fn free_update(&self, key: Option<KeyId>, quota: Quota, limits: &RateLimits) -> BucketUpdate {
        let demand = Demand { key, quota, cost: NonZeroU32::MIN };
        let max_wait = longest_wait(limits.queue, &quota, demand.cost);
        free(self.update_for(&demand, limits, Operation::TAKE, max_wait))
    }

    /// What tells the store that the limit's own quota has replaced another for good.
    fn announcement(&self, key: Option<KeyId>, limits: &RateLimits) -> BucketUpdate {
        let demand = Demand { key, quota: limits.quota, cost: NonZeroU32::MIN };
        let max_wait = longest_wait(limits.queue, &demand.quota, demand.cost);
        free(self.bare_update(&demand, limits, Operation::TAKE, max_wait))
    }

    fn bare_update(
        &self,
        Demand { key, quota, cost }: &Demand,
        limits: &RateLimits,
        operation: Operation,
        max_wait: Duration,
    ) -> BucketUpdate {
        let longest_wait = limits.queue.map_or(Duration::ZERO, |queue| queue.max_wait);
        BucketUpdate {
            limiter: self.settings.name.clone(),
            group: self.settings.stored_with().clone(),
            key: key.map(KeyId::shared_name),
            charge: Charge { longest_wait, ..quota.for_store(*cost, max_wait, false) },
            fixed_window: quota.fixed_window(),
            operation,
        }
    }

    /// Tells the store of a new rate for these keys, in the background.
    pub(super) fn announce(self: &Arc<Self>, keys: Vec<Option<KeyId>>, limits: RateLimits) {
        let (Some(store), this) = (&self.settings.store, Arc::downgrade(self)) else { return };
        self.conversion
            .start(store, keys, move |key| Some(this.upgrade()?.announcement(key, &limits)));
    }

    /// Has the store's losses made good from the mirror, for instances that have not seen a key.
    pub(super) fn watch_store(self: &Arc<Self>) {
        let (Some(store), this) = (&self.settings.store, Arc::downgrade(self)) else { return };
        store.watch_for_loss(
            &self.settings.name,
            Listener(Arc::new(move |event| {
                let Some(this) = this.upgrade() else { return false };
                match event {
                    Event::DataLost => this.restore(),
                    Event::Invalidated(Target::Resource(key)) => {
                        this.forget(Some(KeyId::of_shared(key)))
                    }
                    Event::Invalidated(Target::Everything) => this.forget(None),
                    _ => {}
                }
                true
            })),
        );
    }

    /// Clears the mirror of a bucket that has been reset, or a loss would bring its debt back.
    fn forget(&self, key: Option<KeyId>) {
        let quota = self.meters.last_quota(key, self.limits().quota);
        self.meters.adjust(
            &Demand { key, quota, cost: NonZeroU32::MIN },
            Operation::Reset,
            Instant::now(),
        );
    }

    fn restore(self: &Arc<Self>) {
        let (Some(store), this) = (&self.settings.store, Arc::downgrade(self)) else { return };
        self.conversion.start(store, self.meters.keys_in_debt(), move |key| {
            let this = this.upgrade()?;
            let limits = this.limits();
            Some(this.free_update(key, this.meters.last_quota(key, limits.quota), &limits))
        });
    }

    /// Mirrors what the store said, unless it has since said something else.
    pub(super) fn mirror(
        &self,
        shared: &SharedKey,
        demand: Demand,
        limits: &RateLimits,
        balance: Balance,
        sent: Instant,
    ) {
        let (_unchanging, latest) = (self.conversion.changing.read(), self.limits());
        let mut state = shared.state.lock();
        let is_latest = sent >= state.mirrored;
        state.mirrored = state.mirrored.max(sent);
        if demand.quota != limits.quota || latest.quota == limits.quota {
            if is_latest {
                self.meters.mirror(&demand, balance, sent);
            }
            return;
        }
        let debt = Duration::from_nanos(latest.quota.take_over(nanos(balance.debt), &limits.quota));
        let converted = Balance { wait: Duration::ZERO, debt, ..balance };
        self.meters.mirror(&Demand { quota: latest.quota, ..demand }, converted, sent);
        // The update may have landed after the conversion, and undone it.
        let (store, update) = (self.settings.store.clone(), self.announcement(demand.key, &latest));
        tokio::spawn(async move { store?.send(&[update]).await.ok() });
    }
}

fn free(update: BucketUpdate) -> BucketUpdate {
    BucketUpdate { charge: Charge { cost: 0, ..update.charge }, ..update }
}
