//! A cache in front of a service.

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
    time::Duration,
};

use seawall_core::{
    ConfigError, opaque_debug,
    policy::Policy,
    protocol::{Protocol, ProtocolKind, ServiceId},
    settings::Configurable,
};
use tower::Service;

use super::{Cache, CacheBuilder, CacheStats, Codec, HotKey, Settings, engine::Traits};
use crate::{
    policy::share::{
        ByKey, Capture, LoadContext, Purpose, Route, Rules, ServiceLoader, Sharing, SharingService,
    },
    store::StoreError,
    util::{IntoLayer, plain_layer},
};

/// A layer that answers from a cache where its rules allow. It is its own handle.
pub struct CacheLayer<R: Sharing> {
    pub(super) cache: Cache<R::Key, R::Value>,
    rules: Arc<R>,
    /// The cache that a reload has put in its place, which a handle on this one must reach too.
    successor: Arc<OnceLock<Self>>,
}

opaque_debug!(CacheLayer<R> where R: Sharing);

/// Rules that bring their own kind of key and value, as HTTP's do.
#[diagnostic::on_unimplemented(
    message = "this cache does not know which requests are alike",
    note = "for HTTP, start with `HttpCache::builder()`",
    note = "for a plain service, build the `Cache` and call `.by_key(|request| ..)` on it"
)]
pub trait CacheRules: Sharing + Default {
    /// The bytes that a key and its value own on the heap.
    fn heap_size(key: &Self::Key, value: &Self::Value) -> usize;

    /// How they are written to a shared store.
    fn codec(&self) -> impl Codec<Self::Key, Self::Value> + use<Self>;

    /// What a user means by this name.
    fn named(&self, name: &str) -> Named<Self::Key>;
}

/// What a name given to [`CacheLayer::invalidate`] stands for.
#[derive(Debug)]
pub struct Named<K> {
    /// One resource.
    pub key: Option<K>,
    /// Every resource with this tag.
    pub tag: String,
}

impl<R: Sharing> CacheLayer<R> {
    pub(super) fn new(cache: Cache<R::Key, R::Value>, rules: R) -> Self {
        Self { cache, rules: Arc::new(rules), successor: Arc::default() }
    }

    /// Whether both are handles on one cache.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cache.0, &other.cache.0)
    }

    /// The cache that is in this one's place now.
    pub(crate) fn latest(&self) -> &Self {
        self.successor.get().map_or(self, Self::latest)
    }

    /// Frees its memory once a reload has taken it out of use.
    #[cfg(feature = "config")]
    pub(crate) fn retire(&self, successor: Option<&Self>) {
        if let Some(successor) = successor {
            _ = self.successor.set(successor.clone());
        }
        self.cache.0.engine.local.clear();
    }

    /// Whether it has invalidations that the shared store may still lack.
    #[cfg(feature = "config")]
    pub(crate) fn has_backlog(&self) -> bool {
        self.cache.0.engine.shared.as_ref().is_some_and(|(tier, _)| !tier.backlog.is_settled())
    }

    /// Clears it here at once, and in the shared store in the background.
    #[cfg(feature = "config")]
    pub(crate) fn clear_soon(&self) {
        let cache = self.cache.clone();
        cache.0.engine.local.clear();
        self.cache.0.engine.owner.spawn(async move { _ = cache.clear().await });
    }

    /// As [`shutdown`](Self::shutdown), for this cache even if another has taken its place.
    #[cfg(feature = "config")]
    pub(crate) async fn drain(self) -> Result<(), StoreError> {
        self.cache.shutdown().await
    }

    /// If the shared store misses it, it is kept until that is back.
    pub(crate) async fn invalidate_key(&self, key: impl FnOnce(&R) -> R::Key) {
        _ = self.cache.invalidate(key(&self.rules)).await;
    }

    /// As [`Cache::invalidate_tag`].
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError> {
        self.latest().cache.invalidate_tag(tag).await
    }

    /// As [`Cache::clear`].
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.latest().cache.clear().await
    }

    /// As [`Cache::shutdown`].
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        self.latest().cache.shutdown().await
    }

    /// This instance's statistics now.
    pub fn stats(&self) -> CacheStats {
        self.latest().cache.stats()
    }
}

impl<R: CacheRules> CacheLayer<R> {
    /// A builder with the default settings.
    pub fn builder() -> CacheBuilder<R::Key, R::Value, R> {
        CacheBuilder::new(None, Traits::new(R::heap_size), R::default())
    }

