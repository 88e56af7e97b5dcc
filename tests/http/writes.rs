//! What a write that did not plainly succeed does to the cached page.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, extract::Path, routing::get};
use http::{Method, StatusCode};
use seawall::{breaker::BreakerHandle, http::Parts, prelude::*};
use seawall_testkit::{call, http::Answer, ms, secs};
use tokio::time::{sleep, timeout};

use crate::scripted::{FRESH, Scripted};

use crate::site::{self, STATUS};

/// A page whose text is the number of writes. A write commits after the time in its path, and a
/// second later answers with the status in its [`STATUS`].
struct Shop {
    app: Router,
    breaker: BreakerHandle,
}

impl Shop {
    async fn open(response_time: Duration) -> Self {
        let status =
            |headers: &http::HeaderMap| StatusCode::from_bytes(headers[STATUS].as_bytes()).unwrap();
        let version = Arc::new(AtomicU32::new(0));
        let written = version.clone();
        let page = get(async move |headers| (status(&headers), version.load(Relaxed).to_string()));
        let page = page.put(async move |Path(delay): Path<u64>, headers| {
            tokio::spawn(async move {
                sleep(secs(delay)).await;
                written.fetch_add(1, Relaxed);
            });
            sleep(secs(1)).await;
            status(&headers)
        });
        let cache = HttpCache::builder().public().default_ttl(secs(600)).stale_if_error(secs(600));
        let (cache, retry) = (
            cache.ignore_query(["safe"]),
            Retry::builder().safe_if(|head: &Parts| head.uri.query().is_some()),
        );
        let stack = Stack::builder().cache(cache).retry(retry).timeout(response_time);
        let stack = stack.breaker(Breaker::builder().consecutive_failures(2)).build().unwrap();
        let app = Router::new().route("/{delay}", page).layer(stack.http());
        Self { app, breaker: stack.breaker().unwrap() }
    }

    async fn ask(&self, method: Method, path: &str, status: u16) -> Answer {
        let mut request = site::get(path);
        *request.method_mut() = method;
        request.headers_mut().insert(STATUS, status.into());
        Answer::read(call(&self.app, request).await.unwrap()).await.unwrap()
    }

    /// The page's text, and whether it is marked stale.
    async fn read(&self, path: &str, status: u16) -> (String, bool) {
        self.breaker.reset();
        let answer = self.ask(Method::GET, path, status).await;
        let is_stale = answer.header("cache-status").ends_with("detail=stale");
        (answer.text, is_stale)
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_committed_expires_the_page_which_still_answers_for_a_failure() {
    for (response_time, patience, status, seen) in [
        (ms(500), secs(9), 200, Some(504)),
        (secs(9), ms(500), 200, None),
        (secs(9), secs(9), 408, Some(408)),
        (secs(9), secs(9), 502, Some(502)),
        (secs(9), secs(9), 524, Some(524)),
    ] {
        let shop = Shop::open(response_time).await;
        shop.read("/0", 200).await;
        let answer = timeout(patience, shop.ask(Method::PUT, "/0", status)).await;
        assert_eq!(answer.ok().map(|answer| answer.status.as_u16()), seen);
        assert_eq!(shop.read("/0", 500).await, ("0".into(), true), "{seen:?}");
        sleep(secs(1)).await;
        assert_eq!(shop.read("/0", 200).await, ("1".into(), false), "{seen:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_retry_is_refused_still_expires_the_page() {
    let shop = Shop::open(ms(500)).await;
    shop.read("/0", 200).await;
    let opening_in_the_pause = async {
        sleep(ms(510)).await;
        shop.breaker.force_open();
    };
    let (answer, ()) = tokio::join!(shop.ask(Method::PUT, "/0?safe", 200), opening_in_the_pause);
    assert_eq!(answer.status, 503);
    assert_eq!(shop.read("/0", 200).await, ("1".into(), false));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_lands_after_it_has_timed_out_is_seen_too() {
    let shop = Shop::open(ms(500)).await;
    shop.ask(Method::PUT, "/20", 200).await;
    assert_eq!(shop.read("/20", 200).await.0, "0");
    sleep(secs(31)).await;
    assert_eq!(shop.read("/20", 200).await.0, "1");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_commits_and_then_fails_is_seen_within_seconds() {
    let shop = Shop::open(secs(9)).await;
    shop.read("/0", 200).await;
    assert_eq!(shop.ask(Method::PUT, "/0", 500).await.status, 500);
    sleep(secs(6)).await;
    assert_eq!(shop.read("/0", 500).await, ("0".into(), true));
    sleep(secs(1)).await;
    assert_ne!(shop.read("/0", 200).await.0, "0");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_never_sent_or_was_turned_down_leaves_the_page_fresh() {
    let shop = Shop::open(secs(9)).await;
    shop.read("/0", 200).await;
    assert_eq!(shop.ask(Method::PUT, "/0", 403).await.status, 403);
    shop.breaker.force_open();
    assert_eq!(shop.ask(Method::PUT, "/0", 200).await.status, 503);
    sleep(secs(60)).await;
    assert_eq!(shop.read("/0", 200).await, ("0".into(), false));
}

#[tokio::test(start_paused = true)]
async fn a_proxys_503_for_a_write_expires_the_page() {
    let origin = Scripted::new();
    origin.will_give(200, &[FRESH], "old").get(&[]).await;
    origin.will_give(503, &[], "upstream reset").ask(Method::PUT, "/", &[]).await;
    assert_eq!(origin.get(&[]).await.text, "unscripted");
}
