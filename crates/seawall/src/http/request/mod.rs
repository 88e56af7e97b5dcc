//! Request bodies, which must reach the inner service as the type that they came in.

mod replay;
mod resend;
mod upload;

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body::Body;
use http_body_util::{
    BodyExt, Empty, Full,
    combinators::{BoxBody, UnsyncBoxBody},
};

#[cfg(feature = "reqwest")]
pub(crate) use self::replay::Replayable;
pub(crate) use self::{replay::ReplayRequest, resend::Resender, upload::watch_upload};
use crate::http::body::Synced;

/// Returns what `$action` makes of the request, if its body is of one of these types.
///
/// Most layers take a body of any type, so those that can be rebuilt are picked out by their type ids,
/// which the compiler compares for free.
macro_rules! if_body_is {
    ($request:ident, $action:path: $($body:ty),+) => {$(
        if let Some(request) = ($request as &mut dyn std::any::Any).downcast_mut::<http::Request<$body>>() {
            return $action(request);
        }
    )+};
}
use if_body_is;

macro_rules! if_streaming_body {
    ($request:ident, $action:path) => {
        #[cfg(feature = "axum")]
        super::if_body_is!($request, $action: axum::body::Body);
        #[cfg(feature = "tonic")]
        super::if_body_is!($request, $action: tonic::body::Body);
        if_streaming_body!($request, $action: tower::BoxError, hyper::Error, std::io::Error, std::convert::Infallible);
    };
    ($request:ident, $action:path: $($error:ty),+) => {
        super::if_body_is!($request, $action: $(super::BoxBody<Bytes, $error>, super::UnsyncBoxBody<Bytes, $error>),+);
    };
}
use if_streaming_body;

/// A request body that can be made again, for layers that read a request or send it twice.
#[diagnostic::on_unimplemented(
    message = "seawall cannot rebuild a request body of type `{Self}`",
    note = "for axum's or tonic's body, turn on seawall's `axum` or `tonic` feature",
    note = "put layers that change the body, such as a size limit, inside seawall's",
    note = "box any other first: `.map_request(|request| request.map(BodyExt::boxed))`"
)]
pub trait RequestBody: Body<Data = Bytes, Error: Send> + Send + Unpin + Sized + 'static {
    /// Wraps a body that gives the frames of a `Self`, and is ready whenever that was.
    fn rebuild(body: impl Body<Data = Bytes, Error = Self::Error> + Send + 'static) -> Self;
}

#[cfg(feature = "axum")]
impl RequestBody for axum::body::Body {
    fn rebuild(body: impl Body<Data = Bytes, Error = Self::Error> + Send + 'static) -> Self {
        // axum looks only so deep for the error of a body that is too long.
        Self::new(body.map_err(axum::Error::into_inner))
    }
}

#[cfg(feature = "tonic")]
impl RequestBody for tonic::body::Body {
    fn rebuild(body: impl Body<Data = Bytes, Error = Self::Error> + Send + 'static) -> Self {
        Self::new(body)
    }
}

impl<E: Send + 'static> RequestBody for BoxBody<Bytes, E> {
    fn rebuild(body: impl Body<Data = Bytes, Error = E> + Send + 'static) -> Self {
        Synced::boxed(body)
    }
}

impl<E: Send + 'static> RequestBody for UnsyncBoxBody<Bytes, E> {
    fn rebuild(body: impl Body<Data = Bytes, Error = E> + Send + 'static) -> Self {
        Self::new(body)
    }
}

impl RequestBody for Full<Bytes> {
    fn rebuild(body: impl Body<Data = Bytes, Error = Self::Error> + Send + 'static) -> Self {
        Self::new(in_memory(body))
    }
}

impl RequestBody for String {
    fn rebuild(body: impl Body<Data = Bytes, Error = Self::Error> + Send + 'static) -> Self {
        Self::from_utf8_lossy(&in_memory(body)).into_owned()
    }
}

impl RequestBody for Empty<Bytes> {
    fn rebuild(_body: impl Body<Data = Bytes, Error = Self::Error> + Send + 'static) -> Self {
        Self::new()
    }
}

/// The bytes of a body that is ready from its start to its end.
pub(super) fn in_memory(body: impl Body<Data = Bytes>) -> Bytes {
    match pin!(body.collect()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(collected)) => collected.to_bytes(),
        _ => Bytes::new(),
    }
}
