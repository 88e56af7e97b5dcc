//! The state of one cache, and what can be done with it without a caller's request.

use std::{
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    CacheStats, Codec,
    background::Waste,
    entry::{Entry, Freshness},
    expiry::MAX_LATE_WRITES,
    format::Envelope,
    generations::{GenerationId, Generations, Registry},
    local::Local,
    settings::Settings,
    stats::Counters,
    tier::Tier,
};
use crate::{
    key::{Digest, Digester, KeyId, Reach},
    policy::share::{Flights, LoadFailure, Match, Served, Source, VariantKey},
    store::{CacheStore, Change, Event, Listener, Place, Reading, StoreError, Target, Validity},
    util::task::{Alive, KeepAlive},
};

pub(super) type SharedTier<K, V, S> = (Arc<S>, Box<dyn Codec<K, V>>);
type Describe<K, V, T> = Box<dyn Fn(&K, &V) -> T + Send + Sync>;

/// What the user has said of keys and values.
pub(super) struct Traits<K, V> {
    pub(super) heap_size: Describe<K, V, usize>,
    pub(super) is_not_found: fn(&V) -> bool,
    /// Rids a value of spare capacity, where `heap_size` cannot see that.
    pub(super) shrink: fn(V) -> V,
    pub(super) ttl: Option<Describe<K, V, Option<Duration>>>,
    pub(super) tags: Vec<Describe<K, V, Vec<String>>>,
}

impl<K, V> Traits<K, V> {
    pub(super) fn new(heap_size: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        Self {
            heap_size: Box::new(heap_size),
            is_not_found: |_| false,
            shrink: |value| value,
            ttl: None,
            tags: Vec::new(),
        }
    }
}

/// Held by handles and services, but not by the cache's own tasks, which end when it is dropped.
pub(super) struct Owner<K, V> {
    pub(super) engine: Arc<Engine<K, V>>,
    _alive: KeepAlive,
}

pub(super) struct Engine<K, V> {
    pub(super) name: Arc<str>,
    pub(super) settings: ArcSwap<Settings>,
    pub(super) traits: Traits<K, V>,
    pub(super) local: Local<K, V>,
    pub(super) registry: Arc<Registry>,
    pub(super) flights: Flights<FlightKey<K>, LoadResult<V>>,
    pub(super) shared: Option<SharedTier<K, V, Tier>>,
    pub(super) refreshes: Arc<Semaphore>,
    /// For loads whose callers have left, which must not crowd out the refreshes.
    pub(super) abandoned: Arc<Semaphore>,
    pub(super) waste: parking_lot::Mutex<Waste>,
    pub(super) late_writes: Arc<Semaphore>,
    pub(super) counters: Counters,
    pub(super) owner: Alive,
}

/// The generation keeps callers that come after an invalidation out of a flight from before it.
pub(super) type FlightKey<K> = (VariantKey<K>, GenerationId);

/// How a flight ended.
pub(super) enum LoadResult<V> {
    /// From the origin. It is `fenced` if the shared store says that it is outdated.
    Loaded {
        entry: Arc<Entry<V>>,
        fenced: bool,
    },
    /// From the shared tier.
    Read(Arc<Entry<V>>),
    FailedWith(Arc<V>),
    Failed(LoadFailure),
    /// A layer turned the leader away, and may not do so to others.
    Refused,
}

impl<V> Clone for LoadResult<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Loaded { entry, fenced } => {
                Self::Loaded { entry: entry.clone(), fenced: *fenced }
            }
            Self::Read(entry) => Self::Read(entry.clone()),
            Self::FailedWith(value) => Self::FailedWith(value.clone()),
            Self::Failed(failure) => Self::Failed(failure.clone()),
            Self::Refused => Self::Refused,
        }
    }
}

/// What an entry means for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Serve { source: Source, refresh: bool },
    Follow(Digest),
    Load,
    LoadAlone,
}

