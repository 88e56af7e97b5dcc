use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tokio::time::Sleep;

use super::{Deadline, Role, Timer, body::BodyLimits, deadline::Limits};
use crate::{
    Rejection,
    alarm::poll_alarm,
    dispatch::opaque_debug,
    protocol::{Call, Outcome},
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
    timer: Arc<Timer>,
}

opaque_debug!(TimeoutFuture<F, C>);

impl<F, C> TimeoutFuture<F, C> {
    #[inline]
    pub(super) fn running(timer: Arc<Timer>, call: C, limits: Limits, inner: F) -> Self {
        Self { inner: Some(inner), alarm: None, limits, call, timer }
    }

    pub(super) fn out_of_time(timer: Arc<Timer>, call: C, missed: Deadline) -> Self {
        let limits = Limits { fixed: Some(missed), ..Limits::NONE };
        Self { inner: None, alarm: None, limits, call, timer }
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
        if let Some(inner) = this.inner.as_mut().as_pin_mut()
            && let Poll::Ready(mut result) = this.limits.scope(|| inner.poll(cx))
        {
            if let Some(why) = missed_inside(this.call, this.limits, &result) {
                let is_counted =
                    this.timer.role == Role::Entry && this.call.rejection(&result).is_some();
                return Poll::Ready(this.call.reject(if is_counted {
                    why
                } else {
                    this.timer.expire(why)
                }));
            }
            if let Some(limits) =
                BodyLimits::of(this.timer, this.call.caller_deadline(), this.limits)
            {
                this.call.watch(&mut result, limits);
            }
            return Poll::Ready(result);
        }

        loop {
            let Some(deadline) = this.limits.deadline() else { return Poll::Pending };
            let look_at = this.limits.next_look(deadline);
            ready!(poll_alarm(this.alarm.as_mut(), look_at, cx));
            if look_at == deadline.instant() {
                let why = this.limits.rejection(deadline);
                // Dropped now, so that what it holds is free even if this future is kept.
                this.limits.expired_after =
                    this.timer.settings.shortest.get().filter(|_| why == Rejection::TimedOut);
                this.limits.scope(|| this.inner.set(None));
                return Poll::Ready(this.call.reject(this.timer.expire(why)));
            }
        }
    }
}

/// Code further in obeys the same deadline and is polled first, so it may be the first to give
/// up, in its own words. The caller should still hear that time ran out.
#[inline]
fn missed_inside<Res, Err>(
    call: &impl Call<Res, Err>,
    limits: &Limits,
    result: &Result<Res, Err>,
) -> Option<Rejection> {
    let deadline = limits.deadline()?;
    let missed = matches!(call.judge(result), Outcome::Failure | Outcome::Abandoned)
        && deadline.remaining().is_zero();
    missed.then(|| limits.rejection(deadline)).filter(|why| call.rejection(result) != Some(why))
}
