use std::net::SocketAddr;

use axum::{Router, extract::Request};
use seawall::{prelude::*, throttle::ThrottleBuilder};
use seawall_testkit::{Calls, call, secs};
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};
use tower::ServiceExt;

use crate::site::{get, site};

fn app(builder: ThrottleBuilder) -> Router {
    site(&Calls::default()).layer(builder.build().unwrap().http())
}

async fn ask(app: &Router, key: &str, path: &str) -> u16 {
    let mut request = get(path);
    request.headers_mut().insert("x-api-key", key.parse().unwrap());
    call(app, request).await.unwrap().status().as_u16()
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_for_the_key_and_the_route_and_after_a_second_route_for_the_host() {
    for pause in [
        "status=429&retry-after=9",
        "status=503&retry-after=9",
        "ratelimit=%22day%22;r=5;t=99,%22min%22;r=0;t=9",
    ] {
        let app = app(Throttle::builder());
        ask(&app, "a", &format!("/one?{pause}")).await;
        assert_eq!(
            [
                ask(&app, "a", "/one").await,
                ask(&app, "b", "/one").await,
                ask(&app, "a", "/three").await
            ],
            [429, 200, 200]
        );
        ask(&app, "a", &format!("/two?{pause}")).await;
        assert_eq!(
            [ask(&app, "a", "/three").await, ask(&app, "b", "/three").await],
            [429, 200],
            "{pause}"
        );
        sleep(secs(9)).await;
        assert_eq!(ask(&app, "a", "/one").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_out_a_pause_if_it_may_and_no_pause_lasts_over_a_minute() {
    for (said, status, waited) in [(1, 200, 0), (5, 200, 5), (3600, 429, 0)] {
        let (app, start) = (app(Throttle::builder().max_wait(secs(10))), Instant::now());
        ask(&app, "a", &format!("/?status=429&retry-after={said}")).await;
        assert_eq!((ask(&app, "a", "/").await, start.elapsed()), (status, secs(waited)));
        sleep(secs(60)).await;
        assert_eq!(ask(&app, "a", "/").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_is_paused_for_all_the_callers_that_it_works_for() {
    let client = Throttle::builder().build().unwrap().http().layer(site(&Calls::default()));
    let client = client.map_request(|request: Request| get(&request.uri().to_string()));
    let server = Stack::server().build().unwrap().http().layer(client);
    for (caller, path, expected) in [(1, "/?status=503&retry-after=9", 503), (2, "/", 429)] {
        let mut request = get(path);
        request.extensions_mut().insert(SocketAddr::from(([192, 0, 2, caller], 1)));
        assert_eq!(call(&server, request).await.unwrap().status(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_obeyed_unless_that_very_call_could_have_gone_to_another_replica() {
    let replicas = ["a", "b"].map(|name| (name, site(&Calls::default())));
    let balanced = Balancer::round_robin().over(replicas).unwrap().http().service();
    let later = async |result| {
        yield_now().await;
        result
    };
    let balanced = Router::new().fallback_service(ServiceExt::<Request>::then(balanced, later));
    let balanced = balanced.layer(Throttle::builder().build().unwrap().http());
    for (app, expected) in [(balanced, 200), (app(Throttle::builder()), 429)] {
        ask(&app, "a", "/?status=503&retry-after=9").await;
        assert_eq!(ask(&app, "a", "/").await, expected);
    }
}
