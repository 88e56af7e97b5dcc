//! One client and many hosts, of which some are in trouble.

use std::future::pending;

use axum::Router;
use http::StatusCode;
use seawall::{Rejection, breaker::State, config::StackConfig, prelude::*, stack::ReqwestExt};
use seawall_testkit::{Calls, Running, eventually, ms, redis::free_port};

use crate::{Api, text};

/// Fails every other call.
fn flaky() -> Router {
    let calls = Calls::default();
    Router::new().fallback(async move || match calls.enter().number % 2 {
        0 => Ok("ok"),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    })
}

/// Paths that are not taken for one route.
fn paths() -> impl Iterator<Item = String> {
    (1..=40).map(|length| format!("/{}", "x".repeat(length)))
}

async fn assert_isolates(stack: &impl ReqwestExt, breaker: seawall::breaker::BreakerHandle) {
    let api = Api::start(flaky()).await;
    let (web, dead) = (api.client(stack), format!("127.0.0.1:{}", free_port()));
    let mut refused = 0;
    for path in paths() {
        let error = web.get(format!("https://{dead}{path}")).send().await.unwrap_err();
        refused +=
            u32::from(matches!(Rejection::find(&error), Some(Rejection::CircuitOpen { .. })));
    }
    assert!(refused > 0);
    // The dead host has spent its whole reserve, and this one needs a retry.
    assert_eq!(text(web.get(api.url("/new"))).await, "ok");
    assert_ne!(breaker.key(&dead).state(), State::Closed);
    assert_eq!(breaker.key(api.server.address.to_string()).state(), State::Closed);
}

#[tokio::test]
async fn a_dead_host_shuts_out_no_other_and_spends_none_of_its_retries() {
    let client = || Stack::client().retry(Retry::builder().backoff(ms(1)).reserve(1).budget(0.001));
    let stack = client().build().unwrap();
    assert_isolates(&stack, stack.breaker().unwrap()).await;
    let routes = Routes::new(client()).exempt("/health").build().unwrap();
    assert_isolates(&routes, routes.breaker().unwrap()).await;

    let text = "breaker = {}\nretry = { backoff = '1ms', reserve = 1, budget = 0.001 }";
    let live = toml::from_str::<StackConfig>(text).unwrap().build("web").await.unwrap();
    assert_isolates(&live.http(), live.stack().breaker().unwrap()).await;
}

#[tokio::test]
async fn each_host_has_its_own_automatic_limit_and_a_number_is_for_all() {
    let api = Api::start(Router::new().fallback(async || "ok")).await;
    let slow = api.neighbour(Router::new().fallback(pending::<()>)).await;
    let stack = Stack::client().build().unwrap();
    let _hung = Running::spawn(api.client(&stack).get(slow.url("/")).send());
    let in_flight = |host: String| stack.bulkhead().unwrap().key(host).in_flight();
    eventually("it hangs", async || in_flight(slow.address.to_string()) == 1).await;
    assert_eq!(in_flight(api.server.address.to_string()), 0);

    let stack = Stack::client().bulkhead(Bulkhead::max_concurrent(1)).build().unwrap();
    let _hung = Running::spawn(api.client(&stack).get(slow.url("/")).send());
    eventually("it hangs", async || stack.bulkhead().unwrap().in_flight() == 1).await;
    let error = api.client(&stack).get(api.url("/")).send().await.unwrap_err();
    assert_eq!(Rejection::find(&error), Some(&Rejection::Overloaded));
}

#[tokio::test]
async fn the_throttle_obeys_only_the_host_that_asked() {
    let api = Api::start(Router::new().fallback(async || "ok")).await;
    let refuse = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]);
    let busy = api.neighbour(Router::new().fallback(refuse)).await;
    let web = api.client(&Stack::client().build().unwrap());
    assert_eq!(web.get(busy.url("/")).send().await.unwrap().status(), 429);
    let error = web.get(busy.url("/")).send().await.unwrap_err();
    assert!(matches!(Rejection::find(&error), Some(Rejection::RateLimited { .. })), "{error:?}");
    assert_eq!(text(web.get(api.url("/"))).await, "ok");
}
