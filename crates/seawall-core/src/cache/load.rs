//! One load, from the call to the origin until its value is stored and its waiters are told.

use std::{hash::Hash, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    engine::{Engine, FlightKey, Landed, tag_digest},
    entry::{Entry, Freshness, Lifetime},
    format::Envelope,
    lease::{Bid, Tenancy},
    marks::Marks,
};
use crate::store::{End, Record, StoreError, Target};
use crate::{
    key::Digest,
    share::{Capture, Errand, Fit, Kind, Lead, Purpose, Ran, Slot, Terms},
};

/// A hot key stays in the shared tier through this many refreshes that fail.
const MISSED_REFRESHES: u32 = 10;

pub(super) struct Load<K, V> {
    engine: Arc<Engine<K, V>>,
    slot: Slot<K>,
    pub(super) marks: Marks,
    pub(super) lead: Option<Lead<FlightKey<K>, Landed<V>>>,
    pub(super) tenancy: Option<Tenancy>,
    /// For a hot key, the time between its refreshes.
    pub(super) schedule: Option<Duration>,
    basis_tags: Vec<Digest>,
}

impl<K, V> Load<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// A load that nobody waits for, here or elsewhere.
    pub(super) fn new(engine: &Arc<Engine<K, V>>, slot: &Slot<K>) -> Self {
        let (engine, slot, marks) = (engine.clone(), slot.clone(), engine.marks(&slot.key));
        Self {
            engine,
            slot,
            marks,
            lead: None,
            tenancy: None,
            schedule: None,
            basis_tags: Vec::new(),
        }
    }

    /// A load at the head of a new flight, unless one is under way.
    pub(super) fn leading(engine: &Arc<Engine<K, V>>, slot: &Slot<K>) -> Option<Self> {
        let mut load = Self::new(engine, slot);
        load.lead = Some(engine.flights.try_lead(load.flight())?);
        Some(load)
    }

    pub(super) fn flight(&self) -> FlightKey<K> {
        (self.slot.clone(), self.marks.generation())
    }

    /// The errand's call to the origin, on the basis of what the slot holds for it.
    pub(super) fn send<E: Errand<V>>(
        &mut self,
        errand: &mut E,
        purpose: Purpose,
    ) -> impl Future<Output = Ran<E::Output, V>> + Send + use<K, V, E> {
        let held = self.engine.local.get(&self.slot);
        let basis = held.filter(|entry| errand.fit(&entry.value) == Fit::Yes);
        self.basis_tags = basis.iter().flat_map(|entry| entry.marks.tags()).collect();
        errand.run(purpose, basis.as_ref().map(|entry| &entry.value))
    }

    /// Loads for a caller, and says whether that failed. A body still to come is left to a task.
    pub(super) async fn for_caller<T>(self, run: impl Future<Output = Ran<T, V>>) -> (T, bool) {
        let Ran { output, failed, capture } = self.while_leased(run).await;
        match capture {
            Capture::Later(_) => drop(tokio::spawn(self.finish(capture))),
            _ => self.finish(capture).await,
        }
        (output, failed)
    }

    /// Loads for nobody, unless the shared tier has a good enough value or another is loading.
    pub(super) async fn in_background<T>(
        mut self,
        run: impl Future<Output = Ran<T, V>>,
        good_enough: impl Fn(&Entry<V>) -> bool,
    ) {
        let (engine, place) = (self.engine.clone(), self.engine.place(&self.slot, &self.marks));
        if let Some(tier) = engine.trusted_tier()
            && let Ok(reading) = tier.counted(tier.store.read(&place)).await
        {
            let entry =
                reading.record.and_then(|record| engine.adopt(&self.slot, &self.marks, record));
            if let Some(entry) = entry.filter(|entry| good_enough(entry)) {
                return self.land(Landed::Read(entry));
            }
            match Tenancy::bid(tier, &place, reading.version).await {
                Ok(Bid::Won(tenancy)) => self.tenancy = Some(tenancy),
                Ok(Bid::Held(_) | Bid::Changed) => return,
                Err(_) => {}
            }
        }
        let capture = self.while_leased(run).await.capture;
        self.finish(capture).await;
    }

    pub(super) fn land(&mut self, landed: Landed<V>) {
        if let Some(lead) = self.lead.take() {
            lead.land(|| landed);
        }
    }

    async fn while_leased<T>(&self, work: impl Future<Output = T>) -> T {
        let Some(tenancy) = &self.tenancy else { return work.await };
        tokio::select! {
            biased;
            done = work => done,
            never = tenancy.keep(self.engine.settings().waiting.max_wait) => match never {},
        }
    }

    async fn finish(mut self, mut capture: Capture<V>) {
        let failure = loop {
            capture = match capture {
                Capture::Later(later) => self.while_leased(later).await,
                Capture::Value(value, terms) => return drop(self.store(value, terms).await),
                Capture::FailedWith(value) => break Landed::FailedWith(Arc::new(value)),
                Capture::Failed(failure) => break Landed::Failed(failure),
                Capture::Nothing => return,
            };
        };
        self.land(failure);
        if let Some(tenancy) = self.tenancy.take() {
            let _ = tenancy.release(End::Empty).await;
        }
    }

    /// An error means that the shared tier missed the value. The local tier has it all the same.
    async fn store(mut self, value: V, terms: Option<Terms>) -> Result<(), StoreError> {
        let engine = self.engine.clone();
        let terms = terms.map(|terms| self.described(&value, terms));
        let lifetime = terms.as_ref().and_then(|terms| engine.settings().lifetime(terms));
        let kind = terms.as_ref().map_or(Kind::Found, |terms| terms.kind);
        let tags = terms.as_ref().map_or_else(Vec::new, |terms| self.tags(terms));

        let (mut accepted, mut lease_lapsed) = (Ok(true), false);
        if let Some(tenancy) = self.tenancy.take() {
            let record = lifetime
                .zip(terms.as_ref())
                .and_then(|(lifetime, terms)| self.record(&value, terms, lifetime, &tags));
            let otherwise = if terms.is_some() { End::Delete } else { End::Empty };
            lease_lapsed = tenancy.has_lapsed() || self.marks.deaf_since().is_some();
            accepted = tenancy.release(record.map_or(otherwise, End::Write)).await;
        }
        // A lease that ran out, or that Redis lost, is no sign of an invalidation.
        let fenced = accepted == Ok(false) && !lease_lapsed;

        let marks = engine.registry.tag(&self.marks, &tags);
        let ages = (lifetime.unwrap_or_default(), Duration::ZERO);
        let entry = Arc::new(Entry::new(value, kind, marks, ages, &engine.settings()));
        match lifetime {
            _ if fenced => {}
            Some(_) => engine.keep(&self.slot, &entry),
            // The origin has answered for the resource, so an older value is not its last good one.
            None if terms.is_some() && entry.marks.are_unstruck() => {
                engine.local.remove(&self.slot)
            }
            None => {}
        }
        self.land(Landed::Loaded { entry, fenced });
        accepted.map(drop)
    }

    fn described(&self, value: &V, mut terms: Terms) -> Terms {
        let (traits, key) = (&self.engine.traits, &self.slot.key);
        if (traits.is_not_found)(value) {
            terms.kind = Kind::NotFound;
        } else if let Some(ttl) = &traits.ttl {
            terms.ttl = ttl(key, value);
        }
        if terms.kind == Kind::Found && self.engine.settings().default_ttl.is_none() {
            terms.ttl = terms.ttl.or(self.schedule);
        }
        terms.tags.extend(traits.tags.iter().flat_map(|tags| tags(key, value)));
        terms
    }

    fn tags(&self, terms: &Terms) -> Vec<Digest> {
        let mut tags: Vec<_> = terms.tags.iter().map(|tag| tag_digest(tag)).collect();
        if terms.renews_basis {
            tags.extend(&self.basis_tags);
            tags.sort_unstable_by_key(|tag| tag.0);
            tags.dedup();
        }
        tags
    }

    fn record(
        &self,
        value: &V,
        terms: &Terms,
        lifetime: Lifetime,
        tags: &[Digest],
    ) -> Option<Record> {
        self.engine.trusted_tier()?;
        let value = self.engine.shared.as_ref()?.1.encode(value)?;
        let envelope = Envelope { kind: terms.kind, lifetime, tags: tags.into(), value: &value };
        let bytes = envelope.seal(&self.engine.place(&self.slot, &self.marks));
        let while_hot = self.schedule.unwrap_or_default().saturating_mul(MISSED_REFRESHES);
        let keep_for = lifetime.left().saturating_add(terms.keep_as_basis).max(while_hot);
        Some(Record { bytes, tags: envelope.tags, keep_for })
    }
}

