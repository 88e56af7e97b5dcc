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
    entry::{Entry, Freshness},
    format::Envelope,
    local::Local,
    marks::{Marks, Registry},
    settings::Settings,
    stats::Counters,
    tier::Tier,
};
use crate::store::{CacheStore, Event, Listener, Place, StoreError, Target};
use crate::task::{Alive, KeepAlive};
use crate::{
    SharedFailure,
    key::{Digest, Digester, KeyId},
    share::{Fit, Flights, Slot, Source},
};

pub(super) type Shared<K, V, S> = (Arc<S>, Box<dyn Codec<K, V>>);
type Describe<K, V, T> = Box<dyn Fn(&K, &V) -> T + Send + Sync>;

/// What the user has said of keys and values.
pub(super) struct Traits<K, V> {
    pub(super) heap_size: Describe<K, V, usize>,
    pub(super) is_not_found: fn(&V) -> bool,
    pub(super) ttl: Option<Describe<K, V, Option<Duration>>>,
    pub(super) tags: Option<Describe<K, V, Vec<String>>>,
}

impl<K, V> Traits<K, V> {
    pub(super) fn new(heap_size: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        Self { heap_size: Box::new(heap_size), is_not_found: |_| false, ttl: None, tags: None }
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
    pub(super) flights: Flights<FlightKey<K>, Landed<V>>,
    pub(super) shared: Option<Shared<K, V, Tier>>,
    pub(super) refreshes: Arc<Semaphore>,
    pub(super) counters: Counters,
    pub(super) owner: Alive,
}

/// The generation keeps callers that come after an invalidation out of a flight from before it.
pub(super) type FlightKey<K> = (Slot<K>, u64);

/// How a flight ended.
pub(super) enum Landed<V> {
    /// From the origin. It is `fenced` if the shared store says that it is outdated.
    Loaded {
        entry: Arc<Entry<V>>,
        fenced: bool,
    },
    /// From the shared tier.
    Read(Arc<Entry<V>>),
    FailedWith(Arc<V>),
    Failed(SharedFailure),
}

impl<V> Clone for Landed<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Loaded { entry, fenced } => {
                Self::Loaded { entry: entry.clone(), fenced: *fenced }
            }
            Self::Read(entry) => Self::Read(entry.clone()),
            Self::FailedWith(value) => Self::FailedWith(value.clone()),
            Self::Failed(failure) => Self::Failed(failure.clone()),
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

pub(super) fn tag_digest(tag: &str) -> Digest {
    Digester::new("tag").field(tag).digest()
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
        shared: Option<Shared<K, V, dyn CacheStore>>,
    ) -> Arc<Owner<K, V>> {
        let (alive, owner) = Alive::new();
        let tier = |store| Tier::new(name.clone(), store, &settings, owner.clone());
        let engine = Arc::new(Self {
            shared: shared.map(|(store, codec)| (tier(store), codec)),
            local: Local::new(&settings),
            registry: Registry::new(),
            flights: Flights::new(settings.waiting),
            refreshes: Arc::new(Semaphore::new(settings.max_refreshes as usize)),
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

    /// Follows entries to the one that this request may be given, or to the slot that it lacks.
    #[inline]
    pub(super) fn find(
        &self,
        slot: &mut Slot<K>,
        fit: impl Fn(&V) -> Fit,
        now: Instant,
    ) -> (Use, Option<Arc<Entry<V>>>) {
        for _ in 0..Slot::<K>::MAX_HOPS {
            let Some(entry) = self.local.get(slot) else { return (Use::Load, None) };
            match self.use_of(slot, &entry, fit(&entry.value), now) {
                Use::Follow(direction) => slot.follow(direction),
                found => return (found, Some(entry)),
            }
        }
        (Use::LoadAlone, None)
    }

    #[inline]
    pub(super) fn use_of(&self, slot: &Slot<K>, entry: &Entry<V>, fit: Fit, now: Instant) -> Use {
        let refreshing = |source| Use::Serve { source, refresh: entry.refresh_is_due(now) };
        match (fit, entry.freshness(now)) {
            (Fit::Yes, Freshness::Fresh) => Use::Serve { source: Source::Fresh, refresh: false },
            (Fit::Yes, Freshness::Ageing) => refreshing(Source::Fresh),
            (Fit::Yes, _) if !entry.is_in_doubt(now) && self.local.pinned(slot).is_some() => {
                Use::Serve { source: Source::Stale, refresh: false }
            }
            (Fit::Yes, Freshness::Revalidating) => refreshing(Source::Stale),
            (Fit::Elsewhere(direction), _) => Use::Follow(direction),
            (Fit::Alone, Freshness::Fresh) => Use::LoadAlone,
            (Fit::Yes | Fit::Alone, _) => Use::Load,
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

    pub(super) fn marks(&self, key: &K) -> Marks {
        self.registry.marks(self.resource(key))
    }

    pub(super) fn place(&self, slot: &Slot<K>, marks: &Marks) -> Place {
        let variant = slot.variant.unwrap_or_default();
        Place { cache: self.name.clone(), resource: marks.resource(), variant }
    }

    /// The shared tier, unless it may hold what this instance has invalidated.
    pub(super) fn trusted_tier(&self) -> Option<&Arc<Tier>> {
        self.shared.as_ref().map(|(tier, _)| tier).filter(|tier| tier.is_trusted())
    }

    pub(super) fn keep(&self, slot: &Slot<K>, entry: &Arc<Entry<V>>) {
        let heap = (self.traits.heap_size)(&slot.key, &entry.value);
        if !self.local.insert(slot, entry, heap) {
            tracing::debug!(layer = &*self.name, bytes = heap, "entry too large for `max_size`");
        }
    }

    /// Takes a record of the shared tier into the local one, unless that has a later value.
    pub(super) fn adopt(
        &self,
        slot: &Slot<K>,
        marks: &Marks,
        (record, held): (Vec<u8>, Duration),
    ) -> Option<Arc<Entry<V>>> {
        let (_, codec) = self.shared.as_ref()?;
        let opened = Envelope::open(&record, &self.place(slot, marks));
        let Some((value, envelope)) =
            opened.and_then(|found| Some((codec.decode(found.value)?, found)))
        else {
            tracing::debug!(layer = &*self.name, "unreadable shared entry taken as a miss");
            return None;
        };
        let marks = self.registry.tag(marks, &envelope.tags);
        let ages = (envelope.lifetime, held);
        let entry = Arc::new(Entry::new(value, envelope.kind, marks, ages, &self.settings()));
        let now = Instant::now();
        let later_here = |own: Arc<Entry<V>>| {
            own.since_load(now) < held
                && entry.freshness(now) != Freshness::Fresh
                && !own.is_in_doubt(now)
        };
        if !self.local.get(slot).is_some_and(later_here) {
            self.keep(slot, &entry);
        }
        Some(entry)
    }

    pub(super) async fn invalidate_key(&self, key: K) -> Result<(), StoreError> {
        let target = Target::Resource(self.resource(&key));
        self.local.remove(&Slot::first(key));
        self.invalidate(target).await
    }

    pub(super) async fn invalidate(&self, target: Target) -> Result<(), StoreError> {
        self.strike(target);
        let Some((tier, _)) = &self.shared else { return Ok(()) };
        tier.invalidating(target, &self.registry, tier.store.invalidate(&self.name, target)).await
    }

    pub(super) fn stats(&self) -> CacheStats {
        let (entries, size) = self.local.size();
        CacheStats {
            hits: self.counters.hits.get(),
            shared_hits: self.counters.shared_hits.get(),
            stale: self.counters.stale(),
            coalesced: self.counters.coalesced.get(),
            misses: self.counters.misses.get(),
            store_errors: self.shared.as_ref().map_or(0, |(tier, _)| tier.errors.get()),
            entries,
            size,
            loading: self.flights.count().0,
        }
    }

    fn strike(&self, target: Target) {
        self.registry.strike(target);
        if target == Target::Everything {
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
            Event::Invalidated(target) => engine.strike(target),
            Event::Deaf { since } => engine.registry.stop_hearing(since),
            Event::Listening => engine.registry.start_hearing(),
            // Its own `set` has struck the old value already, and may have stored the new one.
            Event::Seized { resource, owner }
                if !engine.shared.iter().any(|(tier, _)| tier.owns(owner)) =>
            {
                engine.strike(Target::Resource(resource));
            }
            Event::Seized { .. } | Event::Released { .. } => {}
        }
        if let Some((tier, _)) = &engine.shared {
            tier.hear(event);
        }
        true
    }))
}
