use std::time::Duration;

use axum::{Router, routing::get};
use http::StatusCode;
use http_body_util::BodyExt;
use seawall::{Outcome, Rejection, breaker::State, http::Signal, prelude::*};
use seawall_testkit::{
    Calls, call, eventually,
    http::{Answer, Feed, Server, client, listen},
    ms, secs,
};
use tokio::time::sleep;

use crate::site::{serve, site};

fn touchy() -> Breaker {
    Breaker::builder().consecutive_failures(2).build().unwrap()
}

#[tokio::test]
async fn server_errors_open_the_circuit_and_client_errors_do_not() {
    let (server, calls) = serve(touchy().http()).await;
    for status in [404, 400, 429, 500, 200, 502, 503] {
        assert_eq!(server.get(&format!("/?status={status}")).await.status, status);
    }
    let refused = server.get("/").await;
    assert_eq!(
        (refused.status.as_u16(), &*refused.text, calls.count()),
        (503, "circuit open\n", 7)
    );
    assert!((1..=5).contains(&refused.header("retry-after").parse::<u8>().unwrap()));
}

#[tokio::test]
async fn a_body_that_breaks_is_a_failure() {
    let breaker = touchy();
    let broken = get(async || {
        let (feed, body) = Feed::new();
        tokio::spawn(async move {
            tokio::time::sleep(ms(20)).await;
            feed.fail();
        });
        body
    });
    let server = Server::start(Router::new().route("/", broken).layer(breaker.http())).await;
    for _ in 0..2 {
        if let Ok(response) = client().request(server.get("/").0).await {
            Answer::read(response).await.unwrap_err();
        }
    }
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test]
async fn an_inner_refusal_is_neutral_for_a_breaker_and_a_timeout_is_a_failure() {
    let (breaker, bulkhead) = (touchy(), Bulkhead::max_concurrent(1).build().unwrap());
    let (server, _) =
        serve((breaker.http(), Timeout::after(ms(20)).build().unwrap().http(), bulkhead.http()))
            .await;
    let permit = bulkhead.handle().try_acquire().unwrap();
    for _ in 0..5 {
        assert_eq!(server.get("/").await.text, "overloaded\n");
    }
    drop(permit);
    for _ in 0..2 {
        assert_eq!(server.get("/?delay=60000").await.status, 504);
    }
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test]
async fn the_classifier_and_the_rendering_can_be_replaced() {
    let layer = touchy()
        .http()
        .classify(|signal| match signal {
            Signal::Head(StatusCode::IM_A_TEAPOT, _) => Outcome::Failure,
            _ => Outcome::Neutral,
        })
        .render(|why, response| *response.body_mut() = format!(r#"{{"error":"{why}"}}"#).into());
    let (server, _) = serve(layer).await;
    for status in [500, 500, 500, 418, 418] {
        assert_eq!(server.get(&format!("/?status={status}")).await.status, status);
    }
    let refused = server.get("/").await;
    assert_eq!(refused.text, r#"{"error":"circuit open"}"#);
    assert_ne!(refused.header("retry-after"), "");
}

#[tokio::test]
async fn a_hyper_client_keeps_its_error_type_and_can_tell_a_rejection_from_the_origins_answer() {
    let (up, (_, down)) = (Server::start(site(&Calls::default())).await, listen().await);
    let stack = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(2).by_host())
        .timeout(secs(5));
    let client = stack.build().unwrap().http().layer(client());
    let to_down = || crate::site::get(&format!("http://{down}/"));

    for _ in 0..2 {
        assert!(call(&client, to_down()).await.unwrap_err().is_connect());
    }
    let refused = call(&client, to_down()).await.unwrap();
    assert!(matches!(refused.extensions().get(), Some(Rejection::CircuitOpen { .. })));
    let origins = call(&client, up.get("/?status=503").0).await.unwrap();
    assert_eq!((origins.status().as_u16(), origins.extensions().get::<Rejection>()), (503, None));
}

#[tokio::test]
async fn of_five_hundred_streams_only_the_limit_are_live() {
    let bulkhead = Bulkhead::max_concurrent(25).build().unwrap();
    let (server, _) = serve(bulkhead.http()).await;
    let mut live = Vec::new();
    for _ in 0..500 {
        let response = server.get("/?chunks=1000000&pause=50").head().await;
        live.extend((response.status() == 200).then_some(response));
    }
    assert_eq!((live.len(), bulkhead.handle().in_flight()), (25, 25));
    live[0].frame().await.unwrap().unwrap();

    drop(live);
    eventually("the permits are back", async || bulkhead.handle().in_flight() == 0).await;
}

#[tokio::test]
async fn the_permit_of_a_caller_that_stops_reading_returns() {
    let bulkhead =
        Bulkhead::max_concurrent(1).reader_idle(ms(200)).max_wait(secs(20)).build().unwrap();
    let chunk = || std::io::Result::Ok(vec![0; 1 << 16]);
    let flood =
        get(async move || axum::body::Body::from_stream(futures_util::stream::repeat_with(chunk)));
    let server =
        Server::start(site(&Calls::default()).route("/flood", flood).layer(bulkhead.http())).await;

    let _unread = server.get("/flood").head().await;
    assert_eq!(server.get("/").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn even_the_longest_reader_idle_ends() {
    let builder = Bulkhead::max_concurrent(1).reader_idle(Duration::MAX).max_wait(Duration::MAX);
    let app =
        Router::new().route("/", get(async || "hello")).layer(builder.build().unwrap().http());
    sleep(secs(1)).await;
    let _unread = call(&app, crate::site::get("/")).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(call(&app, crate::site::get("/")).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_stream_outlasts_the_response_timeout_and_keeps_its_length_and_head_requests_leak_nothing()
 {
    let stack = Stack::builder()
        .breaker(Breaker::builder())
        .timeout(ms(300))
        .bulkhead(Bulkhead::max_concurrent(1));
    let (server, _) = serve(stack.build().unwrap().http()).await;
    assert_eq!(server.get("/?chunks=3&pause=200").await.text, "xxx");
    assert_eq!(server.get("/").await.header("content-length"), "1");
    for _ in 0..3 {
        let head = server.ask(http::Method::HEAD, "/").await;
        assert_eq!((head.status.as_u16(), head.header("content-length")), (200, "1"));
    }
}

#[tokio::test]
async fn bad_request_headers_never_panic() {
    let address =
        seawall::key::ClientAddress::new().trusted_proxies(["127.0.0.1"]).deny(["192.0.2.0/24"]);
    let stack = Stack::builder()
        .client_limit(RateLimit::per_second(100_000).by_client(address))
        .cache(
            HttpCache::builder()
                .audience(Audience::Headers)
                .default_ttl(secs(1))
                .partition_by_header("x-tenant"),
        )
        .breaker(Breaker::builder().by_host())
        .timeout(secs(5))
        .bulkhead(Bulkhead::max_concurrent(4).by_header("x-tenant"));
    let (server, _) = serve(stack.build().unwrap().http()).await;
    let names = [
        "x-forwarded-for",
        "grpc-timeout",
        "cache-control",
        "content-type",
        "accept",
        "host",
        "x-tenant",
        "range",
    ];
    let values: [&[u8]; 9] = [
        b"",
        b"\"",
        b"\\\"",
        b"[",
        b"=,;=",
        b"\xff\xfeS",
        b"99999999H",
        b"max-age=\"",
        &[b','; 8000],
    ];
    for (name, value) in names.into_iter().flat_map(|name| values.map(|value| (name, value))) {
        let hides_address = name == "x-forwarded-for" && value.iter().any(|byte| *byte != b',');
        for ask in [server.get("/"), server.post("/")] {
            let status = ask.header(name, value).await.status;
            assert_eq!(status, if hides_address { 403 } else { 200 }, "{name}: {value:?}");
        }
    }
}

#[tokio::test]
async fn a_probe_that_is_an_endless_stream_reaches_a_verdict() {
    let breaker = Breaker::builder()
        .consecutive_failures(1)
        .open_for(ms(10))
        .probes(1)
        .probe_timeout(secs(1))
        .build()
        .unwrap();
    let (server, _) = serve(breaker.http()).await;
    server.get("/?status=500").await;
    eventually("it is half-open", async || breaker.handle().state() == State::HalfOpen).await;
    let _stream = server.get("/?chunks=1000000&pause=50").head().await;
    eventually("it closes", async || breaker.handle().state() == State::Closed).await;
}
