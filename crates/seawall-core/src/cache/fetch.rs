//! One caller's way to an answer: the local tier, a flight, the shared tier, then the origin.

use std::{
    hash::Hash,
    ops::ControlFlow::{self, Break, Continue},
    pin::{Pin, pin},
    sync::Arc,
};

use tokio::time::{Instant, timeout_at};

use super::{
    AfterWait,
    engine::{Engine, Landed, Use},
    entry::{Entry, Freshness},
    lease::{Bid, Tenancy, Vigil},
    load::Load,
    marks::Moment,
};
use crate::{
    Rejection,
    counter::Counter,
    share::{Errand, Fit, Purpose, Served, Slot, Source, Turn},
    time::after,
    timeout::Deadline,
};

/// After this many flights with nothing for it, a caller loads for itself.
const MAX_ROUNDS: usize = 8;

pub(super) struct Fetch<K, V, E> {
    engine: Arc<Engine<K, V>>,
    slot: Slot<K>,
    errand: E,
    arrived: Moment,
    soft_deadline: Option<Instant>,
    waiting_since: Option<Instant>,
    /// Once a flight has landed, any that this caller joins began after it arrived.
    saw_a_landing: bool,
    /// The latest entry known to fit, kept because a request that has been sent fits nothing.
    last_good: Option<Arc<Entry<V>>>,
}

impl<K, V, E> Fetch<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Errand<V>,
{
    pub(super) async fn answer(engine: Arc<Engine<K, V>>, slot: Slot<K>, errand: E) -> E::Output {
        let mut fetch = Self {
            arrived: engine.registry.moment(),
            soft_deadline: engine.settings().soft_timeout.map(|time| after(Instant::now(), time)),
            waiting_since: None,
            saw_a_landing: false,
            last_good: None,
            engine,
            slot,
            errand,
        };
        for _ in 0..MAX_ROUNDS {
            if let Break(output) = fetch.round().await {
                return output;
            }
        }
        fetch.load_alone().await
    }

    async fn round(&mut self) -> ControlFlow<E::Output> {
        let engine = self.engine.clone();
        match self.find() {
            (Use::Load, _) => {}
            (found, entry) => return self.act_on(found, entry, &engine.counters.hits).await,
        }

        let mut load = Load::new(&engine, &self.slot);
        let mut waiting_since = self.waiting_since;
        let turn =
            self.unless_slow(pin!(engine.flights.join(load.flight(), &mut waiting_since))).await?;
        self.waiting_since = waiting_since;
        match turn {
            Turn::Landed(landed) => self.receive(landed, &engine.counters.coalesced).await,
            Turn::Refused(_) if self.errand.waits_on_chance() => {
                self.stale()?;
                Break(self.load_alone().await)
            }
            Turn::Refused(why) => self.refuse(why),
            Turn::Lead(lead) => {
                load.lead = Some(lead);
                // A flight may have landed, or an invalidation come, since the first look.
                let variant = self.slot.variant;
                let still_wanted = self.find().0 == Use::Load && self.slot.variant == variant;
                if still_wanted && load.marks.are_unstruck() {
                    self.lead(load).await
                } else {
                    Continue(())
                }
            }
        }
    }

    /// Looks in the shared tier, and loads if that has nothing and nobody else is loading.
    async fn lead(&mut self, mut load: Load<K, V>) -> ControlFlow<E::Output> {
        let engine = self.engine.clone();
        let Some(tier) = engine.trusted_tier() else { return Break(self.load(load).await) };
        let place = engine.place(&self.slot, &load.marks);
        let until = after(Instant::now(), engine.settings().lease_wait);
        let mut vigil = Vigil::new(tier);

        while let Ok(reading) = tier.counted(tier.store.read(&place)).await {
            let entry =
                reading.record.and_then(|record| engine.adopt(&self.slot, &load.marks, record));
            if let Some(entry) = entry.filter(|entry| self.use_of(entry) != Use::Load) {
                load.land(Landed::Read(entry.clone()));
                return self.receive(Landed::Read(entry), &engine.counters.shared_hits).await;
            }
            match Tenancy::bid(tier, &place, reading.version).await {
                Ok(Bid::Won(tenancy)) => {
                    load.tenancy = Some(tenancy);
                    break;
                }
                Ok(Bid::Held(time)) if !vigil.saw_a_load_end && Instant::now() < until => {
                    self.unless_slow(pin!(vigil.wait(&place, time, Deadline::cap(until)))).await?;
                    if Deadline::has_passed() {
                        return self.refuse(Rejection::DeadlineExceeded);
                    }
                }
                Ok(Bid::Changed) if Instant::now() < until => {}
                Ok(Bid::Held(_)) if !vigil.saw_a_load_end => return self.stop_waiting(load).await,
                _ => break,
            }
        }
        Break(self.load(load).await)
    }

    async fn stop_waiting(&mut self, mut load: Load<K, V>) -> ControlFlow<E::Output> {
        let then = self.engine.settings().after_lease_wait;
        let stale = if then == AfterWait::Load { Continue(()) } else { self.stale() };
        if then == AfterWait::Fail || stale.is_break() {
            load.land(Landed::Failed(Rejection::TimedOut.into()));
            stale?;
            return self.refuse(Rejection::TimedOut);
        }
        Break(self.load(load).await)
    }

