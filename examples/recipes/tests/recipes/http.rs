use std::sync::{Arc, Mutex};

use axum::{Router, http::StatusCode, routing::get};
use recipes::{axum_api, reqwest_client};
use seawall_testkit::{
    Calls, Running,
    http::{Server, listen},
};

fn client() -> reqwest::Client {
    #[expect(
        deprecated,
        reason = "the workspace builds reqwest with no provider, and rustls with ring"
    )]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// Serves an item that a PUT replaces, and a page that counts its calls.
async fn start_api() -> (String, Running) {
    let (name, calls) = (Arc::new(Mutex::new(String::from("old"))), Calls::default());
    let written = name.clone();
    let item = get(async move || name.lock().unwrap().clone())
        .put(async move |new: String| *written.lock().unwrap() = new);
    let count = get(async move || calls.enter().number.to_string());
    let api = Router::new().route("/items/{id}", item).route("/count", count);

    let (listener, address) = listen().await;
    (format!("http://{address}"), Running::spawn(axum_api::serve(listener, api)))
}

#[tokio::test]
async fn the_api_caches_items_until_they_are_written_and_caches_nothing_else() {
    let ((url, _server), client) = (start_api().await, client());
    let read = async |path: &str| {
        let response = client.get(format!("{url}{path}")).send().await.unwrap();
        let is_hit = response.headers().get("cache-status").is_some_and(|it| it == "seawall; hit");
        (response.text().await.unwrap(), is_hit)
    };

    assert_eq!(read("/items/7").await, ("old".into(), false));
    assert_eq!(read("/items/7").await, ("old".into(), true));
    client.put(format!("{url}/items/7")).body("new").send().await.unwrap();
    assert_eq!(read("/items/7").await, ("new".into(), false));

    assert_eq!(read("/count").await, ("1".into(), false));
    assert_eq!(read("/count").await, ("2".into(), false));
}

#[tokio::test]
async fn the_api_limits_a_caller_but_not_the_health_check() {
    let ((url, _server), client) = (start_api().await, client());
    let mut responses = Vec::new();
    for path in ["/count"; 100].into_iter().chain(["/health"; 30]) {
        responses.push(client.get(format!("{url}{path}")).send().await.unwrap());
    }

    let refused = responses.iter().position(|it| it.status() == 429).expect("one is refused");
    assert!(refused >= 20, "the burst was cut short at {refused}");
    assert_eq!(responses[refused].headers()["retry-after"], "1");
    assert!(responses[100..].iter().all(|it| it.status() == 200));
}

#[tokio::test]
async fn reqwest_retries_a_read() {
    let calls = Calls::default();
    let flaky = get(async move || match calls.enter().number {
        1 => Err(StatusCode::INTERNAL_SERVER_ERROR),
        _ => Ok("42"),
    });
    let server = Server::start(Router::new().route("/", flaky)).await;

    let web = reqwest_client::guarded(client()).unwrap();
    assert_eq!(reqwest_client::price(&web, &server.url("/")).await.unwrap().unwrap(), "42");
}

#[tokio::test]
async fn reqwest_stops_calling_a_server_that_is_down_and_no_other() {
    let down = Router::new().route("/", get(async || StatusCode::INTERNAL_SERVER_ERROR));
    let down = Server::start(down).await;
    let well = Server::start(Router::new().route("/", get(async || "42"))).await;
    let web = reqwest_client::guarded(client()).unwrap();

    let mut prices = Vec::new();
    for _ in 0..20 {
        prices.push(reqwest_client::price(&web, &down.url("/")).await);
    }
    assert!(prices[0].is_err());
    assert!(prices.iter().filter(|it| matches!(it, Ok(None))).count() >= 10, "{prices:?}");
    assert_eq!(reqwest_client::price(&web, &well.url("/")).await.unwrap().unwrap(), "42");
}
