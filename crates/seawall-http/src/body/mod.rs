//! The body of every response that leaves a layer.

mod buffered;
mod room;
mod synced;
mod watchers;

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, combinators::BoxBody};
use pin_project::pin_project;
use seawall_core::{
    Rejection,
    protocol::{Guard, Outcome, Watch},
};
use tower::BoxError;

pub use self::buffered::Buffered;
use self::watchers::{Progress, Watchers};
pub(crate) use self::{room::Room, synced::Synced};
use crate::{HttpCall, render};

pub(crate) type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// The inner service's body, or one that a layer made, with the permits that last as long as it.
#[pin_project]
pub struct Body<B> {
    #[pin]
    source: Source<B>,
    watchers: Option<Box<Watchers>>,
}

#[pin_project(project = Projected)]
enum Source<B> {
    Inner(#[pin] B),
    Buffered(Buffered),
    Boxed(BoxBody<Bytes, BoxError>),
}

impl<B> Body<B> {
    #[inline]
    pub(crate) fn new(inner: B) -> Self {
        Self { source: Source::Inner(inner), watchers: None }
    }

    #[inline]
    pub(crate) fn buffered(body: Buffered) -> Self {
        Self { source: Source::Buffered(body), watchers: None }
    }

    pub(crate) fn boxed(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self { source: Source::Boxed(Synced::boxed(body.map_err(Into::into))), watchers: None }
    }

    /// Keeps a guard until the body ends, unless the head has decided.
    #[inline]
    pub(crate) fn watch(
        &mut self,
        mut guard: impl Guard,
        call: &HttpCall,
        head: Outcome,
        status_follows: bool,
    ) where
        Self: http_body::Body,
    {
        if http_body::Body::is_end_stream(self) || guard.body_follows(head) == Watch::Done {
            return guard.settle(head);
        }
        let inner = self.watchers.take();
        self.watchers = Some(Watchers::around(inner, guard, call, head, status_follows));
    }

    /// Ends the body with an error, or for gRPC with a status in its trailers.
    #[cold]
    fn cut_short(self: Pin<&mut Self>, why: Rejection) -> Polled<BoxError> {
        let mut this = self.project();
        let is_grpc = this.watchers.take().is_some_and(|mut watchers| {
            watchers.settle(why.outcome());
            watchers.is_grpc()
        });
        this.source.set(Source::Buffered(Buffered::default()));
        let trailers = is_grpc.then(|| Frame::trailers(render::grpc_trailers(&why)));
        Poll::Ready(Some(trailers.ok_or_else(|| why.into())))
    }
}

impl<B> Default for Body<B> {
    fn default() -> Self {
        Self::buffered(Buffered::default())
    }
}

impl<B> fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> Source<B> {
    #[inline(always)]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<BoxError> {
        use http_body::Body;
        match self.project() {
            Projected::Inner(body) => body.poll_frame(cx).map_err(Into::into),
            Projected::Buffered(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Projected::Boxed(body) => Pin::new(body).poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        use http_body::Body;
        match self {
            Self::Inner(body) => body.is_end_stream(),
            Self::Buffered(body) => body.is_end_stream(),
            Self::Boxed(body) => body.is_end_stream(),
        }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> http_body::Body for Body<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<BoxError> {
        let mut this = self.as_mut().project();
        let Some(watchers) = this.watchers else { return this.source.poll_frame(cx) };

        if let Err(why) = watchers.before_read() {
            return self.cut_short(why);
        }
        let polled = this.source.as_mut().poll_frame(cx);
        match watchers.after_read(&polled, this.source.is_end_stream(), cx) {
            Ok(Progress::Ongoing) => {}
            Ok(Progress::Ended) => *this.watchers = None,
            Err(why) => return self.cut_short(why),
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Inner(body) => body.size_hint(),
            Source::Buffered(body) => body.size_hint(),
            Source::Boxed(body) => body.size_hint(),
        }
    }
}
