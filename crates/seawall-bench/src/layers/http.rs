//! The cases on HTTP. A call runs from making the request to reading the last of the body.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::LazyLock,
};

use axum::{Router, body::Body, extract::ConnectInfo, routing::get_service};
use bytes::{Buf, Bytes};
use http::{
    HeaderValue, Request, Response, StatusCode, Uri,
    header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, HOST},
};
use http_body_util::{BodyExt, Empty, Full};
use seawall::prelude::*;
use tower::BoxError;
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

use super::{
    contest::Contest,
    driver::{Answer, Expect, KEYS, Question, caller, finish},
    origin::Origin,
    plain::CALLS_PER_SECOND,
};

const BODY_SIZE: usize = 1024;
static BODY: [u8; BODY_SIZE] = [b'x'; BODY_SIZE];

/// Static text, so that threads do not fight over a reference count when they clone these.
static PATHS: LazyLock<Vec<Uri>> = LazyLock::new(|| {
    (0..KEYS).map(|key| Uri::from_static(format!("/items/{key}").leak())).collect()
});

/// For a router, the key is the client's address.
impl Question for Request<Body> {
    fn about(key: u32) -> Self {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + key);
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((address, 40_000))));
        request
    }
}

/// For a cache, the key is the path.
impl Question for Request<Empty<Bytes>> {
    fn about(key: u32) -> Self {
        let mut request = Request::new(Empty::new());
        *request.uri_mut() = PATHS[key as usize].clone();
        request.headers_mut().insert(HOST, HeaderValue::from_static("example.com"));
        request
    }
}

impl<B: http_body::Body> Answer for Response<B> {
    fn checks_out_for(self, _key: u32) -> bool {
        let (head, body) = self.into_parts();
        let (mut body, mut size) = (pin!(body), 0);
        while let Some(frame) = finish(body.frame()) {
            let Ok(frame) = frame else { return false };
            size += frame.data_ref().map_or(0, Buf::remaining);
        }
        head.status == StatusCode::OK && size == BODY_SIZE
    }
}

pub(super) fn ip_limit() -> Result<Contest, BoxError> {
    let page = |_: Request<Body>| Response::new(Body::from(BODY.as_slice()));
    let router = || Router::new().route("/", get_service(Origin::<_, Infallible>::new(page)));
    let serve = |router: Router| caller::<_, Request<Body>>(router);

    let seawall = RateLimit::per_second(CALLS_PER_SECOND).by_client_ip().build()?;
    let peer = GovernorConfigBuilder::default()
        .per_nanosecond(1_000_000_000 / u64::from(CALLS_PER_SECOND))
        .burst_size(CALLS_PER_SECOND)
        .finish()
        .ok_or("tower_governor refused its settings")?;
    Ok(Contest {
        seawall: serve(router().layer(seawall.http())),
        peer: serve(router().layer(GovernorLayer::new(peer))),
        bare: serve(router()),
        expect: Expect::Admitted,
    })
}

/// With no router, because the peer takes neither axum's body type nor its error type.
pub(super) fn cache_hit() -> Result<Contest, BoxError> {
    let origin = Origin::<_, Infallible>::new(cacheable_page);
    let peer = tower_http_cache::CacheLayer::new_in_memory(2 * u64::from(KEYS));
    Ok(Contest {
        seawall: caller(
            HttpCache::builder().audience(Audience::Headers).build()?.http().layer(origin.clone()),
        ),
        peer: caller(peer.layer(origin.clone())),
        bare: caller(origin),
        expect: Expect::Hit,
    })
}

fn cacheable_page(_: Request<Empty<Bytes>>) -> Response<Full<Bytes>> {
    // On the heap, as a real response is, so that a hit pays for sharing it.
    let mut response = Response::new(Full::from(BODY.to_vec()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("max-age=60"));
    headers.insert(ETAG, HeaderValue::from_static("\"1\""));
    response
}
