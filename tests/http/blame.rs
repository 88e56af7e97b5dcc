//! Each policy counts only what is about the thing that it guards.

use std::{convert::Infallible, net::SocketAddr};

use axum::{Router, body::Body, extract::Request};
use http::{Method, Response, StatusCode, Uri};
use seawall::{
    Outcome,
    balance::EndpointState::{Active, Ejected},
    breaker::State,
    config::StackConfig,
    http::Signal,
    prelude::*,
};
use seawall_testkit::{Calls, call, http::Answer, ms, secs};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::site::{get, site};

/// The status, or 0 if the body breaks.
async fn ask<S, B>(service: &S, caller: u8, path: &str) -> u16
where
    S: Service<Request, Response = Response<B>, Error = Infallible> + Clone,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>>,
{
    let mut request = get(path);
    request.extensions_mut().insert(SocketAddr::from(([192, 0, 2, caller], 1)));
    let Ok(response) = service.clone().oneshot(request).await;
    Answer::read(response).await.map_or(0, |answer| answer.status.as_u16())
}

/// A replica that does the same whatever it is asked.
fn replica(
    calls: &Calls,
    script: &'static str,
) -> (&'static str, BoxCloneSyncService<Request, Response<Body>, Infallible>) {
    (script, BoxCloneSyncService::new(site(calls).map_request(move |_: Request| get(script))))
}

/// The breaker alone, which decides in `poll_ready`, and in a stack.
fn guarded(calls: &Calls) -> [Router; 2] {
    let stack = Stack::builder().breaker(Breaker::builder()).build().unwrap();
    [site(calls).layer(Breaker::builder().build().unwrap().http()), site(calls).layer(stack.http())]
}

