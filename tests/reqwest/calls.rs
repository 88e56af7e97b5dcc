//! What reqwest's users count on, and the errors that they get.

use std::{future::pending, io};

use axum::{
    Router,
    extract::Request,
    response::Redirect,
    routing::{any, get},
};
use bytes::Bytes;
use futures_util::stream;
use http::{Extensions, HeaderMap, StatusCode};
use reqwest::Body;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use seawall::{CallContext, Error, Rejection, breaker::State, prelude::*, stack::Slot};
use seawall_testkit::{
    Calls, call, eventually,
    http::Feed,
    ms,
    redis::free_port,
    secs,
    tls::{Authority, TlsServer},
};

use crate::{Api, guarded, text};

/// Fails each call but every third, which gives the length of its body.
fn flaky(calls: &Calls) -> Router {
    let calls = calls.clone();
    let answer = async move |body: Bytes| match calls.enter().number % 3 {
        0 => Ok(body.len().to_string()),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    Router::new().fallback(answer).layer(axum::extract::DefaultBodyLimit::disable())
}

fn quick_retry() -> Stack<seawall::http::Parts, seawall::stack::Off, seawall::stack::Off, Retry> {
    Stack::client().retry(Retry::builder().attempts(3).backoff(ms(1))).build().unwrap()
}

#[tokio::test]
async fn a_body_in_memory_is_retried_at_any_size_and_a_stream_or_a_post_is_sent_once() {
    let calls = Calls::default();
    let api = Api::start(flaky(&calls)).await;
    let (web, url) = (api.client(&quick_retry()), api.url("/"));
    assert_eq!(text(web.get(&url)).await, "0");
    assert_eq!(text(web.put(&url).body(vec![0; 3 << 20])).await, (3 << 20).to_string());
    assert_eq!(calls.count(), 6);

    let stream = Body::wrap_stream(stream::iter([io::Result::Ok("part")]));
    assert_eq!(web.put(&url).body(stream).send().await.unwrap().status(), 500);
    assert_eq!(web.post(&url).body("order").send().await.unwrap().status(), 500);
    assert_eq!(calls.count(), 8);
}

#[tokio::test]
async fn bodies_stream_both_ways_and_hold_their_permit() {
    let api =
        Api::start(Router::new().fallback(async |request: Request| request.into_body())).await;
    let stack = Stack::client().bulkhead(Bulkhead::max_concurrent(1)).build().unwrap();
    let (feed, body) = Feed::new();
    let upload =
        api.client(&stack).put(api.url("/")).body(Body::wrap_stream(body.into_data_stream()));
    let mut response = upload.send().await.unwrap();
    for part in ["one", "two"] {
        feed.send(part);
        assert_eq!(response.chunk().await.unwrap().unwrap(), part);
        assert_eq!(stack.bulkhead().unwrap().in_flight(), 1);
    }
    drop(feed);
    assert_eq!(response.text().await.unwrap(), "");
    assert_eq!(stack.bulkhead().unwrap().in_flight(), 0);
}

#[tokio::test]
async fn redirects_are_followed_with_their_body_and_the_url_is_the_last() {
    let app = Router::new()
        .route("/old", any(async || Redirect::temporary("/new")))
        .route("/loop", any(async || Redirect::temporary("/loop")))
        .route("/new", any(async |body: String| body));
    let api = Api::start(app).await;
    let stack =
        Stack::client().breaker(Breaker::builder().consecutive_failures(1)).build().unwrap();
    let web = api.client(&stack);
    assert!(web.get(api.url("/loop")).send().await.unwrap_err().is_redirect());

    let response = web.put(api.url("/old")).body("kept").send().await.unwrap();
    assert_eq!(response.url().as_str(), api.url("/new"));
    assert_eq!(response.remote_addr(), Some(api.server.address));
    assert_eq!(response.content_length(), Some(4));
    assert_eq!(response.text().await.unwrap(), "kept");
}

#[tokio::test]
async fn the_servers_503_is_a_response_and_the_stacks_refusal_is_an_error() {
    let api = Api::start(Router::new().fallback(async || StatusCode::SERVICE_UNAVAILABLE)).await;
    let breaker = Breaker::builder().consecutive_failures(1).open_for(secs(60));
    let web = api.client(&Stack::builder().breaker(breaker).build().unwrap());

    let response = web.get(api.url("/items?page=2")).send().await.unwrap();
    let error = response.error_for_status().unwrap_err();
    assert_eq!(error.status(), Some(StatusCode::SERVICE_UNAVAILABLE));
    assert_eq!(error.url().unwrap().as_str(), api.url("/items?page=2"));

    let error = web.get(api.url("/items?key=secret")).send().await.unwrap_err();
    assert!(matches!(Rejection::find(&error), Some(Rejection::CircuitOpen { .. })), "{error:?}");
    assert_eq!(error.to_string(), format!("no response from {}: circuit open", api.url("")));
    let reqwest_middleware::Error::Middleware(error) = error else { panic!("{error:?}") };
    assert!(error.is::<Rejection>());
}

#[tokio::test]
async fn reqwests_own_errors_keep_their_kinds() {
    let calls = Calls::default();
    let counted = calls.clone();
    let hang = async move || {
        let _call = counted.enter();
        pending::<()>().await
    };
    let api = Api::start(Router::new().fallback(hang)).await;
    let stack = quick_retry();
    let web = api.client(&stack);

    // A write with no answer is retried only if it is known not to have been sent.
    let nobody = format!("https://127.0.0.1:{}/", free_port());
    let error = web.delete(&nobody).send().await.unwrap_err();
    assert!(error.is_connect() && Rejection::find(&error).is_none(), "{error:?}");
    assert_eq!(stack.retry().handle().extra_calls(), 2);
    let error = web.delete(api.url("/")).timeout(ms(200)).send().await.unwrap_err();
    assert!(error.is_timeout(), "{error:?}");
    assert_eq!(stack.retry().handle().extra_calls(), 2);

    assert!(web.get("ftp://127.0.0.1/").send().await.unwrap_err().is_builder());
    assert_eq!(stack.retry().handle().extra_calls(), 2);

    let hasty = api.client(&Stack::builder().timeout(ms(200)).build().unwrap());
    let error = hasty.get(api.url("/")).send().await.unwrap_err();
    assert_eq!(Rejection::find(&error), Some(&Rejection::TimedOut));
    eventually("the attempts are cancelled", async || calls.in_flight() == 0).await;
}

#[tokio::test]
async fn an_upload_that_breaks_is_not_the_servers_fault() {
    let api = Api::start(Router::new().fallback(async |_: Bytes| pending::<()>().await)).await;
    let stack =
        Stack::builder().breaker(Breaker::builder().consecutive_failures(1)).build().unwrap();
    let broken = stream::iter([Ok("part"), Err(io::Error::other("the disk is gone"))]);
    let upload = api.client(&stack).post(api.url("/")).body(Body::wrap_stream(broken));
    assert!(upload.send().await.unwrap_err().is_request());
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

#[derive(Clone, Debug, PartialEq)]
struct Tenant(&'static str);

#[derive(Clone, Debug, PartialEq)]
struct Signed(&'static str, u32);

struct Sign;

#[async_trait::async_trait]
impl Middleware for Sign {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let Tenant(name) = *extensions.get().ok_or_else(|| anyhow::anyhow!("no tenant"))?;
        extensions.insert(Signed(name, CallContext::current().attempt()));
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn extensions_reach_the_stack_and_each_attempt_and_come_back() {
    let api = Api::start(flaky(&Calls::default())).await;
    let tenant = |head: &seawall::http::Parts| head.extensions.get().map(|Tenant(name)| *name);
    let stack = Stack::builder()
        .client_limit(RateLimit::per_hour(1).by_key(tenant))
        .retry(Retry::builder().attempts(3).backoff(ms(1)));
    let web = ClientBuilder::from_client(api.client(&stack.build().unwrap())).with(Sign).build();
    let ask = || web.get(api.url("/"));

    let mut extensions = Extensions::new();
    extensions.insert(Tenant("acme"));
    let response = web.execute_with_extensions(ask().build().unwrap(), &mut extensions).await;
    assert_eq!(response.unwrap().status(), 200);
    assert_eq!((extensions.get(), extensions.len()), (Some(&Signed("acme", 3)), 2));

    let error = ask().with_extension(Tenant("acme")).send().await.unwrap_err();
    assert!(matches!(Rejection::find(&error), Some(Rejection::RateLimited { .. })));
    assert_eq!(text(ask().with_extension(Tenant("other"))).await, "0");
    assert_eq!(ask().send().await.unwrap_err().to_string(), "no tenant");
}

#[tokio::test]
async fn a_hedge_overtakes_an_attempt_that_hangs() {
    let calls = Calls::default();
    let counted = calls.clone();
    let answer = async move || {
        let call = counted.enter();
        if call.number == 1 {
            pending::<()>().await;
        }
        "second"
    };
    let api = Api::start(Router::new().fallback(answer)).await;
    let web = api.client(&Stack::builder().hedge(Hedge::after(ms(50))).build().unwrap());
    assert_eq!(text(web.get(api.url("/"))).await, "second");
    eventually("the loser is cancelled", async || calls.in_flight() == 0).await;
}

#[tokio::test]
async fn the_context_header_is_sent_unless_it_is_turned_off() {
    let has_context =
        async |headers: HeaderMap| headers.contains_key("seawall-context").to_string();
    let api = Api::start(Router::new().route("/", get(has_context))).await;
    let quiet = Stack::client().without(Slot::SendContext).build().unwrap();
    assert_eq!(text(api.client(&Stack::client().build().unwrap()).get(api.url("/"))).await, "true");
    assert_eq!(text(guarded(api.builder().http1_only(), &quiet).get(api.url("/"))).await, "false");
}

#[tokio::test]
async fn a_public_host_gets_it_only_if_the_stack_says_so() {
    let has_context =
        async |headers: HeaderMap| headers.contains_key("seawall-context").to_string();
    let authority = Authority::named("test authority");
    let server = TlsServer::start(
        Router::new().route("/", get(has_context)),
        authority.issue("api.example").server(None),
    )
    .await;
    let api = Api { authority, server };
    for (stack, expected) in [(Stack::client(), "false"), (Stack::client().send_context(), "true")]
    {
        let client = api.builder().resolve("api.example", ([127, 0, 0, 1], 0).into());
        let url = api.url("/").replace("127.0.0.1", "api.example");
        assert_eq!(text(guarded(client, &stack.build().unwrap()).get(url)).await, expected);
    }
}

#[tokio::test]
async fn it_is_a_tower_layer_round_a_bare_client_too() {
    let api = Api::start(flaky(&Calls::default())).await;
    let (client, stack) = (api.builder().build().unwrap(), quick_retry());
    let web = stack.reqwest().layer(client.clone());
    let get = |url: String| client.get(url).build().unwrap();

    let response = call(&web, get(api.url("/items"))).await.unwrap();
    assert_eq!((response.status(), response.url().path()), (StatusCode::OK, "/items"));
    let error = web.execute(get(format!("https://127.0.0.1:{}/", free_port()))).await.unwrap_err();
    assert!(matches!(error, Error::Inner(error) if error.is_connect()));
    stack.breaker().unwrap().force_open();
    let error = web.execute(get(api.url("/items"))).await.unwrap_err();
    assert!(matches!(error, Error::Rejected(Rejection::CircuitOpen { .. })));
}
