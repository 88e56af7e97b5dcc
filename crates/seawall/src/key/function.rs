//! A policy's own closure over requests, such as a limiter's cost.

use std::{fmt, sync::Arc};

use seawall_core::check::BadSetting;

use super::{Extract, Extractor, PerRequest};

/// A closure that reads requests of type `T`.
pub(super) type Function<T, Out> = Arc<dyn Fn(&T) -> Out + Send + Sync>;

/// An optional closure over the requests that `K` reads. A layer that is `Global` has none.
pub(crate) struct RequestFn<K: Extractor, Out>(K::Function<Out>);

impl<K: Extractor, Out> RequestFn<K, Out> {
    #[inline]
    pub(crate) fn call<T>(&self, request: &T) -> Option<Out>
    where
        K: Extract<T>,
    {
        K::function(&self.0).map(|function| function(request))
    }

    pub(crate) fn per_request<T>(&self) -> RequestFn<PerRequest<T>, Out>
    where
        K: Extract<T>,
    {
        RequestFn(K::function(&self.0).cloned())
    }
}

impl<T, Out> RequestFn<PerRequest<T>, Out> {
    /// There can be only one, so a second makes the layer fail to build.
    pub(crate) fn set(
        &mut self,
        setting: &'static str,
        extractor: &mut PerRequest<T>,
        function: impl Fn(&T) -> Out + Send + Sync + 'static,
    ) {
        if self.0.replace(Arc::new(function)).is_some() {
            extractor.set_fault(BadSetting::repeated(setting));
        }
    }
}

impl<K: Extractor, Out> Default for RequestFn<K, Out> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Extractor, Out> Clone for RequestFn<K, Out> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Extractor, Out> fmt::Debug for RequestFn<K, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RequestFn")
    }
}
