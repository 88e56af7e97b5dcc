//! One caller's way to an answer: the local tier, a flight, the shared tier, then the origin.

use std::{
    future::pending,
    hash::Hash,
    ops::ControlFlow::{self, Break, Continue},
    pin::{Pin, pin},
    sync::Arc,
    thread::panicking,
    time::Duration,
};

use seawall_core::{BoxFuture, Deadline, Rejection, context::SetBy};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    AfterWait,
    engine::{Engine, LoadResult, Use},
    entry::{Entry, Freshness},
    generations::Moment,
    lease::{LeaseGuard, LeaseResult, LeaseWaiter},
    load::Load,
    reloads::{Reloads, WaitingCaller},
};
use crate::{
    policy::share::{Ending, Joined, Loader, Match, Purpose, Served, Source, VariantKey},
    util::{counter::Counter, time::after},
};

/// After this many flights with nothing for it, a caller loads for itself.
const MAX_ROUNDS: usize = 8;
/// The least time for which a load that has lost its caller keeps another from starting.
const LEAST_LEAD: Duration = Duration::from_secs(2);
/// Such a load can go on for this many times `refresh_timeout`, since it holds up no other.
const ABANDONED_LOAD_FACTOR: u32 = 3;

pub(super) struct Fetch<K, V, E> {
    engine: Arc<Engine<K, V>>,
    slot: VariantKey<K>,
    loader: E,
    arrived: Moment,
    soft_deadline: Option<Instant>,
    waiting_since: Option<Instant>,
    /// Once a flight has completed, any that this caller joins began after it arrived.
    saw_a_result: bool,
    /// The latest entry known to fit, kept because a request that has been sent fits nothing.
    last_good: Option<Arc<Entry<V>>>,
}

