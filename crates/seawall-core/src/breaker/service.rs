use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower::Service;

use super::{Circuits, Ticket, circuit::Circuit, engine::Entry};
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
    /// The closed spell in which a ready service was promised its call. That needs no ticket yet.
    reserved: Option<u64>,
    decision: Option<Result<Ticket, Rejection>>,
}

impl<S, P> BreakerService<S, P> {
    pub(super) fn new(inner: S, door: Arc<Door<Circuits, Global>>, protocol: P) -> Self {
        Self { inner, door, protocol, reserved: None, decision: None }
    }

    #[cold]
    fn poll_decision<E>(
        &mut self,
        mut poll_ready: impl FnMut(&mut S) -> Poll<Result<(), E>>,
    ) -> Poll<Result<(), E>> {
        self.reserved = None;
        loop {
            self.decision.take_if(|decision| decision.is_err());
            let decision = self.take_decision();
            let Ok(ticket) = self.decision.insert(decision) else { return Poll::Ready(Ok(())) };
            match poll_ready(&mut self.inner) {
                Poll::Pending if ticket.wait_for_readiness() => return Poll::Pending,
                Poll::Pending => self.decision = None,
                ready => {
                    ticket.wait_for_call();
                    return ready;
                }
            }
        }
    }

    #[cold]
    fn take_decision(&mut self) -> Result<Ticket, Rejection> {
        self.decision.take().unwrap_or_else(|| Circuit::admit(self.door.gate.shared()))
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
        if self.decision.is_none() {
            self.reserved = self.reserved.or(self.door.gate.shared().passing_spell());
            if self.reserved.is_some()
                && let ready @ Poll::Ready(_) = self.inner.poll_ready(cx)
            {
                return ready;
            }
        }
        self.poll_decision(|inner| inner.poll_ready(cx))
    }

    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let call = self.protocol.begin(&request);
        let mut ticket = match self.reserved.take() {
            Some(spell) => Ticket::new(self.door.gate.shared().clone(), Entry::Ordinary { spell }),
            None => match self.take_decision() {
                Ok(ticket) => ticket,
                Err(why) => {
                    self.door.tally.rejected.count(&why);
                    return GatedFuture::refused(call, why.into());
                }
            },
        };
        self.door.tally.admitted.increment();
        ticket.start(|| self.protocol.watch_upload(&mut request));
        GatedFuture::passing(Some(call), Some(ticket), Dispatch::Called(self.inner.call(request)))
    }
}
