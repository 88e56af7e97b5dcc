//! The keys that this instance has charged in a shared store.
//!
//! A store learns of a new quota from a key's next call. An idle key would meanwhile refill, and
//! be forgotten, at the old rate. So each instance makes a call of no cost for the keys it knows.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::JoinSet, time::Instant};

use crate::{
    key::{Claim, Digest, KeyId, KeyTable},
    store::{Charge, LimitStore},
    time::nanos,
};

/// How many calls to the store a change of quota has under way at once.
const LANES: usize = 16;

#[derive(Debug)]
pub(super) struct Debtors {
    table: KeyTable<Mutex<Option<Debtor>>>,
    /// That of the calls, since a change may come from any thread.
    runtime: OnceLock<Handle>,
    telling: Mutex<JoinSet<()>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Debtor {
    pub(super) name_in_store: Option<Digest>,
    /// When the store will have forgotten it, at the latest.
    pub(super) until: Instant,
}

impl Debtors {
    pub(super) fn new(max_keys: usize) -> Self {
        let table = KeyTable::new(Mutex::new(None), max_keys);
        Self { table, runtime: OnceLock::new(), telling: Mutex::default() }
    }

    /// `None` is a key that no change concerns.
    pub(super) fn note(&self, key: Option<KeyId>, debtor: Option<Debtor>, now: Instant) {
        self.runtime.get_or_init(Handle::current);
        let claim = |debtor: &Mutex<Option<Debtor>>| match *debtor.lock() {
            Some(Debtor { until, .. }) if until > now => Claim::Weak { rank: nanos(until - now) },
            _ => Claim::Lapsed,
        };
        self.table.with(key, || now, claim, Mutex::default, |slot| *slot.lock() = debtor);
    }

    /// Sends `charge` for each key in the background, in place of any earlier one.
    pub(super) fn tell(&self, store: &Arc<dyn LimitStore>, limiter: &Arc<str>, charge: Charge) {
        let Some(runtime) = self.runtime.get() else { return };
        let (now, mut debtors) = (Instant::now(), Vec::new());
        self.table.visit(None, |slot| {
            if let Some(debtor) = slot.lock().as_mut().filter(|debtor| debtor.until > now) {
                debtors.push(*debtor);
                debtor.until = debtor.until.max(now + charge.longest_debt());
            }
        });
        debtors.sort_unstable_by_key(|debtor| debtor.until);

        let (soonest_first, mut lanes) =
            (Arc::new(Mutex::new(debtors.into_iter())), JoinSet::new());
        for _ in 0..LANES {
            let (store, limiter, debtors) = (store.clone(), limiter.clone(), soonest_first.clone());
            let next = move || debtors.lock().next();
            let lane = async move {
                while let Some(debtor) = next()
                    && store.charge(&limiter, debtor.name_in_store, charge).await.is_ok()
                {
                }
            };
            lanes.spawn_on(lane, runtime);
        }
        *self.telling.lock() = lanes;
    }
}
