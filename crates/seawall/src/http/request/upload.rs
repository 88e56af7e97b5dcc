//! Following a request body as the service reads it.

use std::{
    any::{TypeId, type_name},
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
use http_body_util::{Empty, Full};
use seawall_core::protocol::{Upload, UploadPhase};

use super::{RequestBody, if_streaming_body};
use crate::http::body::Polled;

#[inline]
pub(crate) fn watch_upload<B: 'static>(request: &mut Request<B>) -> Option<Upload> {
    if_streaming_body!(request, watch);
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
    *request.body_mut() = B::rebuild(WatchedUpload { body, upload: upload.clone() });
    request.extensions_mut().insert(upload.clone());
    Some(upload)
}

struct WatchedUpload<B> {
    body: B,
    upload: Upload,
}

impl<B: RequestBody> Body for WatchedUpload<B> {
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

impl<B> Drop for WatchedUpload<B> {
    fn drop(&mut self) {
        self.upload.close();
    }
}
