//! What happens to response bodies over time. The clock is paused, so these run in process.

use axum::{body::Body, response::Response};
use http_body_util::BodyExt;
use seawall::{Rejection, breaker::State, bulkhead::Release, prelude::*};
use seawall_testkit::{Calls, call, http::Answer, ms, secs};
use tokio::time::{Instant, sleep};

use crate::site::{get, site};

const ENDLESS: &str = "/?chunks=1000000&pause=1000";

async fn cut_by(response: Response<Body>) -> Option<Rejection> {
    let error = response.into_body().collect().await.err()?;
    error.into_inner().downcast_ref().cloned()
}

#[tokio::test(start_paused = true)]
async fn unread_streams_lose_their_permits_after_thirty_seconds() {
    let bulkhead = Bulkhead::max_concurrent(2).build().unwrap();
    let app = site(&Calls::default()).layer(bulkhead.http());
    let (mut resumes, too_late) =
        (call(&app, get(ENDLESS)).await.unwrap(), call(&app, get(ENDLESS)).await.unwrap());

    sleep(secs(29)).await;
    assert_eq!(call(&app, get("/")).await.unwrap().status(), 503);
    sleep(secs(1)).await;
    let newcomer = call(&app, get(ENDLESS)).await.unwrap();
    assert_eq!((newcomer.status().as_u16(), bulkhead.handle().in_flight()), (200, 1));

    resumes.frame().await.unwrap().unwrap();
    assert_eq!(cut_by(too_late).await, Some(Rejection::Overloaded));
    assert_eq!(bulkhead.handle().in_flight(), 2);
    drop((resumes, newcomer));
    assert_eq!(bulkhead.handle().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_stream_that_is_being_read_keeps_its_permit_unless_it_ends_at_the_head() {
    for (release, held) in [(Release::AtBodyEnd, 1), (Release::AtHead, 0)] {
        let bulkhead = Bulkhead::max_concurrent(1).release(release).build().unwrap();
        let response =
            call(&site(&Calls::default()).layer(bulkhead.http()), get("/?chunks=1&pause=100000"))
                .await;
        let reading = tokio::spawn(Answer::read(response.unwrap()));
        sleep(secs(99)).await;
        assert_eq!(bulkhead.handle().in_flight(), held);
        assert_eq!(
            (&*reading.await.unwrap().unwrap().text, bulkhead.handle().in_flight()),
            ("x", 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_is_cut_only_by_a_body_limit_and_that_is_a_failure() {
    let timeout = || Timeout::after(secs(2)).overall(secs(3));
    for (timeout, cut_after) in [
        (timeout(), None),
        (timeout().body_idle(secs(11)), None),
        (timeout().body_idle(secs(9)), Some(9)),
        (timeout().body_total(secs(25)), Some(25)),
    ] {
        let stack = Stack::builder()
            .breaker(Breaker::builder().consecutive_failures(1))
            .timeout(timeout)
            .build()
            .unwrap();
        let (app, start) = (site(&Calls::default()).layer(stack.http()), Instant::now());
        let cut = cut_by(call(&app, get("/?chunks=10&pause=10000")).await.unwrap()).await;

        assert_eq!(
            (cut, start.elapsed()),
            (cut_after.map(|_| Rejection::TimedOut), secs(cut_after.unwrap_or(100)))
        );
        assert_eq!(stack.breaker().unwrap().state() == State::Open, cut_after.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_the_services_failure() {
    let timeout = Timeout::builder().body_idle(secs(2)).body_total(secs(60));
    let stack = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(timeout)
        .build()
        .unwrap();
    let mut response =
        call(&site(&Calls::default()).layer(stack.http()), get(ENDLESS)).await.unwrap();
    for _ in 0..2 {
        response.frame().await.unwrap().unwrap();
        sleep(secs(40)).await;
    }
    assert_eq!(cut_by(response).await, Some(Rejection::DeadlineExceeded));
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_an_endless_stream_closes_the_circuit_at_its_deadline() {
    let breaker = Breaker::builder().consecutive_failures(1).probes(1).build().unwrap();
    let app = site(&Calls::default()).layer(breaker.http());
    call(&app, get("/?status=500")).await.unwrap();
    sleep(secs(5)).await;

    let _stream = call(&app, get(ENDLESS)).await.unwrap();
    assert_eq!(call(&app, get("/")).await.unwrap().status(), 503);
    sleep(secs(10)).await;
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_gives_up_on_a_pending_read_loses_its_permit() {
    let bulkhead = Bulkhead::max_concurrent(1).build().unwrap();
    let mut response =
        call(&site(&Calls::default()).layer(bulkhead.http()), get(ENDLESS)).await.unwrap();
    tokio::time::timeout(ms(10), response.frame()).await.unwrap_err();
    sleep(secs(30)).await;
    assert_eq!(bulkhead.handle().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_leaders_deadline_that_cuts_its_body_does_not_fail_its_waiters() {
    let layers = (
        HttpCoalesce::builder().audience(Audience::Headers).build().unwrap().http(),
        Timeout::builder().build().unwrap().http(),
    );
    let (app, path) = (site(&Calls::default()).layer(layers), "/?chunks=3&pause=100");
    let mut hasty = get(path);
    hasty.headers_mut().insert("grpc-timeout", "50m".parse().unwrap());
    let _leader = call(&app, hasty).await;
    assert_eq!(Answer::read(call(&app, get(path)).await.unwrap()).await.unwrap().text, "xxx");
}
