//! Following a request body as the service reads it.

use std::{
    any::{Any, TypeId, type_name},
    convert::Infallible,
    io,
    pin::Pin,
    sync::Once,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    Request, Version,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use http_body::{Body, SizeHint};
use http_body_util::{
    Empty, Full,
    combinators::{BoxBody, UnsyncBoxBody},
};
use seawall_core::protocol::{Upload, UploadPhase};
use tower::BoxError;

use super::RequestBody;
use crate::body::Polled;

/// The timeout and the breaker take a body of any type, so the streaming types that can be
/// rebuilt are picked out by their type ids, which the compiler compares for free.
#[inline]
pub(crate) fn watch_upload<B: 'static>(request: &mut Request<B>) -> Option<Upload> {
    macro_rules! watch_if {
        ($($body:ty),+) => {$(
            if let Some(request) = (request as &mut dyn Any).downcast_mut::<Request<$body>>() {
                return watch(request);
            }
        )+};
    }

    #[cfg(feature = "axum")]
    watch_if!(axum::body::Body);
    #[cfg(feature = "tonic")]
    watch_if!(tonic::body::Body);
    watch_if!(BoxBody<Bytes, BoxError>, UnsyncBoxBody<Bytes, BoxError>);
    watch_if!(BoxBody<Bytes, hyper::Error>, UnsyncBoxBody<Bytes, hyper::Error>);
    watch_if!(BoxBody<Bytes, io::Error>, UnsyncBoxBody<Bytes, io::Error>);
    watch_if!(BoxBody<Bytes, Infallible>, UnsyncBoxBody<Bytes, Infallible>);
    let in_memory =
        [TypeId::of::<Full<Bytes>>(), TypeId::of::<Empty<Bytes>>(), TypeId::of::<String>()];
    (!in_memory.contains(&TypeId::of::<B>()) && announces_body(request)).then(|| {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| tracing::warn!(body = type_name::<B>(), "{UNSEEN}"));
        Upload::new(UploadPhase::Unseen)
    })
}

const UNSEEN: &str = "uploads of this type cannot be watched, so they count as response time. Turn \
    on seawall's `axum` or `tonic` feature, put layers that change the body inside seawall's, or box it";

fn announces_body<B>(request: &Request<B>) -> bool {
    match request.headers().get(CONTENT_LENGTH) {
        Some(length) => length != "0",
        None if request.version() >= Version::HTTP_2 => !request.method().is_safe(),
        None => request.headers().contains_key(TRANSFER_ENCODING),
    }
}

#[inline]
fn watch<B: RequestBody + Default>(request: &mut Request<B>) -> Option<Upload> {
    if request.body().is_end_stream() {
        return None;
    }
    if let Some(upload) = request.extensions().get::<Upload>() {
        return Some(upload.clone());
    }
    let upload = Upload::new(UploadPhase::Unread);
    let body = std::mem::take(request.body_mut());
    *request.body_mut() = B::rebuild(Watched { body, upload: upload.clone() });
    request.extensions_mut().insert(upload.clone());
    Some(upload)
}

struct Watched<B> {
    body: B,
    upload: Upload,
}

impl<B: RequestBody> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<B::Error> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.upload.advance(match &polled {
            Poll::Pending => UploadPhase::AwaitingCaller,
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !self.body.is_end_stream() => {
                UploadPhase::AwaitingService
            }
            Poll::Ready(Some(Ok(_)) | None) => UploadPhase::Ended,
            Poll::Ready(Some(Err(_))) => UploadPhase::Broken,
        });
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for Watched<B> {
    fn drop(&mut self) {
        self.upload.close();
    }
}
