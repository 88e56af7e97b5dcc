//! One caller's way to an answer: the local tier, a flight, the shared tier, then the origin.

mod loading;
mod origin;
mod stale;

use std::{
    hash::Hash,
    ops::ControlFlow::{self, Break, Continue},
    pin::pin,
    sync::Arc,
};

use seawall_core::{Deadline, Rejection};
use tokio::time::Instant;

use self::stale::Impatience;
use super::{
    AfterWait,
    batch::Batch,
    engine::{Engine, LoadResult, Use},
    entry::Entry,
    generations::Moment,
    lease::{LeaseGuard, LeaseResult, LeaseWaiter},
    load::Load,
    tier::Tier,
};
use crate::{
    policy::share::{Joined, LoadFailure, Loader, Match, Served, Source, VariantKey},
    util::{counter::Counter, time::after},
};

/// After this many flights with nothing for it, a caller loads for itself.
const MAX_ROUNDS: usize = 8;

pub(super) struct Fetch<'a, K, V, E> {
    engine: &'a Arc<Engine<K, V>>,
    slot: VariantKey<K>,
    loader: E,
    batch: Option<Arc<Batch>>,
    arrived: Moment,
    soft_deadline: Option<Instant>,
    /// The latest that a stale answer is still in time for the caller's deadline.
    in_time: Option<Instant>,
    waiting_since: Option<Instant>,
    /// Once a flight has completed, any that this caller joins began after it arrived.
    saw_a_result: bool,
    /// The latest entry known to fit, kept because a request that has been sent fits nothing.
    last_good: Option<Arc<Entry<V>>>,
    /// What has kept this caller from a new value, to be shown beside a stale one.
    failure: Option<LoadFailure>,
    /// The version of the entry that it has read from the shared tier, which saves a refresh a read.
    version: Option<u64>,
}

impl<K, V, E> Fetch<'_, K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Loader<V>,
{
    pub(super) async fn answer(
        engine: Arc<Engine<K, V>>,
        slot: VariantKey<K>,
        loader: E,
        batch: Option<Arc<Batch>>,
    ) -> E::Output {
        // A stale answer at the very deadline would reach its caller too late.
        let in_time = loader.own_deadline().map(|at| at - (at - Instant::now()) / 10);
        let soft_timeout = engine.settings.load().soft_timeout;
        let soft_deadline = soft_timeout.map(|time| after(Instant::now(), time));
        let mut fetch = Fetch {
            arrived: engine.registry.moment(),
            soft_deadline,
            in_time,
            waiting_since: None,
            saw_a_result: false,
            last_good: None,
            failure: None,
            version: None,
            engine: &engine,
            slot,
            loader,
            batch,
        };
        for _ in 0..MAX_ROUNDS {
            if let Break(output) = fetch.round().await {
                return output;
            }
        }
        fetch.load_alone(None).await
    }

    async fn round(&mut self) -> ControlFlow<E::Output> {
        let engine = self.engine;
        match self.find() {
            (Use::Load, None) => {}
            (Use::Load, Some(_)) => self.note_last_good(),
            (found, entry) => return self.act_on(found, entry, &engine.counters.hits).await,
        }

        let mut load = Load::new(engine, &self.slot, self.batch.as_ref());
        let mut waiting_since = self.waiting_since;
        let turn = {
            let joining = pin!(engine.flights.join(load.flight(), &mut waiting_since));
            self.unless_slow(joining, Impatience::Soft).await?
        };
        self.waiting_since = waiting_since;
        match turn {
            Joined::Completed(completed) => {
                self.receive(completed, &engine.counters.coalesced).await
            }
            Joined::Refused(_) if self.loader.waits_on_chance() => {
                self.stale()?;
                Break(self.load_alone(None).await)
            }
            Joined::Refused(why) => Break(self.refusal(why)),
            Joined::Leadership(lead) => {
                load.lead = Some(lead);
                // A flight may have completed, or an invalidation come, since the first look.
                let variant = self.slot.variant;
                let (found, held) = self.find();
                let still_wanted = found == Use::Load && self.slot.variant == variant;
                match engine.trusted_tier() {
                    _ if !still_wanted || !load.generations.are_valid() => Continue(()),
                    // Boxed so that it does not enlarge the future where there is no shared tier.
                    Some(tier) => Box::pin(self.lead(load, tier)).await,
                    None => Break(self.load(load, held).await),
                }
            }
        }
    }

