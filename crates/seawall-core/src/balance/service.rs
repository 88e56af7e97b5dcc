use std::task::{Context, Poll};

use tower::{Service, ServiceExt, util::Oneshot};

use super::{Balancer, Visit};
use crate::{
    Rejection,
    dispatch::{Dispatch, opaque_debug},
    gate::{GatedFuture, Pass},
    key::{Access, ReadRequest},
    protocol::Protocol,
};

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

impl<S, K, I, P, Req> Service<Req> for BalanceService<S, K, I, P>
where
    S: Clone,
    I: Service<(S, Req)> + Clone,
    P: Protocol<Req, I::Response, I::Error>,
    K: ReadRequest<Req, P>,
{
    type Response = I::Response;
    type Error = I::Error;
    type Future = GatedFuture<I, (S, Req), Visit, P::Call>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), I::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (mut request, facts) = self.balancer.0.reader.read(request);
        let call = self.protocol.begin(&request);
        let endpoints = &self.balancer.0.endpoints;
        let picked = match facts.access {
            Access::Denied => Err(Rejection::Denied),
            _ => endpoints.pick(facts.digest).ok_or(Rejection::NoEndpoint),
        };
        let (service, mut visit) = match picked {
            Ok(picked) => picked,
            Err(why) => {
                endpoints.tally.rejected.count(&why);
                return GatedFuture::refused(call, why.into());
            }
        };
        endpoints.tally.admitted.increment();
        visit.start(|| self.protocol.watch_upload(&mut request));
        GatedFuture::passing(
            Some(call),
            Some(visit),
            Dispatch::now(&mut self.inner, (service, request)),
        )
    }
}

/// Readies the endpoint that comes with a request, and calls it.
#[derive(Clone, Copy, Debug)]
pub struct ToEndpoint;

impl<S: Service<Req>, Req> Service<(S, Req)> for ToEndpoint {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Oneshot<S, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, (service, request): (S, Req)) -> Self::Future {
        service.oneshot(request)
    }
}
