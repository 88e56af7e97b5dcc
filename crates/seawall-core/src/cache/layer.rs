//! A cache in front of a service.

use std::{fmt::Display, sync::Arc, time::Duration};

use tower::Service;

use super::{Cache, CacheBuilder, CacheStats, Codec, HotKey, engine::Traits};
use crate::store::StoreError;
use crate::{
    ConfigError,
    config::IntoLayer,
    dispatch::opaque_debug,
    protocol::{Pattern, Protocol, plain_layer},
    retune::Retune,
    share::{ByKey, Capture, Purpose, Request, Route, Rules, Sharing, SharingService},
};

/// A layer that answers from a cache where its rules allow. It is its own handle.
pub struct CacheLayer<R: Sharing> {
    cache: Cache<R::Key, R::Value>,
    rules: Arc<R>,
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
    fn codec() -> impl Codec<Self::Key, Self::Value>;

    /// Has keys made so that every instance agrees on them.
    fn go_shared(&mut self);

    /// What a user means by this name.
    fn named(&self, name: &str) -> Named<Self::Key>;
}

/// What a name given to [`CacheLayer::invalidate`] stands for.
#[derive(Debug)]
pub enum Named<K> {
    /// One resource.
    Key(K),
    /// Every resource with this tag.
    Tag(String),
}

impl<R: Sharing> CacheLayer<R> {
    pub(super) fn new(cache: Cache<R::Key, R::Value>, rules: R) -> Self {
        Self { cache, rules: Arc::new(rules) }
    }

    /// As [`Cache::invalidate_tag`].
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), StoreError> {
        self.cache.invalidate_tag(tag).await
    }

    /// As [`Cache::clear`].
    pub async fn clear(&self) -> Result<(), StoreError> {
        self.cache.clear().await
    }

    /// This instance's statistics now.
    pub fn stats(&self) -> CacheStats {
        self.cache.stats()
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
        match self.rules.named(name) {
            Named::Key(key) => self.cache.invalidate(key).await,
            Named::Tag(tag) => self.cache.invalidate_tag(&tag).await,
        }
    }

    #[doc(hidden)]
    pub fn keep_warm_under<S, P, Req>(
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
        let Route::Read(slot) = rules.route(&request()) else {
            return Err(ConfigError::of(&engine.name, "keep_warm", "this request is never cached"));
        };
        engine.keep_warm(slot, every, move || {
            let request = request();
            let call = protocol.begin(&request);
            Request::new(origin.clone(), request, rules.clone(), call)
        })
    }

    #[doc(hidden)]
    pub fn set_under<Req, Res, Err>(
        &self,
        request: &mut Req,
        response: Res,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<R, Req, Res, Err>
    where
        R: Rules<Req, Res, Err>,
    {
        let (cache, route) = (self.cache.clone(), self.rules.route(request));
        let mut memo = self.rules.prepare(request, Purpose::Answer, None);
        let mut capture = self.rules.capture(&mut memo, &mut Ok(response), None);
        async move {
            while let Capture::Later(later) = capture {
                capture = later.await;
            }
            match (route, capture) {
                (Route::Read(slot), Capture::Value(value, terms)) => {
                    cache.0.engine.set(slot, value, terms).await
                }
                (Route::Read(slot), _) => cache.invalidate(slot.key).await,
                (Route::Write(key), _) => cache.invalidate(key).await,
                (Route::Pass | Route::Unread, _) => Ok(()),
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
        Self { cache: self.cache.clone(), rules: self.rules.clone() }
    }
}

impl<R: Sharing> Pattern for CacheLayer<R> {
    type Service<S, P> = SharingService<S, Cache<R::Key, R::Value>, R, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        SharingService::new(inner, self.cache.clone(), self.rules.clone(), protocol)
    }
}

/// Entries keep the lifetimes that they were stored with.
#[doc(hidden)]
impl<R: Sharing> Retune for CacheLayer<R> {
    fn retune(&self, model: &Self) {
        self.cache.0.engine.settings.store(model.cache.0.engine.settings());
    }
}

plain_layer!(CacheLayer<R: Sharing>);

impl<R: Sharing> IntoLayer for CacheLayer<R> {
    type Layer = Self;

    fn into_layer(self, _place: &str) -> Result<Self, ConfigError> {
        Ok(self)
    }
}
