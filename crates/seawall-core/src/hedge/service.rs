use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use pin_project::pin_project;
use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{Hedge, Policy};
use crate::{
    alarm::poll_alarm,
    balance::Trail,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::{Call, Outcome, Protocol, Resend},
    retry::Safety,
    time::after,
};

/// A service behind a [`Hedge`]. It is always ready.
#[derive(Clone, Debug)]
pub struct HedgeService<S, K, P> {
    pub(super) inner: S,
    pub(super) layer: Hedge<K>,
    pub(super) protocol: P,
}

impl<S, K, P, Req> Service<Req> for HedgeService<S, K, P>
where
    S: Service<Req> + Clone,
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
        let (policy, call) = (&self.layer.policy, self.protocol.begin(&request));
        policy.budget.earn(|| policy.settings.load().allowance);
        let (request, allowed) = self.layer.safety.allows(request);
        let timed = (allowed || call.may_overlap()).then(|| (policy.clone(), Instant::now()));
        let due = timed.as_ref().and_then(|(policy, start)| Some(after(*start, policy.delay()?)));
        let (request, second) = match due {
            Some(due) => {
                let (request, spare) = self.protocol.keep(request);
                (request, Second::Planned { due, service: self.inner.clone(), spare })
            }
            None => (request, Second::None),
        };
        let mut trail = Trail::begin();
        let first = Some(trail.scope(|| Dispatch::now(&mut self.inner, request)));
        HedgeFuture { first, alarm: None, trail, second, first_failure: None, call, timed }
    }
}

/// The response future of a [`Hedge`].
#[pin_project(project = Projected)]
pub struct HedgeFuture<S: Service<Req>, Req, C, P: Resend<Req>> {
    #[pin]
    first: Option<Dispatch<S, Req>>,
    #[pin]
    alarm: Option<Sleep>,
    trail: Trail,
    second: Second<S, Req, P::Spare>,
    first_failure: Option<Box<<S::Future as Future>::Output>>,
    call: C,
    timed: Option<(Arc<Policy>, Instant)>,
}

opaque_debug!(HedgeFuture<S, Req, C, P> where S: Service<Req>, P: Resend<Req>);

enum Second<S: Service<Req>, Req, Spare> {
    None,
    Planned { due: Instant, service: S, spare: Spare },
    Running(Trail, Pin<Box<Dispatch<S, Req>>>),
}

impl<S, Req, C, P> Projected<'_, S, Req, C, P>
where
    S: Service<Req>,
    C: Call<S::Response, S::Error>,
    P: Resend<Req>,
{
    fn start_second(&mut self) {
        let planned = std::mem::replace(self.second, Second::None);
        if let (Second::Planned { service, spare, .. }, Some((policy, _))) = (planned, &self.timed)
            && let Some(request) = P::resend(&spare, Duration::ZERO)
            && policy.budget.try_spend(policy.settings.load().allowance)
        {
            tracing::debug!(layer = &*policy.settings.load().name, "hedging");
            *self.second =
                Second::Running(self.trail.next(), Box::pin(Dispatch::later(service, request)));
        }
    }

    /// The loser is dropped now, so that what it holds is free even if this future is kept.
    fn finish(
        &mut self,
        result: Result<S::Response, S::Error>,
    ) -> Poll<Result<S::Response, S::Error>> {
        self.first.set(None);
        (*self.second, *self.first_failure) = (Second::None, None);
        if let Some((policy, start)) = self.timed.take().filter(|_| self.succeeded(&result)) {
            policy.succeeded(start.elapsed());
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
            && let Poll::Ready(result) = this.trail.scope(|| first.poll(cx))
        {
            if this.succeeded(&result) || !matches!(this.second, Second::Running(..)) {
                return this.finish(result);
            }
            this.first.set(None);
            *this.first_failure = Some(Box::new(result));
        }

        if let Second::Planned { due, .. } = this.second
            && poll_alarm(this.alarm.as_mut(), *due, cx).is_ready()
        {
            this.start_second();
        }
        let Second::Running(trail, second) = this.second else { return Poll::Pending };
        match trail.scope(|| second.as_mut().poll(cx)) {
            Poll::Ready(result) if this.succeeded(&result) => this.finish(result),
            Poll::Ready(_) if this.first.is_none() => {
                let failure = take(this.first_failure);
                this.finish(*failure)
            }
            Poll::Ready(_) => {
                *this.second = Second::None;
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
        }
    }
}
