//! A stack for each route, under one layer.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{Redirect, Response},
    routing::{get, post},
};
use seawall::{
    key::ClientAddress,
    prelude::*,
    stack::{HttpStack, Slot},
};
use seawall_testkit::{
    Calls, call,
    http::{Answer, Server},
    ms, secs,
};
use tokio::time::sleep;
use tower::{service_fn, util::MapRequestLayer};

/// Each call takes a second, and answers with its number.
fn app(stack: &HttpStack) -> Router {
    let calls = Calls::default();
    let page = async move || {
        let number = calls.enter().number;
        sleep(secs(1)).await;
        number.to_string()
    };
    Router::new().fallback(page).layer(stack.http())
}

async fn ask(app: &Router, line: &str) -> Answer {
    let (method, path) = line.split_once(' ').unwrap_or(("GET", line));
    let request = Request::builder().method(method).uri(path).body(Body::empty());
    Answer::read(call(app, request.unwrap()).await.unwrap()).await.unwrap()
}

async fn statuses<const N: usize>(app: &Router, lines: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, line) in statuses.iter_mut().zip(lines) {
        *status = ask(app, line).await.status.as_u16();
    }
    statuses
}

fn impatient() -> Routes {
    Routes::new(Stack::builder().timeout(ms(500)))
}

#[tokio::test(start_paused = true)]
async fn a_route_overrides_a_default_turns_it_off_or_is_exempt() {
    let routes = impatient()
        .route("GET /export/{id}", |stack| stack.timeout(secs(60)))
        .route("/shop.Events/*", |stack| stack.without(Slot::Timeout))
        .route("/limited", |stack| stack.client_limit(RateLimit::per_hour(1)))
        .exempt("/health");
    let app = app(&routes.build().unwrap());
    let lines = [
        "/",
        "/export/1",
        "HEAD /export/1",
        "POST /export/1",
        "POST /shop.Events/Watch",
        "/health",
    ];
    assert_eq!(statuses(&app, lines).await, [504, 200, 200, 504, 200, 200]);
    assert_eq!(statuses(&app, ["/limited", "/limited"]).await, [504, 429]);
}

