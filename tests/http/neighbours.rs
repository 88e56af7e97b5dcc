//! The cache with tower-http's layers on either side of it.

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    response::IntoResponse,
};
use http::{HeaderValue, Method, StatusCode};
use seawall::prelude::*;
use seawall_testkit::{Calls, Logs, http::Server, secs};
use tower_http::{
    compression::{CompressionLayer, predicate::SizeAbove},
    cors::{AllowOrigin, CorsLayer},
    request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer},
    trace::TraceLayer,
};
use tracing::Level;

use crate::site::{serve, site};

/// The first is matched by its `Vary`, and the second by all its headers.
const PATHS: [&str; 2] = ["/?cache-control=max-age=60", "/"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Inside,
    Outside,
}

fn cache() -> HttpCache {
    HttpCache::builder().audience(Audience::Headers).default_ttl(secs(60)).build().unwrap()
}

/// A server for each side of the cache that the layer can be on, and for each path.
async fn arrangements(add: impl Fn(Router) -> Router) -> Vec<(Side, &'static str, Server, Calls)> {
    let mut all = Vec::new();
    for (side, path) in PATHS.iter().flat_map(|path| [(Side::Inside, *path), (Side::Outside, path)])
    {
        let calls = Calls::default();
        let app = match side {
            Side::Inside => add(site(&calls)).layer(cache().http()),
            Side::Outside => add(site(&calls).layer(cache().http())),
        };
        all.push((side, path, Server::start(app).await, calls));
    }
    all
}

#[tokio::test]
async fn each_caller_gets_an_encoding_that_it_accepts() {
    let compress =
        |app: Router| app.layer(CompressionLayer::new().compress_when(SizeAbove::new(0)));
    for (side, path, server, calls) in arrangements(compress).await {
        let ask = || async {
            (server.get(path).header("accept-encoding", "gzip").await, server.get(path).await)
        };
        let (first, second) = (ask().await, ask().await);
        for (zipped, plain) in [&first, &second] {
            assert_eq!([zipped, plain].map(|got| got.header("content-encoding")), ["gzip", ""]);
            assert!(zipped.text.starts_with('\x1f') && plain.text.parse::<u8>().is_ok());
        }
        assert_eq!((first.0.text, first.1.text), (second.0.text, second.1.text));
        let one_entry_serves_both = side == Side::Outside && path == PATHS[0];
        assert_eq!(calls.count(), if one_entry_serves_both { 1 } else { 2 }, "{side:?} {path}");
    }
}

#[tokio::test]
async fn each_origin_gets_its_own_cors_headers() {
    let allowed = ["https://a.test", "https://b.test"].map(HeaderValue::from_static);
    let cors =
        |app: Router| app.layer(CorsLayer::new().allow_origin(AllowOrigin::list(allowed.clone())));
    for (side, path, server, _) in arrangements(cors).await {
        for is_warm in [false, true] {
            for (origin, told) in [
                ("https://a.test", "https://a.test"),
                ("https://b.test", "https://b.test"),
                ("https://c.test", ""),
            ] {
                let got = server.get(path).header("origin", origin).await;
                assert_eq!(got.header("access-control-allow-origin"), told, "{side:?} {path}");
                assert!(!is_warm || got.header("cache-status") == "seawall; hit");
            }
        }
        let preflight = server.ask(Method::OPTIONS, path).header("origin", "https://b.test").await;
        assert_eq!(preflight.header("access-control-allow-origin"), "https://b.test");
    }
}

#[tokio::test]
async fn no_caller_gets_anothers_request_id() {
    let identify = |app: Router| {
        app.layer(PropagateRequestIdLayer::x_request_id())
            .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
    };
    for (side, path, server, calls) in arrangements(identify).await {
        let (miss, hit) = (server.get(path).await, server.get(path).await);
        let [first, second] = [&miss, &hit].map(|got| got.header("x-request-id"));
        assert!(!first.is_empty() && first != second);
        assert_eq!((second.is_empty(), calls.count()), (side == Side::Inside, 1));
    }
}

#[tokio::test]
async fn a_trace_layer_sees_hits_only_from_outside() {
    for (side, path, server, _) in arrangements(|app| app.layer(TraceLayer::new_for_http())).await {
        let logs = Logs::capture(Level::DEBUG);
        assert_eq!([server.get(path).await.text, server.get(path).await.text], ["1", "1"]);
        let traced = logs.text().matches("finished processing request").count();
        assert_eq!(traced, if side == Side::Inside { 1 } else { 2 });
    }
}

#[tokio::test]
async fn authentication_outside_guards_hits_and_inside_does_not_guard_public_ones() {
    let guard = || {
        from_fn(async |request: Request, next: Next| match request.headers().get("authorization") {
            Some(_) => next.run(request).await,
            None => StatusCode::UNAUTHORIZED.into_response(),
        })
    };
    let (outside, _) = serve((guard(), cache().http())).await;
    let (inside, _) = serve((cache().http(), guard())).await;
    for (server, directives, status) in [
        (&outside, "public,max-age=60", 401),
        (&inside, "max-age=60", 401),
        (&inside, "public,max-age=60", 200),
    ] {
        let path = format!("/?cache-control={directives}");
        server.get(&path).header("authorization", "ada").await;
        assert_eq!(server.get(&path).await.status, status);
    }
}
