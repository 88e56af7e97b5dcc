//! State per key, capped in number and cleared out as it is used.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::KeyId;
use crate::util::sync::Mutex;

const KEYS_PER_SHARD: usize = 1024;
const MAX_SHARDS: usize = 64;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// How much it would cost to forget a key's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Nothing: new state would be the same.
    Lapsed,
    /// A little. When the table is full, the lowest ranks go first.
    Weak { rank: u64 },
    /// Too much: it is in use, or is holding a caller back.
    Firm,
}

/// A sharded map with no task of its own: callers sweep it, at a constant cost each on average.
#[derive(Debug)]
pub(crate) struct KeyTable<V> {
    /// Serves calls without a key, and new keys while every place is firmly claimed.
    shared: V,
    shards: Box<[Mutex<Shard<V>>]>,
}

#[derive(Debug)]
struct Shard<V> {
    states: HashMap<KeyId, V, foldhash::fast::FixedState>,
    capacity: usize,
    new_keys_until_sweep: usize,
    next_sweep: Instant,
}

impl<V> KeyTable<V> {
    pub(crate) fn new(shared: V, max_keys: usize) -> Self {
        let count = 1 << (max_keys / KEYS_PER_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let next_sweep = Instant::now() + SWEEP_EVERY;
        let shard = || Shard {
            states: HashMap::default(),
            capacity: max_keys / count,
            new_keys_until_sweep: 0,
            next_sweep,
        };
        let shards = (0..count).map(|_| Mutex::new(shard())).collect();
        Self { shared, shards }
    }

    /// Keys that no longer fit are forgotten at the next sweep, as far as their claims allow. The shards
    /// stay, and small ones would fill unevenly, so a much lower cap is met only roughly.
    pub(crate) fn resize(&self, max_keys: usize) {
        let capacity = (max_keys / self.shards.len()).max(max_keys.min(KEYS_PER_SHARD));
        self.shards.iter().for_each(|shard| shard.lock().capacity = capacity);
    }

    /// Runs `action` on the key's state, making it if need be.
    #[inline]
    pub(crate) fn with<T>(
        &self,
        key: Option<KeyId>,
        now: impl FnOnce() -> Instant,
        claim: impl Fn(&V) -> Claim,
        create: impl FnOnce() -> V,
        action: impl FnOnce(&V) -> T,
    ) -> T {
        match key {
            Some(key) => self.with_key(key, now(), claim, create, action),
            None => action(&self.shared),
        }
    }

    fn with_key<T>(
        &self,
        key: KeyId,
        now: Instant,
        claim: impl Fn(&V) -> Claim,
        create: impl FnOnce() -> V,
        action: impl FnOnce(&V) -> T,
    ) -> T {
        let mut shard = self.shard(key).lock();
        if now >= shard.next_sweep {
            shard.sweep(now, &claim);
        }
        if let Some(state) = shard.states.get(&key) {
            return action(state);
        }
        match shard.new_keys_until_sweep.checked_sub(1) {
            Some(left) => shard.new_keys_until_sweep = left,
            None => shard.sweep(now, &claim),
        }
        if shard.states.len() < shard.capacity {
            action(shard.states.entry(key).or_insert_with(create))
        } else {
            action(&self.shared)
        }
    }

    /// Reads the key's state, if it has any.
    pub(crate) fn peek<T>(&self, key: Option<KeyId>, read: impl FnOnce(&V) -> T) -> Option<T> {
        match key {
            Some(key) => self.shard(key).lock().states.get(&key).map(read),
            None => Some(read(&self.shared)),
        }
    }

    /// Visits the state of one key if it has any, or with `None` all state.
    pub(crate) fn visit(&self, key: Option<KeyId>, mut visit: impl FnMut(&V)) {
        if key.is_some() {
            return self.peek(key, visit).unwrap_or_default();
        }
        visit(&self.shared);
        for shard in &self.shards {
            shard.lock().states.values().for_each(&mut visit);
        }
    }

    /// Visits all state, and gives the keys of those for which `visit` is true.
    pub(crate) fn keys_where(&self, visit: impl Fn(&V) -> bool) -> Vec<Option<KeyId>> {
        let mut keys = Vec::from_iter(visit(&self.shared).then_some(None));
        for shard in &self.shards {
            let states = &shard.lock().states;
            keys.extend(states.iter().filter(|(_, state)| visit(state)).map(|(key, _)| Some(*key)));
        }
        keys
    }

    /// The number of keys whose state has not lapsed.
    pub(crate) fn len(&self, claim: impl Fn(&V) -> Claim) -> usize {
        let live = |shard: &Mutex<Shard<V>>| {
            shard.lock().states.values().filter(|state| claim(state) != Claim::Lapsed).count()
        };
        self.shards.iter().map(live).sum()
    }

    #[inline]
    fn shard(&self, key: KeyId) -> &Mutex<Shard<V>> {
        &self.shards[key.shard() & (self.shards.len() - 1)]
    }
}

impl<V> Shard<V> {
    #[cold]
    fn sweep(&mut self, now: Instant, claim: impl Fn(&V) -> Claim) {
        let capacity = self.capacity;
        self.states.retain(|_, state| claim(state) != Claim::Lapsed);
        // Room is made in batches, or a full shard would be scanned for every new key.
        let batch = capacity.div_ceil(8);
        self.evict((self.states.len() + batch).saturating_sub(capacity), claim);

        let len = self.states.len();
        self.states.shrink_to(len.max(32) * 2);
        let until_doubled_or_full = len.max(32).min(capacity.saturating_sub(len));
        self.new_keys_until_sweep = until_doubled_or_full.max(batch.min(len)).saturating_sub(1);
        self.next_sweep = now + SWEEP_EVERY;
    }

    fn evict(&mut self, count: usize, claim: impl Fn(&V) -> Claim) {
        if count == 0 {
            return;
        }
        let ranked = |(key, state): (&KeyId, &V)| match claim(state) {
            Claim::Weak { rank } => Some((rank, *key)),
            Claim::Lapsed | Claim::Firm => None,
        };
        let mut weak: Vec<_> = self.states.iter().filter_map(ranked).collect();
        if weak.len() > count {
            weak.select_nth_unstable_by_key(count, |(rank, _)| *rank);
        }
        for (_, key) in weak.iter().take(count) {
            self.states.remove(key);
        }
    }
}

impl Claim {
    pub(crate) fn while_used<V>(state: &Arc<V>) -> Self {
        if Arc::strong_count(state) > 1 { Self::Firm } else { Self::Lapsed }
    }
}
