//! The cache of typed values, used directly.

use std::{fmt::Display, hash::Hash, ops::Deref, sync::Arc, time::Duration};

use seawall_core::{
    BoxFuture, ConfigError, Deadline, Error, Rejection, SharedFailure, dispatch::take, opaque_debug,
};
use tokio::time::Instant;

use super::{
    CacheBuilder, CacheLayer, CacheStats, Cacheable, HotKey,
    builder::Direct,
    engine::{Owner, Traits, Use, tag_digest},
    fetch::Fetch,
};
use crate::{
    policy::share::{
        ByKey, CacheMeta, Capture, Ending, Finished, LoadContext, Loader, Match, Served,
        SharingPolicy, Source, VariantKey,
    },
    store::{StoreError, Target},
};

const DEFAULT_TTL: Duration = Duration::from_secs(60);

/// A cache of values of type `V`. It is its own handle: clones share their entries.
pub struct Cache<K, V>(pub(super) Arc<Owner<K, V>>);

opaque_debug!(Cache<K, V>);

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// A builder with the default settings.
    pub fn builder() -> CacheBuilder<K, V>
    where
        K: Cacheable,
        V: Cacheable,
    {
        Self::weighed_by(|key, value| key.heap_size() + value.heap_size())
            .not_found_if(V::is_not_found)
    }

    /// A builder for types that are not [`Cacheable`]. The closure gives the bytes that a key and
    /// its value own on the heap.
    ///
    /// It cannot tell which values mean "not found": for an `Option`, add
    /// [`not_found_if(Option::is_none)`](CacheBuilder::not_found_if).
    pub fn weighed_by(
        heap_size: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> CacheBuilder<K, V> {
        CacheBuilder::new(Some(DEFAULT_TTL), Traits::new(heap_size), Direct)
    }

    /// A layer that answers from this cache. The key must hold all that the response depends on.
    pub fn by_key<Req: 'static>(
        &self,
        key: impl Fn(&Req) -> K + Send + Sync + 'static,
    ) -> CacheLayer<ByKey<Req, K, V>> {
        self.by_optional_key(move |request| Some(key(request)))
    }

    /// As [`by_key`](Self::by_key), but requests without a key pass through.
    pub fn by_optional_key<Req: 'static>(
        &self,
        key: impl Fn(&Req) -> Option<K> + Send + Sync + 'static,
    ) -> CacheLayer<ByKey<Req, K, V>> {
        CacheLayer::new(self.clone(), ByKey::new(key))
    }

    /// The key's value, from a tier or else from one call of `load` that all callers share.
    ///
    /// `load` may run in the background after this returns, so it must own what it uses.
    pub async fn get_or_load<Fut, E>(
        &self,
        key: K,
        load: impl FnOnce() -> Fut + Send + 'static,
    ) -> Result<Cached<V>, Error<E>>
    where
        V: Clone,
        Fut: Future<Output = Result<V, E>> + Send + 'static,
        E: Display + Send + 'static,
    {
        let (mut slot, loader) = (VariantKey::first(key), ClosureLoader(Some(load)));
        match self.hit(&mut slot, |_| Match::Yes, |value, served| loader.answer(value, served)) {
            Some(hit) => hit,
            None => self.fetch(slot, loader).await,
        }
    }

    /// The key's value if the local tier has a fresh one. This is not counted as a lookup.
    pub fn peek(&self, key: K) -> Option<V>
    where
        V: Clone,
    {
        match self.0.engine.find(&mut VariantKey::first(key), |_| Match::Yes, Instant::now()) {
            (Use::Serve { source: Source::Fresh, .. }, entry) => Some(entry?.value.clone()),
            _ => None,
        }
    }

    /// Loads the key now and then at this interval, and serves its last value however old it is.
    ///
    /// With a shared tier, one instance of the fleet makes each load.
    pub fn keep_warm<Fut, E>(
        &self,
        key: K,
        every: Duration,
        load: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Result<HotKey, ConfigError>
    where
        V: Clone,
        Fut: Future<Output = Result<V, E>> + Send + 'static,
        E: Display + Send + 'static,
    {
        let load = Arc::new(load);
        self.0.engine.keep_warm(VariantKey::first(key), every, move || {
            let load = load.clone();
            ClosureLoader(Some(move || load()))
        })
    }

    /// Stores a value, in place of what any instance has or is loading.
    ///
    /// Errors as [`invalidate`](Self::invalidate) does.
    pub async fn set(&self, key: K, value: V) -> Result<(), StoreError> {
        self.0.engine.set(VariantKey::first(key), value, Some(CacheMeta::default())).await
    }

    /// Drops the key's value on every instance. A load under way is neither stored nor given to
    /// later callers.
    ///
    /// An error means that the shared store was not reached. This instance has dropped the value,
    /// and tells the store when it is back. Until then other instances may serve it.
    pub async fn invalidate(&self, key: K) -> Result<(), StoreError> {
        self.0.engine.invalidate_key(key).await
    }

    /// As [`invalidate`](Self::invalidate), for every value with this tag.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError> {
        self.0.engine.invalidate(Target::Tag(tag_digest(tag))).await
    }

    /// As [`invalidate`](Self::invalidate), for every value.
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.0.engine.invalidate(Target::Everything).await
    }

    /// Waits, for 10 s at most, until the shared store has the invalidations that this instance
    /// has kept for it. Call it before the program ends, or they are lost.
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        let Some((tier, _)) = &self.0.engine.shared else { return Ok(()) };
        tier.backlog.drained(async { tier.store.flush(&self.0.engine.name).await }).await
    }

    /// This instance's statistics now.
    pub fn stats(&self) -> CacheStats {
        self.0.engine.stats()
    }
}

