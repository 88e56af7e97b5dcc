use std::io;

use axum::{Router, extract::Request};
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode, Version};
use http_body_util::Limited;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use seawall::{
    Rejection,
    balance::{EndpointState, Upstream},
    prelude::*,
};
use seawall_testkit::{
    Calls, call, eventually,
    http::{Answer, Server, client, listen},
    ms,
    redis::free_port,
    secs,
};
use tokio::{task::JoinSet, time::sleep};
use tower::ServiceExt;

use crate::site::{get, site};

fn dead() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

async fn failing(calls: &Calls) -> Server {
    let calls = calls.clone();
    Server::start(
        Router::new().fallback(async move || (calls.enter(), StatusCode::INTERNAL_SERVER_ERROR).1),
    )
    .await
}

async fn echo() -> Server {
    let describe = async |request: Request| {
        let host = request.headers().get("host").map_or("", |host| host.to_str().unwrap());
        format!("{:?} {host} {}", request.version(), request.uri())
    };
    Server::start(Router::new().fallback(describe)).await
}

#[tokio::test]
async fn with_one_dead_one_failing_and_one_healthy_endpoint_nearly_every_call_succeeds() {
    for builder in [Balancer::round_robin(), Balancer::least_loaded()] {
        let (failed, healthy) = (Calls::default(), Server::start(site(&Calls::default())).await);
        let failing = failing(&failed).await;
        let balancer = builder.over_urls([dead(), failing.url(""), healthy.url("/")]).unwrap();
        let stack = Stack::builder().retry(Retry::builder()).build().unwrap();
        let client = stack.http().layer(balancer.http().service());

        let status =
            async |_| Answer::read(call(&client, get("/")).await.unwrap()).await.unwrap().status;
        let statuses: Vec<_> =
            stream::iter(0..1000).map(status).buffer_unordered(16).collect().await;
        let succeeded = statuses.iter().filter(|status| status.is_success()).count();
        println!("{succeeded} succeeded, and {} reached the failing endpoint", failed.count());
        assert!(succeeded >= 980 && failed.count() <= 50, "{succeeded} and {}", failed.count());
    }
}

#[tokio::test]
async fn a_dead_endpoint_is_a_502_that_keeps_its_cause_and_no_endpoint_is_a_503() {
    let url = dead();
    let balancer = Balancer::round_robin().over_urls([&url]).unwrap();
    let response = call(&balancer.http().service(), get("/")).await.unwrap();
    let Some(Rejection::Unreachable(cause)) = response.extensions().get() else {
        panic!("{response:?}")
    };
    assert!(cause.to_string().contains("refused"), "{cause}");
    assert_eq!(Answer::read(response).await.unwrap().text, "endpoint unreachable\n");

    balancer.remove(&url);
    assert_eq!(call(&balancer.http().service(), get("/")).await.unwrap().status(), 503);
}

#[tokio::test]
async fn a_request_keeps_its_version_and_host_and_gains_the_base_path() {
    let server = echo().await;
    let (upstream, own) = (Upstream::new(&server.url("/v1/")).unwrap(), server.address);
    for (uri, version, expected) in [
        ("/a?b", Version::HTTP_11, format!("HTTP/1.1 {own} /v1/a?b")),
        ("http://shop.test/a", Version::HTTP_11, "HTTP/1.1 shop.test /v1/a".into()),
        ("/a", Version::HTTP_2, format!("HTTP/2.0  http://{own}/v1/a")),
        ("http://shop.test/a", Version::HTTP_2, "HTTP/2.0  http://shop.test/v1/a".into()),
    ] {
        let mut request = get(uri);
        *request.version_mut() = version;
        assert_eq!(
            Answer::read(call(&upstream, request).await.unwrap()).await.unwrap().text,
            expected
        );
    }
    let through_own_client = Upstream::with_client(&server.url(""), client()).unwrap();
    assert_eq!(call(&through_own_client, get("/")).await.unwrap().status(), 200);
}

#[test]
fn a_base_url_that_cannot_be_used_is_refused_without_showing_its_password() {
    for url in [
        "10.0.0.1:80",
        "ftp://a.test",
        "http://a.test/?q",
        "http://a.test:99999",
        "http://u:SECRET@a.test",
    ] {
        let error = Balancer::round_robin().over_urls([url]).unwrap_err();
        assert!(error.setting() == "over_urls" && !error.to_string().contains("SECRET"), "{error}");
    }
    assert_eq!(Balancer::consistent_hash().over_urls([""; 0]).unwrap_err().setting(), "by_key");
}

#[tokio::test]
async fn a_dns_name_gives_an_endpoint_for_each_address_and_is_the_host() {
    let (server, balancer) = (echo().await, Balancer::round_robin().build().unwrap());
    let name = format!("localhost:{}", server.address.port());
    balancer.follow_dns(&format!("http://{name}"), secs(30)).await.unwrap();
    assert!(
        balancer.endpoints().iter().any(|endpoint| endpoint.name == server.address.to_string())
    );

    // The name may also have an IPv6 address, where nothing listens.
    let client = Retry::builder().build().unwrap().http().layer(balancer.http().service());
    assert_eq!(
        Answer::read(call(&client, get("/")).await.unwrap()).await.unwrap().text,
        format!("HTTP/1.1 {name} /")
    );
}

