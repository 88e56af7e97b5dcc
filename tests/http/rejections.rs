use axum::{Router, body::Body, routing::get};
use http::{Request, StatusCode};
use seawall::{
    http::{RejectedBy, problem_json},
    prelude::*,
};
use seawall_testkit::{Logs, call, http::Answer, redis::free_port, secs};
use serde_json::{Value, json};
use tracing::Level;

fn hung() -> Router {
    Router::new().route("/items/{id}", get(std::future::pending::<()>))
}

fn request(target: &str) -> Request<Body> {
    Request::get(target).header("x-request-id", r#"a"b"#).body(Body::empty()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rejection_names_its_layer_and_route_in_the_response_and_the_log() {
    let stack =
        || Stack::builder().client_limit(RateLimit::per_hour(1).name("tries")).timeout(secs(1));
    let declared = Routes::new(stack()).route("GET  /items/{any}", |stack| stack).build().unwrap();
    for (app, route) in [
        (hung().layer(stack().build().unwrap().http()), "/items/{id}"),
        (hung().layer(declared.http()), "GET /items/{any}"),
    ] {
        let logs = Logs::capture(Level::DEBUG);
        for (layer, cause) in [("timeout", "timed_out"), ("tries", "rate_limited")] {
            let response = call(&app, request("/items/7")).await.unwrap();
            let by: &RejectedBy = response.extensions().get().unwrap();
            assert_eq!((&*by.layer, by.route.as_deref()), (layer, Some(route)));
            let line = logs.text().lines().last().unwrap().to_owned();
            assert!([layer, route, cause].iter().all(|part| line.contains(part)), "{line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_problem_has_the_requests_id_even_after_the_request_has_gone() {
    let stack =
        Stack::builder().client_limit(RateLimit::per_hour(1)).timeout(secs(1)).build().unwrap();
    let app = hung().layer(stack.http().render_with(problem_json));
    for expected in [
        json!({ "title": "Gateway Timeout", "status": 504, "detail": "timed out", "cause": "timed_out", "request_id": "a\"b" }),
        json!({ "title": "Too Many Requests", "status": 429, "detail": "rate limited", "cause": "rate_limited", "request_id": "a\"b", "retry_after": 3599 }),
    ] {
        let answer = Answer::read(call(&app, request("/items/7")).await.unwrap()).await.unwrap();
        assert_eq!(answer.header("content-type"), "application/problem+json");
        assert_eq!(serde_json::from_str::<Value>(&answer.text).unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_opened_circuit_names_its_host_or_route_and_no_secret() {
    const TARGET: &str = "http://ada:hunter2@shop.test/bot123456secret/send?token=secret";
    let breaker = || Breaker::builder().consecutive_failures(1);
    let broken = || Router::new().fallback(async || StatusCode::INTERNAL_SERVER_ERROR);
    for (breaker, named) in [
        (breaker().by_host(), "shop.test"),
        (breaker().by_route().by_header("x-request-id"), "/{id}/send"),
    ] {
        let (logs, service) =
            (Logs::capture(Level::DEBUG), breaker.build().unwrap().http().layer(broken()));
        for _ in 0..3 {
            call(&service, request(TARGET)).await.unwrap();
        }
        let text = logs.text();
        let lines_with = |parts: [&str; 2]| {
            text.lines().filter(|line| parts.iter().all(|it| line.contains(it))).count()
        };
        assert_eq!(lines_with(["circuit opened", named]), 1, "{text}");
        assert_eq!(lines_with(["now rejecting calls", "shop.test/{id}/send"]), 1, "{text}");
        assert_eq!(lines_with(["DEBUG", "circuit_open"]), 2, "{text}");
        assert!(
            ["hunter2", "secret", "a\"b"].iter().all(|secret| !text.contains(secret)),
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_the_default_breaker_shuts_out_is_named_once() {
    let app = Router::new().route("/broken/{id}", get(async || StatusCode::INTERNAL_SERVER_ERROR));
    let app =
        app.route("/well", get(async || ())).layer(Breaker::builder().build().unwrap().http());
    let logs = Logs::capture(Level::WARN);
    for target in ["/broken/1", "/well"].repeat(40) {
        call(&app, request(target)).await.unwrap();
    }
    let text = logs.text();
    assert!(text.lines().count() == 1 && text.contains("/broken/{id}"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_never_given_what_was_worded_for_another() {
    let stack =
        Stack::builder().cache(HttpCache::builder().public().default_ttl(secs(5))).timeout(secs(1));
    let app = hung().layer(stack.build().unwrap().http().render_with(problem_json));
    let ask = async |id| {
        let request = Request::get("/items/7").header("x-request-id", id).body(Body::empty());
        let answer = Answer::read(call(&app, request.unwrap()).await.unwrap()).await.unwrap();
        (
            answer.status.as_u16(),
            serde_json::from_str::<Value>(&answer.text).unwrap()["request_id"].clone(),
        )
    };
    assert_eq!(tokio::join!(ask("ann"), ask("bob")), ((504, json!("ann")), (504, json!("bob"))));
}

#[tokio::test]
async fn layers_and_upstreams_further_in_word_their_rejections_alike() {
    let dead =
        Balancer::round_robin().over_urls([format!("http://127.0.0.1:{}", free_port())]).unwrap();
    let limited = RateLimit::per_hour(1).build().unwrap().http().layer(dead.http().service());
    let app = Stack::server().build().unwrap().http().render_with(problem_json).layer(limited);
    for (status, layer) in [(502, "upstream"), (429, "rate_limit")] {
        let response = call(&app, request("/")).await.unwrap();
        assert_eq!(&*response.extensions().get::<RejectedBy>().unwrap().layer, layer);
        let problem: Value =
            serde_json::from_str(&Answer::read(response).await.unwrap().text).unwrap();
        assert_eq!((&problem["status"], &problem["request_id"]), (&json!(status), &json!("a\"b")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_no_router_has_named_shows_only_plain_words() {
    let service = RateLimit::per_hour(1).build().unwrap().http().layer(Router::<()>::new());
    call(&service, request("/")).await.unwrap();
    for (target, route) in [
        (
            "http://shop.test:81/v2/users/ada@example.com/orders",
            "shop.test:81/v2/users/{id}/orders",
        ),
        ("/hook/XkQpLmZrTwVbNcHs", "/hook/{id}"),
        ("/reset/a.b1c2.9zz/7", "/reset/{id}/{id}"),
        (&"/a".repeat(9999), &"/a".repeat(64)),
    ] {
        let response = call(&service, request(target)).await.unwrap();
        assert_eq!(
            response.extensions().get::<RejectedBy>().unwrap().route.as_deref(),
            Some(route)
        );
    }
}

#[tokio::test]
async fn a_pool_names_itself() {
    let app = Router::new().fallback(async || tokio::time::sleep(secs(1)).await);
    let app = IsolatedPool::threads(1).queue(0).name("pool").build().unwrap().http().layer(app);
    let (_, refused) = tokio::join!(call(&app, request("/")), call(&app, request("/")));
    assert_eq!(&*refused.unwrap().extensions().get::<RejectedBy>().unwrap().layer, "pool");
}
