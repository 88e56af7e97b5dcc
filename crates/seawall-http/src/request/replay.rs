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
use seawall_core::time::after;
use tokio::time::Instant;

use super::RequestBody;
use crate::{
    body::{Polled, Room},
    grpc,
};

/// What is kept of a request in order to send it again.
pub struct Spare<B> {
    head: Parts,
    deadline: Option<Instant>,
    recording: Arc<Mutex<Recording<B>>>,
}

struct Recording<B> {
    frames: Vec<Frame<Bytes>>,
    /// `None` once the body has proved too large.
    room: Option<Room>,
    rest: Rest<B>,
}

/// The part of the body that nobody has read yet.
enum Rest<B> {
    None,
    Waiting(B),
    /// An attempt has it, or it broke.
    Gone,
}

impl<B: RequestBody> Spare<B> {
    pub(crate) fn keep(request: Request<B>, limit: usize) -> (Request<B>, Self) {
        let (head, mut body) = request.into_parts();
        let deadline = grpc::timeout(&head.headers).map(|time| after(Instant::now(), time));
        let mut recording =
            Recording { frames: Vec::new(), room: Some(Room::new(limit)), rest: Rest::Gone };
        // What is there already is taken now. A small body is then whole from the start, and can
        // be sent again even if the first attempt never lets go of its copy.
        let (mut ended, mut error) = (body.is_end_stream(), None);
        while !ended && error.is_none() && recording.room.is_some() {
            match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(Ok(frame))) => recording.push(frame),
                Poll::Ready(Some(Err(broke))) => error = Some(broke),
                Poll::Ready(None) => ended = true,
                Poll::Pending => break,
            }
        }
        if ended {
            recording.rest = Rest::None;
        }
        let recording = Arc::new(Mutex::new(recording));
        let rest = (!ended && error.is_none()).then_some(body);
        let first =
            Playback { recording: recording.clone(), played: 0, rest, error: error.map(Box::new) };
        (Request::from_parts(head.clone(), B::rebuild(first)), Self { head, deadline, recording })
    }

    /// `None` if the body was too large or broke, or if another attempt is still reading it.
    pub(crate) fn request(&self, delay: Duration) -> Option<Request<B>> {
        let mut recording = self.recording.lock();
        recording.room?;
        let rest = match std::mem::replace(&mut recording.rest, Rest::Gone) {
            Rest::Waiting(rest) => Some(rest),
            Rest::Gone => return None,
            Rest::None => {
                recording.rest = Rest::None;
                None
            }
        };
        drop(recording);
        let again = Playback { recording: self.recording.clone(), played: 0, rest, error: None };
        let mut head = self.head.clone();
        if let Some(deadline) = self.deadline {
            grpc::set_timeout(&mut head.headers, deadline - after(Instant::now(), delay));
        }
        Some(Request::from_parts(head, B::rebuild(again)))
    }
}

impl<B> fmt::Debug for Spare<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spare").finish_non_exhaustive()
    }
}

impl<B> Recording<B> {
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
struct Playback<B: RequestBody> {
    recording: Arc<Mutex<Recording<B>>>,
    played: usize,
    rest: Option<B>,
    error: Option<Box<B::Error>>,
}

impl<B: RequestBody> Body for Playback<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        let this = self.get_mut();
        if let Some(frame) = this.recording.lock().frames.get(this.played) {
            this.played += 1;
            return Poll::Ready(Some(Ok(copy(frame))));
        }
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
            Some(Err(_)) => this.rest = None,
            None => (this.rest, recording.rest) = (None, Rest::None),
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

impl<B: RequestBody> Drop for Playback<B> {
    fn drop(&mut self) {
        let mut recording = self.recording.lock();
        if recording.room.is_some()
            && let Some(rest) = self.rest.take()
        {
            recording.rest = Rest::Waiting(rest);
        }
    }
}
