//! Reading a body for others without holding it back from the caller that asked.
//!
//! The body is copied into one buffer as fast as it comes, and the caller reads from that at its
//! own pace. So the caller sees no delay, and a caller that reads slowly or leaves delays nobody.
//! If the body turns out too long or too slow, what is left of it is handed to the caller unread.

use std::{
    mem::{replace, take},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use seawall_core::{BoxFuture, Rejection, SharedFailure};
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

use super::{
    NotShared,
    budget::{Buffer, ByteBudget},
    fields::for_others,
};
use crate::{
    http::{Body, Buffered, body::Polled},
    util::time::after,
};

/// The most that is copied out for the caller at once, while the buffer may still move.
const CHUNK_SIZE: usize = 16 << 10;

type ErasedBody = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone, Debug)]
pub(super) struct RelayLimits {
    pub(super) size: usize,
    pub(super) time: Duration,
    /// The longest pause.
    pub(super) idle: Duration,
    /// The length that the head promised.
    pub(super) length: Option<u64>,
    pub(super) budget: ByteBudget,
}

#[derive(Debug)]
pub(super) enum BodyRead {
    Whole(Buffered),
    PastLimits(NotShared),
    Broken(SharedFailure),
    /// Cut short by the deadline of the caller that asked.
    Abandoned,
}

/// Starts to read. The future is returned unless the whole answer was there at once.
pub(super) fn read<B>(
    body: &mut Body<B>,
    limits: RelayLimits,
) -> Result<BodyRead, BoxFuture<BodyRead>>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let least = body.size_hint().lower().max(limits.length.unwrap_or(0));
    if least > limits.size as u64 {
        return Ok(BodyRead::PastLimits(NotShared::TooLarge));
    }
    if body.is_end_stream() && least == 0 {
        return Ok(BodyRead::Whole(Buffered::default()));
    }
    let mut buffer = limits.budget.buffer();
    if buffer.reserve(least as usize).is_err() {
        return Ok(BodyRead::PastLimits(NotShared::OverBudget));
    }
    let (length, mut source) = (body.size_hint().exact(), take(body).boxed_unsync());
    let at_once = &mut Context::from_waker(Waker::noop());
    let mut first = Pin::new(&mut source).poll_frame(at_once);
    // Most bodies come in one piece, and need no relay.
    if let Poll::Ready(Some(Ok(frame))) = &mut first
        && let Some(data) = frame.data_mut().filter(|data| data.len() as u64 == least)
        && source.is_end_stream()
        && limits.length.is_none_or(|length| length == least)
    {
        let whole = Buffered::from(buffer.adopt(take(data)));
        *body = Body::buffered(whole.clone());
        return Ok(BodyRead::Whole(whole));
    }
    let progress = Arc::new(Mutex::new(RelayProgress { buffer, tail: None, reader: None }));
    *body = Body::boxed(Relay { progress: progress.clone(), sent: 0, length });
    let mut reading = Box::pin(Pump(Some(progress)).run(first, source, limits));
    match reading.as_mut().poll(at_once) {
        Poll::Ready(read) => Ok(read),
        Poll::Pending => Err(reading),
    }
}

struct RelayProgress {
    buffer: Buffer,
    /// Present once the copying has ended.
    tail: Option<Tail>,
    reader: Option<Waker>,
}

/// All that the caller gets, in order.
struct Tail {
    copied: Bytes,
    next: Option<Result<Frame<Bytes>, BoxError>>,
    rest: ErasedBody,
}

/// Copies a body. It is empty once it has ended.
struct Pump(Option<Arc<Mutex<RelayProgress>>>);

