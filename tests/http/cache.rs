use std::sync::Arc;

use axum::{Router, body::Body, routing::get};
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use seawall::prelude::*;
use seawall_testkit::{
    Calls, call, eventually,
    http::{Answer, Feed, Server},
    ms, secs, spawn_all,
};
use tokio::time::sleep;

use crate::site::{self, STATUS, serve, site};

fn cache() -> HttpCache {
    HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(60))
        .jitter(0.0)
        .build()
        .unwrap()
}

/// An origin whose bodies the test writes.
async fn fed(cache: &HttpCache) -> (Server, Arc<Mutex<Vec<Feed>>>) {
    let feeds = Arc::new(Mutex::new(Vec::new()));
    let opened = feeds.clone();
    let handler = get(async move || {
        let (feed, body) = Feed::new();
        feed.send("first ");
        opened.lock().push(feed);
        ([("trailer", "x-sum")], body)
    });
    (Server::start(Router::new().route("/", handler).layer(cache.http())).await, feeds)
}

#[tokio::test(start_paused = true)]
async fn a_response_lives_as_long_as_it_says_or_else_for_the_default() {
    for (query, lifetime) in [
        ("", 60),
        ("cache-control=max-age=10", 10),
        ("cache-control=max-age=10,s-maxage=20", 20),
        ("cache-control=max-age=10&age=4", 6),
        ("date=Fri,+01+Jan+2100+08:49:00+GMT&expires=Fri,+01+Jan+2100+08:49:30+GMT", 30),
    ] {
        let app = site(&Calls::default()).layer(cache().http());
        let ask = async || {
            Answer::read(call(&app, site::get(&format!("/?{query}"))).await.unwrap()).await.unwrap()
        };
        ask().await;
        sleep(secs(lifetime) - ms(1)).await;
        let hit = ask().await;
        let age = lifetime - 1 + if query.ends_with("age=4") { 4 } else { 0 };
        assert_eq!((&*hit.text, hit.header("age")), ("1", &*age.to_string()), "{query}");
        sleep(ms(1)).await;
        assert_eq!(ask().await.text, "2", "{query}");
    }
}

#[tokio::test]
async fn without_a_default_ttl_only_declared_freshness_is_stored() {
    let (server, _) =
        serve(HttpCache::builder().audience(Audience::Headers).build().unwrap().http()).await;
    for (path, texts) in [
        ("/", ["1", "2"]),
        ("/?status=404", ["3", "4"]),
        ("/?cache-control=max-age=60", ["5", "5"]),
    ] {
        assert_eq!([server.get(path).await.text, server.get(path).await.text], texts);
    }
}

#[tokio::test]
async fn a_hit_has_the_origins_headers_but_not_the_first_callers() {
    let (server, _) = serve(cache().http()).await;
    let path = "/?link=a&link=b&ratelimit=r&x-ratelimit-remaining=1&x-request-id=1&connection=x-hop&x-hop=1";
    assert_eq!(server.get(path).await.header("x-request-id"), "1");
    let hit = server.get(path).await;
    assert_eq!((hit.header("cache-status"), hit.header("content-length")), ("seawall; hit", "1"));
    assert_eq!(hit.headers.get_all("link").iter().collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(
        ["ratelimit", "x-ratelimit-remaining", "x-request-id", "x-hop"]
            .map(|name| hit.header(name)),
        [""; 4]
    );
}

#[tokio::test]
async fn a_rejection_or_a_fallback_from_further_in_is_not_stored() {
    let (breaker, fallback) =
        (Breaker::builder().build().unwrap(), Fallback::value(Response::new(String::new())));
    let fallback = fallback.on([seawall::fallback::Cause::FailureStatus]).build().unwrap();
    let (server, _) = serve((cache().http(), fallback.http(), breaker.http())).await;

    assert_eq!(
        server.get("/").header(STATUS, "500").await.header("seawall-fallback"),
        "failure_status"
    );
    breaker.handle().force_open();
    assert_eq!(server.get("/").await.status, 503);
    breaker.handle().reset();
    assert_eq!(server.get("/").await.text, "2");
}

#[tokio::test]
async fn a_streamed_body_reaches_its_caller_at_once_and_is_then_replayed_with_its_trailers() {
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(60))
        .max_body_wait(secs(60))
        .build()
        .unwrap();
    let (server, feeds) = fed(&cache).await;
    let ask = || server.get("/").header("te", "trailers");
    let mut first = ask().head().await;
    assert_eq!(first.frame().await.unwrap().unwrap().into_data().unwrap(), "first ");
    // The load does not depend on the caller that began it.
    drop(first);

    let feed = feeds.lock().remove(0);
    feed.send("second");
    feed.finish_with(HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]));
    let hit = ask().await;
    assert_eq!(
        (&*hit.text, &hit.trailers["x-sum"], feeds.lock().len()),
        ("first second", &7.into(), 0)
    );
}

