//! The cache goes on sparing the origin when callers, bodies or the origin itself are slow.

use axum::{Router, body::Body, response::Response, routing::get};
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use seawall::{http::NotShared, prelude::*};
use seawall_testkit::{
    Calls, call,
    http::{Answer, Feed, trickle},
    ms, secs,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    scripted::{FRESH, Fields, Scripted},
    site::{self, site},
};

/// An origin whose cache has a response that has just expired, and can answer for a failure.
async fn stale() -> Scripted {
    let cache = HttpCache::builder().public().stale_if_error(secs(600)).max_body_size(20);
    let origin = Scripted::behind(&cache.build().unwrap());
    origin.will_give(200, &[FRESH], "stored").get(&[]).await;
    sleep(secs(10)).await;
    origin
}

#[tokio::test(start_paused = true)]
async fn a_slow_page_is_loaded_once_although_its_callers_leave_or_its_body_trickles() {
    for (query, patience) in [
        ("delay=1500", 1),
        ("delay=1500&cache-control=max-age=60", 1),
        ("chunks=2&pause=650", 9),
        ("chunks=2&pause=3000&cache-control=max-age=60", 9),
    ] {
        let (calls, path) = (Calls::default(), format!("/?{query}"));
        let cache = HttpCache::builder().public().default_ttl(secs(60)).build().unwrap();
        let app = site(&calls).layer(cache.http());
        let callers = (0..300).map(async |index| {
            sleep(ms(33 * index)).await;
            let read = async { Answer::read(call(&app, site::get(&path)).await.unwrap()).await };
            timeout(secs(patience), read).await.is_ok()
        });
        let answered = join_all(callers).await.into_iter().filter(|answered| *answered).count();
        assert!(calls.count() == 1 && answered >= 284, "{query}: {answered}, {calls:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_load_has_gone_on_in_vain_only_those_that_others_want_go_on() {
    let calls = Calls::default();
    let app = site(&calls).layer(HttpCache::builder().public().build().unwrap().http());
    let leave = async |path: &str| timeout(secs(1), call(&app, site::get(path))).await.is_err();
    for (page, goes_on) in [("a", 1), ("b", 0), ("c", 0)] {
        assert!(leave(&format!("/{page}?delay=3000&cache-control=no-store")).await);
        assert_eq!(calls.in_flight(), goes_on, "{page}");
        sleep(secs(5)).await;
    }

    let asked_again = "/e?delay=3000&cache-control=max-age=60";
    for is_stored in [false, false, true] {
        assert_eq!(leave(asked_again).await, !is_stored);
        sleep(secs(5)).await;
    }
    assert!(leave("/f?delay=3000&cache-control=no-store").await);
    sleep(secs(5)).await;

    let wanted = "/d?delay=1500&cache-control=max-age=60";
    let waiter = async {
        sleep(ms(500)).await;
        timeout(ms(1300), call(&app, site::get(wanted))).await.is_ok()
    };
    assert_eq!(tokio::join!(leave(wanted), waiter), (true, true));
}

#[tokio::test(start_paused = true)]
async fn waiters_get_the_stale_page_soon_when_the_origin_sends_a_head_and_hangs() {
    for (response_time, waited) in [(Some(secs(2)), 2), (None, 3)] {
        let (calls, (_feed, hung)) = (Calls::default(), Feed::new());
        let bodies = std::sync::Arc::new(parking_lot::Mutex::new(vec![hung, Body::from("hello")]));
        let counted = calls.clone();
        let page = get(async move || {
            counted.enter();
            ([FRESH, ("content-length", "5")], bodies.lock().pop().unwrap())
        });
        let limit = response_time.map_or_else(Timeout::builder, Timeout::after);
        let cache = HttpCache::builder().public().stale_if_error(secs(60));
        let stack = Stack::builder().cache(cache).timeout(limit).build().unwrap();
        let app = Router::new().route("/", page).layer(stack.http());
        let ask = async || Answer::read(call(&app, site::get("/")).await.unwrap()).await;
        ask().await.unwrap();
        sleep(secs(10)).await;

        let (start, leader) = (Instant::now(), call(&app, site::get("/")).await.unwrap());
        for waiter in join_all((0..9).map(|_| ask())).await {
            assert_eq!(waiter.unwrap().text, "hello");
        }
        assert_eq!((start.elapsed(), calls.count()), (secs(waited), 2));
        let leader = timeout(secs(60), Answer::read(leader)).await;
        assert_eq!(leader.is_ok_and(|read| read.is_err()), response_time.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn stale_answers_for_a_429_and_the_origin_is_left_alone_for_as_long_as_it_asks() {
    for status in [429, 503] {
        let origin = stale().await;
        origin.will_give(status, &[("retry-after", "30")], "later");
        for answer in join_all((0..5).map(|_| origin.get(&[]))).await {
            assert_eq!(answer.text, "stored");
        }
        sleep(secs(29)).await;
        assert_eq!((&*origin.get(&[]).await.text, origin.calls()), ("stored", 2));
        sleep(secs(1)).await;
        assert_eq!(origin.get(&[]).await.text, "unscripted");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_newer_answer_takes_the_stale_page_away() {
    let broken = || {
        let (feed, body) = Feed::new();
        feed.fail();
        body
    };
    let cases: [(u16, Fields<'_>, Body, bool); 8] = [
        (200, &[FRESH], trickle(2, secs(15)), true),
        (200, &[FRESH], broken(), true),
        (200, &[FRESH, ("set-cookie", "node=1")], "new".into(), true),
        (302, &[("cache-control", "no-store")], "".into(), true),
        (403, &[], "".into(), true),
        (200, &[("cache-control", "private")], "new".into(), false),
        (200, &[FRESH], "x".repeat(21).into(), false),
        (301, &[], "".into(), false),
    ];
    for (status, fields, body, stays) in cases {
        let origin = stale().await;
        let head = fields.iter().fold(Response::builder(), |head, it| head.header(it.0, it.1));
        let reload = origin.will_respond(head.status(status).body(body).unwrap()).head().await;
        let _ = Answer::read(reload).await;
        sleep(secs(5)).await;
        let answer = origin.will_give(500, &[], "down").get(&[]).await;
        assert_eq!(answer.text, if stays { "stored" } else { "down" }, "{status} {fields:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_do_not_wait_for_each_other_while_reloads_set_cookies() {
    let origin = stale().await;
    for _ in 0..4 {
        origin.will_give(200, &[FRESH, ("set-cookie", "node=1")], "own");
    }
    origin.get(&[]).await;
    let start = Instant::now();
    join_all((0..3).map(|_| origin.get(&[]))).await;
    assert_eq!((start.elapsed(), origin.calls()), (ms(10), 5));
}

#[tokio::test(start_paused = true)]
async fn bodies_that_callers_still_hold_count_against_a_budget_and_past_it_they_stream_through() {
    const MIB: usize = 1 << 20;
    let page = Bytes::from(vec![7; MIB]);
    let cache =
        HttpCache::builder().public().default_ttl(secs(60)).max_size(8 << 20).build().unwrap();
    let app = Router::new().fallback(async move || page).layer(cache.http());
    let ask = async |index: usize| call(&app, site::get(&format!("/{index}"))).await.unwrap();
    let is_copied =
        |response: &Response| response.extensions().get() != Some(&NotShared::OverBudget);

    let mut unread = join_all((0..60).map(ask)).await;
    assert_eq!(unread.iter().filter(|response| is_copied(response)).count(), 8 + 32);
    assert_eq!(unread.pop().unwrap().collect().await.unwrap().to_bytes().len(), MIB);
    drop(unread);
    assert!(is_copied(&ask(60).await));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_hangs_after_its_caller_has_left_is_soon_replaced() {
    let calls = Calls::default();
    let page = get(async move || {
        if calls.enter().number == 1 {
            std::future::pending().await
        }
    });
    let cache = HttpCache::builder().public().default_ttl(secs(60)).build().unwrap();
    let app = Router::new().route("/", page).layer(cache.http());
    let callers = (0..100).map(async |index| {
        sleep(ms(100 * index)).await;
        timeout(secs(1), call(&app, site::get("/"))).await.is_ok()
    });
    let answered = join_all(callers).await;
    assert!(answered[11..].iter().all(|answered| *answered), "{answered:?}");
}

#[tokio::test(start_paused = true)]
async fn loads_whose_callers_have_left_do_not_crowd_out_refreshes() {
    let cache = HttpCache::builder().public().default_ttl(secs(1)).stale_while_revalidate(secs(60));
    let calls = Calls::default();
    let app = site(&calls).layer(cache.max_refreshes(1).build().unwrap().http());
    call(&app, site::get("/")).await.unwrap();
    timeout(secs(1), call(&app, site::get("/?delay=60000"))).await.unwrap_err();
    call(&app, site::get("/")).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(calls.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn once_the_origin_answers_again_nobody_gets_the_stale_page_in_place_of_its_refusal() {
    let origin = stale().await;
    origin.will_give(500, &[], "down").get(&[]).await;
    sleep(secs(1)).await;
    for _ in 0..5 {
        assert_eq!(origin.will_give(403, &[], "revoked").get(&[]).await.text, "revoked");
    }
}

#[tokio::test(start_paused = true)]
async fn one_callers_long_retry_after_holds_the_others_back_for_a_minute_at_most() {
    let origin = stale().await;
    origin.will_give(429, &[("retry-after", "3600")], "later").get(&[]).await;
    sleep(secs(60)).await;
    assert_eq!(origin.get(&[]).await.text, "unscripted");
}
