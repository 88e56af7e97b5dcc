use std::{
    cell::LazyCell,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower::Service;

use super::{Admission, AdmissionFuture, Asking, Chain, Held, Permits, Verdict};
use crate::{
    context::AttemptEnd,
    dispatch::{CloneService, Dispatch, take},
    protocol::{Call, Inspect, Protocol},
};

/// A service behind an [`Admission`], and then behind a [`Chain`] `R` of others.
///
/// It is always ready and decides in `call`, so a refused call never waits for the inner
/// service's readiness or holds it.
#[derive(Clone)]
pub struct AdmissionService<S, A, P, R = ()> {
    inner: S,
    policies: (A, R),
    protocol: P,
}

crate::opaque_debug!(AdmissionService<S, A, P, R>);
crate::explain_bounds!(AdmissionService<S, A, P, R>);

impl<S, A, P> AdmissionService<S, A, P> {
    /// Asks `policy` about each call to `inner`.
    pub fn new(inner: S, policy: A, protocol: P) -> Self {
        Self::chained(inner, (policy, ()), protocol)
    }
}

impl<S, A, P, R> AdmissionService<S, A, P, R> {
    /// Asks each of `policies` in turn. It does what a layer for each would, at less cost.
    pub fn chained(inner: S, policies: (A, R), protocol: P) -> Self {
        Self { inner, policies, protocol }
    }

    #[inline]
    fn ask<Req>(&self, request: Req, permits: &mut Held<A::Permit, R::Permits>) -> (Req, Verdict)
    where
        S: Service<Req>,
        P: Protocol<Req, S::Response, S::Error> + Inspect<Req>,
        A: Admission<P::Head>,
        R: Chain<P::Head>,
    {
        let Self { policies, protocol, .. } = self;
        let is_write = policies.minds_writes() && !protocol.begin(&request).is_read_only();
        let (mut request, verdict) = protocol.inspect(request, |request| {
            let subject = LazyCell::new(|| protocol.subject(request));
            policies.ask(&Asking { request, subject: &|| *subject, is_write }, permits)
        });
        permits.start(&mut || protocol.watch_upload(&mut request));
        (request, verdict)
    }
}

impl<S, A, P, R, Req> Service<Req> for AdmissionService<S, A, P, R>
where
    S: Service<Req> + CloneService,
    P: Protocol<Req, S::Response, S::Error> + Inspect<Req> + Clone,
    A: Admission<P::Head> + Clone,
    R: Chain<P::Head> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future =
        QueueFuture<Self, Req, AdmissionFuture<S, Req, Held<A::Permit, R::Permits>, P::Call>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let mut permits = Held::default();
        let (request, verdict) = self.ask(request, &mut permits);
        let (call, refusal, queued) = match verdict {
            Verdict::Admitted => {
                let call = (!permits.is_empty()).then(|| self.protocol.begin(&request));
                // A closure that owned the request would copy it into each permit's scope.
                let mut request = Some(request);
                let dispatch =
                    Some(permits.scope(|| Dispatch::now(&mut self.inner, take(&mut request))));
                let decided = AdmissionFuture { dispatch, call, permits, refusal: None };
                return QueueFuture { decided, queued: None };
            }
            Verdict::Queued => {
                let call = self.protocol.begin_on_route(&request);
                (call, None, Some(Box::new((self.clone(), request))))
            }
            Verdict::Refused(refusal) => {
                (self.protocol.begin_on_route(&request), Some(refusal), None)
            }
        };
        let decided = AdmissionFuture { dispatch: None, call: Some(call), permits, refusal };
        QueueFuture { decided, queued }
    }
}

/// The response future of an [`AdmissionService`], which first waits in any policy's queue.
#[pin_project]
pub struct QueueFuture<S, Req, F> {
    #[pin]
    decided: F,
    /// While the call waits, what is needed to ask the other policies.
    queued: Option<Box<(S, Req)>>,
}

crate::opaque_debug!(QueueFuture<S, Req, F>);

impl<S, A, P, R, Req, C, T, H> Future
    for QueueFuture<AdmissionService<S, A, P, R>, Req, AdmissionFuture<S, Req, Held<T, H>, C>>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error> + Inspect<Req>,
    A: Admission<P::Head, Permit = T>,
    R: Chain<P::Head, Permits = H>,
    C: Call<S::Response, S::Error>,
    T: super::Permit,
    H: Permits,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        while this.queued.is_some() {
            AttemptEnd::clear();
            let permits = this.decided.as_mut().permits();
            let decision = ready!(permits.poll_decision(cx));
            let (service, request) = *take(this.queued);
            let (request, verdict) = match decision {
                Ok(()) => service.ask(request, permits),
                Err(refusal) => (request, Verdict::Refused(Box::new(refusal))),
            };
            match verdict {
                Verdict::Admitted => {
                    this.decided.as_mut().decide(Ok(Dispatch::later(service.inner, request)))
                }
                Verdict::Queued => *this.queued = Some(Box::new((service, request))),
                Verdict::Refused(refusal) => this.decided.as_mut().decide(Err(refusal)),
            }
        }
        this.decided.poll(cx)
    }
}
