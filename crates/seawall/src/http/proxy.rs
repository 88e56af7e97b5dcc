//! What a reverse proxy must do to the messages that it passes on.

use std::{
    io::Write,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING},
};
use pin_project::pin_project;
use tower::Service;
use tower_layer::Layer;

use crate::http::{
    address::peer,
    cache::{is_hop_by_hop, list, nominated},
};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const LONGEST_ADDRESS: usize = 39;

/// A layer for a service that passes requests on to another server. It goes outside all others.
///
/// It strips hop-by-hop headers both ways, adds the peer to `X-Forwarded-For`, and answers in the
/// caller's version of HTTP. `Host` and `TE: trailers` are kept. It does not tunnel: `Upgrade` is
/// dropped, and CONNECT is a 501. A request that names no host, or two, is a 400.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Proxy;

impl Proxy {
    /// The layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for Proxy {
    type Service = ProxyService<S>;

    fn layer(&self, inner: S) -> ProxyService<S> {
        ProxyService(inner)
    }
}

/// A service behind a [`Proxy`].
#[derive(Clone, Debug)]
pub struct ProxyService<S>(S);

impl<S, B, R: Default> Service<Request<B>> for ProxyService<S>
where
    S: Service<Request<B>, Response = Response<R>>,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = ProxyFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let version = request.version();
        let refusal = refusal(&request);
        let inner = refusal.is_none().then(|| {
            forward(&mut request);
            self.0.call(request)
        });
        ProxyFuture { inner, version, refusal }
    }
}

fn refusal<B>(request: &Request<B>) -> Option<StatusCode> {
    let has_authority = request.uri().authority().is_some();
    match request.headers().get_all(HOST).iter().count() {
        _ if request.method() == Method::CONNECT => Some(StatusCode::NOT_IMPLEMENTED),
        0 if has_authority || request.version() < Version::HTTP_11 => None,
        1 => None,
        _ => Some(StatusCode::BAD_REQUEST),
    }
}

fn forward<B>(request: &mut Request<B>) {
    let (peer, is_http1) = (peer(request.extensions()), request.version() < Version::HTTP_2);
    let headers = request.headers_mut();
    if has_hop_by_hop(headers) {
        renew_hop_by_hop(headers, is_http1);
    }
    if let Some(peer) = peer {
        add_hop(headers, peer);
    }
}

fn renew_hop_by_hop(headers: &mut HeaderMap, is_http1: bool) {
    let takes_trailers = list(headers, &TE).any(|item| item.eq_ignore_ascii_case(b"trailers"));
    // The body is chunked anew, and without this hyper would send a GET's body as none.
    let codings: Vec<_> = headers.get_all(TRANSFER_ENCODING).iter().cloned().collect();
    strip(headers);
    for coding in codings {
        headers.remove(CONTENT_LENGTH);
        headers.append(TRANSFER_ENCODING, coding);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.extend(is_http1.then_some((CONNECTION, HeaderValue::from_static("te"))));
    }
}

fn add_hop(headers: &mut HeaderMap, peer: IpAddr) {
    let mut hops = Vec::with_capacity(LONGEST_ADDRESS);
    for earlier in headers.get_all(&FORWARDED_FOR) {
        hops.extend_from_slice(earlier.as_bytes());
        hops.extend_from_slice(b", ");
    }
    let _ = write!(hops, "{}", peer.to_canonical());
    if let Ok(hops) = HeaderValue::from_bytes(&hops) {
        headers.insert(&FORWARDED_FOR, hops);
    }
}

/// Only `Connection` can name others, and it is one of these itself.
fn has_hop_by_hop(headers: &HeaderMap) -> bool {
    headers.keys().any(is_hop_by_hop)
}

fn strip(headers: &mut HeaderMap) {
    let standard = headers.keys().filter(|name| is_hop_by_hop(name)).cloned();
    for name in nominated(headers).filter(|name| name != HOST).chain(standard).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// The response future of a [`Proxy`].
#[pin_project]
#[derive(Debug)]
pub struct ProxyFuture<F> {
    #[pin]
    inner: Option<F>,
    version: Version,
    refusal: Option<StatusCode>,
}

impl<F: Future<Output = Result<Response<R>, Err>>, R: Default, Err> Future for ProxyFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut response = match this.inner.as_pin_mut() {
            Some(inner) => ready!(inner.poll(cx))?,
            None => Response::default(),
        };
        *response.status_mut() = this.refusal.unwrap_or(response.status());
        *response.version_mut() = *this.version;
        let headers = response.headers_mut();
        if has_hop_by_hop(headers) {
            // With both, the length is not the body's (RFC 9112, section 6.3).
            if headers.contains_key(TRANSFER_ENCODING) {
                headers.remove(CONTENT_LENGTH);
            }
            strip(headers);
        }
        Poll::Ready(Ok(response))
    }
}
