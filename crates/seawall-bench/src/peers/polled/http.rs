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
    HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri,
    header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, VARY},
};
use http_body_util::{BodyExt, Empty, Full};
use seawall::{cache::HttpCacheBuilder, prelude::*};
use tower::BoxError;
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};

use super::{
    contest::Contest,
    driver::{Answer, Expect, KEYS, Question, caller, finish},
    origin::Origin,
    plain::{CALLS_PER_SECOND, TTL},
};
use crate::peers::browser::{self, PAGE_SIZE};

/// Room for about as many pages on each side, so that both evict while they miss.
const PEER_ENTRIES: u64 = 2 * KEYS as u64;
const MAX_SIZE: u64 = 10 << 20;

static BODY: [u8; PAGE_SIZE] = [b'x'; PAGE_SIZE];

/// Static text, so that threads do not fight over a reference count when they clone these.
static PATHS: LazyLock<Vec<Uri>> =
    LazyLock::new(|| (0..KEYS).map(|key| Uri::from_static(path(key).leak())).collect());

fn path(key: u32) -> String {
    ["/items/", itoa::Buffer::new().format(key)].concat()
}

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
        *request.uri_mut() = match PATHS.get(key as usize) {
            Some(known) => known.clone(),
            None => path(key).try_into().expect("a path is a URI"),
        };
        *request.headers_mut() = browser::headers();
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
        head.status == StatusCode::OK && size == PAGE_SIZE
    }
}

pub(crate) fn ip_limit() -> Result<Contest, BoxError> {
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
        expect: Expect::Admitted,
    })
}

/// The origin says nothing of caching, so seawall shares a response only between equal requests.
pub(crate) fn hit_on_all_headers() -> Result<Contest, BoxError> {
    caches(HttpCache::builder().audience(Audience::Headers).default_ttl(TTL), &[], Expect::Hit)
}

pub(crate) fn public_hit() -> Result<Contest, BoxError> {
    caches(HttpCache::builder().public().default_ttl(TTL), &[], Expect::Hit)
}

/// The peer ignores `Vary`.
pub(crate) fn hit_with_vary() -> Result<Contest, BoxError> {
    let fields = [(CACHE_CONTROL, "max-age=60"), (VARY, "accept-encoding, accept-language")];
    caches(HttpCache::builder().audience(Audience::Headers), &fields, Expect::Hit)
}

pub(crate) fn miss() -> Result<Contest, BoxError> {
    let fields = [(CACHE_CONTROL, "max-age=60")];
    caches(HttpCache::builder().audience(Audience::Headers), &fields, Expect::Miss)
}

pub(crate) fn uncacheable() -> Result<Contest, BoxError> {
    let fields = [(CACHE_CONTROL, "no-store")];
    caches(HttpCache::builder().audience(Audience::Headers), &fields, Expect::Admitted)
}

/// With no router, because the peer takes neither axum's body type nor its error type.
fn caches(
    seawall: HttpCacheBuilder,
    fields: &[(HeaderName, &'static str)],
    expect: Expect,
) -> Result<Contest, BoxError> {
    let usual = [(CONTENT_TYPE, "text/html; charset=utf-8"), (ETAG, "\"5d8c72a5edda8d6a\"")];
    let field = |(name, value): &(HeaderName, &'static str)| {
        (name.clone(), HeaderValue::from_static(value))
    };
    // Leaked, so that the origin costs nothing to clone.
    let headers: &HeaderMap = Box::leak(Box::new(usual.iter().chain(fields).map(field).collect()));
    let origin = Origin::<_, Infallible>::new(|_: Request<Empty<Bytes>>| {
        // On the heap, as a real response is, so that a hit pays for sharing it.
        let mut response = Response::new(Full::<Bytes>::from(BODY.to_vec()));
        *response.headers_mut() = headers.clone();
        response
    });
    let seawall = seawall.max_size(MAX_SIZE).build()?.http();
    let peer = tower_http_cache::CacheLayer::new_in_memory(PEER_ENTRIES);
    Ok(Contest {
        seawall: caller(seawall.layer(origin.clone())),
        peer: caller(peer.layer(origin)),
        expect,
    })
}