    /// Looks in the shared tier, and loads if that has nothing and nobody else is loading.
    async fn lead(
        &mut self,
        mut load: Box<Load<K, V>>,
        tier: &Arc<Tier>,
    ) -> ControlFlow<E::Output> {
        let engine = self.engine;
        let place = engine.place(&self.slot, &load.generations);
        let until = after(Instant::now(), engine.settings().lease_wait);
        let mut lease_waiter = None;

        while let Ok(found) = tier.read(&place, self.batch.as_deref()).await {
            let entry = engine.adopt(&self.slot, &load.generations, &found);
            if let Some(entry) = entry.filter(|entry| self.use_of(entry) != Use::Load) {
                load.complete(LoadResult::Read(entry.clone()));
                self.version = Some(found.0.version);
                return self.receive(LoadResult::Read(entry), &engine.counters.shared_hits).await;
            }
            let lease_waiter = lease_waiter.get_or_insert_with(|| LeaseWaiter::new(tier));
            lease_waiter.found(&found);
            match LeaseGuard::acquire(tier, &place, found.0.version, self.batch.as_ref()).await {
                Ok(LeaseResult::Won(lease_guard)) => {
                    load.lease_guard = Some(lease_guard);
                    break;
                }
                Ok(LeaseResult::Held(time))
                    if !lease_waiter.saw_a_load_end && Instant::now() < until =>
                {
                    self.note_last_good();
                    let news = pin!(lease_waiter.wait(&place, time, Deadline::cap(until)));
                    self.unless_slow(news, Impatience::Soft).await?;
                    if Deadline::has_passed() {
                        return Break(self.refusal(Rejection::DeadlineExceeded));
                    }
                }
                Ok(LeaseResult::Changed) if Instant::now() < until => {}
                Ok(LeaseResult::Held(_)) if !lease_waiter.saw_a_load_end => {
                    return self.stop_waiting(load).await;
                }
                _ => break,
            }
        }
        let held = load.held();
        Break(self.load(load, held).await)
    }

    async fn stop_waiting(&mut self, mut load: Box<Load<K, V>>) -> ControlFlow<E::Output> {
        let then = self.engine.settings().after_lease_wait;
        self.failure = Some(Rejection::TimedOut.into());
        let stale = if then == AfterWait::Load { Continue(()) } else { self.stale() };
        if then == AfterWait::Fail || stale.is_break() {
            load.complete(LoadResult::Failed(Rejection::TimedOut.into()));
            stale?;
            return Break(self.refusal(Rejection::TimedOut));
        }
        self.failure = None;
        let held = load.held();
        Break(self.load(load, held).await)
    }

    async fn receive(
        &mut self,
        completed: LoadResult<V>,
        counter: &Counter,
    ) -> ControlFlow<E::Output> {
        let began_after_arrival = std::mem::replace(&mut self.saw_a_result, true);
        let value = match &completed {
            LoadResult::Loaded { entry, .. } | LoadResult::Read(entry)
                if !entry.generations.were_valid_at(self.arrived) =>
            {
                return Continue(());
            }
            LoadResult::Loaded { fenced: true, .. } if !began_after_arrival => return Continue(()),
            LoadResult::Loaded { entry, .. } => &entry.value,
            LoadResult::Read(entry) => {
                return self.act_on(self.use_of(entry), Some(entry.clone()), counter).await;
            }
            LoadResult::Refused if !began_after_arrival => return Continue(()),
            // Each refusal may have taken as long as a queue allows, so they must not go on in turn.
            LoadResult::Refused => {
                self.stale()?;
                return Break(self.load_alone(None).await);
            }
            LoadResult::FailedWith(value) => {
                self.stale()?;
                value
            }
            LoadResult::Failed(failure) => {
                self.failure = Some(failure.clone());
                self.stale()?;
                counter.increment();
                return Break(self.loader.fail(failure.clone()));
            }
        };
        match self.loader.matching(value) {
            Match::Yes => {
                counter.increment();
                Break(self.loader.answer(value, Served::FROM_FLIGHT))
            }
            Match::Elsewhere(direction) => self.act_on(Use::Follow(direction), None, counter).await,
            Match::Alone => self.act_on(Use::LoadAlone, None, counter).await,
        }
    }

    async fn act_on(
        &mut self,
        found: Use,
        entry: Option<Arc<Entry<V>>>,
        counter: &Counter,
    ) -> ControlFlow<E::Output> {
        match (found, entry) {
            (Use::Serve { source, refresh: false }, Some(entry)) => {
                Break(self.serve(&entry, source, counter))
            }
            (Use::Serve { source, refresh: true }, Some(entry)) => {
                Break(self.serve_and_refresh(entry, source, counter).await)
            }
            (Use::LoadAlone, held) => Break(self.load_alone(held).await),
            (Use::Follow(direction), _) => {
                self.slot.follow(direction);
                Continue(())
            }
            _ => Continue(()),
        }
    }

    fn find(&mut self) -> (Use, Option<Arc<Entry<V>>>) {
        let (found, entry) =
            self.engine.find(&mut self.slot, |value| self.loader.matching(value), Instant::now);
        (entry.as_ref().map_or(found, |entry| self.unless_too_old(found, entry)), entry)
    }

    fn use_of(&self, entry: &Entry<V>) -> Use {
        let matching = self.loader.matching(&entry.value);
        self.unless_too_old(self.engine.use_of(&self.slot, entry, matching, Instant::now()), entry)
    }

    fn unless_too_old(&self, found: Use, entry: &Entry<V>) -> Use {
        match (found, self.loader.max_age()) {
            (Use::Serve { source, .. }, Some(max_age))
                if source == Source::Stale
                    || entry.served(source, Instant::now()).age >= max_age =>
            {
                Use::Load
            }
            // Nothing would refresh a stale entry if this caller left with it.
            (Use::Serve { source, refresh: true }, _) if self.loader.needs_caller() => match source
            {
                Source::Stale => Use::Load,
                _ => Use::Serve { source, refresh: false },
            },
            _ => found,
        }
    }
}
