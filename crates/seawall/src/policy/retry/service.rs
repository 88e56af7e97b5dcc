use std::{
    ops::Deref,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project::pin_project;
use seawall_core::{
    CallContext, Deadline, Outcome,
    context::{Attempt, AttemptEnd},
    dispatch::{CloneService, Dispatch, take},
    explain_bounds, opaque_debug,
    protocol::{Call, Delivery, Protocol, Pushback, Resend},
};
use tokio::{
    task::yield_now,
    time::{Instant, sleep_until},
};
use tower::Service;

use super::{Retry, RetryState, Safety};
use crate::util::{span::AttemptSpan, time::after};

/// A service behind a [`Retry`]. It is always ready.
#[derive(Clone, Debug)]
pub struct RetryService<S, K, P> {
    pub(super) inner: S,
    pub(super) layer: Retry<K>,
    pub(super) protocol: P,
}

explain_bounds!(RetryService<S, K, P>);

impl<S, K, P, Req> Service<Req> for RetryService<S, K, P>
where
    S: Service<Req> + CloneService,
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
        let Retry { state, safety } = &self.layer;
        first_attempt(&mut self.inner, state, safety, &self.protocol, request)
    }
}

/// `state` owns the retry's state, or borrows it.
#[inline]
pub(super) fn first_attempt<S, Req, P, St>(
    inner: &mut S,
    state: &St,
    safety: &impl Safety<Req, P>,
    protocol: &P,
    request: Req,
) -> RetryFuture<S, Req, P::Call, P, St>
where
    S: Service<Req> + Clone,
    P: Protocol<Req, S::Response, S::Error> + Resend<Req>,
    St: Deref<Target = RetryState> + Clone,
{
    let call = protocol.begin(&request);
    let host = protocol.host(&request);
    state.budget.earn(host);
    let (request, retrying) = match safety.allows(protocol, request) {
        (request, allowed)
            if (allowed || call.is_idempotent())
                && !call.is_single_use()
                && state.repeats.load(Relaxed)
                && !CallContext::inherited().is_retried =>
        {
            let (request, replay) = protocol.keep(request);
            let (service, state) = (inner.clone(), St::clone(state));
            (
                request,
                Some(Retrying {
                    service,
                    replay,
                    host,
                    may_land_late: allowed || call.is_read_only(),
                    call,
                    state,
                    left_unanswered: false,
                    attempts_made: 1,
                    not_before: None,
                }),
            )
        }
        (request, _) => (request, None),
    };
    let mut attempt =
        if retrying.is_some() { Attempt::begin().repeatable() } else { Attempt::begin() };
    // A call that can be made only once has no attempts to tell apart.
    let span =
        retrying.as_ref().map_or_else(AttemptSpan::default, |_| AttemptSpan::attempt(&attempt));
    let dispatch = Some(span.in_scope(|| attempt.scope(|| Dispatch::now(inner, request))));
    RetryFuture { dispatch, attempt, span, pause: None, retrying }
}

/// The response future of a [`Retry`].
#[pin_project]
pub struct RetryFuture<S: Service<Req>, Req, C, P: Resend<Req>, St = Arc<RetryState>> {
    #[pin]
    dispatch: Option<Dispatch<S, Req>>,
    attempt: Attempt,
    span: AttemptSpan,
    pause: Option<Pause>,
    retrying: Option<Retrying<S, C, P::Replay, St>>,
}

opaque_debug!(RetryFuture<S, Req, C, P, St> where S: Service<Req>, P: Resend<Req>);

type Pause = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

struct Retrying<S, C, Replay, St> {
    service: S,
    replay: Replay,
    host: Option<u64>,
    call: C,
    state: St,
    attempts_made: u32,
    /// Whether a copy that reaches the service after a later call would do no harm.
    may_land_late: bool,
    /// Whether any attempt before the latest may still be running in the service.
    left_unanswered: bool,
    /// The latest time that any attempt was told to stay away until.
    not_before: Option<Instant>,
}

