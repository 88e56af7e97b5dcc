//! A stack for each route, under one layer.

mod builder;
mod locations;
mod matcher;
mod service;
mod table;

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use seawall_core::{
    policy::Policy,
    protocol::ProtocolKind,
    watch::{Visit, Watched},
};
use tower::util::Either;
use tower_layer::Layer;

pub use self::builder::Routes;
use self::service::RouteService;
pub(crate) use self::table::{RouteSpec, RouteTable};
use super::{
    Slot,
    any::{AnyStack, FixedFallback, IntoAnyStack, Overrides},
    repeat::AnyRepeat,
};
use crate::{
    http::{
        HttpExt, HttpLayer, Parts,
        cache::{HttpCache, HttpCoalesce},
    },
    key::Services,
    policy::{
        breaker::BreakerHandle, bulkhead::BulkheadHandle, filter::KeyFilter,
        limit::RateLimitHandle, throttle::Throttle, timeout::TimeoutHandle,
    },
};

/// The one type of every stack for HTTP and gRPC, whichever layers and routes it has. Clones share it.
///
/// [`Routes`] and a config make one, and a [`Stack`](super::Stack) turns into one with `.into()`.
/// Its handles are those of the defaults: for a route's, see [`route`](Self::route).
#[derive(Clone)]
pub struct HttpStack(Arc<RoutesState>, Option<Adapt>);

/// Changes a route's stack for each call, so that the change outlasts a reload.
type Adapt = fn(&AnyStack) -> AnyStack;

struct RoutesState {
    /// A reload swaps it, and calls in flight keep the one that they began with.
    table: ArcSwap<RouteTable>,
    services: Services,
    /// The caches that a reload has taken out of use, while they have invalidations to deliver.
    #[cfg(feature = "config")]
    retired: parking_lot::Mutex<Vec<HttpCache>>,
}

impl HttpStack {
    pub(crate) fn new(table: RouteTable) -> Self {
        Self(
            Arc::new(RoutesState {
                table: ArcSwap::from_pointee(table),
                services: Services::default(),
                #[cfg(feature = "config")]
                retired: Default::default(),
            }),
            None,
        )
    }

    pub(crate) fn table(&self) -> &ArcSwap<RouteTable> {
        &self.0.table
    }

    #[cfg(feature = "config")]
    pub(crate) fn retired(&self) -> parking_lot::MutexGuard<'_, Vec<HttpCache>> {
        self.0.retired.lock()
    }

    /// The policies of the route with this pattern, as they are now.
    pub fn route(&self, pattern: &str) -> Option<Self> {
        Some(Self::of(self.table().load().stack_of(pattern)?.clone()))
    }

    /// Every cache, of the defaults and of the routes.
    pub fn caches(&self) -> Vec<HttpCache> {
        self.table()
            .load()
            .scopes
            .values()
            .filter_map(|scope| scope.stack.http_cache().cloned())
            .collect()
    }

    /// The handle of the limit on each client.
    pub fn client_limit(&self) -> Option<RateLimitHandle> {
        self.defaults(AnyStack::client_limit)
    }

    /// The fallback.
    pub fn fallback(&self) -> Option<FixedFallback> {
        self.defaults(|stack| stack.fallback.clone())
    }

    /// The key filter.
    pub fn key_filter(&self) -> Option<KeyFilter> {
        self.defaults(AnyStack::key_filter)
    }

    /// The cache or the coalescer.
    pub fn cache(&self) -> Option<Either<HttpCache, HttpCoalesce>> {
        self.defaults(|stack| stack.cache.clone())
    }

    /// The retry and the hedge.
    pub fn retry(&self) -> AnyRepeat<Parts> {
        self.defaults(|stack| stack.repeat.clone())
    }

    /// The breaker's handle.
    pub fn breaker(&self) -> Option<BreakerHandle> {
        self.defaults(AnyStack::breaker)
    }

    /// The throttle.
    pub fn throttle(&self) -> Option<Throttle> {
        self.defaults(AnyStack::throttle)
    }

    /// The handle of the limit on calls to the origin.
    pub fn origin_limit(&self) -> Option<RateLimitHandle> {
        self.defaults(AnyStack::origin_limit)
    }

    /// The timeout's handle.
    pub fn timeout(&self) -> TimeoutHandle {
        self.defaults(AnyStack::timeout)
    }

    /// The bulkhead's handle.
    pub fn bulkhead(&self) -> Option<BulkheadHandle> {
        self.defaults(AnyStack::bulkhead)
    }

    pub(crate) fn of(stack: AnyStack) -> Self {
        Self::new(RouteTable::without_routes(Overrides::new(stack, vec![Slot::Timeout])))
    }

    fn defaults<T>(&self, read: impl FnOnce(&AnyStack) -> T) -> T {
        read(&self.table().load().defaults.stack)
    }
}

impl<S: IntoAnyStack> From<S> for HttpStack {
    fn from(stack: S) -> Self {
        Self::of(stack.into_any())
    }
}

impl Policy for HttpStack {
    type Service<S, P> = RouteService<S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        self.0.services.add(protocol.service());
        RouteService { inner, stack: self.clone(), protocol }
    }
}

#[cfg(feature = "reqwest")]
impl super::reqwest::PerHost for HttpStack {
    fn per_host(&self) -> Self {
        Self(self.0.clone(), Some(AnyStack::per_host))
    }
}

/// It is only ever for HTTP, so it does not need `.http()`.
impl<S> Layer<S> for HttpStack {
    type Service = <HttpLayer<Self> as Layer<S>>::Service;

    fn layer(&self, inner: S) -> Self::Service {
        self.http().layer(inner)
    }
}

impl Watched for HttpStack {
    fn members(&self, visit: &mut Visit<'_>) {
        for (name, scope) in &self.table().load_full().scopes {
            visit(name, scope);
        }
    }
}

impl fmt::Debug for HttpStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpStack").finish_non_exhaustive()
    }
}
