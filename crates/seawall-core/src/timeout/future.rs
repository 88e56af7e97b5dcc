use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tokio::time::Sleep;

use super::{Deadline, Role, Timer, body::BodyLimits, limits::Limits};
use crate::{
    Rejection,
    dispatch::opaque_debug,
    protocol::{Call, Outcome},
    stripe::Held,
};

/// The response future of a [`Timeout`](super::Timeout).
#[pin_project]
pub struct TimeoutFuture<F, C> {
    #[pin]
    inner: Option<F>,
    #[pin]
    alarm: Option<Sleep>,
    limits: Limits,
    call: C,
    /// Absent from a call without limits.
    timer: Option<Held<Timer>>,
}

opaque_debug!(TimeoutFuture<F, C>);

impl<F, C> TimeoutFuture<F, C> {
    #[inline(always)]
    pub(super) fn running(timer: Option<Held<Timer>>, call: C, limits: Limits, inner: F) -> Self {
        Self { inner: Some(inner), alarm: None, limits, call, timer }
    }

    pub(super) fn out_of_time(timer: Held<Timer>, call: C, missed: Deadline) -> Self {
        let limits = Limits { fixed: Some(missed), moving: None };
        Self { inner: None, alarm: None, limits, call, timer: Some(timer) }
    }
}

impl<F, C, Res, Err> Future for TimeoutFuture<F, C>
where
    F: Future<Output = Result<Res, Err>>,
    C: Call<Res, Err>,
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        let mut polled = match this.inner.as_mut().as_pin_mut() {
            Some(inner) => this.limits.scope(|| inner.poll(cx)),
            None => Poll::Pending,
        };
        let Some(timer) = this.timer else { return polled };
        if let Poll::Ready(result) = &mut polled {
            let callers = this.call.caller_deadline();
            let failed = matches!(this.call.judge(result), Outcome::Failure | Outcome::Abandoned);
            if failed
                && let Some(why) =
                    missed_inside(timer, this.limits, this.call.rejection(result).cloned())
            {
                *result = this.call.reject(why);
            } else if (callers.is_some() || timer.settings.limits_body())
                && let Some(limits) = BodyLimits::of(timer, callers, this.limits)
            {
                this.call.watch(result, &mut Some(limits));
            }
        } else if let Poll::Ready(why) = this.limits.poll_expiry(this.alarm, cx) {
            // Dropped now, so that what it holds is free even if this future is kept.
            let allowed = timer.settings.shortest.get().filter(|_| why == Rejection::TimedOut);
            this.limits.expire(allowed, || this.inner.set(None));
            polled = Poll::Ready(this.call.reject(timer.expire(why)));
        }
        polled
    }
}

/// Code further in obeys the same deadline and is polled first, so it may be the first to give
/// up, in its own words. The caller should still hear that time ran out.
#[cold]
fn missed_inside(timer: &Timer, limits: &Limits, inners: Option<Rejection>) -> Option<Rejection> {
    let missed = limits.deadline().filter(|deadline| deadline.remaining().is_zero())?;
    let why = limits.rejection(missed);
    if inners.as_ref() == Some(&why) {
        return None;
    }
    let is_counted = timer.role == Role::Entry && inners.is_some();
    Some(if is_counted { why } else { timer.expire(why) })
}
