use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower::Service;

use super::{Cause, Fallback, Reply, Source, Standby};
use crate::{
    BoxFuture,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::{Adopt, Call, Protocol},
    stripe::Held,
};

/// A service behind a [`Fallback`]. It is always ready, so a readiness error is answered too.
pub struct FallbackService<S, F, P> {
    inner: S,
    layer: Fallback<F>,
    protocol: P,
}

opaque_debug!(FallbackService<S, F, P>);

impl<S, F, P> FallbackService<S, F, P> {
    pub(super) fn new(inner: S, layer: Fallback<F>, protocol: P) -> Self {
        Self { inner, layer, protocol }
    }
}

impl<S: Clone, F, P: Clone> Clone for FallbackService<S, F, P> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.layer.clone(), self.protocol.clone())
    }
}

impl<S, F, P, Req> Service<Req> for FallbackService<S, F, P>
where
    S: Service<Req> + Clone,
    P: Protocol<Req, S::Response, S::Error, Call: Adopt<F::Answer, S::Response>>,
    F: Source<Req, P>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = FallbackFuture<S, Req, F, P>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let call = self.protocol.begin(&request);
        let (request, standby) = if self.layer.0.settings.for_writes || call.is_read_only() {
            let (request, kept) = self.layer.0.source.keep(&self.protocol, request);
            (request, Some((self.layer.0.local().clone(), kept)))
        } else {
            (request, None)
        };
        let first = Some(Dispatch::now(&mut self.inner, request));
        FallbackFuture { first, second: None, call, standby }
    }
}

/// The response future of a [`Fallback`].
#[pin_project(project = Projected)]
pub struct FallbackFuture<S, Req, F, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
    F: Source<Req, P>,
{
    #[pin]
    first: Option<Dispatch<S, Req>>,
    second: Option<Standing<F::Answer, S, Req>>,
    call: P::Call,
    standby: Option<(Held<Standby<F>>, F::Kept)>,
}

type Output<S, Req> = <<S as Service<Req>>::Future as Future>::Output;
type Standing<A, S, Req> = (Cause, Second<A, Output<S, Req>>);

enum Second<A, Failure> {
    Certain(BoxFuture<A>),
    Uncertain(BoxFuture<Option<A>>, Option<Box<Failure>>),
}

opaque_debug!(FallbackFuture<S, Req, F, P> where
    S: Service<Req>, P: Protocol<Req, S::Response, S::Error>, F: Source<Req, P>);

impl<S, Req, F, P> Future for FallbackFuture<S, Req, F, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error, Call: Adopt<F::Answer, S::Response>>,
    F: Source<Req, P>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut() {
            let result = ready!(first.poll(cx));
            let Some(cause) = Cause::of(this.call, &result) else { return Poll::Ready(result) };
            if let Some(result) = this.fall_back(cause, result) {
                return Poll::Ready(result);
            }
        }
        this.poll_second(cx)
    }
}

impl<S, Req, F, P> Projected<'_, S, Req, F, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error, Call: Adopt<F::Answer, S::Response>>,
    F: Source<Req, P>,
{
    /// Gives the result, unless an answer has to be waited for.
    #[cold]
    fn fall_back(&mut self, cause: Cause, failure: Output<S, Req>) -> Option<Output<S, Req>> {
        // The first attempt may hold the request's body, which the second needs.
        self.first.set(None);
        let standby =
            self.standby.as_ref().filter(|(standby, _)| standby.settings.causes.contains(&cause));
        let second = match standby.and_then(|(standby, kept)| standby.source.answer(kept, cause)) {
            Some(Reply::Fixed(answer)) if self.call.understands(&answer) => {
                return Some(self.adopt(answer, cause));
            }
            Some(Reply::Certain(answer)) => Second::Certain(answer),
            Some(Reply::Uncertain(answer)) => Second::Uncertain(answer, Some(Box::new(failure))),
            _ => return Some(failure),
        };
        *self.second = Some((cause, second));
        None
    }

    #[cold]
    fn poll_second(&mut self, cx: &mut Context<'_>) -> Poll<Output<S, Req>> {
        let (cause, second) = take(&mut self.second.as_mut());
        let answer = match second {
            Second::Certain(answer) => ready!(answer.as_mut().poll(cx)),
            Second::Uncertain(answer, failure) => match ready!(answer.as_mut().poll(cx)) {
                Some(answer) => answer,
                None => return Poll::Ready(*take(failure)),
            },
        };
        let cause = *cause;
        *self.second = None;
        Poll::Ready(self.adopt(answer, cause))
    }

    fn adopt(&mut self, answer: F::Answer, cause: Cause) -> Output<S, Req> {
        let (standby, _) = take(self.standby);
        standby.answered.increment();
        standby.by_cause.increment(cause.as_str());
        tracing::debug!(layer = &*standby.settings.name, %cause, "fallback answered");
        Ok(self.call.adopt(answer, cause))
    }
}