impl<K, V> SharingPolicy for Cache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    type Key = K;
    type Value = V;

    #[inline]
    fn hit<T>(
        &self,
        slot: &mut VariantKey<K>,
        matching: impl Fn(&V) -> Match,
        answer: impl FnOnce(&V, Served) -> T,
    ) -> Option<T> {
        let (engine, now) = (&self.0.engine, Instant::now());
        let (Use::Serve { source, refresh: false }, Some(entry)) = engine.find(slot, matching, now)
        else {
            return None;
        };
        engine.counters.served(source, &engine.counters.hits);
        Some(answer(&entry.value, entry.served(source, now)))
    }

    fn fetch<E: Loader<V>>(&self, slot: VariantKey<K>, loader: E) -> BoxFuture<E::Output> {
        Box::pin(Fetch::answer(self.0.engine.clone(), slot, loader))
    }

    async fn invalidate(self, key: K) {
        // The write has succeeded, and an invalidation that fails is kept, counted and logged.
        let _ = self.0.engine.invalidate_key(key).await;
    }

    fn expire(&self, key: K) -> impl Future<Output = ()> + use<K, V> {
        self.0.engine.expire(&key)
    }
}

/// A value from a [`Cache`], and how it came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cached<V> {
    value: V,
    served: Option<Served>,
}

impl<V> Cached<V> {
    /// The value.
    pub fn into_inner(self) -> V {
        self.value
    }

    /// Whether it is past its TTL.
    pub fn is_stale(&self) -> bool {
        self.served.is_some_and(|served| served.source == Source::Stale)
    }

    /// The time since it was loaded.
    pub fn age(&self) -> Duration {
        self.served.map_or(Duration::ZERO, |served| served.age)
    }
}

impl<V> Deref for Cached<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

struct ClosureLoader<F>(Option<F>);

impl<V, E, F, Fut> Loader<V> for ClosureLoader<F>
where
    V: Clone + Send + 'static,
    E: Display + Send + 'static,
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output = Result<V, E>> + Send + 'static,
{
    type Output = Result<Cached<V>, Error<E>>;

    fn answer(&self, value: &V, served: Served) -> Self::Output {
        Ok(Cached { value: value.clone(), served: Some(served) })
    }

    fn refuse(&self, why: Rejection) -> Self::Output {
        Err(Error::Rejected(why))
    }

    fn run(
        &mut self,
        _: &LoadContext<'_, V>,
    ) -> impl Future<Output = Finished<Self::Output, V>> + use<V, E, F, Fut> {
        let load = take(&mut self.0);
        async move {
            let result = load().await;
            let capture = match &result {
                Ok(value) => Capture::Value(value.clone(), Some(CacheMeta::default())),
                // This caller's deadline must not fail the others.
                Err(_) if Deadline::has_passed() => Capture::Nothing,
                Err(error) => Capture::Failed(SharedFailure::from_error(error)),
            };
            let output = result.map(|value| Cached { value, served: None }).map_err(Error::Inner);
            let ending = if output.is_ok() { Ending::Answered } else { Ending::FAILED };
            Finished { output, ending, capture }
        }
    }
}
