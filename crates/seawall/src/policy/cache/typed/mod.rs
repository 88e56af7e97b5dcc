//! The cache of typed values, used directly.

mod cached;
mod error;
mod get;
mod loader;
mod many;

use std::{hash::Hash, sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use seawall_core::{BoxFuture, ConfigError, opaque_debug};
use serde::Serialize;

use self::loader::ClosureLoader;
pub use self::{
    cached::Cached,
    error::{AnyError, LoadError},
};
use super::{
    CacheBuilder, CacheLayer, CacheStats, Cacheable, HotKey,
    builder::Direct,
    engine::{Owner, Traits},
    fetch::Fetch,
    weigh,
};
use crate::{
    policy::share::{ByKey, CacheMeta, Loader, Match, Served, SharingPolicy, VariantKey},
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
    /// A builder for keys and values that are [`Cacheable`], as the standard library's types are.
    pub fn builder() -> CacheBuilder<K, V>
    where
        K: Cacheable,
        V: Cacheable,
    {
        Self::weighed_by(|key, value| key.heap_size() + value.heap_size())
            .not_found_if(V::is_not_found)
    }

    /// A builder for any keys and values that serde can serialize, with nothing more to implement.
    ///
    /// Their memory is estimated from what they serialize, and errs on the high side. It cannot
    /// include a field that serde skips: if that is large, use [`weighed_by`](Self::weighed_by).
    pub fn serde_builder() -> CacheBuilder<K, V>
    where
        K: Serialize,
        V: Serialize + Clone,
    {
        let mut builder =
            Self::weighed_by(|key, value| weigh::heap_size(key) + weigh::heap_size(value));
        // A clone has no spare capacity. A loaded value is stored as one already.
        builder.traits.shrink = |value| V::clone(&value);
        builder.not_found_if(weigh::is_none)
    }

    /// A builder for any other types. The closure gives the bytes that a key and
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

    /// Loads the key now and then at this interval, and serves its last value however old it is.
    ///
    /// With a shared tier, one instance of the fleet makes each load.
    pub fn keep_warm<Fut, E, Kind>(
        &self,
        key: K,
        every: Duration,
        load: impl Fn() -> Fut + Send + Sync + 'static,
    ) -> Result<HotKey, ConfigError>
    where
        V: Clone,
        Fut: Future<Output = Result<V, E>> + Send + 'static,
        E: AnyError<Kind>,
    {
        let (load, share): (_, fn(E) -> _) = (Arc::new(load), LoadError::new);
        self.0.engine.keep_warm(VariantKey::first(key), every, move || {
            let load = load.clone();
            ClosureLoader::new(move || load().map_err(share))
        })
    }

    /// Stores a value, in place of what any instance has or is loading.
    ///
    /// Errors as [`invalidate`](Self::invalidate) does.
    pub async fn set(&self, key: K, value: V) -> Result<(), StoreError> {
        let value = (self.0.engine.traits.shrink)(value);
        self.0.engine.set(VariantKey::first(key), value, Some(CacheMeta::default())).await
    }

    /// Drops the key's value on every instance. A load under way is neither stored nor given to
    /// later callers.
    ///
    /// An error means that the shared store was not reached. This instance has dropped the value,
    /// and tells the store when it is back. Until then other instances may serve it.
    pub async fn invalidate(&self, key: K) -> Result<(), StoreError> {
        self.0.engine.invalidate_keys(vec![key]).await
    }

    /// As [`invalidate`](Self::invalidate) for each key, in one call to the shared store.
    pub fn invalidate_many(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send {
        self.0.engine.invalidate_keys(keys.into_iter().collect())
    }

    /// As [`invalidate`](Self::invalidate), for every value with this tag.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError> {
        self.0.engine.invalidate(Target::Tag(self.0.engine.tag(tag))).await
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
        let (entry, served) = self.0.engine.hit(slot, matching)?;
        Some(answer(&entry.value, served))
    }

    fn fetch<E: Loader<V>>(&self, slot: VariantKey<K>, loader: E) -> BoxFuture<E::Output> {
        Box::pin(Fetch::answer(self.0.engine.clone(), slot, loader, None))
    }

    async fn invalidate(self, key: K) {
        // The write has succeeded, and an invalidation that fails is kept, counted and logged.
        let _ = self.0.engine.invalidate_keys(vec![key]).await;
    }

    fn expire(&self, key: K) -> impl Future<Output = ()> + use<K, V> {
        self.0.engine.expire(&key)
    }

    fn expire_soon(&self, key: K) {
        self.0.engine.expire_soon(&key);
    }
}
