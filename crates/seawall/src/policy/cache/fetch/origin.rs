//! A caller's own load, or the refresh that it sets off.

use std::{
    hash::Hash,
    ops::ControlFlow::{Break, Continue},
    pin::pin,
    sync::Arc,
};

use seawall_core::{BoxFuture, Deadline, Rejection, context::SetBy};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    Fetch,
    loading::{CallerLeft, Detachable, abandon, detach},
    stale::Impatience,
};
use crate::{
    policy::{
        cache::{
            background::Background,
            entry::{Entry, Freshness},
            load::Load,
        },
        share::{Ending, Loader, Purpose, Source},
    },
    util::{
        counter::Counter,
        time::{FOREVER, after},
    },
};

impl<K, V, E> Fetch<'_, K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Loader<V>,
{
    /// `held` is the slot's entry, if the caller has just seen one.
    pub(super) async fn load_alone(&mut self, held: Option<Arc<Entry<V>>>) -> E::Output {
        let load = Load::new(self.engine, &self.slot, self.batch.as_ref());
        let held = held.or_else(|| load.held());
        self.load(load, held).await
    }

    pub(super) async fn load(
        &mut self,
        mut load: Box<Load<K, V>>,
        held: Option<Arc<Entry<V>>>,
    ) -> E::Output {
        let (leads, can_detach, started) = (load.lead.is_some(), self.can_detach(), Instant::now());
        // A value that takes longer than callers will wait could otherwise never be stored.
        let extension =
            self.loader.own_deadline().filter(|_| leads && can_detach).and_then(|until| {
                let time = self.engine.time_for(Background::Abandoned);
                (until < after(started, time)).then_some((until, time))
            });
        load.extended_to = extension.map(|(_, time)| time);
        let run =
            load.send(&mut self.loader, if leads { Purpose::Fill } else { Purpose::Answer }, held);
        self.last_good = load.basis.clone().or(self.last_good.take());

        let left = if self.last_good.is_some() {
            CallerLeft::DuringReload
        } else {
            CallerLeft::DuringFirstLoad
        };
        let mut loading = Detachable::new((load, run), |(load, run)| {
            if leads && can_detach {
                abandon(load, run, started, left);
            }
        });
        let impatience = if can_detach { Impatience::Soft } else { Impatience::Deadline };
        let waited = {
            let (load, run) = loading.work();
            let running = pin!(load.while_leased(run));
            let waiting = self.unless_slow(running, impatience);
            match extension {
                Some((until, time)) => {
                    let extended = Some(Deadline::new(after(started, time), SetBy::Caller));
                    Box::pin(timeout_at(until, Deadline::scope(extended, waiting))).await.ok()
                }
                None => Some(waiting.await),
            }
        };
        let ran = match waited {
            Some(Continue(ran)) => ran,
            Some(Break(stale)) => {
                if can_detach {
                    let (load, run) = loading.into_work();
                    abandon(load, run, started, CallerLeft::WithStaleValue);
                }
                return stale;
            }
            None => return self.refusal(Rejection::DeadlineExceeded),
        };

        let ending = ran.ending;
        let (output, rest) = loading.into_work().0.end(ran);
        if let Some(rest) = rest {
            Box::pin(self.wait_for_store(rest)).await;
        }
        if ending != Ending::Answered
            && let Break(stale) = self.stale()
        {
            return stale;
        }
        self.engine.counters.misses.increment();
        output
    }

    /// The caller has its answer, so a slow store must not make it late.
    async fn wait_for_store(&mut self, rest: BoxFuture<()>) {
        let (engine, batch) = (self.engine, self.batch.as_deref());
        let mut storing = Detachable::new(rest, |rest| match batch {
            Some(_) => detach(engine, batch, Background::Abandoned, rest),
            // It needs no permit, for the store's own timeout bounds it.
            None => engine.owner.spawn(rest),
        });
        let now = Instant::now();
        let deadline = Deadline::current().map(Deadline::instant).or(self.loader.own_deadline());
        let halfway = deadline.map(|at| now + (at - now) / 2);
        let soft = self.soft_deadline.filter(|_| self.last_good.is_some());
        let until = halfway.into_iter().chain(soft).min().unwrap_or(after(now, FOREVER));
        if timeout_at(until, storing.work()).await.is_ok() {
            drop(storing.into_work());
        }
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
                detach(self.engine, self.batch.as_deref(), Background::Refresh, refresh);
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
        let mut load = Load::leading(self.engine, &self.slot, self.batch.as_ref())?;
        load.version = self.version;
        let run = load.send(&mut self.loader, Purpose::Refresh, load.held());
        let is_fresh = |entry: &Entry<V>| entry.freshness(Instant::now()) == Freshness::Fresh;
        Some(Box::pin(load.in_background(run, is_fresh)))
    }

    /// Whether a load can go on once this caller has its answer or has left.
    fn can_detach(&self) -> bool {
        self.batch.as_ref().is_none_or(|batch| batch.can_detach)
    }
}
