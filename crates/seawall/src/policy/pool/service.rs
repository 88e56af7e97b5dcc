use std::task::{Context, Poll};

use seawall_core::{
    BoxFuture, Rejection,
    admission::Admission,
    dispatch::CloneService,
    explain_bounds,
    protocol::{Call, Protocol},
};
use tower::{Service, ServiceExt};

use super::IsolatedPool;

/// A service that runs in an [`IsolatedPool`]. It is always ready.
#[derive(Clone, Debug)]
pub struct IsolatedService<S, P> {
    pub(super) inner: S,
    pub(super) pool: IsolatedPool,
    pub(super) protocol: P,
}

explain_bounds!(IsolatedService<S, P>);

impl<S, P, Req> Service<Req> for IsolatedService<S, P>
where
    S: Service<Req, Response: Send, Error: Send, Future: Send> + CloneService + Send + 'static,
    Req: Send + 'static,
    P: Protocol<Req, S::Response, S::Error, Call: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (call, admission) =
            (self.protocol.begin_on_route(&request), self.pool.bulkhead.admit(&()));
        let (threads, work) = (self.pool.threads.clone(), self.inner.clone().oneshot(request));
        Box::pin(async move {
            let result = match admission.decided().await {
                Ok(Some(permit)) => threads.run(permit, work).await,
                Ok(None) => None,
                Err(refusal) => return refusal.tell(&call),
            };
            result.unwrap_or_else(|| call.reject(Rejection::Overloaded))
        })
    }
}
