use axum::{Router, body::Body, extract::Request, routing::post};
use http::StatusCode;
use http_body_util::BodyExt;
use seawall::{Deadline, breaker::State, prelude::*};
use seawall_testkit::{
    call, eventually,
    http::{Answer, Feed, Server, client, trickle},
    ms, secs, settle,
};
use tokio::time::{Instant, sleep};

fn app(stack: &Stack) -> Router {
    // As a proxy would, it takes a broken upload for a failure of its own.
    let read = async |body: Body| {
        body.collect().await.map(|body| body.to_bytes()).map_err(|_| StatusCode::BAD_GATEWAY)
    };
    let routes = Router::new()
        .route("/", post(read))
        .route(
            "/deadline",
            post(async |_: String| format!("{:?}", Deadline::current().map(Deadline::remaining))),
        )
        .route("/read-then-hang", post(async |_: String| std::future::pending::<()>().await))
        .route("/never-read", post(async |_request: Request| std::future::pending::<()>().await));
    routes.layer(stack.http())
}

fn stack(timeout: seawall::timeout::TimeoutBuilder) -> Stack {
    let breaker = Breaker::builder()
        .consecutive_failures(1)
        .slow_call(ms(100))
        .slow_call_rate(1.0)
        .min_calls(1);
    Stack::builder()
        .breaker(breaker)
        .timeout(timeout)
        .bulkhead(Bulkhead::max_concurrent(9))
        .build()
        .unwrap()
}

fn upload(path: &str, body: Body) -> Request {
    Request::post(path).body(body).unwrap()
}

#[tokio::test]
async fn a_slow_upload_outlasts_the_response_timeout_and_a_stalled_or_broken_one_is_neutral() {
    let stack = stack(Timeout::after(ms(300)).upload_idle(ms(600)));
    let server = Server::start(app(&stack)).await;

    let (feed, stalled) = Feed::new();
    feed.send("x");
    assert_eq!(server.post("/").body(stalled).await.status, 408);

    let (feed, broken) = Feed::new();
    feed.send("x");
    let sending = tokio::spawn(client().request(server.post("/").body(broken).0));
    eventually("it arrives", async || stack.bulkhead().unwrap().in_flight() == 1).await;
    feed.fail();
    sending.await.unwrap().unwrap_err();
    eventually("it ends", async || stack.bulkhead().unwrap().in_flight() == 0).await;
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);

    assert_eq!(server.post("/").body(trickle(5, ms(100))).await.text, "xxxxx");
}