#[tokio::test(start_paused = true)]
async fn nothing_that_one_caller_does_shuts_out_another() {
    let calls = Calls::default();
    for app in guarded(&calls) {
        let before = calls.count();
        for number in 0..1000 {
            ask(&app, 1, &format!("/n{}?status=500&x={number}", number % 100)).await;
        }
        assert!(calls.count() - before < 100, "the caller itself is shut out");
        assert_eq!(ask(&app, 2, "/n1").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_it_through_a_client_that_their_handlers_share() {
    let calls = Calls::default();
    let client = Stack::client().build().unwrap().http().layer(site(&calls));
    let handler = async move |uri: Uri| client.oneshot(get(&uri.to_string())).await;
    let app = Router::new().fallback(handler).layer(Stack::server().build().unwrap().http());
    for round in 0..20 {
        for number in 0..50 {
            ask(&app, 1, &format!("/{number}?status=500")).await;
        }
        assert_eq!(ask(&app, 2, &format!("/{}", 100 + round)).await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_service_has_answered_is_not_told_that_the_circuit_is_open() {
    let calls = Calls::default();
    let replicas = ["a", "b", "c"].map(|name| (name, site(&calls)));
    let balanced = Balancer::round_robin().over(replicas).unwrap().http().service();
    for origin in [site(&calls), Router::new().fallback_service(balanced)] {
        let (client, mut refused) = (origin.layer(Stack::client().build().unwrap().http()), 0);
        for number in 0..200 {
            let before = calls.count();
            let status = ask(&client, 1, &format!("/{number}?status=500")).await;
            assert_eq!(status, if calls.count() > before { 500 } else { 503 }, "call {number}");
            refused += usize::from(status == 503);
        }
        assert!(refused > 150, "{refused}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_fails_for_everyone_is_shut_out_alone_and_comes_back() {
    let calls = Calls::default();
    for app in guarded(&calls) {
        let before = calls.count();
        for number in 0..1000 {
            ask(&app, number as u8, &format!("/bad?status=500&x={number}")).await;
            assert_eq!(ask(&app, number as u8, "/good").await, 200);
        }
        assert!(calls.count() - before < 1000 + 100, "{}", calls.count() - before);
        tokio::time::sleep(secs(4)).await;
        assert_eq!([ask(&app, 1, "/bad").await, ask(&app, 2, "/bad").await], [200; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_url_that_fails_does_not_shut_out_its_route_for_callers_behind_the_same_address() {
    for app in guarded(&Calls::default()) {
        for round in 0..20 {
            for _ in 0..100 {
                ask(&app, 1, "/search?status=500").await;
            }
            assert_eq!(ask(&app, 1, &format!("/search?q={round}")).await, 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_that_is_not_implemented_is_neither_retried_nor_a_failure() {
    let (calls, breaker) = (Calls::default(), Breaker::builder().consecutive_failures(1));
    let stack = Stack::builder().retry(Retry::builder()).breaker(breaker).build().unwrap();
    let mut request = get("/?status=501");
    *request.method_mut() = Method::OPTIONS;
    assert_eq!(call(&stack.http().layer(site(&calls)), request).await.unwrap().status(), 501);
    assert_eq!((calls.count(), stack.breaker().unwrap().state()), (1, State::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_hangs_or_stalls_is_ejected_and_opens_no_circuit_even_a_touchy_one() {
    for script in ["/?delay=9000", "/?chunks=2&pause=9000"] {
        let calls = Calls::default();
        let balancer =
            Balancer::round_robin().over([replica(&calls, "/"), replica(&calls, script)]).unwrap();
        let stack = Stack::builder()
            .breaker(Breaker::builder().consecutive_failures(1))
            .timeout(Timeout::after(ms(100)).body_idle(ms(100)));
        let (service, mut answered) =
            (stack.build().unwrap().http().layer(balancer.http().service()), 0);
        for _ in 0..60 {
            answered += u32::from(ask(&service, 1, "/").await == 200);
        }
        assert_eq!((answered, balancer.endpoints()[1].state), (55, Ejected), "{script}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shed_read_goes_to_another_replica_at_once() {
    for script in ["/?status=429", "/?status=503"] {
        let (calls, start) = (Calls::default(), tokio::time::Instant::now());
        let balancer =
            Balancer::round_robin().over([replica(&calls, "/"), replica(&calls, script)]).unwrap();
        let service = Retry::builder().build().unwrap().http().layer(balancer.http().service());
        for _ in 0..20 {
            assert_eq!(ask(&service, 1, "/").await, 200, "{script}");
        }
        assert_eq!(start.elapsed(), ms(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_was_ejected_for_shedding_returns_when_the_others_shed_too() {
    let calls = Calls::default();
    let echo = ("z", BoxCloneSyncService::new(site(&calls)));
    let balancer = Balancer::round_robin().over([replica(&calls, "/?status=503"), echo]).unwrap();
    for (path, state) in [("/", Ejected), ("/?status=503", Active)] {
        for _ in 0..12 {
            ask(&balancer.http().service(), 1, path).await;
        }
        assert_eq!(balancer.endpoints()[0].state, state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_probes_closes_the_circuit_at_its_first_event() {
    let breaker = Breaker::builder().consecutive_failures(1).probes(1).build().unwrap();
    let app = site(&Calls::default()).layer(breaker.http());
    ask(&app, 1, "/?status=500").await;
    tokio::time::sleep(secs(5)).await;
    let stream = call(&app, get("/?chunks=99&pause=1&content-type=text/event-stream")).await;
    let mut body = stream.unwrap().into_body();
    assert_eq!(breaker.handle().state(), State::HalfOpen);
    http_body_util::BodyExt::frame(&mut body).await.unwrap().unwrap();
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn the_stacks_classifier_reaches_its_balancer() {
    let calls = Calls::default();
    let balancer = Balancer::round_robin()
        .over([replica(&calls, "/"), replica(&calls, "/?status=404")])
        .unwrap();
    let layer = Stack::builder().build().unwrap().http().classify(|signal| match signal {
        Signal::Head(StatusCode::NOT_FOUND, _) => Outcome::Failure,
        other => other.outcome(),
    });
    for _ in 0..12 {
        ask(&layer.layer(balancer.http().service()), 1, "/").await;
    }
    assert_eq!(balancer.endpoints()[1].state, Ejected);
}

#[tokio::test(start_paused = true)]
async fn a_config_says_which_statuses_fail_and_which_are_retried() {
    let text = "statuses = { failure = [404, 502, 'UNAVAILABLE'], retry = ['409', 502] }
                retry = {}
                breaker.consecutive_failures = 1";
    for (status, attempts, state) in
        [(500, 1, State::Closed), (404, 1, State::Open), (409, 3, State::Closed)]
    {
        let stack = toml::from_str::<StackConfig>(text).unwrap().build("").await.unwrap();
        let calls = Calls::default();
        assert_eq!(ask(&stack.layer(site(&calls)), 1, &format!("/?status={status}")).await, status);
        assert_eq!(
            (calls.count(), stack.stack().breaker().unwrap().state()),
            (attempts, state),
            "{status}"
        );
    }
    for list in ["[200]", "['6xx']", "['UNAVAILABEL']", "503"] {
        let error = toml::from_str::<StackConfig>(&format!("statuses.retry = {list}")).unwrap_err();
        assert!(error.message().contains("statuses.retry"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_hashed_key_that_fails_or_streams_that_are_left_eject_nothing() {
    let replicas = ["a", "b", "c"].map(|name| (name, site(&Calls::default())));
    let by_path = Balancer::consistent_hash()
        .by_key(|head: &seawall::http::Parts| head.uri.path().to_owned());
    let balancer = by_path.over(replicas).unwrap();
    let service = balancer.http().service();
    for round in 0..20 {
        ask(&service, 2, &format!("/{round}")).await;
        for number in 0..30 {
            ask(&service, 1, "/bug?status=500").await;
            let stream = format!("/{number}?chunks=2&pause=9000");
            tokio::time::timeout(ms(200), ask(&service, 1, &stream)).await.unwrap_err();
        }
        assert!(balancer.endpoints().iter().all(|endpoint| endpoint.state == Active));
    }
}

#[tokio::test(start_paused = true)]
async fn many_routes_that_fail_do_not_shut_out_one_that_has_worked_or_a_health_check() {
    for app in guarded(&Calls::default()) {
        for round in 0..20 {
            assert_eq!(ask(&app, 1, "/good").await, 200);
            for number in 0..100 {
                ask(&app, 1, &format!("/n{number}?status=500")).await;
            }
            if round == 0 {
                assert_eq!(ask(&app, 1, "/healthz").await, 200);
            }
        }
    }
}
