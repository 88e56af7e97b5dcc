use std::task::{Context, Poll};

use http::{Request, Response};
use seawall_core::{
    admission::{AdmissionFuture, Held},
    dispatch::{CloneService, Dispatch},
    explain_bounds, opaque_debug,
    policy::Policy,
    protocol::Protocol,
};
use tower::Service;

use super::{
    HttpStack,
    locations::{RouteFuture, Write},
};
use crate::{
    http::{Http, HttpCall, cache::HttpCache, grpc},
    stack::{Under, any::AnyStack},
};

/// A service behind an [`HttpStack`]. It is always ready.
///
/// It puts the route's stack round a clone of the inner service for each call. That costs no more
/// than cloning a stack, which axum would do anyway, and lets a reload change any route.
#[derive(Clone)]
pub struct RouteService<S, P> {
    pub(super) inner: S,
    pub(super) stack: HttpStack,
    pub(super) protocol: P,
}

opaque_debug!(RouteService<S, P>);

type Routed<S> = Under<AnyStack, Under<Option<HttpCache>, S, Http>, Http>;

explain_bounds!(RouteService<S, P>);

impl<S, B, R> Service<Request<B>> for RouteService<S, Http>
where
    S: Service<Request<B>, Response = Response<R>> + CloneService,
    Http: Protocol<Request<B>, S::Response, S::Error, Call = HttpCall>,
    HttpCall: seawall_core::protocol::Call<S::Response, S::Error>,
    Routed<S>: Service<Request<B>, Response = S::Response, Error = S::Error>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = RouteFuture<AdmissionFuture<Routed<S>, Request<B>, Held<()>, HttpCall>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let table = self.stack.table().load();
        let route = match table.find(request.method(), request.uri().path()) {
            Ok(route) => route,
            Err(why) => {
                let call = self.protocol.begin_on_route(&request);
                return RouteFuture::new(AdmissionFuture::refused(call, why.into()), None);
            }
        };
        // Each of a gRPC service's methods is a route of its own.
        let is_service = |path: &str| path.ends_with("/*") && grpc::is_call(&request);
        if let Some(path) = route.path.as_ref().filter(|path| !is_service(&path.0)) {
            request.extensions_mut().insert(path.clone());
        }

        // A write must invalidate the cache that reads of its path use, whichever route has that.
        let is_write = table.caches_differ && !request.method().is_safe();
        let is_other =
            |cache: &&HttpCache| route.stack.http_cache().is_none_or(|own| !own.is(cache));
        let cache_of_reads = is_write
            .then(|| table.cache_for(request.uri().path()).filter(is_other).cloned())
            .flatten();
        let write = is_write.then(|| Write::new(&table, &request));

        let protocol =
            self.protocol.for_route(route.protocol.clone(), self.stack.0.services.has_several());
        let inner = cache_of_reads.apply(self.inner.clone(), protocol.clone());
        let adapted = self.stack.1.map(|adapt| adapt(&route.stack));
        let stack = adapted.as_ref().unwrap_or(&route.stack);
        let call = || Dispatch::now(&mut stack.apply(inner, protocol), request);
        RouteFuture::new(AdmissionFuture::admitted(None, call), write)
    }
}
