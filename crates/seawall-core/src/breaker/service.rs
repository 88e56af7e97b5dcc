use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{Circuits, Ticket};
use crate::{
    Rejection,
    dispatch::Dispatch,
    gate::{Door, GatedFuture, Pass},
    key::Global,
    protocol::Protocol,
};

/// A service behind a [`Breaker`](super::Breaker) with one circuit.
///
/// It decides in `poll_ready`, before it touches the inner service: an open circuit is ready at
/// once and refuses the call, and readiness once reserved is always used.
#[derive(Debug)]
pub struct BreakerService<S, P> {
    inner: S,
    door: Arc<Door<Circuits, Global>>,
    protocol: P,
    decision: Option<Result<Ticket, Rejection>>,
}

impl<S, P> BreakerService<S, P> {
    pub(super) fn new(inner: S, door: Arc<Door<Circuits, Global>>, protocol: P) -> Self {
        Self { inner, door, protocol, decision: None }
    }
}

impl<S: Clone, P: Clone> Clone for BreakerService<S, P> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.door.clone(), self.protocol.clone())
    }
}

impl<S, P, Req> Service<Req> for BreakerService<S, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = GatedFuture<S, Req, Ticket, P::Call>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        loop {
            let decision = self
                .decision
                .take()
                .filter(Result::is_ok)
                .unwrap_or_else(|| self.door.gate.shared().admit());
            let Ok(ticket) = self.decision.insert(decision) else { return Poll::Ready(Ok(())) };
            match self.inner.poll_ready(cx) {
                Poll::Pending if ticket.wait_for_readiness() => return Poll::Pending,
                Poll::Pending => self.decision = None,
                ready => {
                    ticket.wait_for_call();
                    return ready;
                }
            }
        }
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let call = self.protocol.begin(&request);
        match self.decision.take().unwrap_or_else(|| self.door.gate.shared().admit()) {
            Ok(mut ticket) => {
                self.door.tally.admitted.increment();
                ticket.start(|| self.protocol.watch_upload(&mut request));
                GatedFuture::admitted(call, ticket, Dispatch::Called(self.inner.call(request)))
            }
            Err(why) => {
                self.door.tally.rejected.count(&why);
                GatedFuture::refused(call, why.into())
            }
        }
    }
}
