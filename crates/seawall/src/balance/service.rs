use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use seawall_core::{
    BoxFuture, Rejection, SharedFailure,
    admission::{AdmissionFuture, Held},
    dispatch::{Dispatch, take},
    explain_bounds, opaque_debug,
    protocol::{Call, Inspect},
};
use tower::Service;

use super::{Balancer, EndpointPermit, Failover, permit::Pick};
use crate::key::{Access, Digest, Extract};

/// Sends each call to one of a [`Balancer`]'s endpoints. It is always ready.
pub struct BalanceService<S, K, I, P> {
    pub(super) balancer: Balancer<S, K>,
    pub(super) inner: I,
    pub(super) protocol: P,
}

opaque_debug!(BalanceService<S, K, I, P>);

impl<S, K, I: Clone, P: Clone> Clone for BalanceService<S, K, I, P> {
    fn clone(&self) -> Self {
        Self {
            balancer: self.balancer.clone(),
            inner: self.inner.clone(),
            protocol: self.protocol.clone(),
        }
    }
}

explain_bounds!(BalanceService<S, K, I, P>);

type Sending<S, I, Req, C> = AdmissionFuture<I, (S, Req), Held<EndpointPermit>, C>;

impl<S: Clone, K, I, P> BalanceService<S, K, I, P> {
    #[inline]
    fn send<Req>(
        &mut self,
        mut request: Req,
        (service, pick): (S, Pick),
        key: Option<Digest>,
    ) -> Sending<S, I, Req, P::Call>
    where
        I: Service<(S, Req)> + Clone,
        P: Failover<Req, I::Response, I::Error>,
    {
        let call = self.protocol.begin_at_endpoint(&request);
        let upload = self.protocol.watch_upload(&mut request);
        let permit = EndpointPermit::start(pick, key, upload, call.cardinality());
        let dispatch = || Dispatch::now(&mut self.inner, (service, request));
        AdmissionFuture::admitted(Some((call, permit)), dispatch)
    }
}

impl<S, K, I, P, Req> Service<Req> for BalanceService<S, K, I, P>
where
    S: Clone,
    I: Service<(S, Req)> + Clone,
    P: Failover<Req, I::Response, I::Error> + Inspect<Req> + Clone,
    K: Extract<P::Head>,
{
    type Response = I::Response;
    type Error = I::Error;
    type Future = BalanceFuture<S, K, I, P, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), I::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (mut request, key) =
            self.protocol.inspect(request, |head| self.balancer.0.extractor.key(head));
        let endpoints = &self.balancer.0.endpoints;
        let picked = match key.access {
            Access::Denied => Err(Rejection::Denied),
            _ => endpoints.pick(key.digest, &[]).ok_or(Rejection::NoEndpoint),
        };
        let picked = match picked {
            Ok(picked) => picked,
            Err(why) => {
                let call = self.protocol.begin_on_route(&request);
                let sending = AdmissionFuture::refused(call, endpoints.metrics.own(why));
                return BalanceFuture { sending, has_untried: false, failover: None };
            }
        };
        endpoints.metrics.admitted.increment();
        // An upload is followed from outside what is kept, or each sending would wrap it again.
        self.protocol.watch_upload(&mut request);
        let kept =
            self.protocol.keep(&mut request).map(|kept| (kept, self.protocol.begin(&request)));
        let failover = kept.map(|(kept, call)| {
            Box::new(Resending {
                service: self.clone(),
                kept,
                call,
                key: key.digest,
                endpoint: picked.1.stats.id,
                tried: Vec::new(),
                refused: Vec::new(),
                request: None,
            })
        });
        let has_untried = picked.1.has_untried;
        BalanceFuture { sending: self.send(request, picked, key.digest), has_untried, failover }
    }
}

/// The response future of a [`Balancer`].
#[pin_project]
pub struct BalanceFuture<S, K, I, P, Req>
where
    I: Service<(S, Req)>,
    P: Failover<Req, I::Response, I::Error>,
{
    #[pin]
    sending: Sending<S, I, Req, P::Call>,
    has_untried: bool,
    #[expect(clippy::type_complexity)]
    failover: Option<Box<Resending<BalanceService<S, K, I, P>, P::Kept, P::Call, Req>>>,
}

opaque_debug!(BalanceFuture<S, K, I, P, Req> where I: Service<(S, Req)>, P: Failover<Req, I::Response, I::Error>);

struct Resending<Service, Kept, Call, Req> {
    service: Service,
    kept: Kept,
    call: Call,
    key: Option<Digest>,
    /// The id of the endpoint that has the call, of those that have had it, and of those that have refused it.
    endpoint: u32,
    tried: Vec<u32>,
    refused: Vec<u32>,
    /// Present while the last endpoint still holds the request's body.
    request: Option<BoxFuture<Option<Req>>>,
}

impl<S, K, I, P, Req> Future for BalanceFuture<S, K, I, P, Req>
where
    S: Clone,
    I: Service<(S, Req)> + Clone,
    P: Failover<Req, I::Response, I::Error>,
{
    type Output = Result<I::Response, I::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let marked = |mut result, has_untried| {
            if has_untried {
                P::mark_one_of_several(&mut result);
            }
            result
        };
        let Some(failover) = this.failover else {
            return this.sending.poll(cx).map(|result| marked(result, *this.has_untried));
        };
        loop {
            let mut last_result = None;
            if failover.request.is_none() {
                let mut result = marked(ready!(this.sending.as_mut().poll(cx)), *this.has_untried);
                let next = P::resend(&mut failover.kept, &result);
                P::give_up(&mut result);
                let Some(next) = next else { return Poll::Ready(result) };
                failover.tried.push(failover.endpoint);
                failover.refused.extend(next.must_move.then_some(failover.endpoint));
                (failover.request, last_result) = (Some(next.request), Some(result));
            }
            let request = ready!(take(&mut failover.request.as_mut()).as_mut().poll(cx));
            failover.request = None;
            let Resending { service, key, tried, refused, .. } = &**failover;
            let endpoints = &service.balancer.0.endpoints;
            let pick = || {
                endpoints
                    .pick(*key, if endpoints.has_active_besides(tried) { tried } else { refused })
            };
            let Some((picked, request)) = request.and_then(|request| Some((pick()?, request)))
            else {
                let why = || {
                    Rejection::Unreachable(SharedFailure::from_error(
                        &"the call could not be sent again",
                    ))
                };
                return Poll::Ready(last_result.unwrap_or_else(|| failover.call.reject(why())));
            };
            (failover.endpoint, *this.has_untried) = (picked.1.stats.id, picked.1.has_untried);
            this.sending.set(failover.service.send(request, picked, failover.key));
        }
    }
}

/// Readies the endpoint that comes with a request, and calls it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToEndpoint;

impl<S: Service<Req> + Clone, Req> Service<(S, Req)> for ToEndpoint {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Dispatch<S, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, (mut service, request): (S, Req)) -> Self::Future {
        Dispatch::now(&mut service, request)
    }
}