impl Pump {
    async fn run(
        mut self,
        mut first: Polled<BoxError>,
        mut source: ErasedBody,
        limits: RelayLimits,
    ) -> BodyRead {
        let (deadline, mut room) = (after(Instant::now(), limits.time), limits.size);
        let (next, why) = loop {
            let until = deadline.min(after(Instant::now(), limits.idle));
            let next = match replace(&mut first, Poll::Pending) {
                Poll::Ready(first) => Ok(first),
                Poll::Pending => timeout_at(until, source.frame()).await,
            };
            let frame = match next {
                Ok(Some(Ok(frame))) if frame.is_data() => frame,
                Ok(Some(Ok(trailers))) => return self.end_whole(Some(trailers), limits.length),
                Ok(None) => return self.end_whole(None, limits.length),
                Ok(Some(Err(error))) => return self.end_broken(error),
                Err(_) => break (None, NotShared::TooSlow),
            };
            let data = frame.data_ref().map_or(&[][..], |data| data);
            // An empty frame counts too, or endless ones would be read for ever.
            match room.checked_sub(data.len().max(1)) {
                None => break (Some(frame), NotShared::TooLarge),
                Some(_) if !self.copy(data) => break (Some(frame), NotShared::OverBudget),
                Some(left) => room = left,
            }
        };
        self.end(next.map(Ok), source);
        BodyRead::PastLimits(why)
    }

    fn copy(&self, data: &[u8]) -> bool {
        self.0.iter().all(|progress| {
            let mut progress = progress.lock();
            progress.reader.take().into_iter().for_each(Waker::wake);
            progress.buffer.extend(data).is_ok()
        })
    }

    fn end_whole(&mut self, trailers: Option<Frame<Bytes>>, length: Option<u64>) -> BodyRead {
        let kept_trailers = trailers.as_ref().and_then(Frame::trailers_ref).map(for_others);
        let data = self.end(trailers.map(Ok), ErasedBody::default());
        if length.is_some_and(|length| length != data.len() as u64) {
            let problem = "the body is not as long as its Content-Length";
            return BodyRead::Broken(SharedFailure::from_error(&problem));
        }
        BodyRead::Whole(Buffered::new(data, kept_trailers))
    }

    fn end_broken(&mut self, error: BoxError) -> BodyRead {
        let read = match Rejection::find(&*error) {
            Some(Rejection::DeadlineExceeded) => BodyRead::Abandoned,
            _ => BodyRead::Broken(SharedFailure::from_error(&error)),
        };
        self.end(Some(Err(error)), ErasedBody::default());
        read
    }

    /// Gives what has been copied, and leaves that and what follows it to the caller.
    fn end(&mut self, next: Option<Result<Frame<Bytes>, BoxError>>, rest: ErasedBody) -> Bytes {
        let Some(progress) = self.0.take() else { return Bytes::new() };
        let mut progress = progress.lock();
        let copied = progress.buffer.freeze();
        progress.tail = Some(Tail { copied: copied.clone(), next, rest });
        progress.reader.take().into_iter().for_each(Waker::wake);
        copied
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.end_broken("the task that read this body ended early".into());
        }
    }
}

/// The body of the caller that asked.
struct Relay {
    progress: Arc<Mutex<RelayProgress>>,
    sent: usize,
    length: Option<u64>,
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<BoxError> {
        let Self { progress, sent, .. } = self.get_mut();
        let RelayProgress { buffer, tail, reader } = &mut *progress.lock();
        let polled = match tail {
            Some(Tail { copied, next, rest }) => match take(copied) {
                copied if *sent < copied.len() => {
                    Poll::Ready(Some(Ok(Frame::data(copied.slice(*sent..)))))
                }
                _ if next.is_some() => Poll::Ready(next.take()),
                _ => Pin::new(rest).poll_frame(cx),
            },
            None => match buffer.as_ref()[*sent..].chunks(CHUNK_SIZE).next() {
                Some(chunk) => Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(chunk))))),
                None => {
                    *reader = Some(cx.waker().clone());
                    Poll::Pending
                }
            },
        };
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            *sent = sent.saturating_add(frame.data_ref().map_or(0, Bytes::len));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.progress.lock().tail.as_ref().is_some_and(|Tail { copied, next, rest }| {
            copied.len() <= self.sent && next.is_none() && rest.is_end_stream()
        })
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.length.map(|length| length.saturating_sub(self.sent as u64));
        left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

#[cfg(test)]
pub(super) mod tests;
