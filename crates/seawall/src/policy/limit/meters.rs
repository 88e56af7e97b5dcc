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
    store::{Balance, Operation},
    util::{
        sync::{AtomicU64, Mutex},
        time::Epoch,
    },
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
    table: MeterTable,
}

#[derive(Debug)]
enum MeterTable {
    /// Buckets that all have one quota need only the time when each is full, and no lock.
    Buckets(KeyTable<AtomicU64>),
    Any(KeyTable<Mutex<Meter>>),
}

impl Meters {
    /// `can_differ` says whether a key may come to have a quota of another shape, or another than its neighbours.
    pub(super) fn new(quota: Quota, can_differ: bool, max_keys: usize) -> Self {
        let table = match quota.shape {
            Shape::TokenBucket | Shape::LeakyBucket if !can_differ => {
                MeterTable::Buckets(KeyTable::new(AtomicU64::new(0), max_keys))
            }
            _ => MeterTable::Any(KeyTable::new(Mutex::new(Meter::new(quota)), max_keys)),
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

    /// As [`Meter::adjust`].
    pub(super) fn adjust(&self, demand: &Demand, operation: Operation, now: Instant) {
        // A key that has no room would otherwise reset the meter that all such keys share.
        if operation != Operation::Reset || self.has(demand.key) {
            self.modify(demand, now, |meter, now| meter.adjust(operation, demand.cost, now));
        }
    }

    /// As [`Meter::mirror`].
    pub(super) fn mirror(&self, demand: &Demand, balance: Balance, sent: Instant) {
        self.modify(demand, sent, |meter, sent| meter.mirror(demand.cost.get(), balance, sent));
    }

    /// Notes a key's plan, for a call that is charged nothing.
    pub(super) fn note_plan(&self, demand: &Demand, now: Instant) {
        self.modify(demand, now, |_, _| {});
    }

    pub(super) fn resize(&self, max_keys: usize) {
        match &self.table {
            MeterTable::Buckets(table) => table.resize(max_keys),
            MeterTable::Any(table) => table.resize(max_keys),
        }
    }

    pub(super) fn can_hold(&self, shape: Shape) -> bool {
        matches!(self.table, MeterTable::Any(_)) || !shape.is_fixed_window()
    }

    /// As [`Meter::wait`].
    pub(super) fn wait(&self, demand: &Demand, ahead: u64, now: Instant) -> Duration {
        self.read(demand.key, demand.quota, now, |meter, now| {
            meter.read_under(&demand.quota, now, |meter| meter.wait(ahead, demand.cost, now))
        })
    }

    /// As [`Meter::allowance`], under this quota.
    pub(super) fn allowance(
        &self,
        key: Option<KeyId>,
        quota: Quota,
        now: Instant,
    ) -> (u32, Duration) {
        self.read(key, quota, now, |meter, now| {
            meter.read_under(&quota, now, |meter| meter.allowance(now))
        })
    }

    /// The quota of the key's latest call, or the usual one if the key is not known.
    pub(super) fn last_quota(&self, key: Option<KeyId>, usual: Quota) -> Quota {
        self.read(key, usual, Instant::now(), |meter, _| meter.quota)
    }

    /// As [`Meter::known_debt`] and [`Meter::known_age`].
    pub(super) fn known_debt(&self, demand: &Demand, now: Instant) -> (Duration, Duration) {
        self.read(demand.key, demand.quota, now, |meter, now| {
            meter.read_under(&demand.quota, now, |it| (it.known_debt(now), it.known_age(now)))
        })
    }

    pub(super) fn keys_in_debt(&self) -> Vec<Option<KeyId>> {
        let now = self.epoch.nanos_at(Instant::now());
        match &self.table {
            MeterTable::Buckets(table) => table.keys_where(|bucket| bucket.load(Relaxed) > now),
            MeterTable::Any(table) => {
                table.keys_where(|meter| !meter.lock().known_debt(now).is_zero())
            }
        }
    }

    pub(super) fn keys(&self, quota: Quota) -> usize {
        let now = self.epoch.nanos_at(Instant::now());
        match &self.table {
            MeterTable::Buckets(table) => {
                table.len(|bucket| Meter::bucket(quota, bucket.load(Relaxed)).claim(now))
            }
            MeterTable::Any(table) => table.len(|meter| meter.lock().claim(now)),
        }
    }

    /// Carries what has been spent over to a new quota, up to all that it has. Gives the keys
    /// that this concerned.
    pub(super) fn convert(&self, from: &Quota, to: &Quota) -> Vec<Option<KeyId>> {
        let now = self.epoch.nanos_at(Instant::now());
        let convert = |full_at: u64| Some(now + to.take_over(full_at.checked_sub(now)?, from));
        match &self.table {
            MeterTable::Buckets(table) => {
                table.keys_where(|bucket| bucket.fetch_update(Relaxed, Relaxed, convert).is_ok())
            }
            MeterTable::Any(table) => table.keys_where(|meter| {
                let mut meter = meter.lock();
                let is_concerned = meter.quota == *from;
                if is_concerned {
                    meter.retune(to, now);
                }
                is_concerned
            }),
        }
    }

    fn has(&self, key: Option<KeyId>) -> bool {
        match &self.table {
            MeterTable::Buckets(table) => table.peek(key, |_| ()).is_some(),
            MeterTable::Any(table) => table.peek(key, |_| ()).is_some(),
        }
    }

    fn modify(&self, demand: &Demand, now: Instant, modify: impl Fn(&mut Meter, u64)) {
        let at = self.epoch.nanos_at(now);
        let modified = |full_at| {
            let mut meter = Meter::bucket(demand.quota, full_at);
            modify(&mut meter, at);
            Some(meter.full_at())
        };
        let in_bucket = |bucket: &AtomicU64| _ = bucket.fetch_update(Relaxed, Relaxed, modified);
        self.change(demand, now, in_bucket, |meter| modify(meter, at));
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
            MeterTable::Buckets(table) => {
                let claim =
                    |bucket: &AtomicU64| Meter::bucket(*quota, bucket.load(Relaxed)).claim(time());
                table.with(*key, || now, claim, AtomicU64::default, in_bucket)
            }
            MeterTable::Any(table) => {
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
            MeterTable::Buckets(table) => {
                table.peek(key, |bucket| read(&mut Meter::bucket(quota, bucket.load(Relaxed)), now))
            }
            MeterTable::Any(table) => table.peek(key, |meter| read(&mut meter.lock(), now)),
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
