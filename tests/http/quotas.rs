use std::convert::Infallible;

use axum::{Router, body::Body, extract::Path, routing::get};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use seawall::{
    key::ClientAddress,
    limit::{Cost, Ending},
    prelude::*,
};
use seawall_testkit::{eventually, http::Server, ms};

use crate::site::serve;

fn statuses() -> Router {
    let status = async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap();
    Router::new().route("/{status}", get(status)).route("/hang", get(std::future::pending::<()>))
}

#[tokio::test]
async fn the_headers_list_every_limit_and_retry_after_is_the_longest_wait() {
    let limit = RateLimit::per_minute(1).name("burst").and(RateLimit::per_day(1).name("daily"));
    let limit = limit.and(RateLimit::per_day(9).name("all")).quota_headers().build().unwrap();
    let (server, _) = serve(limit.http()).await;
    for status in [200, 429] {
        let answer = server.get("/").await;
        let listed = |name| {
            Vec::from_iter(answer.headers.get_all(name).iter().map(|it| it.to_str().unwrap()))
        };
        assert_eq!(answer.status, status);
        assert_eq!(
            listed("ratelimit-policy"),
            [r#""burst";q=1;w=60"#, r#""daily";q=1;w=86400"#, r#""all";q=9;w=86400"#]
        );
        let left = listed("ratelimit").into_iter().map(|item| item.split(';').nth(1).unwrap());
        assert!(left.eq(["r=0", "r=0", "r=8"]), "{:?}", listed("ratelimit"));
    }
    assert!(server.get("/").await.header("retry-after").parse::<u32>().unwrap() > 86_000);
}

#[tokio::test]
async fn the_services_own_errors_are_refunded_and_the_callers_are_not() {
    let limit = RateLimit::per_hour(9).refund_if(Ending::Failed).build().unwrap();
    let stack = Stack::builder().client_limit(limit.clone()).timeout(ms(200)).build().unwrap();
    let server = Server::start(statuses().layer(stack.http())).await;
    for (path, left) in
        [("/500", 9), ("/503", 9), ("/hang", 9), ("/404", 8), ("/429", 7), ("/200", 6)]
    {
        server.get(path).await;
        eventually(path, async || limit.handle().remaining() == left).await;
    }
}

#[tokio::test]
async fn only_a_call_that_is_served_resets_a_lockout() {
    let limit = RateLimit::per_hour(5).reset_if(Ending::Served).build().unwrap();
    let fallback = Fallback::value(http::Response::new(String::new()));
    let stack = Stack::builder().client_limit(limit.clone()).fallback(fallback).build().unwrap();
    let server = Server::start(statuses().layer(stack.http())).await;
    for (path, left) in [("/401", 4), ("/403", 3), ("/501", 2), ("/500", 1), ("/204", 5)] {
        server.get(path).await;
        eventually(path, async || limit.handle().remaining() == left).await;
    }
}

#[tokio::test]
async fn a_stream_is_charged_what_it_has_sent_when_it_ends_or_its_caller_leaves() {
    let limit = RateLimit::per_day(100).metered().build().unwrap();
    let words = async |Path(count): Path<usize>| {
        let cost = Cost::current();
        let words = stream::repeat_with(move || {
            cost.add(10);
            Ok::<_, Infallible>("word ")
        });
        // Three words never end.
        Body::from_stream(words.take(count).chain(stream::pending()).take(if count == 3 {
            4
        } else {
            count
        }))
    };
    let server =
        Server::start(Router::new().route("/{count}", get(words)).layer(limit.http())).await;
    server.get("/2").await;
    eventually("it is settled", async || limit.handle().remaining() == 80).await;

    let unfinished = server.get("/3").head().await;
    assert_eq!(limit.handle().remaining(), 79);
    drop(unfinished);
    eventually("it is settled", async || limit.handle().remaining() == 50).await;

    assert_eq!(server.get("/9").await.status, 200);
    eventually("it is in debt", async || limit.handle().remaining() == 0).await;
    assert_eq!(server.get("/1").await.status, 429);
}

#[tokio::test]
async fn a_call_that_lacks_the_key_is_limited_by_its_address() {
    let proxy = || ClientAddress::new().trusted_proxies(["127.0.0.1"]);
    let limit = || RateLimit::per_hour(1).by_header("x-api-key");
    for layer in [
        limit().screen_clients(proxy()).build().unwrap().http(),
        limit().build().unwrap().http().client_address(proxy()).unwrap(),
    ] {
        let (server, _) = serve(layer).await;
        let from = |address| server.get("/").header("x-forwarded-for", address);
        for (ask, status) in [
            (from("192.0.2.1"), 200),
            (from("192.0.2.2"), 200),
            (from("192.0.2.1"), 429),
            (from("192.0.2.1").header("x-api-key", "a"), 200),
            (from("192.0.2.3").header("x-api-key", "a"), 429),
            (from("192.0.2.3").header("x-api-key", "192.0.2.2"), 200),
        ] {
            assert_eq!(ask.await.status, status);
        }
    }
}

#[tokio::test]
async fn a_rejection_can_be_read_by_the_pages_that_are_listed() {
    let layer = || RateLimit::per_hour(1).build().unwrap().http();
    for (listed, origin, allowed, credentials) in [
        (" HTTPS://App.test:443/", "https://app.test", "https://app.test", "true"),
        ("https://app.test", "https://evil.test", "", ""),
        ("*", "https://evil.test", "*", ""),
    ] {
        let (server, _) = serve(layer().cors_origins([listed]).unwrap()).await;
        let ask = || server.get("/").header("origin", origin);
        assert_eq!(
            ask().await.header("access-control-allow-origin"),
            "",
            "the service's own is untouched"
        );
        let refused = ask().await;
        assert_eq!(refused.header("access-control-allow-origin"), allowed);
        assert_eq!(refused.header("access-control-allow-credentials"), credentials);
        assert_eq!(
            refused.header("access-control-expose-headers").contains("retry-after"),
            !allowed.is_empty()
        );
    }
    for bad in ["app.test", "https://app.test/path", "https://*.app.test", "null"] {
        assert_eq!(layer().cors_origins([bad]).unwrap_err().setting(), "cors_origins");
    }
}
