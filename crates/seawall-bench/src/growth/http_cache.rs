//! The cases of the cache and the coalescer for HTTP and gRPC. A call reads its whole response.

use std::future::ready;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use seawall::prelude::*;
use seawall_testkit::{call, secs};
use tokio::time::Instant;
use tower::{BoxError, service_fn};

use super::{
    cache::LITTLE_ROOM,
    http::{KIB, each_value, field, get, gives, headers, in_chunks, origin, path, respond},
    timing::{Gate, Timed, check, median, time_each, time_keys},
};

const PAGE: &[u8] = &[b'x'; 4 * KIB];
const METHOD: &str = "/shop.Items/Get";

/// A cache of pages that vary by `x-variant`, and a way to call it.
fn cached_pages(
    size: usize,
) -> Result<(HttpCache, impl AsyncFn(&Uri, &HeaderMap) -> bool), BoxError> {
    let cache =
        HttpCache::builder().audience(Audience::Headers).max_size(4 * LITTLE_ROOM).build()?;
    let fields = headers(&[("cache-control", "max-age=60"), ("vary", "x-variant")]);
    let page = Bytes::from(vec![b'x'; size]);
    let service =
        cache.http().layer(origin(move |_| respond(StatusCode::OK, &fields, in_chunks(&page))));
    let fetch = async move |uri: &Uri, headers: &HeaderMap| {
        gives(call(&service, get(uri, headers)), StatusCode::OK, size).await
    };
    Ok((cache, fetch))
}

async fn time_hits(requests: &[HeaderMap]) -> Timed {
    let ((cache, fetch), uri) = (cached_pages(PAGE.len())?, path(0));
    let hit = async |index| fetch(&uri, &requests[index as usize]).await;
    let time = time_keys(requests.len().try_into()?, hit).await;
    check(cache.stats().misses == requests.len() as u64).and(time)
}

pub(super) async fn variant_hit(variants: u32) -> Timed {
    time_hits(&each_value("x-variant", variants)).await
}

pub(super) async fn hit_with_headers(count: u32) -> Timed {
    time_hits(&[(0..count).map(|at| field(&format!("x-field-{at}"), "a value")).collect()]).await
}

pub(super) async fn variant_store(variants: u32) -> Timed {
    let (requests, uri) = (each_value("x-variant", variants), path(0));
    median(async || {
        let ((cache, fetch), start) = (cached_pages(PAGE.len())?, Instant::now());
        for headers in &requests {
            check(fetch(&uri, headers).await)?;
        }
        let time = start.elapsed() / variants;
        check(cache.stats().entries >= requests.len()).and(Ok(time))
    })
    .await
}

pub(super) async fn miss(kib: u32) -> Timed {
    let (cache, fetch) = cached_pages(kib as usize * KIB)?;
    let time = time_each(async |page| fetch(&path(page), &HeaderMap::new()).await).await;
    check(cache.stats().hits == 0 && cache.stats().entries > 0).and(time)
}

fn grpc_message(size: usize) -> Bytes {
    [&[0], (size as u32).to_be_bytes().as_slice(), &vec![b'x'; size]].concat().into()
}

pub(super) async fn grpc_hit(kib: u32) -> Timed {
    let cache =
        HttpCache::builder().public().default_ttl(secs(60)).unary_methods([METHOD]).build()?;
    let (question, reply) = (grpc_message(kib as usize * KIB), grpc_message(KIB));
    let fields = headers(&[("content-type", "application/grpc")]);
    let (uri, trailers) = (Uri::from_static(METHOD), headers(&[("grpc-status", "0")]));
    let (reply_fields, reply_size) = (fields.clone(), reply.len());
    let service = cache.http().layer(origin(move |_| {
        let body = Full::new(reply.clone()).with_trailers(ready(Some(Ok(trailers.clone()))));
        respond(StatusCode::OK, &reply_fields, Body::new(body))
    }));
    let time = time_keys(1, async |_| {
        let mut request = get(&uri, &fields).map(|_| Body::from(question.clone()));
        *request.method_mut() = Method::POST;
        gives(call(&service, request), StatusCode::OK, reply_size).await
    });
    let time = time.await;
    check(cache.stats().misses == 1 && cache.stats().hits > 0).and(time)
}

pub(super) async fn coalesced(waiters: u32) -> Timed {
    let (gate, coalesce) = (Gate::default(), HttpCoalesce::builder().public().build()?);
    let (held, uri, none) = (gate.clone(), path(0), HeaderMap::new());
    let page = move |_: Request<Body>| held.clone().pass(http::Response::new(Body::from(PAGE)));
    let service = coalesce.http().layer(service_fn(page));
    let fetch = |_| gives(call(&service, get(&uri, &none)), StatusCode::OK, PAGE.len());
    let time = gate.time_waiters(waiters, || coalesce.handle().stats().queued, fetch).await;
    check(coalesce.handle().stats().coalesced >= u64::from(waiters)).and(time)
}
