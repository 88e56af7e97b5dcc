//! The HTTP cache against breakdown, penetration and avalanche.

use axum::Router;
use http::Response;
use seawall::{http::Parts, prelude::*};
use seawall_testkit::{Calls, call, http::Answer, ms, secs};
use tokio::time::sleep;

use crate::site::{STATUS, get, serve, site};

async fn ask(app: &Router, path: &str, status: u16) -> Answer {
    let mut request = get(path);
    request.headers_mut().insert(STATUS, status.into());
    Answer::read(call(app, request).await.unwrap()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn stale_answers_for_a_failure_for_as_long_as_the_user_or_the_response_allows() {
    for (query, window) in [
        ("", 60),
        ("cache-control=max-age=10,stale-if-error=600", 600),
        ("cache-control=max-age=10,stale-if-error=5", 5),
        ("cache-control=max-age=10,must-revalidate", 0),
        ("cache-control=max-age=10,proxy-revalidate", 0),
        ("cache-control=s-maxage=10", 0),
        ("status=404", 0),
    ] {
        let cache = HttpCache::builder()
            .audience(Audience::Headers)
            .default_ttl(secs(10))
            .stale_if_error(secs(60))
            .jitter(0.0)
            .build()
            .unwrap();
        let (app, path) = (site(&Calls::default()).layer(cache.http()), format!("/?{query}"));
        call(&app, get(&path)).await.unwrap();
        sleep(secs(10 + window) - ms(1)).await;
        if window > 0 {
            let stale = ask(&app, &path, 503).await;
            assert_eq!(
                (&*stale.text, stale.header("cache-status")),
                ("1", "seawall; hit; detail=stale"),
                "{query}"
            );
        }
        sleep(ms(1)).await;
        assert_eq!(ask(&app, &path, 503).await.status, 503, "{query}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_is_gone_or_has_turned_private_is_not_served_stale_afterwards() {
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(10))
        .stale_if_error(secs(600))
        .negative_ttl(ms(0));
    let app = site(&Calls::default()).layer(cache.build().unwrap().http());
    ask(&app, "/", 200).await;
    sleep(secs(10)).await;
    assert_eq!([ask(&app, "/", 404).await.status, ask(&app, "/", 503).await.status], [404, 503]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_goes_through_the_guards_and_stale_answers_for_an_open_circuit() {
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(10))
        .stale_while_revalidate(secs(10))
        .stale_if_error(secs(600));
    let stack = Stack::builder()
        .cache(cache)
        .breaker(Breaker::builder())
        .bulkhead(Bulkhead::max_concurrent(1))
        .build()
        .unwrap();
    let (app, path) = (site(&Calls::default()).layer(stack.http()), "/?delay=100");
    ask(&app, path, 200).await;
    sleep(secs(10)).await;
    assert_eq!(ask(&app, path, 200).await.text, "1");
    sleep(ms(50)).await;
    assert_eq!(stack.bulkhead().unwrap().in_flight(), 1);
    sleep(secs(100)).await;

    stack.breaker().unwrap().force_open();
    assert_eq!(
        (&*ask(&app, path, 200).await.text, stack.bulkhead().unwrap().in_flight()),
        ("2", 0)
    );
}

#[tokio::test(start_paused = true)]
async fn not_found_and_gone_are_remembered_briefly() {
    for status in [404, 410] {
        let app = site(&Calls::default()).layer(
            HttpCache::builder()
                .audience(Audience::Headers)
                .default_ttl(secs(600))
                .build()
                .unwrap()
                .http(),
        );
        ask(&app, "/", status).await;
        sleep(secs(4)).await;
        assert_eq!(ask(&app, "/", 200).await.status, status);
        sleep(secs(1)).await;
        assert_eq!(ask(&app, "/", 200).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_url_is_loaded_before_anyone_asks_and_can_be_written_through() {
    let (cache, calls) =
        (HttpCache::builder().audience(Audience::Headers).build().unwrap(), Calls::default());
    let app = site(&calls).layer(cache.http());
    cache.keep_warm(site(&calls), secs(10), || get("/hot")).unwrap().loaded().await;
    sleep(secs(25)).await;
    assert_eq!((&*ask(&app, "/hot", 500).await.text, calls.count()), ("3", 3));

    let written = Response::builder()
        .header("cache-control", "max-age=5")
        .body(String::from("written"))
        .unwrap();
    cache.set(get("/hot"), written).await.unwrap();
    assert_eq!(ask(&app, "/hot", 500).await.text, "written");
}

#[tokio::test]
async fn a_key_filter_refuses_reads_of_absent_keys_and_lets_writes_create_them() {
    let filter = KeyFilter::with_capacity(100).build().unwrap();
    filter.rebuild().await.unwrap().finish().await.unwrap();
    filter.insert(7).await.unwrap();
    let (server, calls) = serve(
        filter.by_optional_key(|head: &Parts| head.uri.path()[1..].parse::<u32>().ok()).http(),
    )
    .await;
    for (ask, status) in [
        (server.get("/007"), 200),
        (server.get("/8"), 404),
        (server.post("/8"), 200),
        (server.get("/"), 200),
    ] {
        assert_eq!(ask.await.status, status);
    }
    assert_eq!(calls.count(), 3);
}