impl<S, C, Replay, St: Deref<Target = RetryState>> Retrying<S, C, Replay, St> {
    /// How long to pause before another attempt, if the result and the time left call for one.
    #[inline]
    fn delay<Res, Err>(&mut self, result: &Result<Res, Err>, attempt: &Attempt) -> Option<Duration>
    where
        C: Call<Res, Err>,
    {
        let outcome = self.call.judge(result);
        let chosen = self.call.is_retryable(result);
        // Our own refusals, unless they are failures, would only be met again.
        let is_refused = outcome == Outcome::Neutral && self.call.rejection(result).is_none();
        if !chosen.unwrap_or(outcome == Outcome::Failure || is_refused) {
            return None;
        }
        let settings = self.state.settings.load();
        let now = Instant::now();
        let can_fail_over = attempt.has_untried() && self.call.is_throttled(result);
        match self.call.pushback(result) {
            Pushback::After(time) => self.not_before = self.not_before.max(Some(after(now, time))),
            Pushback::Unsaid
                if outcome == Outcome::Failure || chosen.is_some() || can_fail_over => {}
            _ => return None,
        }
        // An endpoint speaks only for itself.
        let not_before = self.not_before.filter(|_| !attempt.has_untried());
        let asked = not_before.map_or(Duration::ZERO, |time| time - now);
        if asked > settings.max_backoff() {
            return None;
        }
        // Added to what was asked, so that callers who were told the same do not return together.
        let goes_at_once = attempt.has_untried() && settings.backoff.is_none();
        let delay = if goes_at_once {
            Duration::ZERO
        } else {
            asked + settings.backoff(self.attempts_made)
        };
        let deadlines = [Deadline::current().map(Deadline::instant), self.call.caller_deadline()];
        let in_time = deadlines.into_iter().flatten().all(|deadline| after(now, delay) < deadline);
        // An open circuit's refusal would only take the place of what the service has said.
        let may_be_sent = AttemptEnd::current().refused_for <= delay;
        (self.attempts_made < settings.attempts && in_time && may_be_sent).then_some(delay)
    }
}

impl<S, Req, C, P, St> Future for RetryFuture<S, Req, C, P, St>
where
    St: Deref<Target = RetryState>,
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
                (*this.pause, *this.span) = (None, AttemptSpan::attempt(this.attempt));
            }
            AttemptEnd::clear();
            let dispatch = take(&mut this.dispatch.as_mut().as_pin_mut());
            let mut result =
                ready!(this.span.in_scope(|| this.attempt.scope(|| dispatch.poll(cx))));
            let Some(retrying) = this.retrying else { return Poll::Ready(result) };
            this.span.end(&retrying.call, &result);
            if retrying.left_unanswered {
                retrying.call.mark_repeated(&mut result);
            }
            let Some(delay) = retrying.delay(&result, this.attempt) else {
                return Poll::Ready(result);
            };

            // The attempt may hold the request's body, which the next needs.
            this.dispatch.set(None);
            let delivery = match &result {
                Err(_) if P::was_never_read(&retrying.replay) => Delivery::NotSent,
                result => retrying.call.delivery(result),
            };
            if delivery == Delivery::Unknown && !retrying.may_land_late {
                return Poll::Ready(result);
            }
            retrying.left_unanswered |= delivery == Delivery::Unknown;
            let settings = retrying.state.settings.load();
            let request = P::resend(&retrying.replay, delay)
                .filter(|_| retrying.state.budget.try_spend(retrying.host, &retrying.state.counts));
            let Some(request) = request else { return Poll::Ready(result) };
            tracing::debug!(
                layer = &*settings.name,
                failed = retrying.attempts_made,
                ?delay,
                "retrying"
            );
            retrying.attempts_made += 1;
            *this.attempt = this.attempt.next();
            *this.pause = Some(pause(delay));
            this.dispatch.set(Some(Dispatch::later(retrying.service.clone(), request)));
        }
    }
}

/// A timer that is due at once would still take a millisecond to ring.
fn pause(time: Duration) -> Pause {
    if time.is_zero() {
        return Box::pin(yield_now());
    }
    Box::pin(sleep_until(after(Instant::now(), time)))
}
