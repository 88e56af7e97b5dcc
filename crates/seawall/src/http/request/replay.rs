//! Recording a request body as it is sent, so that it can be sent again.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, request::Parts};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::RequestBody;
use crate::{
    http::{
        body::{Polled, Room},
        grpc,
    },
    util::time::after,
};

/// In the extensions of a request whose sender knows what its body is. It overrules the limit on size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
pub(crate) enum Replayable {
    /// It is in memory already, so keeping it costs nothing.
    Always,
    /// It is a stream, and is sent once.
    UntilRead,
}

/// What is kept of a request in order to send it again.
pub struct ReplayRequest<B> {
    head: Parts,
    deadline: Option<Instant>,
    recording: Arc<Mutex<Recording<B>>>,
}

struct Recording<B> {
    frames: Vec<Frame<Bytes>>,
    /// `None` once the body has proved too large.
    room: Option<Room>,
    rest: Rest<B>,
    /// Whether the latest attempt has asked for any of the body.
    was_read: bool,
    /// A resend that waits for an attempt to give back the rest.
    waiter: Option<Waker>,
}

/// The part of the body that nobody has read yet.
enum Rest<B> {
    None,
    Waiting(B),
    /// An attempt has it.
    Lent,
    /// It broke, or was too large to keep.
    Gone,
}

impl<B: RequestBody> ReplayRequest<B> {
    pub(crate) fn keep(request: Request<B>, limit: usize) -> (Request<B>, Self) {
        let (head, mut body) = request.into_parts();
        let (limit, reads_ahead) = match head.extensions.get() {
            Some(Replayable::Always) => (usize::MAX, true),
            Some(Replayable::UntilRead) => (0, false),
            None => (limit, true),
        };
        let deadline = grpc::timeout(&head.headers).map(|time| after(Instant::now(), time));
        let mut recording = Recording {
            frames: Vec::new(),
            room: Some(Room::new(limit)),
            rest: Rest::Lent,
            was_read: false,
            waiter: None,
        };
        // What is there already is taken now. A small body is then whole from the start, and can
        // be sent again even if the first attempt never lets go of its copy.
        let (mut ended, mut error) = (body.is_end_stream(), None);
        while reads_ahead && !ended && error.is_none() && recording.room.is_some() {
            match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(frame))) => recording.push(frame),
                Poll::Ready(Some(Err(broke))) => error = Some(broke),
                Poll::Ready(None) => ended = true,
                Poll::Pending => break,
            }
        }
        if ended {
            recording.rest = Rest::None;
        } else if error.is_some() {
            recording.rest = Rest::Gone;
        }
        let recording = Arc::new(Mutex::new(recording));
        let rest = (!ended && error.is_none()).then_some(body);
        let first = ReplayBody {
            recording: recording.clone(),
            played: 0,
            rest,
            error: error.map(Box::new),
        };
        (Request::from_parts(head.clone(), B::rebuild(first)), Self { head, deadline, recording })
    }

    /// `None` if the body was too large or broke, or if another attempt is still reading it.
    pub(crate) fn request(&self, delay: Duration) -> Option<Request<B>> {
        self.recording.lock().room?;
        self.replayed(delay)
    }

    /// The request again, once its attempt has let go of the body. One that was not read can be of any size.
    pub(crate) fn poll_request(&self, cx: &mut Context<'_>) -> Poll<Option<Request<B>>> {
        let mut recording = self.recording.lock();
        if !recording.is_whole() {
            return Poll::Ready(None);
        }
        if matches!(recording.rest, Rest::Lent) {
            recording.waiter = Some(cx.waker().clone());
            return Poll::Pending;
        }
        drop(recording);
        Poll::Ready(self.replayed(Duration::ZERO))
    }

    fn replayed(&self, delay: Duration) -> Option<Request<B>> {
        let mut recording = self.recording.lock();
        let rest = match std::mem::replace(&mut recording.rest, Rest::Lent) {
            Rest::Waiting(rest) => Some(rest),
            other => {
                recording.rest = other;
                matches!(recording.rest, Rest::None).then_some(None)?
            }
        };
        recording.was_read = false;
        drop(recording);
        let again = ReplayBody { recording: self.recording.clone(), played: 0, rest, error: None };
        let mut head = self.head.clone();
        if let Some(deadline) = self.deadline {
            grpc::set_timeout(&mut head.headers, deadline - after(Instant::now(), delay));
        }
        Some(Request::from_parts(head, B::rebuild(again)))
    }

    /// A server cannot have acted on a request whose content was dropped unread.
    pub(crate) fn was_never_read(&self) -> bool {
        let recording = self.recording.lock();
        let has_content =
            !recording.frames.is_empty() || matches!(recording.rest, Rest::Waiting(_));
        has_content && !recording.was_read && Arc::strong_count(&self.recording) == 1
    }
}

impl<B> fmt::Debug for ReplayRequest<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayRequest").finish_non_exhaustive()
    }
}

impl<B> Drop for ReplayRequest<B> {
    /// A stream that goes on is recorded no further.
    fn drop(&mut self) {
        self.recording.lock().room = None;
    }
}

impl<B> Recording<B> {
    fn is_whole(&self) -> bool {
        self.room.is_some() || !self.was_read
    }

    fn set_rest(&mut self, rest: Rest<B>) {
        self.rest = rest;
        self.waiter.take().inspect(|waiter| waiter.wake_by_ref());
    }

    fn push(&mut self, frame: Frame<Bytes>) {
        self.room = self.room.and_then(|room| room.after(&frame));
        self.frames.push(frame);
    }
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}

/// One attempt's body: what was recorded, then the rest, which it records in turn.
struct ReplayBody<B: RequestBody> {
    recording: Arc<Mutex<Recording<B>>>,
    played: usize,
    rest: Option<B>,
    error: Option<Box<B::Error>>,
}

impl<B: RequestBody> Body for ReplayBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        let this = self.get_mut();
        let mut recording = this.recording.lock();
        recording.was_read = true;
        if let Some(frame) = recording.frames.get(this.played) {
            this.played += 1;
            return Poll::Ready(Some(Ok(copy(frame))));
        }
        drop(recording);
        let Some(rest) = &mut this.rest else {
            return Poll::Ready(this.error.take().map(|error| Err(*error)));
        };

        let next = ready!(Pin::new(rest).poll_frame(cx));
        let mut recording = this.recording.lock();
        match &next {
            Some(Ok(frame)) if recording.room.is_some() => {
                recording.push(copy(frame));
                this.played += 1;
            }
            Some(Ok(_)) => recording.frames = Vec::new(),
            Some(Err(_)) | None => {
                this.rest = None;
                recording.set_rest(if next.is_some() { Rest::Gone } else { Rest::None });
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.played >= self.recording.lock().frames.len()
            && self.error.is_none()
            && self.rest.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let recording = self.recording.lock();
        let unplayed = recording.frames.get(self.played..).unwrap_or_default();
        if self.error.is_some() || unplayed.last().is_some_and(Frame::is_trailers) {
            return SizeHint::new();
        }
        let recorded = unplayed.iter().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>();
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), B::size_hint);
        SizeHint::with_exact(recorded as u64) + rest
    }
}

impl<B: RequestBody> Drop for ReplayBody<B> {
    fn drop(&mut self) {
        let mut recording = self.recording.lock();
        if let Some(rest) = self.rest.take() {
            let rest = if recording.is_whole() { Rest::Waiting(rest) } else { Rest::Gone };
            recording.set_rest(rest);
        }
    }
}
