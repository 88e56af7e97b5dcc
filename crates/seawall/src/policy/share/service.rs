//! The one service behind the cache and the coalescer.

use std::{
    fmt::Display,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use pin_project::pin_project;
use seawall_core::{
    BoxFuture,
    dispatch::{CloneService, Dispatch, take},
    explain_bounds, opaque_debug,
    protocol::{Call, Protocol, ProtocolKind, ServiceId},
};
use tower::{Service, ServiceExt};

use super::{
    Effect, LoadContext, Loader, Match, Purpose, Route, Rules, Served, Sharing, VariantKey,
    loader::ServiceLoader, write::PendingWrite,
};

/// A cache or a coalescer, as its service sees it.
pub trait SharingPolicy: Clone + Send + 'static {
    /// Names a resource.
    type Key: Send + 'static;
    /// A response as it is kept.
    type Value;

    /// Answers on the spot if nothing else needs doing.
    fn hit<T>(
        &self,
        _slot: &mut VariantKey<Self::Key>,
        _fit: impl Fn(&Self::Value) -> Match,
        _answer: impl FnOnce(&Self::Value, Served) -> T,
    ) -> Option<T> {
        None
    }

    /// Answers by whatever it takes.
    fn fetch<E: Loader<Self::Value>>(
        &self,
        slot: VariantKey<Self::Key>,
        loader: E,
    ) -> BoxFuture<E::Output>;

    /// Keeps what was read of a resource before now from later callers.
    fn invalidate(self, key: Self::Key) -> impl Future<Output = ()> + Send;

    /// As [`invalidate`](Self::invalidate), after a write that only may have changed the resource,
    /// so what was read can still answer for a failure. It holds here at once, and the future
    /// tells other instances.
    fn expire(&self, key: Self::Key) -> impl Future<Output = ()> + Send + 'static + use<Self>;

    /// Expires a resource in a few seconds, which spares a failing service its reads meanwhile.
    fn expire_soon(&self, _key: Self::Key) {}
}

/// A service behind a cache or a coalescer.
///
/// It is always ready, so a hit neither waits for the inner service's readiness nor holds it.
pub struct SharingService<S, F, R, P> {
    inner: S,
    policy: F,
    rules: Arc<R>,
    id: ServiceId,
    protocol: P,
}

opaque_debug!(SharingService<S, F, R, P>);

impl<S, F, R: Sharing, P: ProtocolKind> SharingService<S, F, R, P> {
    pub(crate) fn new(inner: S, policy: F, rules: Arc<R>, protocol: P) -> Self {
        rules.add_service(protocol.service());
        Self { inner, policy, id: protocol.service(), rules, protocol }
    }
}

impl<S: Clone, F: Clone, R, P: Clone> Clone for SharingService<S, F, R, P> {
    fn clone(&self) -> Self {
        let (inner, policy, rules) = (self.inner.clone(), self.policy.clone(), self.rules.clone());
        Self { inner, policy, rules, id: self.id, protocol: self.protocol.clone() }
    }
}

explain_bounds!(SharingService<S, F, R, P>);

impl<S, F, R, P, Req> Service<Req> for SharingService<S, F, R, P>
where
    S: Service<Req, Response: Send, Error: Display + Send, Future: Send>
        + CloneService
        + Send
        + 'static,
    Req: Send + 'static,
    P: Protocol<Req, S::Response, S::Error, Call: Clone + Send + 'static>,
    R: Rules<Req, S::Response, S::Error>,
    F: SharingPolicy<Key = R::Key, Value = R::Value>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = SharingFuture<S, Req>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let summary = self.rules.summary(&request);
        SharingFuture(match self.rules.route(&request, &summary, self.id) {
            Route::Pass => SharingState::Passing(Dispatch::now(&mut self.inner, request)),
            Route::Read(mut slot) => {
                let matching = |value: &R::Value| self.rules.matching(&request, &summary, value);
                let replay = |value: &R::Value, served| self.rules.replay(&summary, value, served);
                let hit = match self.rules.max_age(&request) {
                    Some(_) => None,
                    None => self
                        .rules
                        .stand_in(&request, &summary, self.id)
                        .and_then(|mut other| self.policy.hit(&mut other, matching, replay))
                        .or_else(|| self.policy.hit(&mut slot, matching, replay)),
                };
                match hit {
                    Some(hit) => SharingState::Hit(Some(
                        hit.or_else(|why| self.protocol.begin(&request).reject(why)),
                    )),
                    None => {
                        let (rules, call) =
                            (self.rules.clone(), self.protocol.begin_on_route(&request));
                        let loader =
                            ServiceLoader::new(self.inner.clone(), request, summary, rules, call);
                        SharingState::Working(self.policy.fetch(slot, loader))
                    }
                }
            }
            Route::Unread => {
                let (policy, rules, id) = (self.policy.clone(), self.rules.clone(), self.id);
                let (inner, call) = (self.inner.clone(), self.protocol.begin(&request));
                SharingState::Working(Box::pin(async move {
                    let (request, slot) = rules.read(request, &summary, id).await;
                    let Some(slot) = slot else { return inner.oneshot(request).await };
                    let fetching = policy
                        .fetch(slot, ServiceLoader::new(inner, request, summary, rules, call));
                    fetching.await
                }))
            }
            Route::Write(key) => {
                let rules = self.rules.clone();
                let request_meta =
                    rules.prepare(&mut request, &summary, &LoadContext::new(Purpose::Answer));
                let pending = PendingWrite::new(self.policy.clone(), key.clone());
                let write = Dispatch::now(&mut self.inner, request);
                SharingState::Working(Box::pin(async move {
                    let result = write.await;
                    let effect = match &result {
                        Ok(response) => rules.effect(key, request_meta, response),
                        Err(_) => Effect::Unknown,
                    };
                    pending.settle(effect).await;
                    result
                }))
            }
            Route::Bypass => {
                let rules = self.rules.clone();
                let request_meta =
                    rules.prepare(&mut request, &summary, &LoadContext::new(Purpose::Bypass));
                let call = Dispatch::now(&mut self.inner, request);
                SharingState::Working(Box::pin(async move {
                    let mut response = call.await?;
                    rules.finish(request_meta, &mut response);
                    Ok(response)
                }))
            }
        })
    }
}

/// The response future of a cache or a coalescer.
#[pin_project]
pub struct SharingFuture<S: Service<Req>, Req>(#[pin] SharingState<S, Req>);

#[pin_project(project = Projected)]
enum SharingState<S: Service<Req>, Req> {
    Hit(Option<Result<S::Response, S::Error>>),
    Working(BoxFuture<Result<S::Response, S::Error>>),
    Passing(#[pin] Dispatch<S, Req>),
}

opaque_debug!(SharingFuture<S, Req> where S: Service<Req>);

impl<S: Service<Req>, Req> Future for SharingFuture<S, Req> {
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().0.project() {
            Projected::Hit(result) => Poll::Ready(take(result)),
            Projected::Working(future) => future.as_mut().poll(cx),
            Projected::Passing(dispatch) => dispatch.poll(cx),
        }
    }
}
