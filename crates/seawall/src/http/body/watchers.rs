//! The permits that travel in a body, and the judgement of its end.

use std::{
    error::Error,
    task::{Context, Poll},
};

use http::{
    HeaderMap, HeaderValue,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use seawall_core::{
    CallContext, Ending, Outcome, Rejection,
    admission::Permit,
    protocol::{Cardinality, Read},
};
use tower::BoxError;

use super::Polled;
use crate::http::{
    HttpCall, Signal,
    cardinality::{GrpcMethod, MessageCount},
    grpc::{self, code},
    render,
};

/// One layer's permit, and those of the layers inside it. The outermost judges for all, as it
/// knows best when the caller's deadline is.
pub(super) struct Watchers<G: Permit + ?Sized = dyn Permit> {
    inner: Option<Box<Watchers>>,
    call: HttpCall,
    head: Outcome,
    framing: Framing,
    messages: Option<MessageCount>,
    /// Whether the reader is waiting for the service.
    is_pending: bool,
    is_settled: bool,
    permit: G,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Its length has been promised, so it has no reason to pause.
    Sized,
    Chunked,
    Events,
    /// The status is still to come, in the trailers.
    Grpc,
}

impl Framing {
    #[inline]
    pub(crate) fn of(call: &HttpCall, headers: &HeaderMap) -> Self {
        let is_events = |value: &HeaderValue| value.as_bytes().starts_with(b"text/event-stream");
        if call.is_grpc && grpc::is_content(headers) && grpc::status(headers).is_none() {
            Self::Grpc
        } else if headers.get(CONTENT_TYPE).is_some_and(is_events) {
            Self::Events
        } else if headers.contains_key(CONTENT_LENGTH) {
            Self::Sized
        } else {
            Self::Chunked
        }
    }
}

pub(super) enum Progress {
    Ongoing,
    Ended,
}

impl Watchers {
    #[inline]
    pub(super) fn around(
        inner: Option<Box<Self>>,
        permit: impl Permit,
        call: &HttpCall,
        head: Outcome,
        framing: Framing,
    ) -> Box<Self> {
        let (head, framing) =
            inner.as_ref().map_or((head, framing), |first| (first.head, first.framing));
        let messages = call.grpc_method.filter(|_| framing == Framing::Grpc).map(MessageCount::new);
        Box::new(Watchers {
            inner,
            call: call.clone(),
            head,
            framing,
            messages,
            is_pending: false,
            is_settled: false,
            permit,
        })
    }

    fn is_grpc(&self) -> bool {
        self.framing == Framing::Grpc
    }

    /// What ends a gRPC body that is cut short.
    pub(super) fn trailers_for(&self, why: &Rejection) -> Option<HeaderMap> {
        let mut trailers = self.is_grpc().then(|| render::grpc_trailers(why))?;
        render::label_grpc(&mut trailers, why, self.call.is_outgoing_grpc);
        Some(trailers)
    }

    pub(super) fn before_read(&mut self) -> Result<(), Rejection> {
        self.inner.as_mut().map_or(Ok(()), |inner| inner.before_read())?;
        self.permit.before_read()
    }

    /// A server does not poll a body again once it says that it has ended, hence `at_end`.
    pub(super) fn after_read(
        &mut self,
        polled: &Polled<BoxError>,
        at_end: bool,
        cx: &mut Context<'_>,
    ) -> Result<Progress, Rejection> {
        self.is_pending = polled.is_pending();
        if let (Some(messages), Poll::Ready(Some(Ok(frame)))) = (&mut self.messages, polled) {
            messages.read(frame.data_ref().map_or(&[], |data| data));
        }
        let outcome = match polled {
            Poll::Pending => return self.go_on(Read::Pending, cx),
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !at_end => {
                let is_unary = |method: GrpcMethod| method.cardinality() == Cardinality::Unary;
                let is_stream = matches!(self.framing, Framing::Events | Framing::Grpc)
                    && !self.call.grpc_method.is_some_and(is_unary);
                let read = if is_stream { Read::Message } else { Read::Data };
                return self.go_on(read, cx);
            }
            Poll::Ready(Some(Ok(frame))) => self.judge_end(frame.trailers_ref()),
            Poll::Ready(None) => self.judge_end(None),
            Poll::Ready(Some(Err(error))) => self.judge_error(&**error),
        };
        self.settle(outcome);
        Ok(Progress::Ended)
    }

    fn go_on(&mut self, read: Read, cx: &mut Context<'_>) -> Result<Progress, Rejection> {
        if let Some(inner) = &mut self.inner {
            inner.go_on(read, cx)?;
        }
        self.permit.after_read(read, cx).map(|()| Progress::Ongoing)
    }

    fn judge_end(&mut self, trailers: Option<&HeaderMap>) -> Outcome {
        if !self.is_grpc() {
            return self.head;
        }
        if trailers.and_then(grpc::status) == Some(code::OK) {
            self.messages.as_ref().inspect(|messages| messages.ended_well());
        } else {
            self.decline();
        }
        self.call.outcome(Signal::of_trailers(trailers))
    }

    /// Tells the permits of a status other than OK, which need not be a failure.
    fn decline(&mut self) {
        self.inner.iter_mut().for_each(|inner| inner.decline());
        self.permit.ended(&|| Ending::Declined);
    }

    fn judge_error(&self, error: &(dyn Error + 'static)) -> Outcome {
        Rejection::find(error).map_or_else(|| self.call.outcome(Signal::Error), Rejection::outcome)
    }
}

impl<G: Permit + ?Sized> Watchers<G> {
    pub(super) fn settle(&mut self, outcome: Outcome) {
        self.is_settled = true;
        if let Some(mut inner) = self.inner.take() {
            inner.settle(outcome);
        }
        self.permit.settle(outcome);
    }
}

impl<G: Permit + ?Sized> Drop for Watchers<G> {
    fn drop(&mut self) {
        if !self.is_settled {
            self.settle(CallContext::body_cut().unwrap_or(match self.framing {
                Framing::Grpc => Outcome::Abandoned,
                Framing::Sized if self.is_pending => Outcome::Abandoned,
                // A HEAD's body is never read, and a stream ends when its caller likes.
                Framing::Sized | Framing::Chunked | Framing::Events => self.head,
            }));
        }
    }
}
