use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use pin_project::pin_project;
use seawall_core::{
    Outcome,
    context::Attempt,
    dispatch::{CloneService, Dispatch, take},
    explain_bounds, opaque_debug,
    protocol::{Call, Protocol, Resend},
};
use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{Hedge, HedgeState};
use crate::{
    policy::retry::{Budget, Safety},
    util::{alarm::poll_alarm, span::AttemptSpan, time::after},
};

/// A service behind a [`Hedge`]. It is always ready.
#[derive(Clone, Debug)]
pub struct HedgeService<S, K, P> {
    pub(super) inner: S,
    pub(super) layer: Hedge<K>,
    pub(super) protocol: P,
}

explain_bounds!(HedgeService<S, K, P>);

impl<S, K, P, Req> Service<Req> for HedgeService<S, K, P>
where
    S: Service<Req> + CloneService,
    P: Protocol<Req, S::Response, S::Error> + Resend<Req>,
    K: Safety<Req, P>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = HedgeFuture<S, Req, P::Call, P>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (state, call) = (&self.layer.state, self.protocol.begin(&request));
        let host = self.protocol.host(&request);
        // A retry that shares its budget has earned for the call already.
        if self.layer.shared_budget.is_none() {
            state.budget.earn(host);
        }
        let (request, allowed) = self.layer.safety.allows(&self.protocol, request);
        // A write that loses the race could land after its caller's next one.
        let is_safe = allowed || (call.is_idempotent() && call.is_read_only());
        let timed = (is_safe && !call.is_single_use()).then(|| (state.clone(), Instant::now()));
        let due = timed.as_ref().and_then(|(state, start)| Some(after(*start, state.delay()?)));
        let (request, second) = match due {
            Some(due) => {
                let (request, replay) = self.protocol.keep(request);
                (
                    request,
                    SecondAttempt::Planned {
                        due,
                        service: self.inner.clone(),
                        replay,
                        host,
                        budget: self.layer.budget().clone(),
                    },
                )
            }
            None => (request, SecondAttempt::None),
        };
        let mut attempt = Attempt::begin();
        let first = Some(attempt.scope(|| Dispatch::now(&mut self.inner, request)));
        HedgeFuture { first, alarm: None, attempt, second, first_failure: None, call, timed }
    }
}

/// The response future of a [`Hedge`].
#[pin_project(project = Projected, !Unpin)]
pub struct HedgeFuture<S: Service<Req>, Req, C, P: Resend<Req>> {
    #[pin]
    first: Option<Dispatch<S, Req>>,
    #[pin]
    alarm: Option<Sleep>,
    attempt: Attempt,
    second: SecondAttempt<S, Req, P::Replay>,
    first_failure: Option<Box<<S::Future as Future>::Output>>,
    call: C,
    timed: Option<(Arc<HedgeState>, Instant)>,
}

opaque_debug!(HedgeFuture<S, Req, C, P> where S: Service<Req>, P: Resend<Req>);

enum SecondAttempt<S: Service<Req>, Req, Replay> {
    None,
    Planned { due: Instant, service: S, replay: Replay, host: Option<u64>, budget: Arc<Budget> },
    Running(Attempt, AttemptSpan, Pin<Box<Dispatch<S, Req>>>),
}

impl<S, Req, C, P> Projected<'_, S, Req, C, P>
where
    S: Service<Req>,
    C: Call<S::Response, S::Error>,
    P: Resend<Req>,
{
    fn start_second(&mut self) {
        let planned = std::mem::replace(self.second, SecondAttempt::None);
        if let (SecondAttempt::Planned { service, replay, host, budget, .. }, Some((state, _))) =
            (planned, &self.timed)
            && let Some(request) = P::resend(&replay, Duration::ZERO)
            && budget.try_spend(host, &state.counts)
        {
            tracing::debug!(layer = &*state.settings.load().name, "hedging");
            let (attempt, second) =
                (self.attempt.next(), Box::pin(Dispatch::later(service, request)));
            *self.second = SecondAttempt::Running(attempt, AttemptSpan::hedge(&attempt), second);
        }
    }

    /// The loser is dropped now, so that what it holds is free even if this future is kept.
    fn finish(
        &mut self,
        result: Result<S::Response, S::Error>,
    ) -> Poll<Result<S::Response, S::Error>> {
        self.first.set(None);
        (*self.second, *self.first_failure) = (SecondAttempt::None, None);
        if let Some((state, start)) = self.timed.take().filter(|_| self.succeeded(&result)) {
            state.succeeded(start.elapsed());
        }
        Poll::Ready(result)
    }

    fn succeeded(&self, result: &Result<S::Response, S::Error>) -> bool {
        self.call.judge(result) == Outcome::Success
    }
}

impl<S, Req, C, P> Future for HedgeFuture<S, Req, C, P>
where
    S: Service<Req>,
    C: Call<S::Response, S::Error>,
    P: Resend<Req>,
{
    type Output = Result<S::Response, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut()
            && let Poll::Ready(result) = this.attempt.scope(|| first.poll(cx))
        {
            if this.succeeded(&result) || !matches!(this.second, SecondAttempt::Running(..)) {
                return this.finish(result);
            }
            this.first.set(None);
            *this.first_failure = Some(Box::new(result));
        }

        if let SecondAttempt::Planned { due, .. } = this.second
            && poll_alarm(this.alarm.as_mut(), *due, cx).is_ready()
        {
            this.start_second();
        }
        let SecondAttempt::Running(attempt, span, second) = this.second else {
            return Poll::Pending;
        };
        let polled = span.in_scope(|| attempt.scope(|| second.as_mut().poll(cx)));
        if let Poll::Ready(result) = &polled {
            span.end(this.call, result);
        }
        match polled {
            Poll::Ready(result) if this.succeeded(&result) => this.finish(result),
            Poll::Ready(_) if this.first.is_none() => {
                let failure = take(this.first_failure);
                this.finish(*failure)
            }
            Poll::Ready(_) => {
                *this.second = SecondAttempt::None;
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
        }
    }
}
