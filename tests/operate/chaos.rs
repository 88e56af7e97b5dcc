use axum::{Router, body::Body};
use http::Request;
use seawall::{
    Rejection,
    admin::{Command, Watched},
    chaos::ChaosBuilder,
    prelude::*,
    settings::Configurable,
};
use seawall_testkit::{
    Calls, Job, Logs, Origin, call,
    grpc::{GrpcServer, Script, code},
    http::Answer,
    rejection, secs, spawn_all,
};
use tokio::time::Instant;
use tonic::Code;
use tracing::Level;

use crate::config;

pub(crate) const EVERY_KEY: &str = "[chaos]
enabled = true
seed = 3
latency = '2s'
latency_share = 1
error_share = 0
status = 418
status_share = 1
broken_body_share = 0";

async fn failed(chaos: ChaosBuilder) -> Vec<bool> {
    let service = chaos.build().unwrap().layer(Origin::new());
    spawn_all((0..1000).map(|_| call(&service, Job::OK))).await.iter().map(Result::is_err).collect()
}

#[tokio::test(start_paused = true)]
async fn a_seed_chooses_the_calls_that_fail_and_a_share_how_many() {
    let chaos = |seed| Chaos::builder().errors(0.1).status(0.1, 503).broken_bodies(0.1).seed(seed);
    let (one, again, other) =
        (failed(chaos(1)).await, failed(chaos(1)).await, failed(chaos(2)).await);
    assert!(one == again && one != other);
    assert!((250..350).contains(&one.iter().filter(|has_failed| **has_failed).count()));
}

#[tokio::test(start_paused = true)]
async fn the_layers_of_a_stack_take_its_faults_for_the_services() {
    let origin = Origin::new();
    let stack = Stack::builder()
        .retry(Retry::builder().attempts(9).safe_if(|_: &Job| true))
        .timeout(secs(1));
    let chaos = Chaos::builder().latency(0.3, secs(60)).errors(0.3).seed(4).build().unwrap();
    let stack = stack.chaos(chaos.clone()).build().unwrap();
    for _ in 0..5 {
        call(&stack.layer(origin.clone()), Job::OK).await.unwrap();
    }
    assert!(chaos.injected() > 0);
    assert_eq!(origin.calls.count(), 5);

    let hangs = Stack::builder().timeout(secs(1)).chaos(Chaos::builder().latency(1.0, secs(60)));
    let result = call(&hangs.build().unwrap().layer(origin), Job::OK).await;
    assert_eq!(rejection(&result), Some(Rejection::TimedOut));
}

#[tokio::test]
async fn each_fault_reaches_an_http_or_a_grpc_caller() {
    for (chaos, status, reached) in [
        (Chaos::builder().errors(1.0), Some(502), 0),
        (Chaos::builder().status(1.0, 503), Some(503), 0),
        (Chaos::builder().broken_bodies(1.0), None, 1),
    ] {
        let (layer, calls) = (chaos.build().unwrap().http(), Calls::default());
        let counted = calls.clone();
        let app = Router::new().fallback(async move || counted.enter().number.to_string());
        let response = call(&layer.layer(app), Request::new(Body::empty())).await.unwrap();
        assert_eq!(Answer::read(response).await.ok().map(|it| it.status.as_u16()), status);

        let server = GrpcServer::behind(layer).await;
        assert_eq!(code(&server.client().unary(Script::default()).await), Code::Unavailable);
        assert_eq!([calls.count(), server.calls.count()], [reached; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_puts_it_on_one_route_and_switches_it_while_it_says_so_loudly() {
    let on_route = |is_on: bool| {
        let table =
            EVERY_KEY.replace("[chaos]", "[routes.chaos]").replace("true", &is_on.to_string());
        config(&format!("[[routes]]\nmatch = '/unlucky'\n{table}"))
    };
    let (logs, stack) = (Logs::capture(Level::WARN), on_route(false).build("").await.unwrap());
    let app = Router::new().fallback(async || ()).layer(stack.http());
    let ask = async |path| {
        let (start, request) = (Instant::now(), Request::get(path).body(Body::empty()).unwrap());
        (call(&app, request).await.unwrap().status().as_u16(), start.elapsed().as_secs())
    };
    assert_eq!((ask("/unlucky").await, logs.text()), ((200, 0), String::new()));
    stack.apply(&on_route(true)).unwrap();
    assert!(logs.text().contains("CHAOS is on"));
    assert_eq!([ask("/unlucky").await, ask("/other").await], [(418, 2), (200, 0)]);
    assert!(logs.text().contains("CHAOS is failing"));
}

#[tokio::test]
async fn an_operator_switches_it_and_a_reload_that_changes_nothing_leaves_it_so() {
    let chaos = Chaos::builder().errors(1.0).disabled().build().unwrap();
    for is_on in [true, false] {
        chaos.command(Command::Enable(is_on)).unwrap().await.unwrap();
        chaos.update(chaos.settings());
        assert_eq!(call(&chaos.layer(Origin::new()), Job::OK).await.is_err(), is_on);
    }
}

#[test]
fn shares_that_cannot_hold_are_refused() {
    for (text, expected) in [
        ("error_share = 5", "chaos.error_share"),
        ("latency_share = 0.5", "needs `latency`"),
        ("status = 99", "chaos.status"),
        ("error_share = 0.5\nstatus = 503", "add up to more than 1"),
    ] {
        let error = config(&format!("[chaos]\n{text}")).check().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
