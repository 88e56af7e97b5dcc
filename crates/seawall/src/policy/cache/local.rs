//! The in-process tier, bounded in bytes.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;
use quick_cache::{
    DefaultHashBuilder, OptionsBuilder, Weighter,
    sync::{Cache, DefaultLifecycle},
};

use super::{entry::Entry, generations::Generations, settings::Settings};
use crate::policy::share::{Kind, VariantKey};

/// An entry must fit in one shard, so shards are kept large.
const MIN_SHARD_SIZE: u64 = 16 << 20;
const MAX_SHARDS: u64 = 64;
/// Sizes the memory of evicted keys, by which the policy tells a scan from real use.
const TYPICAL_ENTRY: u64 = 1024;
/// The store's links and index for one entry, and the allocator's headers.
const BOOKKEEPING: usize = 96;

type Segment<K, V> = Cache<VariantKey<K>, (Arc<Entry<V>>, u64), Recorded>;

#[derive(Clone)]
struct Recorded;

impl<K, T> Weighter<K, (T, u64)> for Recorded {
    fn weight(&self, _key: &K, (_, weight): &(T, u64)) -> u64 {
        *weight
    }
}

pub(super) struct Local<K, V> {
    found: Segment<K, V>,
    /// Everything that junk keys can put in a cache, so that they evict only each other. Many caches
    /// never have any, and so spare each miss a second lookup.
    negative: OnceLock<Segment<K, V>>,
    negative_size: u64,
    /// The hot keys, which are neither evicted nor counted. Most caches have none, and so take no lock.
    pinned: OnceLock<RwLock<Pins<K, V>>>,
}

type Pins<K, V> = HashMap<VariantKey<K>, Pin<V>>;

struct Pin<V> {
    holders: usize,
    entry: Option<Arc<Entry<V>>>,
}

impl<K: Hash + Eq + Clone, V> Local<K, V> {
    pub(super) fn new(settings: &Settings) -> Self {
        let negative_size = (settings.max_size.0 as f64 * settings.negative_share) as u64;
        let found = settings.max_size.0.saturating_sub(negative_size);
        Self {
            found: tier(found),
            negative: OnceLock::new(),
            negative_size,
            pinned: OnceLock::new(),
        }
    }

    /// The slot's entry, however old, unless it has been invalidated.
    #[inline]
    pub(super) fn get(&self, slot: &VariantKey<K>) -> Option<Arc<Entry<V>>> {
        let from = |tier: &Segment<K, V>| {
            tier.get(slot).map(|(entry, _)| entry).filter(|entry| entry.generations.are_valid())
        };
        from(&self.found).or_else(|| from(self.negative.get()?)).or_else(|| self.pinned(slot))
    }

    /// Returns whether the entry is small enough to be kept. `heap` is what key and value own.
    pub(super) fn insert(&self, slot: &VariantKey<K>, entry: &Arc<Entry<V>>, heap: usize) -> bool {
        if entry.generations.are_valid() {
            let (tier, other) = match entry.kind {
                Kind::Found => (&self.found, self.negative.get()),
                Kind::NotFound | Kind::Unshareable => {
                    (self.negative.get_or_init(|| tier(self.negative_size)), Some(&self.found))
                }
            };
            let fixed = size_of::<VariantKey<K>>() + size_of::<Entry<V>>() + BOOKKEEPING;
            let weight = heap
                .saturating_add(fixed + entry.generations.count() * Generations::GENERATION_SIZE)
                as u64;
            tier.insert(slot.clone(), (entry.clone(), weight));
            other.and_then(|other| other.remove(slot));
            self.repin(slot, Some(entry));
            let secondary = slot.variant.filter(|_| slot.is_secondary);
            if let Some(oldest) = secondary.and_then(|new| entry.generations.admit_variant(new)) {
                self.remove(&VariantKey { variant: Some(oldest), ..slot.clone() });
            }
            return weight <= tier.shard_capacity();
        }
        true
    }

    pub(super) fn remove(&self, slot: &VariantKey<K>) {
        self.segments().for_each(|segment| _ = segment.remove(slot));
        self.repin(slot, None);
    }

    pub(super) fn clear(&self) {
        self.segments().for_each(Segment::clear);
    }

    fn segments(&self) -> impl Iterator<Item = &Segment<K, V>> {
        [&self.found].into_iter().chain(self.negative.get())
    }

    /// The number of entries, and their weight.
    pub(super) fn size(&self) -> (usize, u64) {
        (self.segments().map(Segment::len).sum(), self.segments().map(Segment::weight).sum())
    }

    pub(super) fn pinned(&self, slot: &VariantKey<K>) -> Option<Arc<Entry<V>>> {
        let entry = self.pinned.get()?.read().get(slot)?.entry.clone();
        entry.filter(|entry| entry.generations.are_valid() && !entry.is_only_a_basis())
    }

    pub(super) fn pin(&self, slot: &VariantKey<K>) {
        let entry = self.get(slot);
        self.pins().write().entry(slot.clone()).or_insert(Pin { holders: 0, entry }).holders += 1;
    }

    fn pins(&self) -> &RwLock<Pins<K, V>> {
        self.pinned.get_or_init(RwLock::default)
    }

    fn repin(&self, slot: &VariantKey<K>, entry: Option<&Arc<Entry<V>>>) {
        if let Some(pins) = self.pinned.get().filter(|pins| pins.read().contains_key(slot))
            && let Some(pin) = pins.write().get_mut(slot)
        {
            pin.entry = entry.cloned();
        }
    }

    pub(super) fn unpin(&self, slot: &VariantKey<K>) {
        let mut pinned = self.pins().write();
        match pinned.get_mut(slot) {
            Some(pin) if pin.holders > 1 => pin.holders -= 1,
            _ => drop(pinned.remove(slot)),
        }
    }
}

fn tier<K: Hash + Eq, V>(size: u64) -> Segment<K, V> {
    let shards = 1 << (size / MIN_SHARD_SIZE).clamp(1, MAX_SHARDS).ilog2();
    let options = OptionsBuilder::new()
        .shards(shards)
        .weight_capacity(size)
        .estimated_items_capacity((size / TYPICAL_ENTRY).clamp(1, 1 << 24) as usize)
        .build()
        .expect("every required option is set");
    Cache::with_options(
        options,
        Recorded,
        DefaultHashBuilder::default(),
        DefaultLifecycle::default(),
    )
}
