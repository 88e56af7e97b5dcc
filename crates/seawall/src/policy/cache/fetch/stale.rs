//! When a caller is given the last good value in place of a load's result.

use std::{
    future::pending,
    hash::Hash,
    ops::ControlFlow::{self, Break, Continue},
    pin::Pin,
};

use futures_util::future::Either;
use seawall_core::Rejection;
use tokio::time::{Instant, sleep_until};

use super::Fetch;
use crate::{
    policy::{
        cache::{
            entry::{Entry, Freshness},
            reloads::{Reloads, WaitingCaller},
        },
        share::{Loader, Match, Source},
    },
    util::counter::Counter,
};

/// What makes a caller that has a stale value stop waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Impatience {
    /// The soft timeout, reloads that hang, or its deadline.
    Soft,
    /// Only its deadline, because the load that it waits for would end with the wait.
    Deadline,
}

impl<K, V, E> Fetch<'_, K, V, E>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Loader<V>,
{
    /// Waits for `work`, unless there is a stale answer and the caller's patience runs out.
    pub(super) async fn unless_slow<T>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
        impatience: Impatience,
    ) -> ControlFlow<E::Output, T> {
        let (entry, until) = (self.last_good.clone(), self.patient_until(impatience));
        if entry.is_none() && until.is_none() {
            return Continue(work.await);
        }
        let is_soft = impatience == Impatience::Soft;
        let reloads = entry.as_ref().map(|entry| &entry.reloads);
        let mut waiting = WaitingCaller(reloads);
        let done = tokio::select! {
            biased;
            done = work.as_mut() => Some(done),
            () = or_never(until.map(sleep_until)) => None,
            () = or_never(reloads.filter(|_| is_soft).map(Reloads::hanging)) => None,
        };
        waiting.0 = None;
        if let Some(done) = done {
            return Continue(done);
        }
        self.stale()?;
        Continue(work.await)
    }

    fn patient_until(&self, impatience: Impatience) -> Option<Instant> {
        let soft = self.soft_deadline.filter(|_| impatience == Impatience::Soft);
        soft.into_iter().chain(self.in_time).min()
    }

    pub(super) fn refusal(&mut self, why: Rejection) -> E::Output {
        self.failure = Some(why.clone().into());
        if let Break(stale) = self.stale() {
            return stale;
        }
        self.engine.counters.misses.increment();
        self.loader.refuse_as(&self.engine.counters.rejected, why)
    }

    /// Answers with the last good value, if stale-if-error allows.
    pub(super) fn stale(&mut self) -> ControlFlow<E::Output> {
        self.note_last_good();
        match self.servable() {
            Some((entry, source)) => Break(self.serve(entry, source, &self.engine.counters.hits)),
            None => Continue(()),
        }
    }

    /// The last good value, if it may answer for a failure.
    pub(super) fn servable(&self) -> Option<(&Entry<V>, Source)> {
        let entry = self.last_good.as_deref().filter(|entry| entry.generations.are_valid())?;
        match entry.freshness(Instant::now()) {
            Freshness::Fresh | Freshness::Ageing => Some((entry, Source::Fresh)),
            Freshness::Expired if self.engine.local.pinned(&self.slot).is_none() => None,
            Freshness::Revalidating | Freshness::OnError | Freshness::Expired => {
                Some((entry, Source::Stale))
            }
        }
    }

    pub(super) fn note_last_good(&mut self) {
        let entry = self.engine.local.get(&self.slot);
        if let Some(entry) = entry.filter(|entry| self.loader.matching(&entry.value) == Match::Yes)
        {
            self.last_good = Some(entry);
        }
    }

    pub(super) fn serve(&self, entry: &Entry<V>, source: Source, if_fresh: &Counter) -> E::Output {
        self.engine.counters.served(source, if_fresh);
        let served = entry.served(source, Instant::now());
        let failure = || self.failure.clone().or_else(|| entry.reloads.last_failure());
        match (source == Source::Stale).then(failure).flatten() {
            Some(failure) => self.loader.answer_despite(failure, &entry.value, served),
            None => self.loader.answer(&entry.value, served),
        }
    }
}

/// Most callers have no such event, so it is boxed to take no room in their futures.
fn or_never(event: Option<impl Future<Output = ()>>) -> impl Future<Output = ()> {
    event.map_or(Either::Left(pending()), |event| Either::Right(Box::pin(event)))
}
