//! Every key's meter.

use std::{num::NonZeroU32, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::Instant;

use super::{
    gcra,
    meter::Meter,
    quota::{Quota, Shape},
};
use crate::{
    key::{KeyId, KeyTable},
    store::Charged,
    sync::{AtomicU64, Mutex},
    time::{Epoch, arrival, nanos},
};

/// One call's claim on a limiter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub(super) key: Option<KeyId>,
    pub(super) quota: Quota,
    pub(super) cost: NonZeroU32,
}

#[derive(Debug)]
pub(super) struct Meters {
    epoch: Epoch,
    table: Table,
}

#[derive(Debug)]
enum Table {
    /// Buckets that all have one quota need only the time when each is full, and no lock.
    Buckets(KeyTable<AtomicU64>),
    Any(KeyTable<Mutex<Meter>>),
}

impl Meters {
    pub(super) fn new(quota: Quota, has_plans: bool, max_keys: usize) -> Self {
        let table = match quota.shape {
            Shape::TokenBucket | Shape::LeakyBucket if !has_plans => {
                Table::Buckets(KeyTable::new(AtomicU64::new(0), max_keys))
            }
            _ => Table::Any(KeyTable::new(Mutex::new(Meter::new(quota)), max_keys)),
        };
        Self { epoch: Epoch::now(), table }
    }

    /// Charges a call as of `at`, or says how long after that it must wait.
    pub(super) fn charge(
        &self,
        demand: &Demand,
        at: Instant,
        now: Instant,
    ) -> Result<(), Duration> {
        let at = self.epoch.nanos_at(at);
        let in_bucket = |bucket: &_| charge_bucket(bucket, &demand.quota, demand.cost, at);
        self.change(demand, now, in_bucket, |meter| meter.charge(demand.cost, at))
    }

    /// Charges a call now, if its meter is a lock-free bucket that has the tokens.
    #[inline]
    pub(super) fn take(&self, key: Option<KeyId>, quota: &Quota, cost: NonZeroU32) -> bool {
        let Table::Buckets(table) = &self.table else { return false };
        match key {
            None => charge_bucket(table.shared(), quota, cost, self.epoch.nanos_at(arrival())),
            Some(_) => {
                let now = arrival();
                self.charge(&Demand { key, quota: *quota, cost }, now, now)
            }
        }
        .is_ok()
    }

    pub(super) fn learn(&self, demand: &Demand, charged: Charged, admitted: bool, sent: Instant) {
        let at = self.epoch.nanos_at(sent);
        let in_bucket =
            |bucket: &AtomicU64| _ = bucket.fetch_max(at + nanos(charged.debt), Relaxed);
        self.change(demand, sent, in_bucket, |meter| {
            meter.learn(demand.cost, charged, admitted, at)
        });
    }

    /// As [`Meter::wait`].
    pub(super) fn wait(&self, demand: &Demand, ahead: u64, now: Instant) -> Duration {
        self.read(demand.key, demand.quota, now, |meter, now| {
            meter.follow(&demand.quota, now);
            meter.wait(ahead, demand.cost, now)
        })
    }

    /// As [`Meter::standing`], under the quota that the key last had.
    pub(super) fn standing(
        &self,
        key: Option<KeyId>,
        usual: Quota,
        now: Instant,
    ) -> (u32, Duration) {
        self.read(key, usual, now, |meter, now| meter.standing(now))
    }

    pub(super) fn keys(&self, quota: Quota) -> usize {
        let now = self.epoch.nanos_at(Instant::now());
        match &self.table {
            Table::Buckets(table) => {
                table.len(|bucket| Meter::bucket(quota, bucket.load(Relaxed)).claim(now))
            }
            Table::Any(table) => table.len(|meter| meter.lock().claim(now)),
        }
    }

    /// Carries what has been spent over to a new quota, up to all that it has. Gives the keys
    /// that this concerned.
    pub(super) fn convert(&self, from: &Quota, to: &Quota) -> Vec<Option<KeyId>> {
        let now = self.epoch.nanos_at(Instant::now());
        let convert = |full_at: u64| Some(now + to.take_over(full_at.checked_sub(now)?, from));
        match &self.table {
            Table::Buckets(table) => {
                table.keys_where(|bucket| bucket.fetch_update(Relaxed, Relaxed, convert).is_ok())
            }
            Table::Any(table) => table.keys_where(|meter| {
                let mut meter = meter.lock();
                let is_concerned = meter.quota == *from;
                if is_concerned {
                    meter.retune(to, now);
                }
                is_concerned
            }),
        }
    }

    #[inline]
    fn change<T>(
        &self,
        Demand { key, quota, .. }: &Demand,
        now: Instant,
        in_bucket: impl FnOnce(&AtomicU64) -> T,
        in_meter: impl FnOnce(&mut Meter) -> T,
    ) -> T {
        let time = || self.epoch.nanos_at(now);
        match &self.table {
            Table::Buckets(table) => {
                let claim =
                    |bucket: &AtomicU64| Meter::bucket(*quota, bucket.load(Relaxed)).claim(time());
                table.with(*key, || now, claim, AtomicU64::default, in_bucket)
            }
            Table::Any(table) => {
                let (claim, create) = (
                    |meter: &Mutex<Meter>| meter.lock().claim(time()),
                    || Mutex::new(Meter::new(*quota)),
                );
                table.with(
                    *key,
                    || now,
                    claim,
                    create,
                    |meter| {
                        let mut meter = meter.lock();
                        meter.follow(quota, time());
                        in_meter(&mut meter)
                    },
                )
            }
        }
    }

    fn read<T>(
        &self,
        key: Option<KeyId>,
        quota: Quota,
        now: Instant,
        read: impl Fn(&mut Meter, u64) -> T,
    ) -> T {
        let now = self.epoch.nanos_at(now);
        let found = match &self.table {
            Table::Buckets(table) => {
                table.peek(key, |bucket| read(&mut Meter::bucket(quota, bucket.load(Relaxed)), now))
            }
            Table::Any(table) => table.peek(key, |meter| read(&mut meter.lock(), now)),
        };
        found.unwrap_or_else(|| read(&mut Meter::new(quota), now))
    }
}

#[inline]
fn charge_bucket(
    bucket: &AtomicU64,
    quota: &Quota,
    cost: NonZeroU32,
    at: u64,
) -> Result<(), Duration> {
    let mut full_at = bucket.load(Relaxed);
    loop {
        let debt = gcra::charge(quota, full_at.saturating_sub(at), cost)?;
        match bucket.compare_exchange_weak(full_at, at + debt, Relaxed, Relaxed) {
            Ok(_) => return Ok(()),
            Err(changed) => full_at = changed,
        }
    }
}
