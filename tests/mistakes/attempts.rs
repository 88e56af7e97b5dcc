//! None of these compiles. Each is marked with words that its first error must have.

use std::{io, time::Duration};

use axum::{Router, body::Body, routing::get};
use http::{Request, Response, request::Parts};
use seawall::prelude::*;
use tower::{BoxError, ServiceExt, service_fn, util::BoxService};

const SECOND: Duration = Duration::from_secs(1);

struct Unique;

async fn foreign(_id: u32) -> io::Result<String> {
    Ok(String::new())
}

async fn boxed<Req>(_request: Req) -> Result<String, BoxError> {
    Ok(String::new())
}

async fn page(_request: Request<Body>) -> Result<Response<Body>, std::convert::Infallible> {
    Ok(Response::default())
}

/// Says: seawall::Error::layer()
async fn a_foreign_error_under_a_stack() {
    let stack = Stack::builder().timeout(SECOND).build().unwrap();
    stack.layer(service_fn(foreign)).oneshot(7).await;
}

/// Says: seawall::Error::layer()
async fn a_foreign_error_under_one_layer() {
    Breaker::builder().build().unwrap().layer(service_fn(foreign)).oneshot(7).await;
}

/// Says: call `.http()`
async fn an_http_service_without_http() {
    let limit = RateLimit::per_second(1).build().unwrap();
    limit.layer(service_fn(page)).oneshot(Request::default()).await;
}

/// Says: call `.http()`
fn a_router_without_http() {
    let stack =
        Stack::builder().client_limit(RateLimit::per_second(1).by_client_ip()).build().unwrap();
    let _: Router = Router::new().route("/", get(async || "ok")).layer(stack);
}

/// Says: tower::buffer::Buffer
async fn a_service_that_is_not_clone() {
    let bulkhead = Bulkhead::max_concurrent(1).build().unwrap();
    bulkhead.layer(BoxService::new(service_fn(boxed))).oneshot(7).await;
}

/// Says: in an `Arc`
async fn a_request_that_is_not_clone() {
    let retry = Retry::builder().safe_if(|_: &Unique| true).build().unwrap();
    retry.layer(service_fn(boxed)).oneshot(Unique).await;
}

/// Says: .safe_if(
async fn a_retry_without_safe_if() {
    let stack = Stack::builder().retry(Retry::builder()).build().unwrap();
    stack.layer(service_fn(boxed)).oneshot(7).await;
}

/// Says: .safe_if(
async fn a_hedge_without_safe_if() {
    Hedge::after(SECOND).build().unwrap().layer(service_fn(boxed)).oneshot(7).await;
}

/// Says: the service's own request
async fn a_key_of_another_type_than_the_request() {
    let limit = RateLimit::per_second(1).by_key(|name: &String| name.len()).build().unwrap();
    limit.layer(service_fn(boxed::<u32>)).oneshot(7).await;
}

/// Says: the service's own response type
async fn a_fallback_of_another_type_than_the_response() {
    Fallback::value(0).build().unwrap().layer(service_fn(boxed)).oneshot(7).await;
}

/// Says: .by_key(
fn a_typed_cache_without_a_key() {
    Stack::<u32>::builder().cache(Cache::<u32, String>::builder().build().unwrap());
}

/// Says: run_with(
async fn a_closure_under_a_keyed_policy() {
    let limit =
        RateLimit::per_second(1).by_key(|head: &Parts| head.method.clone()).build().unwrap();
    limit.run(async || foreign(7).await).await;
}
