//! One load, from the call to the origin until its value is stored and its waiters are told.

use std::{hash::Hash, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use seawall_core::BoxFuture;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span};

use super::{
    batch::Batch,
    engine::{Engine, FlightKey, LoadResult},
    entry::{Entry, Freshness, Lifetime},
    format::Envelope,
    generations::Generations,
    lease::{LeaseGuard, LeaseResult},
    settings::Settings,
};
use crate::util::span;
use crate::{
    key::Digest,
    policy::share::{
        CacheMeta, Capture, Ending, Finished, Kind, Leadership, LoadContext, Loader, Match,
        Obstacle, Purpose, VariantKey,
    },
    store::{End, Record, StoreError, Target},
};

/// A hot key stays in the shared tier through this many refreshes that fail.
const MISSED_REFRESHES: u32 = 10;
/// A busy resource that cannot be shared would otherwise store its marker anew for every call.
const RENEW_MARKER_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Load<K, V> {
    pub(super) engine: Arc<Engine<K, V>>,
    slot: VariantKey<K>,
    pub(super) generations: Generations,
    pub(super) lead: Option<Leadership<FlightKey<K>, LoadResult<V>>>,
    pub(super) lease_guard: Option<LeaseGuard>,
    /// For a hot key, the time between its refreshes.
    pub(super) schedule: Option<Duration>,
    /// How long it may take, if that is longer than its caller will wait.
    pub(super) extended_to: Option<Duration>,
    /// The batch that makes its calls to the shared store, if it is part of one.
    pub(super) batch: Option<Arc<Batch>>,
    /// The place's version in the shared tier, if that has just been read.
    pub(super) version: Option<u64>,
    /// What the slot held for the request when it was sent.
    pub(super) basis: Option<Arc<Entry<V>>>,
}

