use std::process::Command;

use axum::body::Body;
use http::{Request, Response, Version};
use seawall::{
    balance::{EndpointState, HealthCheck},
    breaker::State,
    config::BalancerConfig,
    prelude::*,
};
use seawall_testkit::{
    call, eventually,
    grpc::{GrpcServer, ProbeClient, Script, channel_to},
    http::Answer,
    ms,
    redis::free_port,
    spawn_all,
};
use tonic::Code;

use crate::program::Program;

async fn grpcio(health: &str) -> Program {
    // A package manager's grpcio is for the system's Python, which may not be the first on the path.
    // Any Python can `import grpc` here, since the tests have a folder of that name.
    let has_grpcio = |python: &&str| {
        Command::new(python)
            .args(["-c", "from grpc import server"])
            .output()
            .is_ok_and(|ran| ran.status.success())
    };
    let python = ["python3", "/usr/bin/python3"]
        .into_iter()
        .find(has_grpcio)
        .expect("scripts/test installs grpcio");
    let (port, script) = (free_port(), include_str!("grpcio_server.py"));
    Program::start(Command::new(python).args(["-c", script, &port.to_string(), health]), port).await
}

fn request(method: &str, message: &str) -> Request<Body> {
    let body = [&[0, 0, 0, 0, message.len() as u8], message.as_bytes()].concat();
    let request = Request::post(format!("/shop.Items/{method}")).header("te", "trailers");
    request.header("content-type", "application/grpc").body(body.into()).unwrap()
}

async fn status<B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>>>(
    response: Response<B>,
) -> Code {
    let Answer { headers, trailers, .. } = Answer::read(response).await.unwrap();
    Code::from_bytes(
        trailers.get("grpc-status").unwrap_or_else(|| &headers["grpc-status"]).as_bytes(),
    )
}

#[tokio::test]
async fn quiet_streams_and_rubbish_neither_time_out_nor_count_but_a_slow_unary_call_does() {
    let server = grpcio("SERVING").await;
    let stack = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(ms(1000))
        .build()
        .unwrap();
    let service = stack
        .http()
        .layer(Balancer::least_loaded().over_urls([server.url()]).unwrap().http().service());
    let ask = |method, message| {
        let call = call(&service, request(method, message));
        async { status(call.await.unwrap()).await }
    };
    assert_eq!(ask("Watch", "0").await, Code::Ok);
    assert_eq!(spawn_all((0..20).map(|_| ask("Watch", "1.5"))).await, [Code::Ok; 20]);
    assert_eq!(ask("Get", "rubbish").await, Code::Internal);
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
    assert_eq!(ask("Get", "9").await, Code::DeadlineExceeded);
    assert_eq!(stack.breaker().unwrap().state(), State::Open);
}

#[tokio::test]
async fn only_a_server_that_says_serving_passes_a_health_check_from_code_or_config() {
    let (serving, draining) = tokio::join!(grpcio("SERVING"), grpcio("NOT_SERVING"));
    let urls = [serving.url(), draining.url()];
    for (keys, unhealthy) in [
        ("health_grpc = true", &urls[1..]),
        ("health_grpc = 'shop.Items'", &urls[1..]),
        ("health_grpc = 'shop.Other'", &urls[..]),
    ] {
        let balancer = toml::from_str::<BalancerConfig>(keys).unwrap().build(&urls).unwrap();
        let is_out = |url: &String| {
            balancer
                .endpoints()
                .iter()
                .any(|it| it.name == *url && it.state != EndpointState::Active)
        };
        eventually(keys, async || urls.iter().all(|url| is_out(url) == unhealthy.contains(url)))
            .await;
        tokio::time::sleep(ms(200)).await;
        assert_eq!(is_out(&urls[0]), unhealthy.len() == 2, "{keys}");
    }
    let balancer = Balancer::round_robin().over_urls(&urls).unwrap();
    assert_eq!(balancer.check(HealthCheck::grpc("").host("a b")).unwrap_err().setting(), "host");
}

#[tokio::test]
async fn a_path_that_a_grpc_server_answers_is_checked_by_the_health_protocol() {
    let not_serving = async |request: axum::extract::Request| {
        let is_check = request.uri().path() == "/grpc.health.v1.Health/Check";
        seawall::fallback::grpc_reply(if is_check { [8, 2] } else { [8, 1] }).map(Body::new)
    };
    let draining =
        seawall_testkit::http::Server::start(axum::Router::new().fallback(not_serving)).await;
    let without_health = GrpcServer::bare().await;
    let urls = [draining.url(""), format!("http://{}", without_health.address)];
    let balancer = Balancer::round_robin().over_urls(&urls).unwrap();
    balancer.check_path("/health", Version::HTTP_2, ms(5000)).unwrap();
    let state = |url| balancer.endpoints().into_iter().find(|it| &it.name == url).unwrap().state;
    eventually("it is out", async || state(&urls[0]) == EndpointState::Unhealthy).await;
    ProbeClient::new(balancer.http().service()).unary(Script::default()).await.unwrap();
    assert_eq!(state(&urls[1]), EndpointState::Active);
}

#[tokio::test]
async fn a_write_whose_channel_cannot_connect_goes_to_another() {
    let server = GrpcServer::bare().await;
    let channels =
        [("dead", channel_to(([127, 0, 0, 1], free_port()).into())), ("live", server.channel())];
    let mut client =
        ProbeClient::new(Balancer::round_robin().over(channels).unwrap().http().service());
    for number in 1..=20 {
        assert_eq!(client.unary(Script::default()).await.unwrap().into_inner().call, number);
    }
}
