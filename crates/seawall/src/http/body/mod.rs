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
    CallContext, Outcome, Rejection, admission::Permit, context::AttemptEnd, protocol::Watch,
};
use tower::BoxError;

pub use self::buffered::Buffered;
use self::watchers::{Progress, Watchers};
pub(crate) use self::{room::Room, synced::Synced, watchers::Framing};
use crate::http::HttpCall;

pub(crate) type Polled<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// The inner service's body, or one that a layer made, with the permits that last as long as it.
#[pin_project]
pub struct Body<B> {
    #[pin]
    source: BodySource<B>,
    watchers: Option<Box<Watchers>>,
}

#[pin_project(project = Projected)]
enum BodySource<B> {
    Inner(#[pin] B),
    Buffered(Buffered),
    Boxed(BoxBody<Bytes, BoxError>),
}

impl<B> Body<B> {
    #[inline]
    pub(crate) fn new(inner: B) -> Self {
        Self { source: BodySource::Inner(inner), watchers: None }
    }

    #[inline]
    pub(crate) fn buffered(body: Buffered) -> Self {
        Self { source: BodySource::Buffered(body), watchers: None }
    }

    pub(crate) fn boxed(
        body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self { source: BodySource::Boxed(Synced::boxed(body.map_err(Into::into))), watchers: None }
    }

    /// Keeps a permit until the body ends, unless the head has decided.
    #[inline]
    pub(crate) fn watch(
        &mut self,
        mut permit: impl Permit,
        call: &HttpCall,
        head: Outcome,
        framing: Framing,
    ) where
        Self: http_body::Body,
    {
        if http_body::Body::is_end_stream(self) || permit.body_follows(head) == Watch::Done {
            return permit.settle(head);
        }
        let inner = self.watchers.take();
        self.watchers = Some(Watchers::around(inner, permit, call, head, framing));
    }

    /// Ends the body with an error, or for gRPC with a status in its trailers.
    #[cold]
    fn cut_short(self: Pin<&mut Self>, why: Rejection) -> Polled<BoxError> {
        let mut this = self.project();
        // The permits inside are settled first, for they may know whose fault it was.
        AttemptEnd::clear();
        CallContext::cut_body(why.outcome(), || {
            this.source.set(BodySource::Buffered(Buffered::default()))
        });
        let trailers = this.watchers.take().and_then(|mut watchers| {
            watchers.settle(why.outcome());
            watchers.trailers_for(&why).map(Frame::trailers)
        });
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

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> BodySource<B> {
    #[inline]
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
        AttemptEnd::clear();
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
            BodySource::Inner(body) => body.size_hint(),
            BodySource::Buffered(body) => body.size_hint(),
            BodySource::Boxed(body) => body.size_hint(),
        }
    }
}