impl<K, V> Load<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// A load that nobody waits for, here or elsewhere. It is boxed, since each step hands it on.
    pub(super) fn new(
        engine: &Arc<Engine<K, V>>,
        slot: &VariantKey<K>,
        batch: Option<&Arc<Batch>>,
    ) -> Box<Self> {
        let (engine, slot, generations) =
            (engine.clone(), slot.clone(), engine.generations(&slot.key));
        Box::new(Self {
            engine,
            slot,
            generations,
            lead: None,
            lease_guard: None,
            schedule: None,
            extended_to: None,
            batch: batch.cloned(),
            version: None,
            basis: None,
        })
    }

    /// A load at the head of a new flight, unless one is under way.
    pub(super) fn leading(
        engine: &Arc<Engine<K, V>>,
        slot: &VariantKey<K>,
        batch: Option<&Arc<Batch>>,
    ) -> Option<Box<Self>> {
        let mut load = Self::new(engine, slot, batch);
        load.lead = Some(engine.flights.try_lead(load.flight())?);
        Some(load)
    }

    pub(super) fn flight(&self) -> FlightKey<K> {
        (self.slot.clone(), self.generations.generation())
    }

    /// What the slot holds now.
    pub(super) fn held(&self) -> Option<Arc<Entry<V>>> {
        self.engine.local.get(&self.slot)
    }

    /// The loader's call to the origin, on the basis of what the slot holds for it.
    pub(super) fn send<E: Loader<V>>(
        &mut self,
        loader: &mut E,
        purpose: Purpose,
        held: Option<Arc<Entry<V>>>,
    ) -> impl Future<Output = Finished<E::Output, V>> + Send + Unpin + use<K, V, E> {
        self.basis = held.filter(|entry| loader.matching(&entry.value) == Match::Yes);
        self.basis.iter().for_each(|entry| entry.reloads.starting());
        let span = match purpose {
            // A batch has one span for all its keys.
            _ if self.batch.is_some() => Span::none(),
            Purpose::Refresh => span::refresh(&self.engine.name),
            _ => span::load(&self.engine.name),
        };
        let run = loader.run(&LoadContext {
            purpose,
            basis: self.basis.as_ref().map(|entry| &entry.value),
            reuse: self.engine.settings.load().reuse(self.schedule),
            extended_to: self.extended_to,
            is_hot: self.schedule.is_some(),
        });
        // It is as large as the origin's future, and each step that took it by value would copy it.
        Box::pin(run).instrument(span)
    }

    /// Goes on after its caller has left, and says whether the result could not be shared.
    ///
    /// Once it is `overdue` it still goes on, but another may take its place, for it may have hung.
    pub(super) async fn without_caller<T>(
        mut self: Box<Self>,
        mut run: impl Future<Output = Finished<T, V>> + Unpin,
        overdue: Instant,
    ) -> bool {
        let ran = match timeout_at(overdue, self.while_leased(&mut run)).await {
            Ok(ran) => ran,
            Err(_) => {
                (self.lead, self.lease_guard) = (None, None);
                run.await
            }
        };
        let is_unshareable = matches!(ran.capture, Capture::Unshareable(..));
        if let (_, Some(rest)) = self.end(ran) {
            rest.await;
        }
        is_unshareable
    }

    /// Stores what has been loaded, and gives the caller's output. The future is what the shared
    /// store has yet to be told. A body still to come is left to a task.
    pub(super) fn end<T>(
        self: Box<Self>,
        Finished { output, ending, capture }: Finished<T, V>,
    ) -> (T, Option<BoxFuture<()>>) {
        match capture {
            Capture::Later(_) => drop(tokio::spawn(self.finish(ending, capture))),
            _ if self.lease_guard.is_some() => {
                return (output, Some(Box::pin(self.finish(ending, capture))));
            }
            _ => pin!(self.finish(ending, capture))
                .now_or_never()
                .expect("only a lease or a body is waited for"),
        }
        (output, None)
    }

    /// Loads for nobody, unless the shared tier has a good enough value or another is loading.
    pub(super) async fn in_background<T>(
        mut self: Box<Self>,
        run: impl Future<Output = Finished<T, V>>,
        good_enough: impl Fn(&Entry<V>) -> bool,
    ) {
        if let Some(tier) = self.engine.trusted_tier().cloned() {
            let place = self.engine.place(&self.slot, &self.generations);
            if self.version.is_none()
                && let Ok(found) = tier.read(&place, self.batch.as_deref()).await
            {
                let entry = self.engine.adopt(&self.slot, &self.generations, &found);
                if let Some(entry) = entry.filter(|entry| good_enough(entry)) {
                    return self.complete(LoadResult::Read(entry));
                }
                self.version = Some(found.0.version);
            }
            if let Some(version) = self.version {
                match LeaseGuard::acquire(&tier, &place, version, self.batch.as_ref()).await {
                    Ok(LeaseResult::Won(lease_guard)) => self.lease_guard = Some(lease_guard),
                    Ok(LeaseResult::Held(_) | LeaseResult::Changed) => return,
                    Err(_) => {}
                }
            }
        }
        let Finished { ending, capture, .. } = self.while_leased(run).await;
        self.finish(ending, capture).await;
    }

    pub(super) fn complete(&mut self, completed: LoadResult<V>) {
        if let Some(lead) = self.lead.take() {
            lead.complete(|| completed);
        }
    }

    pub(super) async fn while_leased<T>(&self, work: impl Future<Output = T>) -> T {
        let Some(lease_guard) = &self.lease_guard else { return work.await };
        tokio::select! {
            biased;
            done = work => done,
            never = Box::pin(lease_guard.keep(self.engine.settings().max_wait)) => match never {},
        }
    }

    async fn finish(mut self: Box<Self>, ending: Ending, mut capture: Capture<V>) {
        if matches!(ending, Ending::Refused | Ending::RefusedMidway) {
            self.complete(LoadResult::Refused);
        }
        let failure = loop {
            capture = match capture {
                Capture::Later(later) => self.while_leased(later).await,
                Capture::Value(value, meta) => {
                    self.note(ending);
                    return drop(self.store(value, meta).await);
                }
                Capture::Unshareable(marker, obstacle) => self.without_value(marker, obstacle),
                Capture::FailedWith(value) => break LoadResult::FailedWith(Arc::new(value)),
                Capture::Failed(failure) => break LoadResult::Failed(failure),
                Capture::Nothing => return self.note(ending),
            };
        };
        // If the origin has answered, it was the body that failed.
        self.note(if ending == Ending::Answered { Ending::FAILED } else { ending });
        self.engine.counters.load_errors.increment();
        if let (Some(basis), LoadResult::Failed(failure)) = (&self.basis, &failure) {
            basis.reloads.remember(failure.clone());
        }
        self.complete(failure);
        if let Some(lease_guard) = self.lease_guard.take() {
            let _ = Box::pin(lease_guard.release(End::Empty)).await;
        }
    }

    /// How a reload ended decides when the next may start.
    fn note(&self, ending: Ending) {
        let Some(basis) = &self.basis else { return };
        match ending {
            Ending::Answered => basis.reloads.answered(),
            Ending::Failed { retry_after } => basis.reloads.failed(retry_after),
            Ending::RefusedMidway => basis.reloads.failed(Duration::ZERO),
            Ending::Refused => {}
        }
    }

    /// A marker that a response cannot be shared takes the slot, unless a stale value has more use.
    fn without_value(&self, marker: V, obstacle: Obstacle) -> Capture<V> {
        let (local, now) = (&self.engine.local, Instant::now());
        let held = local.get(&self.slot);
        let is_new_marker = |entry: &Arc<Entry<V>>| {
            entry.kind == Kind::Unshareable
                && entry.since_load(now) < RENEW_MARKER_AFTER
                && entry.freshness(now) == Freshness::Fresh
        };
        let is_awaited = self.lead.is_some() || self.lease_guard.is_some();
        if !is_awaited && held.as_ref().is_some_and(is_new_marker) {
            return Capture::Nothing;
        }
        let stale = held.filter(|entry| {
            entry.kind == Kind::Found && entry.freshness(now) != Freshness::Expired
        });
        match (stale.or_else(|| local.pinned(&self.slot)), obstacle) {
            (Some(stale), Obstacle::Stalled) => {
                stale.reloads.stalled();
                Capture::FailedWith(marker)
            }
            (Some(stale), Obstacle::Passing) => {
                stale.reloads.gave_unshareable();
                Capture::Value(marker, None)
            }
            _ => Capture::Value(
                marker,
                Some(CacheMeta { kind: Kind::Unshareable, ..CacheMeta::default() }),
            ),
        }
    }

    /// An error means that the shared tier missed the value. The local tier has it all the same.
    async fn store(
        mut self: Box<Self>,
        value: V,
        meta: Option<CacheMeta>,
    ) -> Result<(), StoreError> {
        let settings = self.engine.settings();
        let meta = meta.map(|meta| self.described(&value, meta, &settings));
        let lifetime = meta.as_ref().and_then(|meta| settings.lifetime(meta));
        let kind = meta.as_ref().map_or(Kind::Found, |meta| meta.kind);
        let tags = meta.as_ref().map_or_else(Vec::new, |meta| self.tags(meta));

        let (mut accepted, mut lease_lapsed) = (Ok(true), false);
        if let Some(lease_guard) = self.lease_guard.take() {
            let record = lifetime
                .zip(meta.as_ref())
                .and_then(|(lifetime, meta)| self.record(&value, meta, lifetime, &tags));
            let otherwise = if meta.is_some() { End::Delete } else { End::Empty };
            lease_lapsed =
                lease_guard.has_lapsed() || self.generations.deaf_since(Instant::now()).is_some();
            accepted = Box::pin(lease_guard.release(record.map_or(otherwise, End::Write))).await;
        }
        // A lease that ran out, or that Redis lost, is no sign of an invalidation.
        let fenced = accepted == Ok(false) && !lease_lapsed;

        let engine = &self.engine;
        let generations = engine.registry.tag(self.generations, &tags);
        let ages = (lifetime.unwrap_or_default(), Duration::ZERO);
        let entry = Arc::new(Entry::new(value, kind, generations, ages, &settings));
        match lifetime {
            _ if fenced => {}
            Some(_) => engine.keep(&self.slot, &entry),
            // The origin has answered for the resource, so an older value is not its last good one.
            None if meta.is_some() && entry.generations.are_valid() => {
                engine.local.remove(&self.slot)
            }
            None => {}
        }
        if let Some(lead) = self.lead {
            lead.complete(|| match lifetime {
                // To the waiters it is no more than it will be to later callers.
                Some(lifetime) if lifetime.is_single_use() => LoadResult::Read(entry),
                _ => LoadResult::Loaded { entry, fenced },
            });
        }
        accepted.map(drop)
    }

    fn described(&self, value: &V, mut meta: CacheMeta, settings: &Settings) -> CacheMeta {
        let (traits, key) = (&self.engine.traits, &self.slot.key);
        if (traits.is_not_found)(value) {
            meta.kind = Kind::NotFound;
        } else if let Some(ttl) = &traits.ttl {
            meta.ttl = ttl(key, value);
        }
        if meta.kind == Kind::Found && settings.default_ttl.is_none() {
            meta.ttl = meta.ttl.or(self.schedule);
        }
        meta.tags.extend(traits.tags.iter().flat_map(|tags| tags(key, value)));
        meta
    }

    fn tags(&self, meta: &CacheMeta) -> Vec<Digest> {
        let mut tags: Vec<_> = meta.tags.iter().map(|tag| self.engine.tag(tag)).collect();
        if meta.renews_basis {
            tags.extend(self.basis.iter().flat_map(|entry| entry.generations.tags()));
            tags.sort_unstable_by_key(|tag| tag.0);
            tags.dedup();
        }
        tags
    }

    fn record(
        &self,
        value: &V,
        meta: &CacheMeta,
        lifetime: Lifetime,
        tags: &[Digest],
    ) -> Option<Record> {
        self.engine.trusted_tier()?;
        let value = self.engine.shared.as_ref()?.1.encode(value)?;
        let envelope = Envelope { kind: meta.kind, lifetime, tags: tags.into(), value: &value };
        let bytes = envelope.seal(&self.engine.place(&self.slot, &self.generations));
        let while_hot = self.schedule.unwrap_or_default().saturating_mul(MISSED_REFRESHES);
        let keep_for = lifetime.left().saturating_add(meta.keep_as_basis).max(while_hot);
        Some(Record { bytes, tags: envelope.tags, keep_for })
    }
}

impl<K, V> Engine<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Replaces every variant of the slot's resource, on every instance, with one value.
    pub(super) async fn set(
        self: &Arc<Self>,
        slot: VariantKey<K>,
        value: V,
        meta: Option<CacheMeta>,
    ) -> Result<(), StoreError> {
        self.registry.invalidate(Target::Resource(self.resource(&slot.key)));
        let seized = match &self.shared {
            Some((tier, _)) => {
                let place = self.place(&slot, &self.generations(&slot.key));
                LeaseGuard::seize(tier, &place, &self.registry).await.map(Some)
            }
            None => Ok(None),
        };
        let mut load = Load::new(self, &slot, None);
        let seized = seized.map(|acquire| {
            if let Some(LeaseResult::Won(lease_guard)) = acquire {
                load.lease_guard = Some(lease_guard);
            }
        });
        seized.and(load.store(value, meta).await)
    }
}
