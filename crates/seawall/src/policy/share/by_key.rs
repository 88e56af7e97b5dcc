//! The sharing rules of plain services: requests with equal keys get clones of one response.

use std::{hash::Hash, sync::Arc};

use seawall_core::{Rejection, opaque_debug, protocol::ServiceId};

use super::{
    CacheMeta, Capture, Failure, LoadContext, Route, Rules, Served, Sharing, Source, VariantKey,
};

/// Shares responses of type `V` between requests for which a closure gives the same key.
pub struct ByKey<Req, K, V> {
    key: Arc<KeyOf<Req, K>>,
    pub(crate) mark_stale: Option<fn(&mut V)>,
}

type KeyOf<Req, K> = dyn Fn(&Req) -> Option<K> + Send + Sync;

opaque_debug!(ByKey<Req, K, V>);

impl<Req, K, V> Clone for ByKey<Req, K, V> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), mark_stale: self.mark_stale }
    }
}

impl<Req, K, V> ByKey<Req, K, V> {
    pub(crate) fn new(key: impl Fn(&Req) -> Option<K> + Send + Sync + 'static) -> Self {
        Self { key: Arc::new(key), mark_stale: None }
    }
}

impl<Req: 'static, K, V> Sharing for ByKey<Req, K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    type Key = K;
    type Value = V;
}

impl<Req: 'static, K, V, Err> Rules<Req, V, Err> for ByKey<Req, K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    type RequestMeta = ();
    type Summary = ();

    fn summary(&self, _request: &Req) {}

    #[inline]
    fn route(&self, request: &Req, (): &(), _service: ServiceId) -> Route<K> {
        (self.key)(request).map_or(Route::Pass, |key| Route::Read(VariantKey::first(key)))
    }

    fn prepare(&self, _request: &mut Req, (): &(), _load: &LoadContext<'_, V>) {}

    #[inline]
    fn capture(
        &self,
        (): &mut (),
        result: &mut Result<V, Err>,
        failure: Option<Failure>,
    ) -> Capture<V> {
        match (result, failure) {
            (Ok(value), None) => Capture::Value(value.clone(), Some(CacheMeta::default())),
            (Ok(value), Some(_)) => Capture::FailedWith(value.clone()),
            (Err(_), Some(Failure::Error(failure))) => Capture::Failed(failure.into()),
            (Err(_), _) => Capture::Nothing,
        }
    }

    #[inline]
    fn replay(&self, (): &(), value: &V, served: Served) -> Result<V, Rejection> {
        let mut value = value.clone();
        if let (Source::Stale, Some(mark)) = (served.source, self.mark_stale) {
            mark(&mut value);
        }
        Ok(value)
    }
}
