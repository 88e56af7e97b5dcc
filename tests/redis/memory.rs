//! What Redis holds, and what it gives up when it is full.

use axum::{Router, body::Body};
use http::Request;
use seawall::prelude::*;
use seawall_testkit::{Job, Origin, call, ms, redis::RedisServer, secs};
use tokio::time::sleep;

use crate::limit::{admitted, shared};

async fn bytes(server: &RedisServer, pattern: &str) -> usize {
    let [key] = server.keys(pattern).await.try_into().unwrap();
    server.text(&format!("MEMORY USAGE {key} SAMPLES 0")).await.parse().unwrap()
}

#[tokio::test]
async fn under_the_advised_policy_cache_traffic_does_not_evict_a_daily_limit() {
    let server = RedisServer::with_config("maxmemory 4mb\nmaxmemory-policy volatile-ttl").await;
    let daily = || shared(&server, RateLimit::per(5, secs(86_400)));
    assert_eq!(admitted(&daily().await, 5).await, 5);

    let pages = Cache::<u32, String>::builder().name("pages").default_ttl(secs(3600));
    let pages = pages.shared(server.connect().await).build().unwrap();
    for key in 0..1500 {
        pages.set(key, "x".repeat(10_000)).await.unwrap();
    }
    assert!(server.keys("*").await.len() < 500, "nothing was evicted");
    assert_eq!(admitted(&daily().await, 5).await, 0);
}

#[tokio::test]
async fn a_window_holds_one_entry_for_a_call_whatever_its_cost() {
    let server = RedisServer::start().await;
    let passes = async |cost| {
        let limit = RateLimit::per_hour(3_000_002).sliding_window().cost_by(|job: &Job| job.key);
        let limit = limit.name("api").shared(server.connect().await).build().unwrap();
        call(&limit.layer(Origin::new()), Job::OK.key(cost)).await.is_ok()
    };
    for (cost, expected) in
        [(1_000_000, true), (1, true), (2_000_000, true), (2, false), (1, true), (1, false)]
    {
        assert_eq!(passes(cost).await, expected, "at a cost of {cost}");
    }
    assert!(bytes(&server, "*").await < 1000);
}

#[tokio::test]
async fn expired_variants_are_dropped_while_their_url_lives_on() {
    let server = RedisServer::start().await;
    let cache = HttpCache::builder()
        .public()
        .name("pages")
        .stale_if_error(secs(0))
        .stale_while_revalidate(secs(0));
    let cache = cache.shared(server.connect().await).build().unwrap();
    let page = async |request: Request<Body>| {
        let life = if request.headers()["x-theme"] == "0" { "max-age=3600" } else { "max-age=1" };
        ([("cache-control", life), ("vary", "x-theme")], "x".repeat(10_000))
    };
    let app = Router::new().fallback(page).layer(cache.http());
    let ask = async |theme: u32| {
        let request = Request::get("/").header("host", "shop").header("x-theme", theme);
        call(&app, request.body(Body::empty()).unwrap()).await.unwrap()
    };
    for theme in 0..50 {
        ask(theme).await;
    }
    assert!(bytes(&server, "*{*").await > 100_000);
    sleep(ms(2200)).await;
    ask(50).await;
    assert!(bytes(&server, "*{*").await < 50_000);
}