impl<K, V> Engine<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Sends a caller's request to the origin in the background, if nothing stands in the way.
    pub(super) fn refresh(self: &Arc<Self>, slot: &Slot<K>, errand: &mut impl Errand<V>) {
        if let Some(mut load) = Load::leading(self, slot) {
            let is_fresh = |entry: &Entry<V>| entry.freshness(Instant::now()) == Freshness::Fresh;
            let run = load.send(errand, Purpose::Refresh);
            self.detach(load.in_background(run, is_fresh));
        }
    }

    /// Lets a load go on without its caller, within the bounds on number and time.
    pub(super) fn detach(&self, load: impl Future + Send + 'static) {
        let Ok(permit) = self.refreshes.clone().try_acquire_owned() else {
            return tracing::debug!(layer = &*self.name, "no refresh: `max_refreshes` are running");
        };
        let load = timeout(self.settings().refresh_timeout, load);
        self.owner.spawn(async move {
            let _ = load.await;
            drop(permit);
        });
    }

    /// Replaces every variant of the slot's resource, on every instance, with one value.
    pub(super) async fn set(
        self: &Arc<Self>,
        slot: Slot<K>,
        value: V,
        terms: Option<Terms>,
    ) -> Result<(), StoreError> {
        self.registry.strike(Target::Resource(self.resource(&slot.key)));
        let seized = match &self.shared {
            Some((tier, _)) => {
                let place = self.place(&slot, &self.marks(&slot.key));
                Tenancy::seize(tier, &place, &self.registry).await.map(Some)
            }
            None => Ok(None),
        };
        let mut load = Load::new(self, &slot);
        let seized = seized.map(|bid| {
            if let Some(Bid::Won(tenancy)) = bid {
                load.tenancy = Some(tenancy);
            }
        });
        seized.and(load.store(value, terms).await)
    }
}
