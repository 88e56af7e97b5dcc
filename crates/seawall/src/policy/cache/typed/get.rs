//! Looking up one key.

use std::{hash::Hash, sync::Arc};

use futures_util::{TryFutureExt, future::BoxFuture};
use seawall_core::{Error, dispatch::take};
use tokio::time::Instant;

use super::{
    AnyError, Cache, Cached, LoadError,
    loader::{ClosureLoader, Lookup},
};
use crate::{
    policy::{
        cache::{batch::Driver, engine::Use, entry::Entry},
        share::{Match, Served, SharingPolicy, Source, VariantKey},
    },
    util::counter::Counter,
};

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// The key's value, from a tier or else from one call of `load` that all callers share.
    ///
    /// `load` may run in the background after this returns, so it must own what it uses. For one
    /// that borrows, use [`get_or_load_scoped`](Self::get_or_load_scoped).
    ///
    /// If it fails, every caller that waited for it gets its error, unless a stale value answers.
    /// A breaker's, a bulkhead's or a limit's rejection is not shared, and a waiter loads instead.
    pub async fn get_or_load<Fut, E, Kind>(
        &self,
        key: K,
        load: impl FnOnce() -> Fut + Send + 'static,
    ) -> Result<Cached<V>, Error<LoadError<E>>>
    where
        Fut: Future<Output = Result<V, E>> + Send + 'static,
        E: AnyError<Kind>,
    {
        let mut slot = VariantKey::first(key);
        match self.local_hit(&mut slot) {
            Some(hit) => Ok(hit),
            None => self.fetch_one(slot, load, LoadError::new).await,
        }
    }

    /// As [`get_or_load`](Self::get_or_load), for a loader that borrows from its caller.
    ///
    /// Such a loader cannot run in the background, which costs this:
    ///
    /// - The caller that finds a refresh due waits for it. The others get the old value meanwhile.
    /// - The caller that loads waits past `soft_timeout`. Those that wait for it do not.
    /// - The load ends if its caller leaves or runs out of time, and a waiter starts another.
    pub async fn get_or_load_scoped<Fut, E, Kind>(
        &self,
        key: K,
        load: impl FnOnce() -> Fut + Send,
    ) -> Result<Cached<V>, Error<LoadError<E>>>
    where
        Fut: Future<Output = Result<V, E>> + Send,
        E: AnyError<Kind>,
    {
        let mut slot = VariantKey::first(key);
        match self.local_hit(&mut slot) {
            Some(hit) => Ok(hit),
            None => self.fetch_one_scoped(slot.key, load, LoadError::new).await,
        }
    }

    /// The key's value if either tier has one that may be served. It never loads, and does not
    /// wait for a load that is under way.
    pub async fn get(&self, key: K) -> Option<Cached<V>> {
        let (engine, mut slot) = (&self.0.engine, VariantKey::first(key));
        if let Some((entry, Source::Fresh)) = self.servable(&mut slot) {
            return Some(self.serve(&entry, Source::Fresh, &engine.counters.hits, Instant::now()));
        }
        if let Some(tier) = engine.trusted_tier() {
            let generations = engine.generations(&slot.key);
            if let Ok(found) = tier.read(&engine.place(&slot, &generations), None).await
                && let Some(entry) = engine.adopt(&slot, &generations, &found)
                && let now = Instant::now()
                && let Use::Serve { source, .. } = engine.use_of(&slot, &entry, Match::Yes, now)
            {
                return Some(self.serve(&entry, source, &engine.counters.shared_hits, now));
            }
        }
        let Some((entry, source)) = self.servable(&mut slot) else {
            engine.counters.misses.increment();
            return None;
        };
        Some(self.serve(&entry, source, &engine.counters.hits, Instant::now()))
    }

    /// The key's value if the local tier has a fresh one. This is not counted as a lookup.
    pub fn peek(&self, key: K) -> Option<V> {
        let (entry, source) = self.servable(&mut VariantKey::first(key))?;
        (source == Source::Fresh).then(|| entry.value.clone())
    }

    /// Answers on the spot if nothing else needs doing.
    #[inline]
    pub(super) fn local_hit(&self, slot: &mut VariantKey<K>) -> Option<Cached<V>> {
        let (entry, served) = self.0.engine.hit(slot, |_| Match::Yes)?;
        Some(Cached::of(&entry, served))
    }

    fn servable(&self, slot: &mut VariantKey<K>) -> Option<(Arc<Entry<V>>, Source)> {
        match self.0.engine.find(slot, |_| Match::Yes, Instant::now) {
            (Use::Serve { source, .. }, entry) => Some((entry?, source)),
            _ => None,
        }
    }

    fn serve(
        &self,
        entry: &Entry<V>,
        source: Source,
        if_fresh: &Counter,
        now: Instant,
    ) -> Cached<V> {
        self.0.engine.counters.served(source, if_fresh);
        Cached::of(entry, entry.served(source, now))
    }

    fn fetch_one<Fut, E>(
        &self,
        slot: VariantKey<K>,
        load: impl FnOnce() -> Fut + Send + 'static,
        share: fn(E) -> LoadError<E>,
    ) -> BoxFuture<'static, Lookup<V, E>>
    where
        Fut: Future<Output = Result<V, E>> + Send + 'static,
        E: Send + Sync + 'static,
    {
        self.fetch(slot, ClosureLoader::new(move || load().map_err(share)))
    }

    /// A batch keeps its loader apart from the loads, so a batch of one lets that borrow.
    fn fetch_one_scoped<'a, Fut, E>(
        &self,
        key: K,
        load: impl FnOnce() -> Fut + Send + 'a,
        share: fn(E) -> LoadError<E>,
    ) -> BoxFuture<'a, Lookup<V, E>>
    where
        Fut: Future<Output = Result<V, E>> + Send + 'a,
        E: Send + Sync + 'static,
    {
        let mut load = Some(load);
        let driver = Driver::scoped(
            &self.0.engine,
            Box::new(move |_| {
                let load = take(&mut load);
                Box::pin(async move { vec![load().await.map_err(share)] })
            }),
        );
        let lookups = self.fetch_all(driver, vec![key]);
        Box::pin(async { lookups.await.pop().expect("a batch answers each of its keys") })
    }
}

impl<V: Clone> Cached<V> {
    #[inline]
    fn of(entry: &Entry<V>, served: Served) -> Self {
        let failure =
            if served.source == Source::Stale { entry.reloads.last_failure() } else { None };
        Self { value: entry.value.clone(), served: Some(served), failure }
    }
}
