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
    holdup: Option<Holdup<T>>,
}

enum Holdup<T> {
    Queued(BoxFuture<Result<T, Refusal>>),
    Refused(Refusal),
}

opaque_debug!(GatedFuture<S, Req, T, C> where S: Service<Req>);

impl<S: Service<Req>, Req, T, C> GatedFuture<S, Req, T, C> {
    /// An exempt call has no `pass`.
    #[inline(always)]
    pub(crate) fn passing(call: Option<C>, pass: Option<T>, dispatch: Dispatch<S, Req>) -> Self {
        Self { dispatch: Some(dispatch), call, pass, holdup: None }
    }

    pub(crate) fn queued(
        call: C,
        decision: BoxFuture<Result<T, Refusal>>,
        dispatch: Dispatch<S, Req>,
    ) -> Self {
        let holdup = Some(Holdup::Queued(decision));
        Self { dispatch: Some(dispatch), call: Some(call), pass: None, holdup }
    }

    pub(crate) fn refused(call: C, refusal: Refusal) -> Self {
        Self {
            dispatch: None,
            call: Some(call),
            pass: None,
            holdup: Some(Holdup::Refused(refusal)),
        }
    }

    #[cold]
    fn poll_holdup(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let mut this = self.project();
        if let Some(Holdup::Queued(decision)) = this.holdup {
            let decided = ready!(decision.as_mut().poll(cx));
            *this.holdup = decided.map(|pass| *this.pass = Some(pass)).err().map(Holdup::Refused);
        }
        let Some(Holdup::Refused(refusal)) = this.holdup.take() else { return Poll::Ready(Ok(())) };
        this.dispatch.set(None);
        Poll::Ready(Err(refusal))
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
