//! Single-flight coalescing: identical calls that overlap make one inner call.

mod builder;
mod group;

use std::{hash::Hash, sync::Arc};

pub use self::{
    builder::CoalesceBuilder,
    group::{CoalesceHandle, CoalesceStats},
};
use crate::{
    config::into_layer,
    dispatch::opaque_debug,
    protocol::{Pattern, plain_layer},
    retune::Retune,
    share::{ByKey, Sharing, SharingService},
};

/// A layer that lets concurrent identical calls share one inner call and its result.
pub struct Coalesce<R: Sharing> {
    handle: CoalesceHandle<R::Key, R::Value>,
    rules: Arc<R>,
}

opaque_debug!(Coalesce<R> where R: Sharing);

impl<Req: 'static, K, V> Coalesce<ByKey<Req, K, V>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Coalesces requests with equal keys. The key must hold all that the response depends on.
    pub fn by_key(
        key: impl Fn(&Req) -> K + Send + Sync + 'static,
    ) -> CoalesceBuilder<ByKey<Req, K, V>> {
        Self::by_optional_key(move |request| Some(key(request)))
    }

    /// As [`by_key`](Self::by_key), but requests without a key pass through.
    pub fn by_optional_key(
        key: impl Fn(&Req) -> Option<K> + Send + Sync + 'static,
    ) -> CoalesceBuilder<ByKey<Req, K, V>> {
        CoalesceBuilder::new(ByKey::new(key))
    }
}

impl<R: Sharing> Coalesce<R> {
    /// A builder with the default settings.
    pub fn builder() -> CoalesceBuilder<R>
    where
        R: Default,
    {
        CoalesceBuilder::new(R::default())
    }

    /// A handle that reads this layer's statistics.
    pub fn handle(&self) -> CoalesceHandle<R::Key, R::Value> {
        self.handle.clone()
    }
}

impl<R: Sharing> Clone for Coalesce<R> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), rules: self.rules.clone() }
    }
}

impl<R: Sharing> Pattern for Coalesce<R> {
    type Service<S, P> = SharingService<S, CoalesceHandle<R::Key, R::Value>, R, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        SharingService::new(inner, self.handle(), self.rules.clone(), protocol)
    }
}

/// It has no setting that can change.
#[doc(hidden)]
impl<R: Sharing> Retune for Coalesce<R> {
    fn retune(&self, _: &Self) {}
}

plain_layer!(Coalesce<R: Sharing>);
into_layer!(CoalesceBuilder => Coalesce<R: Sharing>);
