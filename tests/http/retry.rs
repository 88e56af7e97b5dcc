use axum::{Router, body::Body, routing::any};
use http::{Method, Request, StatusCode};
use parking_lot::Mutex;
use seawall::{balance::Upstream, http::Parts, prelude::*};
use seawall_testkit::{
    Calls, Running, call, eventually,
    http::{Answer, Server, client, listen, trickle},
    ms,
    redis::free_port,
    secs,
};
use tokio::io::AsyncReadExt;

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
        (Method::DELETE, "x", 503, 3),
        (Method::GET, "x", 504, 3),
        // These come from a proxy, behind which the write may still be running.
        (Method::DELETE, "x", 502, 1),
        (Method::PUT, "x", 504, 1),
        (Method::POST, "idempotency-key", 504, 3),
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
async fn a_write_that_timed_out_is_not_sent_again() {
    let stack = Stack::builder().retry(Retry::builder()).timeout(secs(1)).build().unwrap();
    for (method, expected) in [(Method::GET, 3), (Method::PUT, 1), (Method::DELETE, 1)] {
        let (calls, mut request) = (Calls::default(), get("/?delay=2000"));
        *request.method_mut() = method.clone();
        let status = call(&stack.http().layer(site(&calls)), request).await.unwrap().status();
        assert_eq!((status.as_u16(), calls.count()), (504, expected), "{method}");
    }
}

#[tokio::test]
async fn a_write_is_sent_again_if_it_never_connected_but_not_if_its_reply_was_lost() {
    let (listener, hangs_up) = listen().await;
    let _server = Running::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.read(&mut [0; 1024]).await;
        }
    });
    let refuses = ([127, 0, 0, 1], free_port()).into();
    for (address, retries) in [(refuses, 2), (hangs_up, 0)] {
        let retry = Retry::builder().backoff(ms(1)).build().unwrap();
        let put = || Request::put(format!("http://{address}/")).body(Body::from("1")).unwrap();
        let upstream = Upstream::new(&format!("http://{address}")).unwrap();
        assert_eq!(call(&retry.http().layer(upstream), put()).await.unwrap().status(), 502);
        assert_eq!(retry.handle().extra_calls(), retries);
        call(&retry.http().layer(client()), put()).await.unwrap_err();
        assert_eq!(retry.handle().extra_calls(), 2 * retries);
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

#[tokio::test(start_paused = true)]
async fn one_endpoints_retry_after_sends_the_retry_to_another_and_is_still_honoured() {
    let busy = "/?status=429&retry-after=30";
    for (other, status) in [("/", 200), ("/?status=500", 500), (busy, 429)] {
        let calls = Calls::default();
        let endpoint = |path| {
            tower::ServiceExt::map_request(site(&calls), move |_: axum::extract::Request| get(path))
        };
        let balancer =
            Balancer::round_robin().over([("a", endpoint(busy)), ("b", endpoint(other))]);
        let client =
            Retry::builder().build().unwrap().http().layer(balancer.unwrap().http().service());
        assert_eq!(call(&client, get("/")).await.unwrap().status(), status);
        let [first, second] = calls.starts().try_into().unwrap();
        assert!(second - first <= ms(51));
    }
}

#[tokio::test(start_paused = true)]
async fn only_reads_and_what_the_user_allows_are_hedged() {
    let hedge = Hedge::after(ms(10)).safe_if(|head: &Parts| head.uri.path() == "/safe");
    let hedge = hedge.build().unwrap().http();
    for (method, path, expected) in [
        (Method::GET, "/", 2),
        (Method::PUT, "/", 1),
        (Method::DELETE, "/", 1),
        (Method::PUT, "/safe", 2),
    ] {
        let (calls, mut request) = (Calls::default(), get(&format!("{path}?delay=100")));
        *request.method_mut() = method.clone();
        call(&hedge.layer(site(&calls)), request).await.unwrap();
        assert_eq!(calls.count(), expected, "{method} {path}");
    }
}

#[tokio::test]
async fn a_hedge_over_sockets_wins_and_the_loser_is_cancelled_on_the_server() {
    let calls = Calls::default();
    let counted = calls.clone();
    let first_hangs = any(async move || {
        let call = counted.enter();
        if call.number == 1 {
            std::future::pending::<()>().await;
        }
        call.number.to_string()
    });
    let server = Server::start(Router::new().route("/", first_hangs)).await;
    let client = Hedge::after(ms(200)).build().unwrap().http().layer(client());
    let response = call(&client, server.get("/").0).await.unwrap();
    assert_eq!(Answer::read(response).await.unwrap().text, "2");
    eventually("the loser ends", async || calls.in_flight() == 0).await;
}
