use std::task::{Context, Poll};

use seawall_core::{
    Rejection,
    admission::{AdmissionFuture, Held, Permit as _},
    dispatch::Dispatch,
    explain_bounds,
    protocol::{Inspect, Protocol, Subject},
};
use tower::Service;

use super::{Breaker, Ticket, circuit::Circuit, engine::Admitted};

/// A service behind a [`Breaker`](super::Breaker) with one circuit.
///
/// It decides in `poll_ready`, before it touches the inner service: an open circuit is ready at
/// once and refuses the call, and readiness once reserved is always used.
#[derive(Debug)]
pub struct BreakerService<S, P> {
    inner: S,
    breaker: Breaker,
    protocol: P,
    /// The circuit's generation when `poll_ready` found it closed. No ticket is needed yet.
    reserved: Option<u64>,
    decision: Option<Result<Ticket, Rejection>>,
}

impl<S, P> BreakerService<S, P> {
    pub(super) fn new(inner: S, breaker: Breaker, protocol: P) -> Self {
        Self { inner, breaker, protocol, reserved: None, decision: None }
    }

    #[cold]
    fn poll_decision<E>(
        &mut self,
        mut poll_ready: impl FnMut(&mut S) -> Poll<Result<(), E>>,
    ) -> Poll<Result<(), E>> {
        self.reserved = None;
        loop {
            self.decision.take_if(|decision| decision.is_err());
            let decision = self.take_decision(None);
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
    fn take_decision(&mut self, subject: Option<Subject>) -> Result<Ticket, Rejection> {
        self.decision
            .take()
            .unwrap_or_else(|| Circuit::admit(self.breaker.circuits().shared(), subject))
    }
}

impl<S: Clone, P: Clone> Clone for BreakerService<S, P> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.breaker.clone(), self.protocol.clone())
    }
}

explain_bounds!(BreakerService<S, P>);

impl<S, P, Req> Service<Req> for BreakerService<S, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error> + Inspect<Req>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = AdmissionFuture<S, Req, Held<Ticket>, P::Call>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if self.decision.is_none() {
            let circuit = self.breaker.circuits().shared();
            self.reserved = self.reserved.or(circuit.passing_generation());
            // Where it depends on the request, a service that is ready leaves the decision to `call`.
            if (self.reserved.is_some() || (P::HAS_SUBJECTS && circuit.is_selective()))
                && let ready @ Poll::Ready(_) = self.inner.poll_ready(cx)
            {
                return ready;
            }
        }
        self.poll_decision(|inner| inner.poll_ready(cx))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let (mut request, subject) =
            self.protocol.inspect(request, |head| self.protocol.subject(head));
        let call = self.protocol.begin(&request);
        let mut ticket = match self.reserved.take() {
            Some(generation) => Ticket::new(
                self.breaker.circuits().shared().clone(),
                Admitted::Ordinary { generation },
                subject,
            ),
            None => match self.take_decision(subject) {
                Ok(ticket) => ticket.about(subject),
                Err(why) => {
                    let refusal = self.breaker.circuits().shared().refusal(why, subject);
                    let call = self.protocol.begin_on_route(&request);
                    return AdmissionFuture::refused(call, self.breaker.0.metrics().own(refusal));
                }
            },
        };
        self.breaker.0.metrics().admitted.increment();
        ticket.start(&mut || self.protocol.watch_upload(&mut request));
        AdmissionFuture::admitted(Some((call, ticket)), || {
            Dispatch::called(self.inner.call(request))
        })
    }
}
