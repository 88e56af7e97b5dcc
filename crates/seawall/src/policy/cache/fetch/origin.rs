//! A caller's own load, or the refresh that it sets off.

use std::{
    hash::Hash,
    ops::ControlFlow::{Break, Continue},
    pin::pin,
    sync::Arc,
    thread::panicking,
    time::Duration,
};

use seawall_core::{BoxFuture, Deadline, Rejection, context::SetBy};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Fetch, stale::Impatience};
use crate::{
    key::Digest,
    policy::{
        cache::{
            background::Background,
            batch::Batch,
            engine::Engine,
            entry::{Entry, Freshness},
            load::{Load, Loaded},
        },
        share::{Ending, FlightId, Loader, Purpose, Source},
    },
    util::{counter::Counter, time::after},
};

/// The least time for which a load that has lost its caller keeps another from starting.
const LEAST_LEAD: Duration = Duration::from_secs(2);

impl<K, V, E> Fetch<K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Loader<V>,
{
    pub(super) async fn load_alone(&mut self) -> E::Output {
        self.load(Load::new(&self.engine, &self.slot, self.batch.as_ref())).await
    }

    pub(super) async fn load(&mut self, mut load: Load<K, V>) -> E::Output {
        let (engine, batch, leads) = (self.engine.clone(), self.batch.clone(), load.lead.is_some());
        let can_detach = self.can_detach();
        // A value that takes longer than callers will wait could otherwise never be stored.
        let (now, time) = (Instant::now(), engine.time_for(Background::Abandoned));
        let loads_until = after(now, time);
        let waits_until =
            self.loader.own_deadline().filter(|at| leads && can_detach && *at < loads_until);
        load.extended_to = waits_until.map(|_| time);
        let run = load.send(&mut self.loader, if leads { Purpose::Fill } else { Purpose::Answer });
        self.last_good = load.basis.clone().or(self.last_good.take());
        let (got_stale, caller) = oneshot::channel();
        let overdue = overdue(now, caller, engine.time_for(Background::Refresh));
        // A key that has had a value is known to be worth its load.
        let lead = load.lead.as_ref().filter(|_| self.last_good.is_none());
        let doubted = lead.map(|lead| (lead.flight(), load.generations.resource()));
        let mut loading = Loading {
            future: Some(Box::pin(load.for_caller(run, overdue)) as BoxFuture<_>),
            detach: |future| abandon(&engine, batch.as_deref(), doubted, future),
            goes_on: leads && can_detach,
        };

        let waited = {
            let future = pin!(loading.future.as_mut().expect("it is taken only on drop"));
            let impatience = if can_detach { Impatience::Soft } else { Impatience::Deadline };
            let waiting = self.unless_slow(future, impatience);
            match waits_until {
                Some(until) => {
                    let extended = Some(Deadline::new(loads_until, SetBy::Caller));
                    Box::pin(timeout_at(until, Deadline::scope(extended, waiting))).await.ok()
                }
                None => Some(waiting.await),
            }
        };
        loading.goes_on = can_detach && !matches!(waited, Some(Continue(_)));
        let Loaded { output, ending, .. } = match waited {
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

    /// Answers from an entry that is due for a refresh, and sets that off if nothing is in the way.
    pub(super) async fn serve_and_refresh(
        &mut self,
        entry: Arc<Entry<V>>,
        source: Source,
        if_fresh: &Counter,
    ) -> E::Output {
        if self.can_detach() {
            let output = self.serve(&entry, source, if_fresh);
            if self.engine.refreshes.available_permits() > 0
                && let Some(refresh) = self.refresh(&entry)
            {
                detach(&self.engine, self.batch.as_deref(), Background::Refresh, refresh);
            }
            return output;
        }
        if let Some(refresh) = self.refresh(&entry) {
            self.note_last_good();
            // Boxed so that it does not enlarge the future of every other caller.
            let mut refresh = Box::pin(timeout(self.engine.time_for(Background::Refresh), refresh));
            if let Break(stale) = self.unless_slow(refresh.as_mut(), Impatience::Deadline).await {
                return stale;
            }
            self.note_last_good();
            if let Some((latest, source)) = self.servable() {
                return self.serve(latest, source, &self.engine.counters.misses);
            }
        }
        self.serve(&entry, source, if_fresh)
    }

    /// A refresh with this caller's request, unless the key is being loaded.
    fn refresh(&mut self, entry: &Entry<V>) -> Option<BoxFuture<()>> {
        entry.reloads.refreshing();
        let mut load = Load::leading(&self.engine, &self.slot, self.batch.as_ref())?;
        load.version = self.version;
        let run = load.send(&mut self.loader, Purpose::Refresh);
        let is_fresh = |entry: &Entry<V>| entry.freshness(Instant::now()) == Freshness::Fresh;
        Some(Box::pin(load.in_background(run, is_fresh)))
    }

    /// Whether a load can go on once this caller has its answer or has left.
    fn can_detach(&self) -> bool {
        self.batch.as_ref().is_none_or(|batch| batch.can_detach)
    }
}

/// Goes on with a load that has lost its caller. If its flight and resource are `doubted`, others must want it too.
fn abandon<K, V, T: 'static>(
    engine: &Arc<Engine<K, V>>,
    batch: Option<&Batch>,
    doubted: Option<(FlightId, Digest)>,
    load: BoxFuture<Loaded<T>>,
) where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    let alone = doubted.filter(|(flight, _)| !engine.flights.has_waiters(*flight));
    if alone.is_none_or(|(_, resource)| !engine.waste.lock().drops(resource)) {
        let noted_by = engine.clone();
        let load = async move {
            let was_in_vain = load.await.is_unshareable;
            noted_by.waste.lock().was_in_vain = was_in_vain;
        };
        detach(engine, batch, Background::Abandoned, load);
    }
}

/// The loads of a batch share one call to the origin, so they go on together, in the batch's task.
fn detach<K, V>(
    engine: &Engine<K, V>,
    batch: Option<&Batch>,
    kind: Background,
    load: impl Future + Send + 'static,
) where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    match batch {
        Some(batch) => batch.adopt(kind, timeout(engine.time_for(kind), load)),
        None => engine.detach(kind, load),
    }
}

/// Ends when a load has taken twice as long as its caller would wait. If that caller was given a
/// stale answer, so will others be, and the load has as long as a refresh.
async fn overdue(start: Instant, got_stale: oneshot::Receiver<()>, refresh_timeout: Duration) {
    let time = match got_stale.await {
        Ok(()) => refresh_timeout,
        Err(_) => start.elapsed().max(LEAST_LEAD.saturating_sub(start.elapsed())),
    };
    // Boxed so that the timer does not enlarge every load.
    Box::pin(sleep(time)).await;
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
