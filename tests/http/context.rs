//! The presets, and what crosses from one service to the next.

use std::{convert::Infallible, time::Duration};

use axum::{Router, body::Body, extract::Request, response::IntoResponse};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use seawall::{
    CallContext, Deadline, bulkhead::Priority, config::StackConfig, prelude::*, stack::Slot,
};
use seawall_testkit::{
    Calls, call,
    http::{Answer, Server, client, trickle},
    ms, secs,
};

use crate::site::{get, site};

async fn serve(app: Router, trusted: &str) -> Server {
    Server::start(
        app.layer(Stack::server().build().unwrap().http().trusted_callers([trusted]).unwrap()),
    )
    .await
}

/// A service whose handler calls the next, from a task of its own.
async fn tier(next: &Server) -> Server {
    let (client, url) = (Stack::client().build().unwrap().http().layer(client()), next.url("/"));
    let handler = async move || {
        let asking =
            async move { Answer::read(call(&client, get(&url)).await.unwrap()).await.unwrap() };
        let answer = tokio::spawn(CallContext::current().scope(asking)).await.unwrap();
        (answer.status, answer.headers, answer.text)
    };
    serve(Router::new().fallback(handler), "127.0.0.1").await
}

fn describe(request: Request) -> String {
    let left = Deadline::current().map_or(Duration::MAX, Deadline::remaining);
    format!(
        "{} {:?} {}",
        left <= secs(5),
        CallContext::current().priority(),
        request.headers().contains_key("seawall-context")
    )
}

#[tokio::test]
async fn the_deadline_and_the_priority_reach_the_third_hop_only_from_trusted_callers() {
    for (trusted, expected) in
        [("127.0.0.0/8", "true Some(Low) false"), ("10.0.0.0/8", "false None false")]
    {
        let last = serve(Router::new().fallback(async |request| describe(request)), trusted).await;
        let second = tier(&last).await;
        let first = tier(&second).await;
        let client = Stack::client().timeout(secs(5)).build().unwrap().http().layer(client());
        let asking = async { call(&client, get(&first.url("/"))).await.unwrap() };
        let response = CallContext::current().with_priority(Priority::Low).scope(asking).await;
        assert_eq!(Answer::read(response).await.unwrap().text, expected);
    }
}

#[tokio::test]
async fn the_last_hop_stops_when_the_callers_time_is_up() {
    let server = serve(Router::new().fallback(std::future::pending::<()>), "127.0.0.1").await;
    let second = tier(&server).await;
    let first = tier(&second).await;
    for server in [&server, &first] {
        assert_eq!(
            server.get("/").header("seawall-context", "timeout=50, other=1").await.status,
            504
        );
    }
}

