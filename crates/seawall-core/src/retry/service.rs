use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower::Service;

use super::{Policy, Retry, Safety};
use crate::{
    balance::Trail,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::{Call, Outcome, Protocol, Pushback, Resend},
    time::after,
    timeout::Deadline,
};

/// A service behind a [`Retry`]. It is always ready.
#[derive(Clone, Debug)]
pub struct RetryService<S, K, P> {
    pub(super) inner: S,
    pub(super) layer: Retry<K>,
    pub(super) protocol: P,
}

impl<S, K, P, Req> Service<Req> for RetryService<S, K, P>
where
    S: Service<Req> + Clone,
    P: Protocol<Req, S::Response, S::Error> + Resend<Req>,
    K: Safety<Req, P>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = RetryFuture<S, Req, P::Call, P>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let (policy, call) = (&self.layer.policy, self.protocol.begin(&request));
        policy.budget.earn(|| policy.settings.load().allowance);
        let (request, again) = match self.layer.safety.allows(request) {
            (request, allowed) if allowed || call.is_idempotent() => {
                let (request, spare) = self.protocol.keep(request);
                let (service, policy) = (self.inner.clone(), policy.clone());
                (
                    request,
                    Some(Again {
                        service,
                        spare,
                        call,
                        policy,
                        attempts_made: 1,
                        not_before: None,
                    }),
                )
            }
            (request, _) => (request, None),
        };
        let mut trail = Trail::begin();
        let attempt = Some(trail.scope(|| Dispatch::now(&mut self.inner, request)));
        RetryFuture { attempt, trail, pause: None, again }
    }
}

/// The response future of a [`Retry`].
#[pin_project]
pub struct RetryFuture<S: Service<Req>, Req, C, P: Resend<Req>> {
    #[pin]
    attempt: Option<Dispatch<S, Req>>,
    trail: Trail,
    pause: Option<Pin<Box<Sleep>>>,
    again: Option<Again<S, C, P::Spare>>,
}

opaque_debug!(RetryFuture<S, Req, C, P> where S: Service<Req>, P: Resend<Req>);

struct Again<S, C, Spare> {
    service: S,
    spare: Spare,
    call: C,
    policy: Arc<Policy>,
    attempts_made: u32,
    /// The latest time that any attempt was told to stay away until.
    not_before: Option<Instant>,
}

impl<S, C, Spare> Again<S, C, Spare> {
    /// How long to pause before another attempt, if the result and the time left call for one.
    #[inline]
    fn delay<Res, Err>(&mut self, result: &Result<Res, Err>, trail: &Trail) -> Option<Duration>
    where
        C: Call<Res, Err>,
    {
        let outcome = self.call.judge(result);
        // Our own refusals, unless they are failures, would only be met again.
        if outcome != Outcome::Failure
            && (outcome != Outcome::Neutral || self.call.rejection(result).is_some())
        {
            return None;
        }
        let settings = self.policy.settings.load();
        let now = Instant::now();
        match self.call.pushback(result) {
            Pushback::After(time) => self.not_before = self.not_before.max(Some(after(now, time))),
            Pushback::Unsaid if outcome == Outcome::Failure => {}
            _ => return None,
        }
        // An endpoint speaks only for itself.
        let not_before = self.not_before.filter(|_| !trail.has_untried());
        let asked = not_before.map_or(Duration::ZERO, |time| time - now);
        if asked > settings.max_backoff() {
            return None;
        }
        // Added to what was asked, so that callers who were told the same do not return together.
        let delay = asked + settings.backoff(self.attempts_made);
        let deadlines = [Deadline::current().map(Deadline::instant), self.call.caller_deadline()];
        let in_time = deadlines.into_iter().flatten().all(|deadline| after(now, delay) < deadline);
        (self.attempts_made < settings.attempts && in_time).then_some(delay)
    }
}

impl<S, Req, C, P> Future for RetryFuture<S, Req, C, P>
where
    S: Service<Req> + Clone,
    C: Call<S::Response, S::Error>,
    P: Resend<Req>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            if let Some(pause) = this.pause {
                ready!(pause.as_mut().poll(cx));
                *this.pause = None;
            }
            let attempt = take(&mut this.attempt.as_mut().as_pin_mut());
            let result = ready!(this.trail.scope(|| attempt.poll(cx)));
            let Some((delay, again)) = this
                .again
                .as_mut()
                .and_then(|again| Some((again.delay(&result, this.trail)?, again)))
            else {
                return Poll::Ready(result);
            };

            // The attempt may hold the request's body, which the next needs.
            this.attempt.set(None);
            let settings = again.policy.settings.load();
            let request = P::resend(&again.spare, delay)
                .filter(|_| again.policy.budget.try_spend(settings.allowance));
            let Some(request) = request else { return Poll::Ready(result) };
            tracing::debug!(
                layer = &*settings.name,
                failed = again.attempts_made,
                ?delay,
                "retrying"
            );
            again.attempts_made += 1;
            *this.trail = this.trail.next();
            *this.pause = Some(Box::pin(sleep_until(after(Instant::now(), delay))));
            this.attempt.set(Some(Dispatch::later(again.service.clone(), request)));
        }
    }
}