    /// As [`Cache::invalidate`]. For HTTP, give a whole URL, or a path and query to mean that of
    /// every host. It is not a pattern: for many pages, use a tag. For gRPC, give a method's path.
    pub async fn invalidate(&self, name: &str) -> Result<(), StoreError> {
        let Self { cache, rules, .. } = self.latest();
        let Named { key, tag } = rules.named(name);
        let by_key =
            async { if let Some(key) = key { cache.invalidate(key).await } else { Ok(()) } };
        let (by_key, by_tag) = tokio::join!(by_key, cache.invalidate_tag(&tag));
        by_key.and(by_tag)
    }

    pub(crate) fn keep_warm_under<S, P, Req>(
        &self,
        protocol: P,
        origin: S,
        every: Duration,
        request: impl Fn() -> Req + Send + 'static,
    ) -> Result<HotKey, ConfigError>
    where
        S: Service<Req, Response: Send, Error: Display + Send, Future: Send>
            + Clone
            + Send
            + 'static,
        Req: Send + 'static,
        P: Protocol<Req, S::Response, S::Error, Call: Clone + Send + 'static> + Send + 'static,
        R: Rules<Req, S::Response, S::Error>,
    {
        let (engine, rules) = (&self.cache.0.engine, self.rules.clone());
        let first = request();
        let Route::Read(slot) = rules.route(&first, &rules.summary(&first), ServiceId::default())
        else {
            return Err(ConfigError::new(
                &engine.name,
                "keep_warm",
                "this request is never cached",
            ));
        };
        engine.keep_warm(slot, every, move || {
            let request = request();
            let (call, summary) = (protocol.begin(&request), rules.summary(&request));
            ServiceLoader::new(origin.clone(), request, summary, rules.clone(), call)
        })
    }

    pub(crate) fn set_under<Req, Res, Err>(
        &self,
        request: &mut Req,
        response: Res,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<R, Req, Res, Err>
    where
        R: Rules<Req, Res, Err>,
    {
        let (cache, summary) = (self.cache.clone(), self.rules.summary(request));
        let route = self.rules.route(request, &summary, ServiceId::default());
        let reuse = cache.0.engine.settings().reuse(None);
        let load = LoadContext { reuse, ..LoadContext::new(Purpose::Answer) };
        let mut request_meta = self.rules.prepare(request, &summary, &load);
        let mut capture = self.rules.capture(&mut request_meta, &mut Ok(response), None);
        async move {
            while let Capture::Later(later) = capture {
                capture = later.await;
            }
            match (route, capture) {
                (Route::Read(slot), Capture::Value(value, meta)) => {
                    cache.0.engine.set(slot, value, meta).await
                }
                (Route::Read(slot), _) => cache.invalidate(slot.key).await,
                (Route::Write(key), _) => cache.invalidate(key).await,
                (Route::Pass | Route::Bypass | Route::Unread, _) => Ok(()),
            }
        }
    }
}

impl<Req, K, V> CacheLayer<ByKey<Req, K, V>>
where
    ByKey<Req, K, V>: Sharing,
{
    /// Changes each answer that is past its TTL, so that callers can tell.
    #[must_use]
    pub fn mark_stale(mut self, mark: fn(&mut V)) -> Self {
        Arc::make_mut(&mut self.rules).mark_stale = Some(mark);
        self
    }
}

impl<R: Sharing> Clone for CacheLayer<R> {
    fn clone(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            rules: self.rules.clone(),
            successor: self.successor.clone(),
        }
    }
}

impl<R: Sharing> Policy for CacheLayer<R> {
    type Service<S, P> = SharingService<S, Cache<R::Key, R::Value>, R, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        SharingService::new(inner, self.cache.clone(), self.rules.clone(), protocol)
    }
}

/// Entries keep the lifetimes that they were stored with.
impl<R: Sharing> Configurable for CacheLayer<R> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        Settings::clone(&self.cache.0.engine.settings())
    }

    fn can_update(&self, new: &Settings) -> bool {
        self.settings().has_shape_of(new)
    }

    fn update(&self, new: Settings) {
        self.cache.0.engine.settings.store(Arc::new(new));
    }
}

plain_layer!(CacheLayer<R: Sharing>);

impl<R: Sharing> IntoLayer for CacheLayer<R> {
    type Layer = Self;

    fn into_layer(self, _slot: &str) -> Result<Self, ConfigError> {
        Ok(self)
    }
}