#[tokio::test]
async fn a_health_check_takes_out_an_endpoint_before_any_call_fails_and_a_stream_counts_as_load() {
    let (healthy, failing) =
        (Server::start(site(&Calls::default())).await, failing(&Calls::default()).await);
    let balancer = Balancer::round_robin().over_urls([healthy.url(""), failing.url("")]).unwrap();
    balancer.check_path("/health", Version::HTTP_11, ms(500)).unwrap();
    let status = |server: &Server| {
        balancer.endpoints().into_iter().find(|endpoint| endpoint.name == server.url("")).unwrap()
    };
    eventually("it is out", async || status(&failing).state == EndpointState::Unhealthy).await;

    let streams = [
        call(&balancer.http().service(), get("/?chunks=9&pause=9000")).await,
        call(&balancer.http().service(), get("/?chunks=9&pause=9000")).await,
    ];
    assert_eq!(status(&healthy).in_flight, 2);
    drop(streams);
    assert_eq!(status(&healthy).in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn least_loaded_is_not_drawn_to_an_endpoint_that_refuses_at_once() {
    let (served, refused) = (Calls::default(), Calls::default());
    let endpoint = |calls, path| site(calls).map_request(move |_: Request| get(path));
    let endpoints = [
        ("a", endpoint(&served, "/?delay=200")),
        ("b", endpoint(&served, "/?delay=200")),
        ("c", endpoint(&refused, "/?status=429")),
    ];
    let service = Balancer::least_loaded().over(endpoints).unwrap().http().service();
    for _ in 0..5000 {
        tokio::spawn(call(&service, get("/")));
        sleep(ms(2)).await;
    }
    println!("{} of 5000 reached the refusing endpoint", refused.count());
    assert!(refused.count() < 100, "{}", refused.count());
}

fn request(method: Method, version: Version, content_type: &str) -> Request {
    let request = Request::builder().method(method).version(version).uri("/");
    request.header("content-type", content_type).body(axum::body::Body::empty()).unwrap()
}

#[tokio::test]
async fn a_request_that_a_healthy_http1_server_cannot_take_counts_against_nothing() {
    let ((listener, address), mut tasks) = (listen().await, JoinSet::new());
    tasks.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let app = TowerToHyperService::new(site(&Calls::default()));
            let http1 = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http1.serve_connection(TokioIo::new(stream), app));
        }
    });
    for (method, version, content_type) in [
        (Method::POST, Version::HTTP_11, "application/grpc"),
        (Method::GET, Version::HTTP_2, "text/plain"),
        (Method::GET, Version::HTTP_3, "text/plain"),
        (Method::CONNECT, Version::HTTP_10, "text/plain"),
    ] {
        let balancer = Balancer::round_robin().over_urls([format!("http://{address}")]).unwrap();
        let client = Breaker::builder().build().unwrap().http().layer(balancer.http().service());
        for _ in 0..30 {
            let response =
                call(&client, request(method.clone(), version, content_type)).await.unwrap();
            let why = response.extensions().get();
            assert!(matches!(why, Some(Rejection::Unsendable(_))), "{method} {version:?}: {why:?}");
            assert!(response.status() == 502 || response.headers()["grpc-status"] == "14");
        }
        assert_eq!(balancer.endpoints()[0].state, EndpointState::Active);
        assert_eq!(call(&client, get("/")).await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_request_body_of_any_type_that_breaks_is_not_the_servers_fault() {
    let server = Server::start(Router::new().fallback(async |text: String| text)).await;
    let upstream = Upstream::new(&server.url("")).unwrap();
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let chunks = stream::iter([Ok("first"), Err(io::Error::other("broken"))]);
        let body = Limited::new(axum::body::Body::from_stream(chunks), 100);
        let request = Request::put("/").version(version).body(body).unwrap();
        let response = upstream.clone().oneshot(request).await.unwrap();
        let why = response.extensions().get();
        assert_eq!((response.status().as_u16(), why), (400, Some(&Rejection::UploadBroken)));
    }
}

#[tokio::test]
async fn a_server_that_refuses_or_hangs_up_on_every_version_is_unreachable() {
    let ((listener, address), mut tasks) = (listen().await, JoinSet::new());
    tasks.spawn(async move { while listener.accept().await.is_ok() {} });
    for url in [dead(), format!("http://{address}")] {
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let upstream = Upstream::new(&url).unwrap();
            let response =
                call(&upstream, request(Method::GET, version, "text/plain")).await.unwrap();
            let why = response.extensions().get();
            assert!(matches!(why, Some(Rejection::Unreachable(_))), "{version:?}: {why:?}");
        }
    }
}

#[tokio::test]
async fn a_base_path_confines_requests() {
    let server = echo().await;
    let balancer = Balancer::round_robin().over_urls([server.url("/public")]).unwrap();
    let service = balancer.http().service();
    for path in
        ["/../admin", "/a/%2e%2E/b", "/.%2e", "/..%2fadmin", "/..%5Cadmin", "/..;/admin", "*"]
    {
        assert_eq!(call(&service, get(path)).await.unwrap().status(), 400, "{path}");
    }
    assert_eq!(balancer.endpoints()[0].state, EndpointState::Active);
    for path in ["/a..b", "/.well-known/x", "/a%2Fb", "/a?next=/../b"] {
        assert_eq!(call(&service, get(path)).await.unwrap().status(), 200, "{path}");
    }
    let unconfined = Upstream::new(&server.url("")).unwrap();
    assert_eq!(call(&unconfined, get("/../a")).await.unwrap().status(), 200);
}