    async fn receive(&mut self, landed: Landed<V>, counter: &Counter) -> ControlFlow<E::Output> {
        let began_after_arrival = std::mem::replace(&mut self.saw_a_landing, true);
        let value = match &landed {
            Landed::Loaded { entry, .. } | Landed::Read(entry)
                if !entry.marks.were_unstruck_at(self.arrived) =>
            {
                return Continue(());
            }
            Landed::Loaded { fenced: true, .. } if !began_after_arrival => return Continue(()),
            Landed::Loaded { entry, .. } => &entry.value,
            Landed::Read(entry) => {
                return self.act_on(self.use_of(entry), Some(entry.clone()), counter).await;
            }
            Landed::FailedWith(value) => {
                self.stale()?;
                value
            }
            Landed::Failed(failure) => {
                self.stale()?;
                counter.increment();
                return Break(self.errand.refuse(Rejection::SharedCallFailed(failure.clone())));
            }
        };
        match self.errand.fit(value) {
            Fit::Yes => {
                counter.increment();
                Break(self.errand.answer(value, Served::FROM_FLIGHT))
            }
            Fit::Elsewhere(direction) => self.act_on(Use::Follow(direction), None, counter).await,
            Fit::Alone => self.act_on(Use::LoadAlone, None, counter).await,
        }
    }

    async fn act_on(
        &mut self,
        found: Use,
        entry: Option<Arc<Entry<V>>>,
        counter: &Counter,
    ) -> ControlFlow<E::Output> {
        match (found, entry) {
            (Use::Serve { source, refresh }, Some(entry)) => {
                let output = self.serve(&entry, source, counter);
                if refresh && self.engine.refreshes.available_permits() > 0 {
                    entry.pause_refreshes(Instant::now());
                    self.engine.refresh(&self.slot, &mut self.errand);
                }
                Break(output)
            }
            (Use::LoadAlone, _) => Break(self.load_alone().await),
            (Use::Follow(direction), _) => {
                self.slot.follow(direction);
                Continue(())
            }
            _ => Continue(()),
        }
    }

    async fn load_alone(&mut self) -> E::Output {
        self.load(Load::new(&self.engine, &self.slot)).await
    }

    async fn load(&mut self, mut load: Load<K, V>) -> E::Output {
        self.note_last_good();
        let purpose = if load.lead.is_some() { Purpose::Fill } else { Purpose::Answer };
        let run = load.send(&mut self.errand, purpose);
        let mut loading = Box::pin(load.for_caller(run));
        let (output, failed) = match self.unless_slow(loading.as_mut()).await {
            Continue(loaded) => loaded,
            Break(stale) => {
                self.engine.detach(loading);
                return stale;
            }
        };
        if failed && let Break(stale) = self.stale() {
            return stale;
        }
        self.engine.counters.misses.increment();
        output
    }

    /// Waits for `work`, unless the soft timeout comes first and there is a stale answer.
    async fn unless_slow<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> ControlFlow<E::Output, T> {
        if let Some(soft_deadline) = self.soft_deadline {
            match timeout_at(soft_deadline, work.as_mut()).await {
                Ok(done) => return Continue(done),
                Err(_) => self.stale()?,
            }
        }
        Continue(work.await)
    }

    fn refuse(&mut self, why: Rejection) -> ControlFlow<E::Output> {
        self.stale()?;
        self.engine.counters.misses.increment();
        self.engine.counters.rejected.count(&why);
        tracing::debug!(layer = &*self.engine.name, %why, "waiter refused");
        Break(self.errand.refuse(why))
    }

    /// Answers with the last good value, if stale-if-error allows.
    fn stale(&mut self) -> ControlFlow<E::Output> {
        self.note_last_good();
        let Some(entry) = self.last_good.as_ref().filter(|entry| entry.marks.are_unstruck()) else {
            return Continue(());
        };
        let source = match entry.freshness(Instant::now()) {
            Freshness::Fresh | Freshness::Ageing => Source::Fresh,
            Freshness::Expired if self.engine.local.pinned(&self.slot).is_none() => {
                return Continue(());
            }
            Freshness::Revalidating | Freshness::OnError | Freshness::Expired => Source::Stale,
        };
        Break(self.serve(entry, source, &self.engine.counters.hits))
    }

    fn note_last_good(&mut self) {
        let entry = self.engine.local.get(&self.slot);
        if let Some(entry) = entry.filter(|entry| self.errand.fit(&entry.value) == Fit::Yes) {
            self.last_good = Some(entry);
        }
    }

    fn serve(&self, entry: &Entry<V>, source: Source, if_fresh: &Counter) -> E::Output {
        self.engine.counters.served(source, if_fresh);
        self.errand.answer(&entry.value, entry.served(source, Instant::now()))
    }

    fn find(&mut self) -> (Use, Option<Arc<Entry<V>>>) {
        let (found, entry) =
            self.engine.find(&mut self.slot, |value| self.errand.fit(value), Instant::now());
        (entry.as_ref().map_or(found, |entry| self.unless_too_old(found, entry)), entry)
    }

    fn use_of(&self, entry: &Entry<V>) -> Use {
        let fit = self.errand.fit(&entry.value);
        self.unless_too_old(self.engine.use_of(&self.slot, entry, fit, Instant::now()), entry)
    }

    fn unless_too_old(&self, found: Use, entry: &Entry<V>) -> Use {
        match (found, self.errand.max_age()) {
            (Use::Serve { source, .. }, Some(max_age))
                if source == Source::Stale
                    || entry.served(source, Instant::now()).age >= max_age =>
            {
                Use::Load
            }
            _ => found,
        }
    }
}
