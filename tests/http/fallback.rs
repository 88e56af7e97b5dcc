use axum::{Router, body::Body, extract::Request, response::IntoResponse, routing::any};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use seawall::prelude::*;
use seawall_testkit::{
    http::{Server, trickle},
    ms,
};

use crate::site::serve;

fn empty_list() -> Response<String> {
    Response::builder().header("cache-control", "max-age=60").body("[]".into()).unwrap()
}

#[tokio::test]
async fn a_fallback_response_is_marked_and_says_no_store() {
    let (server, _) = serve(Fallback::value(empty_list()).build().unwrap().http()).await;
    let answer = server.get("/?status=500").await;
    assert_eq!((answer.status.as_u16(), &*answer.text), (200, "[]"));
    assert_eq!(
        (answer.header("seawall-fallback"), answer.header("cache-control")),
        ("failure_status", "no-store")
    );
    for status in [200, 404, 429] {
        let answer = server.get(&format!("/?status={status}")).await;
        assert_eq!((answer.status.as_u16(), answer.header("seawall-fallback")), (status, ""));
    }
}

#[tokio::test]
async fn a_failed_post_is_not_given_a_made_up_success_unless_that_was_asked_for() {
    let fallback = || Fallback::value(empty_list());
    for (fallback, status) in [(fallback(), 500), (fallback().for_writes_too(), 200)] {
        let (server, _) = serve(fallback.build().unwrap().http()).await;
        assert_eq!(server.post("/?status=500").await.status, status);
    }
}

#[tokio::test]
async fn a_function_is_given_the_request_and_the_cause() {
    let fallback = Fallback::function(async |request: Request, cause| {
        format!("{} {cause}", request.uri().path()).into_response()
    });
    let (server, _) =
        serve(Stack::builder().fallback(fallback).timeout(ms(20)).build().unwrap().http()).await;
    assert_eq!(server.get("/a?delay=60000").await.text, "/a timeout");
}

#[tokio::test]
async fn a_second_service_gets_the_whole_body_if_it_is_under_the_cap() {
    let read_some = async |request: Request| {
        let frames: usize = request.uri().path()[1..].parse().unwrap();
        let (mut body, mut length) = (request.into_body(), 0);
        while length < frames
            && let Some(frame) = body.frame().await
        {
            length += frame.unwrap().into_data().unwrap().len();
        }
        (StatusCode::INTERNAL_SERVER_ERROR, length.to_string())
    };
    let second = Router::new().fallback(async |body: String| body);
    let fallback = Fallback::service(second).for_writes_too().build().unwrap();
    let app =
        Router::new().route("/{frames}", any(read_some)).layer(fallback.http().max_replay_size(5));
    let server = Server::start(app).await;

    for frames_read in [0, 2, 99] {
        let answer = server.post(&format!("/{frames_read}")).body(trickle(5, ms(5))).await;
        assert_eq!((answer.status.as_u16(), &*answer.text), (200, "xxxxx"), "{frames_read} read");
    }
    for too_long in [trickle(9, ms(5)), Body::from("123456789")] {
        let answer = server.post("/99").body(too_long).await;
        assert_eq!((answer.status.as_u16(), &*answer.text), (500, "9"));
    }
}
