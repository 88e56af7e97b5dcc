use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use seawall_core::{
    BoxFuture,
    dispatch::{CloneService, Dispatch, take},
    explain_bounds, opaque_debug,
    protocol::{Adopt, Call, Protocol},
};
use tower::Service;

use super::{AnswerSource, Cause, Fallback, FallbackState, Reply};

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

explain_bounds!(FallbackService<S, F, P>);

impl<S, F, P, Req> Service<Req> for FallbackService<S, F, P>
where
    S: Service<Req> + CloneService,
    P: Protocol<Req, S::Response, S::Error, Call: Adopt<F::Answer, S::Response>>,
    F: AnswerSource<Req, P>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = FallbackFuture<S, Req, F, P>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let call = self.protocol.begin(&request);
        let (request, state) = if self.layer.0.settings.for_writes_too || call.is_read_only() {
            let (request, kept) = self.layer.0.source.keep(&self.protocol, request);
            (request, Some((self.layer.0.clone(), kept)))
        } else {
            (request, None)
        };
        let first = Some(Dispatch::now(&mut self.inner, request));
        FallbackFuture { first, second: None, call, state }
    }
}

/// The response future of a [`Fallback`].
#[pin_project(project = Projected)]
pub struct FallbackFuture<S, Req, F, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
    F: AnswerSource<Req, P>,
{
    #[pin]
    first: Option<Dispatch<S, Req>>,
    second: Option<Standing<F::Answer, S, Req>>,
    call: P::Call,
    state: Option<(Arc<FallbackState<F>>, F::Kept)>,
}

type Output<S, Req> = <<S as Service<Req>>::Future as Future>::Output;
type Standing<A, S, Req> = (Cause, PendingAnswer<A, Output<S, Req>>);

enum PendingAnswer<A, Failure> {
    Certain(BoxFuture<A>),
    Uncertain(BoxFuture<Option<A>>, Option<Box<Failure>>),
}

opaque_debug!(FallbackFuture<S, Req, F, P> where
    S: Service<Req>, P: Protocol<Req, S::Response, S::Error>, F: AnswerSource<Req, P>);

impl<S, Req, F, P> Future for FallbackFuture<S, Req, F, P>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error, Call: Adopt<F::Answer, S::Response>>,
    F: AnswerSource<Req, P>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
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
    F: AnswerSource<Req, P>,
{
    /// Gives the result, unless an answer has to be waited for.
    #[cold]
    fn fall_back(&mut self, cause: Cause, failure: Output<S, Req>) -> Option<Output<S, Req>> {
        // The first attempt may hold the request's body, which the second needs.
        self.first.set(None);
        let state = self.state.as_ref().filter(|(state, _)| state.settings.answers_for(cause));
        let second = match state.and_then(|(state, kept)| state.source.answer(kept, cause)) {
            Some(Reply::Fixed(answer)) if self.call.understands(&answer) => {
                return Some(self.adopt(answer, cause));
            }
            Some(Reply::Certain(answer)) => PendingAnswer::Certain(answer),
            Some(Reply::Uncertain(answer)) => {
                PendingAnswer::Uncertain(answer, Some(Box::new(failure)))
            }
            _ => return Some(failure),
        };
        *self.second = Some((cause, second));
        None
    }

    #[cold]
    fn poll_second(&mut self, cx: &mut Context<'_>) -> Poll<Output<S, Req>> {
        let (cause, second) = take(&mut self.second.as_mut());
        let answer = match second {
            PendingAnswer::Certain(answer) => ready!(answer.as_mut().poll(cx)),
            PendingAnswer::Uncertain(answer, failure) => match ready!(answer.as_mut().poll(cx)) {
                Some(answer) => answer,
                None => return Poll::Ready(*take(failure)),
            },
        };
        let cause = *cause;
        *self.second = None;
        Poll::Ready(self.adopt(answer, cause))
    }

    fn adopt(&mut self, answer: F::Answer, cause: Cause) -> Output<S, Req> {
        let (state, _) = take(self.state);
        state.answered.increment();
        state.by_cause.increment(cause.as_str());
        tracing::debug!(layer = &*state.settings.name, %cause, "fallback answered");
        Ok(self.call.adopt(answer, cause))
    }
}
