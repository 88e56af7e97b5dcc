//! The one service behind the cache and the coalescer.

use std::{
    fmt::Display,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tower::{Service, ServiceExt};

use super::{Errand, Fit, Purpose, Route, Rules, Served, Slot, errand::Request};
use crate::{
    BoxFuture,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::{Call, Protocol},
};

/// A cache or a coalescer, as its service sees it.
pub trait Front<K, V>: Clone + Send + 'static {
    /// Answers on the spot if nothing else needs doing.
    fn hit<T>(
        &self,
        _slot: &mut Slot<K>,
        _fit: impl Fn(&V) -> Fit,
        _answer: impl FnOnce(&V, Served) -> T,
    ) -> Option<T> {
        None
    }

    /// Answers by whatever it takes.
    fn fetch<E: Errand<V>>(&self, slot: Slot<K>, errand: E) -> BoxFuture<E::Output>;

    /// Keeps what was read of a resource before now from later callers.
    fn outdate(self, key: K) -> impl Future<Output = ()> + Send;
}

/// A service behind a cache or a coalescer.
///
/// It is always ready, so a hit neither waits for the inner service's readiness nor holds it.
pub struct SharingService<S, F, R, P> {
    inner: S,
    front: F,
    rules: Arc<R>,
    protocol: P,
}

opaque_debug!(SharingService<S, F, R, P>);

impl<S, F, R, P> SharingService<S, F, R, P> {
    pub(crate) fn new(inner: S, front: F, rules: Arc<R>, protocol: P) -> Self {
        Self { inner, front, rules, protocol }
    }
}

impl<S: Clone, F: Clone, R, P: Clone> Clone for SharingService<S, F, R, P> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.front.clone(), self.rules.clone(), self.protocol.clone())
    }
}

impl<S, F, R, P, Req> Service<Req> for SharingService<S, F, R, P>
where
    S: Service<Req, Response: Send, Error: Display + Send, Future: Send> + Clone + Send + 'static,
    Req: Send + 'static,
    P: Protocol<Req, S::Response, S::Error, Call: Clone + Send + 'static>,
    R: Rules<Req, S::Response, S::Error>,
    F: Front<R::Key, R::Value>,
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
        SharingFuture(match self.rules.route(&request) {
            Route::Pass => Way::Passing(Dispatch::now(&mut self.inner, request)),
            Route::Read(mut slot) => {
                let fit = |value: &R::Value| self.rules.fit(&request, value);
                let replay = |value: &R::Value, served| {
                    self.rules.replay(&self.rules.wish(&request), value, served)
                };
                let hit = match self.rules.max_age(&request) {
                    Some(_) => None,
                    None => self
                        .rules
                        .stand_in(&request)
                        .and_then(|mut other| self.front.hit(&mut other, fit, replay))
                        .or_else(|| self.front.hit(&mut slot, fit, replay)),
                };
                match hit {
                    Some(hit) => {
                        Way::Hit(Some(hit.or_else(|why| self.protocol.begin(&request).reject(why))))
                    }
                    None => {
                        let (rules, call) = (self.rules.clone(), self.protocol.begin(&request));
                        let errand = Request::new(self.inner.clone(), request, rules, call);
                        Way::Working(self.front.fetch(slot, errand))
                    }
                }
            }
            Route::Unread => {
                let (front, rules) = (self.front.clone(), self.rules.clone());
                let (inner, call) = (self.inner.clone(), self.protocol.begin(&request));
                Way::Working(Box::pin(async move {
                    let (request, slot) = rules.read(request).await;
                    let Some(slot) = slot else { return inner.oneshot(request).await };
                    let fetching = front.fetch(slot, Request::new(inner, request, rules, call));
                    fetching.await
                }))
            }
            Route::Write(key) => {
                let (front, rules) = (self.front.clone(), self.rules.clone());
                let memo = rules.prepare(&mut request, Purpose::Answer, None);
                let write = Dispatch::now(&mut self.inner, request);
                Way::Working(Box::pin(async move {
                    let response = write.await?;
                    for key in rules.changed(key, memo, &response) {
                        front.clone().outdate(key).await;
                    }
                    Ok(response)
                }))
            }
        })
    }
}

/// The response future of a cache or a coalescer.
#[pin_project]
pub struct SharingFuture<S: Service<Req>, Req>(#[pin] Way<S, Req>);

#[pin_project(project = Projected)]
enum Way<S: Service<Req>, Req> {
    Hit(Option<Result<S::Response, S::Error>>),
    Working(BoxFuture<Result<S::Response, S::Error>>),
    Passing(#[pin] Dispatch<S, Req>),
}

opaque_debug!(SharingFuture<S, Req> where S: Service<Req>);

impl<S: Service<Req>, Req> Future for SharingFuture<S, Req> {
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().0.project() {
            Projected::Hit(result) => Poll::Ready(take(result)),
            Projected::Working(future) => future.as_mut().poll(cx),
            Projected::Passing(dispatch) => dispatch.poll(cx),
        }
    }
}
