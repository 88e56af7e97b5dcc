//! Requests and responses for the cases on HTTP.

use std::{
    fmt::Display,
    future::{Ready, ready},
};

use axum::body::Body;
use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::BodyExt;
use tower::{BoxError, Service, service_fn};

pub(super) const KIB: usize = 1024;
const CHUNK_SIZE: usize = 8 * KIB;

pub(super) fn get(uri: &Uri, headers: &HeaderMap) -> Request<Body> {
    let mut request = Request::new(Body::empty());
    (*request.uri_mut(), *request.headers_mut()) = (uri.clone(), headers.clone());
    request
}

pub(super) fn respond(status: StatusCode, headers: &HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers.clone());
    response
}

pub(super) fn empty(status: StatusCode) -> Response<Body> {
    respond(status, &HeaderMap::new(), Body::empty())
}

/// A body as it comes from a socket.
pub(super) fn in_chunks(bytes: &Bytes) -> Body {
    let mut rest = bytes.clone();
    Body::from_stream(futures_util::stream::iter(std::iter::from_fn(move || {
        let chunk = rest.split_to(CHUNK_SIZE.min(rest.len()));
        (!chunk.is_empty()).then_some(Ok::<_, BoxError>(chunk))
    })))
}

/// The text is leaked, so that cloning a request's headers counts no references.
pub(super) fn field(name: &str, value: &str) -> (HeaderName, HeaderValue) {
    let leak = |text: &str| &*text.to_owned().leak();
    (HeaderName::from_static(leak(name)), HeaderValue::from_static(leak(value)))
}

pub(super) fn headers(fields: &[(&str, &str)]) -> HeaderMap {
    fields.iter().map(|(name, value)| field(name, value)).collect()
}

/// As many sets of headers, which differ in the value of this one.
pub(super) fn each_value(name: &str, count: u32) -> Vec<HeaderMap> {
    (0..count).map(|number| headers(&[(name, &format!("value-{number}"))])).collect()
}

/// Each is a route of its own, for its first segment does not look like an id.
pub(super) fn path(route: impl Display) -> Uri {
    format!("/r{route}/7").parse().expect("a path is a URI")
}

type Answer = Ready<Result<Response<Body>, BoxError>>;

pub(super) fn origin(
    answer: impl Fn(Request<Body>) -> Response<Body> + 'static,
) -> impl Service<Request<Body>, Response = Response<Body>, Error = BoxError, Future = Answer> + Clone
{
    // Leaked, so that the origin costs nothing to clone.
    let answer = &*Box::leak(Box::new(answer));
    service_fn(move |request| ready(Ok(answer(request))))
}

/// Reads a body to its end without copying it.
pub(super) async fn size_of(body: impl http_body::Body) -> Option<usize> {
    let (mut body, mut size) = (std::pin::pin!(body), 0);
    while let Some(frame) = body.frame().await {
        size += frame.ok()?.data_ref().map_or(0, Buf::remaining);
    }
    Some(size)
}

/// Whether a call ends with this status and so many bytes.
pub(super) async fn gives<B: http_body::Body, E>(
    calling: impl Future<Output = Result<Response<B>, E>>,
    status: StatusCode,
    size: usize,
) -> bool {
    let Some(response) = calling.await.ok() else { return false };
    response.status() == status && size_of(response.into_body()).await == Some(size)
}
