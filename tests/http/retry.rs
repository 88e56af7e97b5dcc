use axum::{Router, body::Body, routing::any};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use seawall::{http::Parts, prelude::*};
use seawall_testkit::{
    Calls, call,
    http::{Server, client, trickle},
    ms, secs,
};

use crate::site::{get, serve, site};

#[tokio::test]
async fn only_idempotent_methods_and_what_the_user_allows_are_retried() {
    let retry = Retry::builder()
        .backoff(ms(1))
        .safe_if(|head: &Parts| head.headers.contains_key("idempotency-key"));
    let (server, _) = serve(retry.build().unwrap().http()).await;
    let mut total = 0;
    for (method, header, status, calls) in [
        (Method::GET, "x", 503, 3),
        (Method::PUT, "x", 500, 3),
        (Method::DELETE, "x", 502, 3),
        (Method::GET, "x", 404, 1),
        (Method::GET, "x", 429, 1),
        (Method::POST, "x", 503, 1),
        (Method::PATCH, "x", 503, 1),
        (Method::POST, "idempotency-key", 503, 3),
    ] {
        total += calls;
        let answer =
            server.ask(method.clone(), &format!("/?status={status}")).header(header, "1").await;
        assert_eq!(
            (answer.status.as_u16(), answer.text),
            (status, total.to_string()),
            "{method} {status}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_as_seconds_or_a_date_unless_it_is_too_long() {
    let date = "date=Sun,+06+Nov+1994+08:49:00+GMT&retry-after=Sun,+06+Nov+1994+08:49:03+GMT";
    for (query, pause) in [
        ("status=503&retry-after=2", Some(2)),
        ("status=429&retry-after=+2", Some(2)),
        (&format!("status=503&{date}"), Some(3)),
        ("status=503&retry-after=soon", Some(0)),
        ("status=503&retry-after=6", None),
        ("status=503&retry-after=99999999999999999999999", None),
        ("status=503&grpc-retry-pushback-ms=1000", Some(1)),
        ("status=503&grpc-retry-pushback-ms=-1", None),
    ] {
        let calls = Calls::default();
        let app = site(&calls).layer(Retry::builder().attempts(2).build().unwrap().http());
        call(&app, get(&format!("/?{query}"))).await.unwrap();
        let starts = calls.starts();
        assert_eq!(starts.get(1).map(|second| (*second - starts[0]).as_secs()), pause, "{query}");
    }
}

#[tokio::test]
async fn a_body_is_replayed_under_the_cap_and_otherwise_sent_once_whole() {
    static SEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let failing = any(async |body: String| {
        SEEN.lock().push(body);
        StatusCode::SERVICE_UNAVAILABLE
    });
    let server = Server::start(Router::new().route("/", failing)).await;
    let stack =
        Stack::builder().retry(Retry::builder().backoff(ms(1))).timeout(secs(20)).build().unwrap();
    let client = stack.http().max_replay_size(5).layer(client());

    for (body, expected) in [
        (Body::from("12345"), vec!["12345"; 3]),
        (trickle(5, ms(2)), vec!["xxxxx"; 3]),
        (Body::from("123456"), vec!["123456"]),
        (trickle(9, ms(2)), vec!["xxxxxxxxx"]),
    ] {
        assert_eq!(
            call(&client, server.ask(Method::PUT, "/").body(body).0).await.unwrap().status(),
            503
        );
        assert_eq!(std::mem::take(&mut *SEEN.lock()), expected);
    }
}
