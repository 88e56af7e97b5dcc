use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};

use super::Polled;

/// A whole body in memory, with its trailers. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Buffered {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<Arc<HeaderMap>>,
}

impl Buffered {
    pub(crate) fn new(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self { data, trailers: trailers.map(Arc::new) }
    }
}

impl From<Bytes> for Buffered {
    fn from(data: Bytes) -> Self {
        Self::new(data, None)
    }
}

impl http_body::Body for Buffered {
    type Data = Bytes;
    type Error = Infallible;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<Infallible> {
        let frame = if self.data.is_empty() {
            self.trailers.take().map(|trailers| Frame::trailers(Arc::unwrap_or_clone(trailers)))
        } else {
            Some(Frame::data(std::mem::take(&mut self.data)))
        };
        Poll::Ready(frame.map(Ok))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.trailers.is_none()
    }

    /// Given an exact size, an HTTP/1 server sends a `Content-Length` and so cannot send trailers.
    #[inline]
    fn size_hint(&self) -> SizeHint {
        let mut hint = SizeHint::new();
        hint.set_lower(self.data.len() as u64);
        if self.trailers.is_none() {
            hint.set_upper(self.data.len() as u64);
        }
        hint
    }
}
