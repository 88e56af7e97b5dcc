use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use pin_project::pin_project;
use seawall_core::{
    CallContext, Outcome, Rejection,
    context::{AttemptEnd, Blame},
    opaque_debug,
    protocol::Call,
};
use tokio::time::Sleep;

use super::{Role, Timer, body::BodyLimits, limits::TimeLimits};

/// The response future of a [`Timeout`](super::Timeout).
// Its alarm is never `Unpin`. Saying so stops the compiler from asking the same of every layer inside,
// which in a release build of a whole stack would pass the recursion limit.
#[pin_project(!Unpin)]
pub struct TimeoutFuture<F, C> {
    #[pin]
    inner: Option<F>,
    #[pin]
    alarm: Option<Sleep>,
    limits: TimeLimits,
    call: C,
    /// Absent from a call without limits.
    timer: Option<Arc<Timer>>,
    role: Role,
}

opaque_debug!(TimeoutFuture<F, C>);

impl<F, C> TimeoutFuture<F, C> {
    /// A call whose time ran out before the service was ready has no `inner`.
    #[inline]
    pub(super) fn new(
        inner: Option<F>,
        limits: TimeLimits,
        call: C,
        timer: Option<Arc<Timer>>,
        role: Role,
    ) -> Self {
        Self { inner, alarm: None, limits, call, timer, role }
    }
}

impl<F, C, Res, Err> Future for TimeoutFuture<F, C>
where
    F: Future<Output = Result<Res, Err>>,
    C: Call<Res, Err>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        let mut polled = match this.inner.as_mut().as_pin_mut() {
            Some(inner) => this.limits.scope(|| inner.poll(cx)),
            None => Poll::Pending,
        };
        if *this.role == Role::Call {
            // A retry further out may send its next attempt past this stack's breaker.
            AttemptEnd::refuse_for(Duration::ZERO);
        }
        let (Some(timer), role) = (this.timer, *this.role) else { return polled };
        if let Poll::Ready(result) = &mut polled {
            let failed = matches!(this.call.judge(result), Outcome::Failure | Outcome::Abandoned);
            if failed
                && let Some(reworded) = missed_inside(timer, role, this.limits, this.call, result)
            {
                *result = reworded;
            } else {
                let callers = role.callers_deadline(this.call.caller_deadline());
                let is_sized = role != Role::Call && this.call.promises_length(result);
                if let Some(limits) = BodyLimits::of(
                    timer,
                    timer.times(role),
                    callers,
                    this.limits,
                    is_sized,
                    this.call.cardinality(),
                ) {
                    this.call.watch(result, limits);
                }
            }
        } else if let Poll::Ready(why) = this.limits.poll_expiry(this.alarm, cx) {
            // It is dropped now, so that what it holds is free even if this future is kept.
            let allowed = timer.times(role).shortest().filter(|_| why == Rejection::TimedOut);
            AttemptEnd::clear();
            CallContext::time_out(allowed, || this.limits.scope(|| this.inner.set(None)));
            if allowed.is_some_and(|allowed| AttemptEnd::current().queued > allowed / 2) {
                AttemptEnd::blame(Blame::Queue);
            }
            polled = Poll::Ready(timer.reject(this.call, why));
        }
        polled
    }
}

/// Code further in obeys the same deadline and is polled first, so it may be the first to give
/// up, in its own words. The caller should still hear that time ran out.
#[cold]
fn missed_inside<Res, Err>(
    timer: &Timer,
    role: Role,
    limits: &TimeLimits,
    call: &impl Call<Res, Err>,
    result: &Result<Res, Err>,
) -> Option<Result<Res, Err>> {
    let missed = limits.deadline().filter(|deadline| deadline.remaining().is_zero())?;
    let (why, inners) = (limits.rejection(missed), call.rejection(result));
    if inners == Some(&why) {
        return None;
    }
    let is_counted = role == Role::Call && inners.is_some();
    Some(if is_counted {
        call.reject_as(timer.rejected.layer(), why)
    } else {
        timer.reject(call, why)
    })
}