impl<K, V> Engine<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub(super) fn start(
        name: Arc<str>,
        settings: Settings,
        traits: Traits<K, V>,
        shared: Option<SharedTier<K, V, dyn CacheStore>>,
    ) -> Arc<Owner<K, V>> {
        let (alive, owner) = Alive::new();
        let tier = |store| Tier::new(name.clone(), store, &settings, owner.clone());
        let engine = Arc::new(Self {
            shared: shared.map(|(store, codec)| (tier(store), codec)),
            local: Local::new(&settings),
            registry: Registry::new(),
            flights: Flights::new(settings.waiting()),
            refreshes: Arc::new(Semaphore::new(settings.max_refreshes as usize)),
            abandoned: Arc::new(Semaphore::new(settings.max_refreshes as usize)),
            waste: Default::default(),
            late_writes: Arc::new(Semaphore::new(MAX_LATE_WRITES)),
            counters: Counters::new(&name),
            name,
            settings: ArcSwap::from_pointee(settings),
            traits,
            owner,
        });
        if let Some((tier, _)) = &engine.shared {
            engine.registry.stop_hearing(Instant::now());
            tier.store.subscribe(&engine.name, listener(Arc::downgrade(&engine)));
        }
        Arc::new(Owner { engine, _alive: alive })
    }

    /// The entry that answers a request on the spot, if nothing else needs doing. It counts the lookup.
    #[inline]
    pub(super) fn hit(
        &self,
        slot: &mut VariantKey<K>,
        matching: impl Fn(&V) -> Match,
    ) -> Option<(Arc<Entry<V>>, Served)> {
        let now = Instant::now();
        let (Use::Serve { source, refresh: false }, Some(entry)) =
            self.find(slot, matching, || now)
        else {
            return None;
        };
        self.counters.served(source, &self.counters.hits);
        let served = entry.served(source, now);
        Some((entry, served))
    }

    /// Follows entries to the one that this request may be given, or to the slot that it lacks.
    #[inline]
    pub(super) fn find(
        &self,
        slot: &mut VariantKey<K>,
        matching: impl Fn(&V) -> Match,
        now: impl Fn() -> Instant,
    ) -> (Use, Option<Arc<Entry<V>>>) {
        for _ in 0..VariantKey::<K>::MAX_HOPS {
            let Some(entry) = self.local.get(slot) else { return (Use::Load, None) };
            match self.use_of(slot, &entry, matching(&entry.value), now()) {
                Use::Follow(direction) => slot.follow(direction),
                found => return (found, Some(entry)),
            }
        }
        (Use::LoadAlone, None)
    }

    #[inline]
    pub(super) fn use_of(
        &self,
        slot: &VariantKey<K>,
        entry: &Entry<V>,
        matching: Match,
        now: Instant,
    ) -> Use {
        let refreshing = |source| Use::Serve { source, refresh: entry.reloads.refresh_is_due(now) };
        match (matching, entry.freshness(now)) {
            (Match::Yes, Freshness::Fresh) => Use::Serve { source: Source::Fresh, refresh: false },
            (Match::Yes, Freshness::Ageing) => refreshing(Source::Fresh),
            (Match::Yes, _) if !entry.is_in_doubt(now) && self.local.pinned(slot).is_some() => {
                Use::Serve { source: Source::Stale, refresh: false }
            }
            (Match::Yes, Freshness::Revalidating) => refreshing(Source::Stale),
            (Match::Yes, Freshness::OnError) if entry.reloads.are_paused(now) => {
                Use::Serve { source: Source::Stale, refresh: false }
            }
            (Match::Yes, _) if entry.is_single_use() || entry.reloads.are_unshareable(now) => {
                Use::LoadAlone
            }
            (Match::Elsewhere(direction), _) => Use::Follow(direction),
            (Match::Alone, Freshness::Fresh) => Use::LoadAlone,
            (Match::Yes | Match::Alone, _) => Use::Load,
        }
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub(super) fn resource(&self, key: &K) -> Digest {
        match self.shared.as_ref().and_then(|(_, codec)| codec.key(key)) {
            Some(bytes) => Digester::of_key().field(bytes).digest(),
            None => KeyId::of(key).digest(),
        }
    }

    pub(super) fn tag(&self, tag: &str) -> Digest {
        let reach = if self.shared.is_some() { Reach::Fleet } else { Reach::Process };
        reach.digest("tag", |field| field(tag.as_bytes()))
    }

    pub(super) fn generations(&self, key: &K) -> Generations {
        self.registry.generations(self.resource(key))
    }

    pub(super) fn place(&self, slot: &VariantKey<K>, generations: &Generations) -> Place {
        let variant = slot.variant.unwrap_or_default();
        Place { cache: self.name.clone(), resource: generations.resource(), variant }
    }

    /// The shared tier, unless it may hold what this instance has invalidated.
    pub(super) fn trusted_tier(&self) -> Option<&Arc<Tier>> {
        self.shared.as_ref().map(|(tier, _)| tier).filter(|tier| tier.is_trusted())
    }

    pub(super) fn keep(&self, slot: &VariantKey<K>, entry: &Arc<Entry<V>>) {
        let heap = (self.traits.heap_size)(&slot.key, &entry.value);
        if !self.local.insert(slot, entry, heap) {
            tracing::debug!(layer = &*self.name, bytes = heap, "entry too large for `max_size`");
        }
    }

    /// Takes a record of the shared tier into the local one, unless that has a later value.
    pub(super) fn adopt(
        &self,
        slot: &VariantKey<K>,
        generations: &Generations,
        (reading, validity): &(Reading, Validity),
    ) -> Option<Arc<Entry<V>>> {
        let ((_, codec), &(ref record, held)) =
            self.shared.as_ref().zip(reading.record.as_ref())?;
        let opened = Envelope::open(record, &self.place(slot, generations));
        let Some((value, envelope)) =
            opened.and_then(|found| Some((codec.decode(found.value)?, found)))
        else {
            tracing::debug!(layer = &*self.name, "unreadable shared entry taken as a miss");
            return None;
        };
        let generations = self.registry.tag(generations.clone(), &envelope.tags);
        let generations =
            if *validity == Validity::Expired { generations.expired() } else { generations };
        let (value, ages) = ((self.traits.shrink)(value), (envelope.lifetime, held));
        let entry = Arc::new(Entry::new(value, envelope.kind, generations, ages, &self.settings()));
        let now = Instant::now();
        if let Some(own) = self.local.get(slot).filter(|_| entry.freshness(now) != Freshness::Fresh)
        {
            entry.reloads.continue_from(&own.reloads);
            if own.since_load(now) < held && (!own.is_in_doubt(now) || entry.is_in_doubt(now)) {
                return Some(entry);
            }
        }
        self.keep(slot, &entry);
        Some(entry)
    }

    pub(super) async fn invalidate_keys(&self, keys: Vec<K>) -> Result<(), StoreError> {
        let invalidate = |key| {
            let target = Target::Resource(self.resource(&key));
            self.local.remove(&VariantKey::first(key));
            self.registry.invalidate(target);
            target
        };
        let targets: Vec<_> = keys.into_iter().map(invalidate).collect();
        match &self.shared {
            Some((tier, _)) if !targets.is_empty() => {
                tier.invalidate(&targets, &self.registry).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn invalidate(&self, target: Target) -> Result<(), StoreError> {
        self.apply(Change::Invalidate(target));
        self.publish(Change::Invalidate(target)).await
    }

    /// Tells the shared store, if there is one, of a change that has been applied here.
    pub(super) async fn publish(&self, change: Change) -> Result<(), StoreError> {
        let Some((tier, _)) = &self.shared else { return Ok(()) };
        tier.changing(&[change], &self.registry, change.send_to(&*tier.store, &self.name)).await
    }

    pub(super) fn stats(&self) -> CacheStats {
        let (entries, size) = self.local.size();
        CacheStats {
            hits: self.counters.hits.get(),
            shared_hits: self.counters.shared_hits.get(),
            stale: self.counters.stale(),
            coalesced: self.counters.coalesced.get(),
            misses: self.counters.misses.get(),
            load_errors: self.counters.load_errors.get(),
            store_errors: self.shared.as_ref().map_or(0, |(tier, _)| tier.errors.get()),
            entries,
            size,
            loading: self.flights.count().0,
        }
    }

    pub(super) fn apply(&self, change: Change) {
        self.registry.apply(change);
        if change.target() == Target::Everything {
            self.local.clear();
        }
    }
}

fn listener<K, V>(engine: Weak<Engine<K, V>>) -> Listener
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    Listener(Arc::new(move |event| {
        let Some(engine) = engine.upgrade() else { return false };
        match event {
            Event::Invalidated(target) => engine.apply(Change::Invalidate(target)),
            Event::Expired(resource) => engine.apply(Change::Expire(resource)),
            Event::Deaf { since } => engine.registry.stop_hearing(since),
            Event::Listening => engine.registry.start_hearing(),
            Event::Heard { until } => engine.registry.heard_until(until),
            // Its own `set` has invalidated the old value already, and may have stored the new one.
            Event::Seized { resource, owner }
                if !engine.shared.iter().any(|(tier, _)| tier.owns(owner)) =>
            {
                engine.registry.invalidate(Target::Resource(resource));
            }
            Event::Seized { .. } | Event::Released { .. } | Event::DataLost => {}
        }
        if let Some((tier, _)) = &engine.shared {
            tier.hear(event);
        }
        true
    }))
}
