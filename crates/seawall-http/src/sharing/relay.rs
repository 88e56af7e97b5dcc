//! Reading a body for others without holding it back from the caller that asked.
//!
//! The body is read as fast as it comes, and each frame is relayed to the caller. So the caller
//! sees no delay, and a caller that reads slowly or leaves delays nobody. If the body turns out
//! too long or too slow, what is left of it is handed to the caller unread.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use seawall_core::{BoxFuture, Rejection, SharedFailure};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::timeout,
};
use tower::BoxError;

use super::fields::for_others;
use crate::{
    Body, Buffered,
    body::{Polled, Room},
};

type AnyBody = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) size: usize,
    pub(super) time: Duration,
    /// The length that the head promised.
    pub(super) length: Option<u64>,
}

#[derive(Debug)]
pub(super) enum Read {
    Whole(Buffered),
    PastLimits,
    Broken(SharedFailure),
    /// Cut short by the deadline of the caller that asked.
    Abandoned,
}

/// Starts to read. The future is returned unless the whole answer was there at once.
pub(super) fn read<B>(body: &mut Body<B>, limits: Limits) -> Result<Read, BoxFuture<Read>>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    if body.size_hint().lower().max(limits.length.unwrap_or(0)) > limits.size as u64 {
        return Ok(Read::PastLimits);
    }
    if body.is_end_stream() && limits.length.unwrap_or(0) == 0 {
        return Ok(Read::Whole(Buffered::default()));
    }
    // What is queued is bounded by `limits.size`.
    let (to_caller, parts) = unbounded_channel();
    let relay = Relay { parts, rest: None, left: body.size_hint().exact() };
    let source = std::mem::replace(body, Body::boxed(relay)).boxed_unsync();
    let mut reading = Box::pin(pump(source, to_caller, limits));
    match reading.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(read) => Ok(read),
        Poll::Pending => Err(reading),
    }
}

enum Part {
    Frame(Frame<Bytes>),
    Error(BoxError),
    Rest(AnyBody),
}

async fn pump(mut source: AnyBody, to_caller: UnboundedSender<Part>, limits: Limits) -> Read {
    // The caller may have left. The others still want the body.
    let send = |part| drop(to_caller.send(part));
    let reading = async {
        let (mut chunks, mut trailers, mut room) = (Vec::new(), None, Room::new(limits.size));
        while let Some(frame) = source.frame().await {
            let frame = frame?;
            chunks.extend(frame.data_ref().cloned());
            trailers = frame.trailers_ref().map(for_others).or(trailers);
            let left = room.after(&frame);
            send(Part::Frame(frame));
            let Some(left) = left else { return Ok(None) };
            room = left;
        }
        // A copy of the exact size, for chunks may be slices of much larger buffers.
        Ok::<_, BoxError>(Some(Buffered::new(chunks.concat().into(), trailers)))
    };
    match timeout(limits.time, reading).await {
        Ok(Ok(Some(body))) => {
            send(Part::Rest(AnyBody::default()));
            if limits.length.is_none_or(|length| length == body.data.len() as u64) {
                return Read::Whole(body);
            }
            Read::Broken(SharedFailure::from_error(
                &"the body is not as long as its Content-Length",
            ))
        }
        Ok(Ok(None)) | Err(_) => {
            send(Part::Rest(source));
            Read::PastLimits
        }
        Ok(Err(error)) => {
            let read = match error.downcast_ref() {
                Some(Rejection::DeadlineExceeded) => Read::Abandoned,
                _ => Read::Broken(SharedFailure::from_error(&error)),
            };
            send(Part::Error(error));
            read
        }
    }
}

/// The body of the caller that asked.
struct Relay {
    parts: UnboundedReceiver<Part>,
    rest: Option<AnyBody>,
    left: Option<u64>,
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<BoxError> {
        let this = self.get_mut();
        loop {
            if let Some(rest) = &mut this.rest {
                return Pin::new(rest).poll_frame(cx);
            }
            let error = match ready!(this.parts.poll_recv(cx)) {
                Some(Part::Frame(frame)) => {
                    let length = frame.data_ref().map_or(0, Bytes::len);
                    this.left = this.left.map(|left| left.saturating_sub(length as u64));
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Part::Rest(rest)) => {
                    this.rest = Some(rest);
                    continue;
                }
                Some(Part::Error(error)) => error,
                None => "the task that read this body ended early".into(),
            };
            this.rest = Some(AnyBody::default());
            return Poll::Ready(Some(Err(error)));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.rest.as_ref().is_some_and(AnyBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            Some(rest) => rest.size_hint(),
            None => self.left.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}

#[cfg(test)]
mod tests;
