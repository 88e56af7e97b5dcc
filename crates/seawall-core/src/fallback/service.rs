use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower::Service;

use super::{Cause, Fallback, Reply, Source};
use crate::{
    BoxFuture,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::{Adopt, Call, Protocol},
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

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let call = self.protocol.begin(&request);
        let (request, standby) = if self.layer.0.settings.for_writes || call.is_read_only() {
            let (request, kept) = self.layer.0.source.keep(&self.protocol, request);
            (request, Some((self.layer.clone(), kept)))
        } else {
            (request, None)
        };
        let first = Some(Dispatch::now(&mut self.inner, request));
        FallbackFuture { first, second: None, call, standby }
    }
}

/// The response future of a [`Fallback`].
#[pin_project]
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
    standby: Option<(Fallback<F>, F::Kept)>,
}

type Standing<A, S, Req> = (Cause, Second<A, <<S as Service<Req>>::Future as Future>::Output>);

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

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (answer, cause) = loop {
            match this.second {
                Some((cause, Second::Certain(answer))) => {
                    break (ready!(answer.as_mut().poll(cx)), *cause);
                }
                Some((cause, Second::Uncertain(answer, failure))) => {
                    match ready!(answer.as_mut().poll(cx)) {
                        Some(answer) => break (answer, *cause),
                        None => return Poll::Ready(*take(failure)),
                    }
                }
                None => {}
            }

            let result = ready!(take(&mut this.first.as_mut().as_pin_mut()).poll(cx));
            // The first attempt may hold the request's body, which the second needs.
            this.first.set(None);
            let reply = this.standby.as_ref().and_then(|(Fallback(standby), kept)| {
                let cause = Cause::of(this.call, &result)?;
                standby.settings.causes.contains(&cause).then_some(())?;
                Some((cause, standby.source.answer(kept, cause)?))
            });
            *this.second = Some(match reply {
                Some((cause, Reply::Fixed(answer))) if this.call.understands(&answer) => {
                    break (answer, cause);
                }
                Some((cause, Reply::Certain(answer))) => (cause, Second::Certain(answer)),
                Some((cause, Reply::Uncertain(answer))) => {
                    (cause, Second::Uncertain(answer, Some(Box::new(result))))
                }
                _ => return Poll::Ready(result),
            });
        };

        *this.second = None;
        let (Fallback(standby), _) = take(this.standby);
        standby.answered.increment();
        standby.by_cause.increment(cause.as_str());
        tracing::debug!(layer = &*standby.settings.name, %cause, "fallback answered");
        Poll::Ready(Ok(this.call.adopt(answer, cause)))
    }
}
