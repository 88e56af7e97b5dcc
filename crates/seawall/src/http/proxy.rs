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
use smallvec::SmallVec;
use tokio::sync::watch;
use tower::Service;
use tower_layer::Layer;

use crate::http::{
    address::peer,
    cache::{is_hop_by_hop, list, nominated},
    tunnel::{self, Tunnel},
};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const USUAL_HOPS_SIZE: usize = 128;

/// A layer for a service that passes requests on to another server. It goes outside all others.
///
/// It strips hop-by-hop headers both ways, adds the peer to `X-Forwarded-For`, and answers in the
/// caller's version of HTTP. `Host` and `TE: trailers` are kept. `Upgrade` is dropped unless it
/// tunnels WebSockets, and CONNECT is a 501. A request that names no host, or two, is a 400.
#[derive(Clone, Debug, Default)]
pub struct Proxy {
    /// Each open tunnel has a receiver.
    tunnels: Option<watch::Sender<()>>,
}

impl Proxy {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tunnels WebSockets over HTTP/1.1. The server must allow upgrades, as axum's does.
    ///
    /// The layers inside see the handshake as a call. No timeout applies after that, and a tunnel
    /// [holds its place](super::UpgradePermit) in a bulkhead until either side closes it.
    #[must_use]
    pub fn websockets(self) -> Self {
        Self { tunnels: Some(self.tunnels.unwrap_or_default()) }
    }

    /// Waits until no tunnel is open. A server's own graceful shutdown does not wait for them.
    pub async fn tunnels_closed(&self) {
        if let Some(tunnels) = &self.tunnels {
            tunnels.closed().await;
        }
    }
}

impl<S> Layer<S> for Proxy {
    type Service = ProxyService<S>;

    fn layer(&self, inner: S) -> ProxyService<S> {
        ProxyService { inner, proxy: self.clone() }
    }
}

/// A service behind a [`Proxy`].
#[derive(Clone, Debug)]
pub struct ProxyService<S> {
    inner: S,
    proxy: Proxy,
}

impl<S, B, R: Default> Service<Request<B>> for ProxyService<S>
where
    S: Service<Request<B>, Response = Response<R>>,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = ProxyFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let version = request.version();
        let refusal = refusal(&request);
        let tunnel =
            self.proxy.tunnels.as_ref().and_then(|open| Tunnel::asked_for(&mut request, open));
        let inner = refusal.is_none().then(|| {
            forward(&mut request);
            if tunnel.is_some() {
                tunnel::announce(request.headers_mut());
            }
            Box::pin(self.inner.call(request))
        });
        ProxyFuture { inner, version, refusal, tunnel }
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
    let mut hops = SmallVec::<[u8; USUAL_HOPS_SIZE]>::new();
    for earlier in headers.get_all(&FORWARDED_FOR) {
        hops.extend_from_slice(earlier.as_bytes());
        hops.extend_from_slice(b", ");
    }
    match peer.to_canonical() {
        // The standard library takes several times as long to format one.
        IpAddr::V4(peer) => {
            for octet in peer.octets() {
                hops.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
                hops.push(b'.');
            }
            hops.pop();
        }
        IpAddr::V6(peer) => _ = write!(hops, "{peer}"),
    }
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
#[derive(Debug)]
pub struct ProxyFuture<F> {
    /// Boxed, because a stack's future is large and a server moves it several times.
    inner: Option<Pin<Box<F>>>,
    version: Version,
    refusal: Option<StatusCode>,
    tunnel: Option<Tunnel>,
}

impl<F: Future<Output = Result<Response<R>, Err>>, R: Default, Err> Future for ProxyFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.get_mut();
        let mut response = match &mut this.inner {
            Some(inner) => ready!(inner.as_mut().poll(cx))?,
            None => Response::default(),
        };
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let is_tunnel = is_upgrade && this.tunnel.take().is_some_and(|it| it.start(&mut response));
        if is_upgrade && !is_tunnel {
            (response, this.refusal) = (Response::default(), Some(StatusCode::BAD_GATEWAY));
        }
        *response.status_mut() = this.refusal.unwrap_or(response.status());
        *response.version_mut() = this.version;
        let headers = response.headers_mut();
        if has_hop_by_hop(headers) {
            // With both, the length is not the body's (RFC 9112, section 6.3).
            if headers.contains_key(TRANSFER_ENCODING) {
                headers.remove(CONTENT_LENGTH);
            }
            strip(headers);
        }
        if is_tunnel {
            tunnel::announce(headers);
        }
        Poll::Ready(Ok(response))
    }
}