#[tokio::test]
async fn a_callers_time_can_start_when_its_upload_ends() {
    let handler = async |body: String| std::future::pending::<String>().await + &body;
    let server = serve(Router::new().fallback(handler), "127.0.0.1").await;
    let (start, ask) = (tokio::time::Instant::now(), server.post("/").body(trickle(3, ms(200))));
    assert_eq!(ask.header("seawall-context", "after-upload=300").await.status, 504);
    assert!((ms(900)..secs(20)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test]
async fn that_time_cuts_neither_a_late_reader_nor_a_call_that_is_made_during_the_upload() {
    let slow =
        serve(Router::new().fallback(async || tokio::time::sleep(ms(700)).await), "127.0.0.1")
            .await;
    let (client, url) = (Stack::client().build().unwrap().http().layer(client()), slow.url("/"));
    let handler = async move |request: Request| {
        let status = call(&client, get(&url)).await.unwrap().status();
        (status, axum::body::to_bytes(request.into_body(), 9).await.unwrap())
    };
    let server = serve(Router::new().fallback(handler), "127.0.0.1").await;
    let ask = server.post("/").body(trickle(3, ms(400)));
    assert_eq!(ask.header("seawall-context", "after-upload=500").await.status, 200);
}

#[tokio::test]
async fn the_context_can_be_carried_into_a_responses_stream() {
    let handler = async |request| {
        let context = CallContext::current();
        let mut parts = stream::once(async { Ok::<_, Infallible>(describe(request)) }).boxed();
        Body::from_stream(stream::poll_fn(move |cx| {
            context.sync_scope(|| parts.poll_next_unpin(cx))
        }))
    };
    let server = serve(Router::new().fallback(handler), "127.0.0.1").await;
    let answer = server.get("/").header("seawall-context", "timeout=5000, priority=low").await;
    assert_eq!(answer.text, "true Some(Low) false");
}

#[tokio::test]
async fn only_the_first_tier_waits_for_a_pushback_that_the_others_pass_on() {
    let calls = Calls::default();
    let counted = calls.clone();
    let shed = async move || {
        counted.enter();
        (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")])
    };
    let last = serve(Router::new().fallback(shed), "127.0.0.1").await;
    let second = tier(&last).await;
    let (first, start) = (tier(&second).await, tokio::time::Instant::now());
    assert_eq!((first.get("/").await.status.as_u16(), calls.count()), (503, 3));
    assert!((secs(2)..secs(7)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test]
async fn the_context_can_be_carried_into_blocking_work() {
    let handler = async |request| {
        let context = CallContext::current();
        tokio::task::spawn_blocking(move || context.sync_scope(|| describe(request))).await.unwrap()
    };
    let server = serve(Router::new().fallback(handler), "127.0.0.1").await;
    let answer = server.get("/").header("seawall-context", "timeout=5000, priority=low").await;
    assert_eq!(answer.text, "true Some(Low) false");
}

#[tokio::test(start_paused = true)]
async fn a_health_check_does_not_wait_with_the_calls_of_an_overload() {
    let work = axum::routing::get(async || tokio::time::sleep(ms(40)).await);
    let work = tower::limit::ConcurrencyLimit::new(work, 4);
    let app = Router::new().route_service("/work", work).fallback(async || ());
    let app = Stack::server().build().unwrap().http().layer(app);
    let mut slowest = [("/health", Duration::ZERO), ("/other", Duration::ZERO)];
    for number in 0..2000 {
        tokio::spawn(call(&app, get("/work")));
        tokio::time::sleep(ms(3)).await;
        for (path, slowest) in slowest.iter_mut().filter(|_| number % 100 == 99) {
            let start = tokio::time::Instant::now();
            call(&app, get(path)).await.unwrap();
            *slowest = start.elapsed().max(*slowest);
        }
    }
    assert_eq!(slowest.map(|(_, time)| time.is_zero()), [true, false]);
}

#[tokio::test]
async fn one_call_becomes_three_over_three_tiers() {
    let calls = Calls::default();
    let counted = calls.clone();
    let fail = async move || (counted.enter(), StatusCode::INTERNAL_SERVER_ERROR).1.into_response();
    let last = serve(Router::new().fallback(fail), "127.0.0.1").await;
    let third = tier(&last).await;
    let second = tier(&third).await;
    let first = tier(&second).await;
    assert_eq!((first.get("/").await.status.as_u16(), calls.count()), (500, 3));
}

#[tokio::test(start_paused = true)]
async fn a_presets_slots_can_be_filled_again_or_emptied_once() {
    let calls = Calls::default();
    let stack = Stack::client()
        .retry(Retry::builder().attempts(2))
        .timeout(ms(10))
        .without(Slot::Breaker)
        .build()
        .unwrap();
    assert_eq!(
        call(&stack.http().layer(site(&calls)), get("/?delay=20")).await.unwrap().status(),
        504
    );
    assert!(calls.count() == 2 && stack.breaker().is_none() && stack.throttle().is_some());
    let preset = Stack::<()>::client;
    preset().timeout(ms(1)).timeout(ms(2)).build().unwrap_err();
    preset().without(Slot::Retry).build().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_configs_caller_key_says_among_whom_an_overload_is_shared() {
    let text = "caller.key = 'header:x-tenant'\nbulkhead = {}";
    let stack = toml::from_str::<StackConfig>(text).unwrap().build("").await.unwrap();
    let work = axum::routing::get(async || tokio::time::sleep(ms(40)).await);
    let app =
        stack.layer(Router::new().fallback_service(tower::limit::ConcurrencyLimit::new(work, 4)));
    let mut others = Vec::new();
    for number in 0..5000 {
        let (mut request, is_flood) = (get("/"), number % 25 > 0);
        request.headers_mut().insert("x-tenant", u16::from(is_flood).into());
        let call = tokio::spawn(tokio::time::timeout(secs(1), call(&app, request)));
        others.extend((!is_flood && number >= 1500).then_some(call));
        tokio::time::sleep(ms(2)).await;
    }
    for call in others {
        assert_eq!(call.await.unwrap().unwrap().unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_in_a_config_has_a_priority() {
    let text = "bulkhead.max_concurrent = 2\nroutes = [{ match = '/report', priority = 'low' }]";
    let stack = toml::from_str::<StackConfig>(text).unwrap().build("").await.unwrap();
    let app = site(&Calls::default()).layer(stack);
    let _held = tokio::spawn(call(&app, get("/?delay=100")));
    seawall_testkit::settle().await;
    for (path, status) in [("/report", 503), ("/", 200)] {
        assert_eq!(call(&app, get(path)).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_client_says_that_it_retries_only_if_it_has_a_second_attempt() {
    let echo = async |request: Request| request.headers()["seawall-context"].as_bytes().to_vec();
    for (attempts, says_so) in [(1, false), (2, true)] {
        let stack = Stack::client().retry(Retry::builder().attempts(attempts)).build().unwrap();
        let client = stack.http().layer(Router::new().fallback(echo));
        let answer = Answer::read(call(&client, get("/")).await.unwrap()).await.unwrap();
        assert_eq!(answer.text.contains("retried"), says_so, "{}", answer.text);
    }
}