#[tokio::test(start_paused = true)]
async fn the_defaults_have_one_state_and_routes_can_share_another() {
    let shared = RateLimit::per_hour(1).build().unwrap();
    let routes = Routes::new(Stack::builder().client_limit(RateLimit::per_hour(2)))
        .route("/a", |stack| stack.timeout(secs(9)))
        .route("/b", |stack| stack.client_limit(shared.clone()))
        .route("/c", |stack| stack.client_limit(shared.clone()));
    let stack = routes.build().unwrap();
    assert_eq!(
        statuses(&app(&stack), ["/", "/a", "/a", "/b", "/c"]).await,
        [200, 200, 429, 200, 429]
    );
    assert_eq!(stack.route("/b").unwrap().client_limit().unwrap().refused(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_path_wins_and_then_the_one_that_names_the_method() {
    let routes = impatient().exempt("GET /{*rest}").route("/a/b", |stack| stack).exempt("PUT /a/b");
    let lines = ["/a", "/a/b", "PUT /a/b", "PUT /a"];
    assert_eq!(statuses(&app(&routes.build().unwrap()), lines).await, [200, 504, 200, 504]);
}

#[tokio::test(start_paused = true)]
async fn no_spelling_gets_round_a_limit_or_into_an_exemption() {
    let routes = impatient()
        .route("/export/{id}", |stack| stack.client_limit(RateLimit::per_hour(1)))
        .exempt("/static/{*rest}");
    let app = app(&routes.build().unwrap());
    ask(&app, "/export/1").await;
    for path in [
        "/%65xport/1",
        "/EXPORT/1",
        "/export//1",
        "/export/1/",
        "/export%2F1",
        "/export;a=b/1",
        "/export/1?a",
        "/export/a%2Fb",
        "/export;a%2Fb/1",
        "/./export/1",
    ] {
        assert_eq!(ask(&app, path).await.status, 429, "{path}");
    }
    for path in [
        "/static/../export/1",
        "/static/%2e%2e/admin",
        "/a/../export/1",
        "/static/..%2Fadmin",
        "/static/..;/admin",
        "/a%2Fb/../export/1",
        "/static/a%2Fb/../../a",
        "/export/1//..",
    ] {
        assert_eq!(ask(&app, path).await.status, 400, "{path}");
    }
    assert_eq!(
        statuses(&app, ["/static/A%20b.css", "/STATIC/a", "/a/../b"]).await,
        [200, 504, 400]
    );
}

#[tokio::test(start_paused = true)]
async fn a_path_that_could_be_either_of_two_routes_meets_both_limits_and_is_not_cached() {
    let cache = HttpCache::builder().public().default_ttl(secs(60));
    let routes = Routes::new(Stack::builder().client_limit(RateLimit::per_hour(2)))
        .route("/users/{id}/avatar", |stack| stack.client_limit(RateLimit::per_second(1000)))
        .route("/public/*", |stack| stack.without(Slot::ClientLimit).cache(cache));
    let app = app(&routes.build().unwrap());
    assert_ne!(ask(&app, "/PUBLIC/a").await.text, ask(&app, "/PUBLIC/a").await.text);
    let lines = ["/users/1%2Favatar", "/PUBLIC/a", "/users/1/avatar", "/public/a"];
    assert_eq!(statuses(&app, lines).await, [429, 429, 200, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_head_takes_the_route_of_a_get_before_one_for_any_method() {
    let routes = impatient().route("GET /a", |stack| stack).exempt("HEAD /b").exempt("/*");
    assert_eq!(statuses(&app(&routes.build().unwrap()), ["HEAD /a", "HEAD /c"]).await, [504, 200]);
}

#[tokio::test(start_paused = true)]
async fn all_the_paths_of_a_route_are_one_key() {
    let limit = RateLimit::per_hour(1).by_route();
    let stack = Routes::new(Stack::builder().client_limit(limit)).route("/a/{id}", |stack| stack);
    let page = service_fn(async |_: Request| Ok::<_, Infallible>(Response::new(Body::empty())));
    let service = stack.build().unwrap().layer(page);
    for (path, status) in [("/a/1", 200), ("/a/2", 429), ("/A/3", 429), ("/b", 200)] {
        let request = Request::get(path).body(Body::empty()).unwrap();
        assert_eq!(call(&service, request).await.unwrap().status(), status, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_its_location_in_the_cache_of_that_route() {
    let cache = HttpCache::builder().public().default_ttl(secs(60));
    let stack = Routes::new(Stack::builder()).route("GET /items/{id}", |stack| stack.cache(cache));
    let calls = Calls::default();
    let shop = Router::new()
        .route("/items/{id}", get(async move || calls.enter().number.to_string()))
        .route("/comments", post(async || Redirect::to("/shop/items/1")));
    let (app, mut texts) =
        (Router::new().nest("/shop", shop.layer(stack.build().unwrap())), Vec::new());
    for line in ["/shop/items/1", "/shop/items/1", "POST /shop/comments", "/shop/items/1"] {
        texts.push(ask(&app, line).await.text);
    }
    assert_eq!(texts, ["1", "1", "", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_the_cache_of_the_route_that_reads_take() {
    let cache = HttpCache::builder().public().default_ttl(secs(60));
    let routes = Routes::new(Stack::builder()).route("GET /items/{id}", |stack| stack.cache(cache));
    let (stack, mut texts) = (routes.build().unwrap(), Vec::new());
    let app = app(&stack);
    for line in ["/items/1", "/items/1", "PUT /items/1", "/items/1", "/other", "/other"] {
        texts.push(ask(&app, line).await.text);
    }
    assert_eq!(texts, ["1", "1", "2", "3", "4", "5"]);
    assert_eq!(stack.caches()[0].stats().hits, 1);
}

#[test]
fn a_pattern_that_is_wrong_or_cannot_be_told_from_another_is_refused() {
    for (pattern, problem) in [
        ("items", "starts with `/`"),
        ("/items/:id", "{name}"),
        ("/items*", "{*rest}"),
        ("/a?b=c", "no query"),
        ("GTE /a", "unknown method"),
        ("GET POST /a", "optional method"),
        ("/Items/{name}/", "cannot be told from"),
        ("/a/{", "not a valid path"),
    ] {
        let error =
            impatient().exempt("/items/{id}").exempt(pattern).build().unwrap_err().to_string();
        assert!(error.contains(pattern) && error.contains(problem), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_clients_behind_one_set_of_routes_share_nothing() {
    let cache = HttpCache::builder().public().default_ttl(secs(60));
    let stack = HttpStack::from(Stack::builder().cache(cache).build().unwrap());
    let client = |text: &'static str| {
        stack.http().layer(service_fn(move |_: Request| async move {
            Ok::<_, Infallible>(Response::new(Body::from(text)))
        }))
    };
    let clients = [("us", client("us")), ("eu", client("eu"))];
    for (text, client) in clients.iter().chain(&clients) {
        let response = call(client, <Request>::default()).await.unwrap();
        assert_eq!(Answer::read(response).await.unwrap().text, *text);
    }
    assert_eq!(stack.caches()[0].stats().hits, 2);
}

#[tokio::test]
async fn the_trusted_proxies_are_named_once_for_a_stack() {
    let stack =
        Stack::builder().origin_limit(RateLimit::per_hour(1).by_client_ip()).build().unwrap();
    let layer = stack.http().client_address(ClientAddress::new().trusted_proxies(["127.0.0.1"]));
    let server = Server::start(Router::new().fallback(async || "ok").layer(layer.unwrap())).await;
    for (client, status) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.1", 429)] {
        assert_eq!(server.get("/").header("x-forwarded-for", client).await.status, status);
    }
    stack.http().client_address(ClientAddress::new().deny(["192.0.2.1"])).unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_tower_layer_goes_round_each_attempt() {
    let (attempts, stack) =
        (Calls::default(), Stack::builder().retry(Retry::builder()).timeout(ms(500)));
    let counted = attempts.clone();
    let count = MapRequestLayer::new(move |request: Request| {
        counted.enter();
        request
    });
    let app = Router::new().fallback(async || sleep(secs(1)).await);
    let app = app.layer(stack.build().unwrap().http().around_attempts(count));
    assert_eq!((ask(&app, "/").await.status.as_u16(), attempts.count()), (504, 3));
}