impl<K, V, E> Fetch<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Loader<V>,
{
    pub(super) async fn answer(
        engine: Arc<Engine<K, V>>,
        slot: VariantKey<K>,
        loader: E,
    ) -> E::Output {
        let (now, deadline) = (Instant::now(), loader.own_deadline());
        // A stale answer at the very deadline would reach its caller too late.
        let in_time = deadline.map(|deadline| deadline - (deadline - now) / 10);
        let soft_deadline = engine.settings().soft_timeout.map(|time| after(now, time));
        let mut fetch = Self {
            arrived: engine.registry.moment(),
            soft_deadline: soft_deadline.into_iter().chain(in_time).min(),
            waiting_since: None,
            saw_a_result: false,
            last_good: None,
            engine,
            slot,
            loader,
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
            Joined::Completed(completed) => {
                self.receive(completed, &engine.counters.coalesced).await
            }
            Joined::Refused(_) if self.loader.waits_on_chance() => {
                self.stale()?;
                Break(self.load_alone().await)
            }
            Joined::Refused(why) => Break(self.refusal(why)),
            Joined::Leadership(lead) => {
                load.lead = Some(lead);
                // A flight may have completed, or an invalidation come, since the first look.
                let variant = self.slot.variant;
                let still_wanted = self.find().0 == Use::Load && self.slot.variant == variant;
                if still_wanted && load.generations.are_valid() {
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
        let place = engine.place(&self.slot, &load.generations);
        let until = after(Instant::now(), engine.settings().lease_wait);
        let mut lease_waiter = LeaseWaiter::new(tier);

        while let Ok(found) = tier.counted(tier.store.read_with_expired(&place)).await {
            let entry = engine.adopt(&self.slot, &load.generations, &found);
            if let Some(entry) = entry.filter(|entry| self.use_of(entry) != Use::Load) {
                load.complete(LoadResult::Read(entry.clone()));
                return self.receive(LoadResult::Read(entry), &engine.counters.shared_hits).await;
            }
            match LeaseGuard::acquire(tier, &place, found.0.version).await {
                Ok(LeaseResult::Won(lease_guard)) => {
                    load.lease_guard = Some(lease_guard);
                    break;
                }
                Ok(LeaseResult::Held(time))
                    if !lease_waiter.saw_a_load_end && Instant::now() < until =>
                {
                    self.unless_slow(pin!(lease_waiter.wait(&place, time, Deadline::cap(until))))
                        .await?;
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
        Break(self.load(load).await)
    }

    async fn stop_waiting(&mut self, mut load: Load<K, V>) -> ControlFlow<E::Output> {
        let then = self.engine.settings().after_lease_wait;
        let stale = if then == AfterWait::Load { Continue(()) } else { self.stale() };
        if then == AfterWait::Fail || stale.is_break() {
            load.complete(LoadResult::Failed(Rejection::TimedOut.into()));
            stale?;
            return Break(self.refusal(Rejection::TimedOut));
        }
        Break(self.load(load).await)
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
            LoadResult::FailedWith(value) => {
                self.stale()?;
                value
            }
            LoadResult::Failed(failure) => {
                self.stale()?;
                counter.increment();
                return Break(self.loader.refuse(Rejection::SharedCallFailed(failure.clone())));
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
            (Use::Serve { source, refresh }, Some(entry)) => {
                let output = self.serve(&entry, source, counter);
                if refresh && self.engine.refreshes.available_permits() > 0 {
                    entry.reloads.refreshing();
                    self.engine.refresh(&self.slot, &mut self.loader);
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
        let (engine, leads) = (self.engine.clone(), load.lead.is_some());
        // A value that takes longer than callers will wait could otherwise never be stored.
        let refresh_timeout = engine.settings().refresh_timeout;
        let time = refresh_timeout.saturating_mul(ABANDONED_LOAD_FACTOR);
        let loads_until = after(Instant::now(), time);
        let waits_until = self.loader.own_deadline().filter(|at| leads && *at < loads_until);
        load.extended_to = waits_until.map(|_| time);
        let run = load.send(&mut self.loader, if leads { Purpose::Fill } else { Purpose::Answer });
        let (got_stale, caller) = oneshot::channel();
        let future =
            Some(Box::pin(load.for_caller(run, overdue(Instant::now(), caller, refresh_timeout)))
                as BoxFuture<_>);
        let mut loading = Loading {
            future,
            detach: |future| engine.detach(&engine.abandoned, time, future),
            goes_on: leads,
        };

        let waited = {
            let future = pin!(loading.future.as_mut().expect("it is taken only on drop"));
            let waiting = self.unless_slow(future);
            match waits_until {
                Some(until) => {
                    let extended = Some(Deadline::new(loads_until, SetBy::Caller));
                    timeout_at(until, Deadline::scope(extended, waiting)).await.ok()
                }
                None => Some(waiting.await),
            }
        };
        loading.goes_on = !matches!(waited, Some(Continue(_)));
        let (output, ending) = match waited {
            Some(Continue(loaded)) => loaded,
            Some(Break(stale)) => {
                _ = got_stale.send(());
                return stale;
            }
            None => return self.refusal(Rejection::DeadlineExceeded),
        };
        if ending != Ending::Answered
            && let Break(stale) = self.stale()
        {
            return stale;
        }
        self.engine.counters.misses.increment();
        output
    }

    /// Waits for `work`, unless there is a stale answer, and the soft timeout comes or reloads hang.
    async fn unless_slow<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> ControlFlow<E::Output, T> {
        self.note_last_good();
        let (entry, soft_deadline) = (self.last_good.clone(), self.soft_deadline);
        let reloads = entry.as_ref().map(|entry| &entry.reloads);
        let mut waiting = WaitingCaller(reloads);
        let done = tokio::select! {
            biased;
            done = work.as_mut() => Some(done),
            () = or_never(soft_deadline.map(sleep_until)) => None,
            () = or_never(reloads.map(Reloads::hanging)) => None,
        };
        waiting.0 = None;
        if let Some(done) = done {
            return Continue(done);
        }
        self.stale()?;
        Continue(work.await)
    }

    fn refusal(&mut self, why: Rejection) -> E::Output {
        if let Break(stale) = self.stale() {
            return stale;
        }
        self.engine.counters.misses.increment();
        self.engine.counters.rejected.count(&why);
        tracing::debug!(layer = &*self.engine.name, %why, "waiter refused");
        self.loader.refuse(why)
    }

    /// Answers with the last good value, if stale-if-error allows.
    fn stale(&mut self) -> ControlFlow<E::Output> {
        self.note_last_good();
        let Some(entry) = self.last_good.as_ref().filter(|entry| entry.generations.are_valid())
        else {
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
        if let Some(entry) = entry.filter(|entry| self.loader.matching(&entry.value) == Match::Yes)
        {
            self.last_good = Some(entry);
        }
    }

    fn serve(&self, entry: &Entry<V>, source: Source, if_fresh: &Counter) -> E::Output {
        self.engine.counters.served(source, if_fresh);
        self.loader.answer(&entry.value, entry.served(source, Instant::now()))
    }

    fn find(&mut self) -> (Use, Option<Arc<Entry<V>>>) {
        let (found, entry) =
            self.engine.find(&mut self.slot, |value| self.loader.matching(value), Instant::now());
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
            _ => found,
        }
    }
}

/// Ends when a load has taken twice as long as its caller would wait. If that caller was given a
/// stale answer, so will others be, and the load has as long as a refresh.
async fn overdue(start: Instant, got_stale: oneshot::Receiver<()>, refresh_timeout: Duration) {
    if got_stale.await.is_ok() {
        return sleep(refresh_timeout).await;
    }
    let waited = start.elapsed();
    sleep(waited.max(LEAST_LEAD.saturating_sub(waited))).await;
}

async fn or_never(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}

/// A load that a caller waits for.
struct Loading<T, D: Fn(BoxFuture<T>)> {
    future: Option<BoxFuture<T>>,
    detach: D,
    /// Whether it is worth finishing in the background, if the caller stops waiting now.
    goes_on: bool,
}

impl<T, D: Fn(BoxFuture<T>)> Drop for Loading<T, D> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take().filter(|_| self.goes_on && !panicking()) {
            (self.detach)(future);
        }
    }
}
