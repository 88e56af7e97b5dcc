use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower::Service;

use super::{Pass, Refusal};
use crate::{
    BoxFuture,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::Call,
};

/// The response future of a breaker, a limiter or a bulkhead.
#[pin_project]
pub struct GatedFuture<S: Service<Req>, Req, T, C> {
    #[pin]
    dispatch: Option<Dispatch<S, Req>>,
    /// Absent if there is nothing to do when the call ends.
    call: Option<C>,
    pass: Option<T>,
    /// Boxed so that the rare wait or refusal does not enlarge every future.
    holdup: Option<Box<Holdup<T>>>,
}

enum Holdup<T> {
    Queued(BoxFuture<Result<T, Refusal>>),
    Refused(Refusal),
}

impl<T> Holdup<T> {
    #[cold]
    #[inline(never)]
    fn boxed(self) -> Option<Box<Self>> {
        Some(Box::new(self))
    }
}

opaque_debug!(GatedFuture<S, Req, T, C> where S: Service<Req>);

impl<S: Service<Req>, Req, T, C> GatedFuture<S, Req, T, C> {
    /// An exempt call has no `pass`.
    #[inline(always)]
    pub(crate) fn passing(call: Option<C>, pass: Option<T>, dispatch: Dispatch<S, Req>) -> Self {
        Self { dispatch: Some(dispatch), call, pass, holdup: None }
    }

    #[inline(always)]
    pub(crate) fn queued(
        call: C,
        decision: BoxFuture<Result<T, Refusal>>,
        dispatch: Dispatch<S, Req>,
    ) -> Self {
        let holdup = Holdup::Queued(decision).boxed();
        Self { dispatch: Some(dispatch), call: Some(call), pass: None, holdup }
    }

    #[inline(always)]
    pub(crate) fn refused(call: C, refusal: Refusal) -> Self {
        Self {
            dispatch: None,
            call: Some(call),
            pass: None,
            holdup: Holdup::Refused(refusal).boxed(),
        }
    }

    #[cold]
    fn poll_holdup(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let mut this = self.project();
        let mut holdup = take(this.holdup);
        let decided = match *holdup {
            Holdup::Refused(refusal) => Err(refusal),
            Holdup::Queued(ref mut decision) => match decision.as_mut().poll(cx) {
                Poll::Ready(decided) => decided,
                Poll::Pending => {
                    *this.holdup = Some(holdup);
                    return Poll::Pending;
                }
            },
        };
        Poll::Ready(
            decided.map(|pass| *this.pass = Some(pass)).inspect_err(|_| this.dispatch.set(None)),
        )
    }
}

impl<S, Req, T, C> Future for GatedFuture<S, Req, T, C>
where
    S: Service<Req>,
    T: Pass,
    C: Call<S::Response, S::Error>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.holdup.is_some()
            && let Err(refusal) = ready!(self.as_mut().poll_holdup(cx))
        {
            return Poll::Ready(refusal.tell(&take(self.project().call)));
        }
        let this = self.project();
        let mut polled = take(&mut this.dispatch.as_pin_mut()).poll(cx);
        if let Poll::Ready(result) = &mut polled
            && let Some(call) = this.call
        {
            T::finish(this.pass, call, result);
            *this.pass = None;
        }
        polled
    }
}