#[tokio::test(start_paused = true)]
async fn the_response_time_starts_when_the_upload_ends_or_if_nobody_reads_it() {
    for (path, expected) in [("/read-then-hang", 50 + 2), ("/never-read", 2)] {
        let (stack, start) = (stack(Timeout::after(secs(2))), Instant::now());
        let response = call(&app(&stack), upload(path, trickle(5, secs(10)))).await.unwrap();
        assert_eq!((response.status().as_u16(), start.elapsed()), (504, secs(expected)), "{path}");
        assert_eq!(stack.breaker().unwrap().state(), State::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_the_deadline_that_follows_its_upload_and_the_upload_is_not_a_slow_call() {
    let stack = stack(Timeout::after(secs(2)));
    let response = call(&app(&stack), upload("/deadline", trickle(5, secs(10)))).await.unwrap();
    assert_eq!(Answer::read(response).await.unwrap().text, "Some(2s)");
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_broken_upload_is_neutral_even_if_the_service_calls_it_a_failure() {
    let (stack, (feed, body)) = (stack(Timeout::after(secs(2))), Feed::new());
    feed.fail();
    assert_eq!(call(&app(&stack), upload("/", body)).await.unwrap().status(), 502);
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_that_meets_the_overall_limit_is_neutral() {
    for (path, chunks, state) in [
        ("/", 5, State::Closed),
        ("/read-then-hang", 1, State::Closed),
        ("/read-then-hang", 0, State::Open),
    ] {
        let stack = stack(Timeout::builder().overall(ms(10_050)));
        assert_eq!(
            call(&app(&stack), upload(path, trickle(chunks, secs(10)))).await.unwrap().status(),
            504
        );
        assert_eq!(stack.breaker().unwrap().state(), state, "{chunks} chunks");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_counts_as_hung_if_its_body_was_never_read_but_not_if_it_was_awaited() {
    for (path, state) in [("/never-read", State::Open), ("/", State::Closed)] {
        let stack = stack(Timeout::builder());
        tokio::time::timeout(secs(5), call(&app(&stack), upload(path, trickle(1, secs(10)))))
            .await
            .unwrap_err();
        assert_eq!(stack.breaker().unwrap().state(), state, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_held_up_by_its_caller_frees_its_slot_without_a_verdict() {
    let breaker = Breaker::builder().consecutive_failures(1).probes(1);
    let stack = Stack::builder().breaker(breaker).build().unwrap();
    let handle = stack.breaker().unwrap();
    handle.try_acquire().unwrap().record(seawall::Outcome::Failure);
    sleep(secs(5)).await;

    let (_feed, stalled) = Feed::new();
    tokio::spawn(call(&app(&stack), upload("/", stalled)));
    settle().await;
    handle.try_acquire().unwrap_err();
    sleep(secs(10)).await;
    assert!(handle.try_acquire().is_ok());
}

#[tokio::test]
async fn a_body_that_is_too_long_is_still_a_413() {
    let limited = tower_http::limit::RequestBodyLimitLayer::new(2);
    let app = app(&stack(Timeout::after(secs(2)))).layer(limited);
    assert_eq!(call(&app, upload("/deadline", trickle(5, ms(0)))).await.unwrap().status(), 413);
}

#[tokio::test]
async fn an_upload_that_cannot_be_watched_is_not_held_against_the_service() {
    let stack = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(1).slow_call(secs(20)))
        .timeout(ms(50))
        .build()
        .unwrap();
    let layers = (tower_http::limit::RequestBodyLimitLayer::new(1024), stack.http());
    let server =
        Server::start(Router::new().route("/", post(async |body: String| body)).layer(layers))
            .await;
    let (feed, stalled) = Feed::new();
    feed.send("x");
    assert_eq!(server.post("/").body(stalled).await.status, 504);
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_goes_quiet_in_a_two_way_stream_is_neutral() {
    let (stack, (_feed, body)) = (stack(Timeout::builder().body_idle(secs(5))), Feed::new());
    let echo = Router::new().route("/", post(async |body: Body| body)).layer(stack.http());
    Answer::read(call(&echo, upload("/", body)).await.unwrap()).await.unwrap_err();
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_whose_upload_ends_just_before_its_deadline_has_not_failed() {
    let stack =
        Stack::builder().breaker(Breaker::builder().consecutive_failures(1)).build().unwrap();
    stack.breaker().unwrap().try_acquire().unwrap().record(seawall::Outcome::Failure);
    sleep(secs(5)).await;
    tokio::spawn(call(&app(&stack), upload("/read-then-hang", trickle(10, ms(990)))));
    sleep(secs(11)).await;
    assert_eq!(stack.breaker().unwrap().state(), State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_that_follows_an_upload_shows_through_a_longer_timeout_inside() {
    let handler = async |body: Body| {
        let read = tower::service_fn(async |body: Body| {
            body.collect().await?;
            Ok::<_, tower::BoxError>(format!("{:?}", Deadline::current().map(Deadline::remaining)))
        });
        let inner = Timeout::after(secs(10)).build().unwrap().layer(read);
        tower::ServiceExt::oneshot(inner, body).await.unwrap()
    };
    let app = Router::new().route("/", post(handler)).layer(stack(Timeout::after(secs(2))).http());
    let response = call(&app, upload("/", trickle(2, ms(100)))).await.unwrap();
    assert_eq!(Answer::read(response).await.unwrap().text, "Some(2s)");
}