#[tokio::test]
async fn a_body_that_breaks_is_neither_stored_nor_replayed_as_whole() {
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(60))
        .max_body_wait(secs(60))
        .build()
        .unwrap();
    let (server, feeds) = fed(&cache).await;
    let leader = server.get("/").head().await;
    let waiter = tokio::spawn(server.get("/").send());
    sleep(ms(200)).await;
    feeds.lock().remove(0).fail();

    Answer::read(leader).await.unwrap_err();
    assert_eq!(waiter.await.unwrap().status, 502);
    server.get("/").head().await;
    assert_eq!(feeds.lock().len(), 1);
}

#[tokio::test]
async fn an_endless_body_streams_through_and_its_waiters_get_streams_of_their_own() {
    let (server, feeds) = fed(&cache()).await;
    let mut streams = spawn_all((0..5).map(|_| server.get("/").head())).await;
    assert_eq!(feeds.lock().len(), 5);
    for feed in feeds.lock().drain(..) {
        feed.send("last");
    }
    for stream in streams.drain(..) {
        assert_eq!(Answer::read(stream).await.unwrap().text, "first last");
    }
}

#[tokio::test]
async fn a_gibibyte_of_unknown_length_streams_through_without_being_held() {
    const CHUNK: usize = 1 << 18;
    let (cache, chunks) = (cache(), Calls::default());
    let made = chunks.clone();
    let huge = get(async move || {
        let chunk = Bytes::from(vec![7; CHUNK]);
        let next = move |_| std::io::Result::Ok((made.enter(), chunk.clone()).1);
        Body::from_stream(stream::iter((0..(1 << 30) / CHUNK).map(next)))
    });
    let server = Server::start(Router::new().route("/", huge).layer(cache.http())).await;

    let (mut body, mut received) = (server.get("/").head().await.into_body(), 0);
    while let Some(frame) = body.frame().await {
        received += frame.unwrap().into_data().unwrap().len();
        assert!(chunks.count() * CHUNK - received < 64 << 20, "the body is being read ahead");
    }
    assert_eq!(received, 1 << 30);
    assert!(cache.stats().size < 4096);
}

#[tokio::test]
async fn a_url_a_path_or_a_tag_invalidates_every_variant_and_beats_a_load_in_flight() {
    let path = "/a?vary=x-user&cache-tag=one,two&delay=100";
    for how in ["url", "bare path", "path", "tag"] {
        let cache = cache();
        let (server, calls) = serve(cache.http()).await;
        let ask = |user| server.get(path).header("x-user", user).send();
        let invalidate = async || match how {
            "url" => cache.invalidate(&server.url(path)).await.unwrap(),
            "bare path" => cache.invalidate(&path[1..]).await.unwrap(),
            "path" => cache.invalidate(path).await.unwrap(),
            _ => cache.invalidate_tag("two").await.unwrap(),
        };
        assert_eq!(
            [ask("a").await.text, ask("b").await.text, ask("b").await.text],
            ["1 a", "2 b", "2 b"]
        );
        invalidate().await;

        let slow = tokio::spawn(ask("a"));
        eventually("it is loading", async || calls.count() == 3).await;
        invalidate().await;
        assert_eq!([ask("a").await.text, ask("b").await.text], ["4 a", "5 b"], "{how}");
        assert_eq!([slow.await.unwrap().text, ask("a").await.text], ["3 a", "4 a"], "{how}");
    }
}

#[tokio::test]
async fn a_write_that_succeeds_invalidates_its_url() {
    let (server, _) = serve(cache().http()).await;
    assert_eq!([server.get("/a").await.text, server.get("/b").await.text], ["1", "2"]);
    server.post("/a").header(STATUS, "403").await;
    server.post("/a").header("content-type", "application/grpc").await;
    assert_eq!(server.get("/a").await.text, "1");
    server.post("/a").await;
    assert_eq!([server.get("/a").await.text, server.get("/b").await.text], ["6", "2"]);
}
