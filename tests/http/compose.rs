//! The layers alone, in odd orders, among tower's and tower-http's, and on bare hyper.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::SERVER};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use seawall::prelude::*;
use seawall_testkit::{
    Running, call,
    http::{Answer, client, listen},
    secs,
};
use tower::ServiceBuilder;
use tower_http::{
    limit::RequestBodyLimitLayer, set_header::SetResponseHeaderLayer, trace::TraceLayer,
};

use crate::site::{get, serve};

#[tokio::test]
async fn every_layer_stands_in_a_service_builder_in_any_order() {
    let layers = ServiceBuilder::new()
        .layer(Bulkhead::max_concurrent(1).build().unwrap().http())
        .layer(TraceLayer::new_for_http())
        .layer(HttpCoalesce::builder().audience(Audience::Headers).build().unwrap().http())
        .concurrency_limit(1)
        .layer(
            HttpCache::builder()
                .audience(Audience::Headers)
                .default_ttl(secs(60))
                .build()
                .unwrap()
                .http(),
        )
        .layer(Fallback::value(Response::new(String::from("[]"))).build().unwrap().http())
        .layer(RequestBodyLimitLayer::new(1024))
        .layer(Timeout::after(secs(5)).build().unwrap().http())
        .layer(SetResponseHeaderLayer::overriding(SERVER, HeaderValue::from_static("test")))
        .layer(RateLimit::per_hour(2).by_client_ip().build().unwrap().http())
        .layer(Breaker::builder().build().unwrap().http());
    let (server, _) = serve(layers).await;

    for (path, text) in
        [("/", "1"), ("/?status=500", "[]"), ("/", "1"), ("/other", "rate limited\n")]
    {
        assert_eq!(server.get(path).await.text, text);
    }
}

#[tokio::test]
async fn a_hyper_server_takes_the_guards_as_it_is_and_the_cache_once_its_body_is_boxed() {
    let (listener, address) = listen().await;
    let service = ServiceBuilder::new()
        .layer(
            Stack::builder().breaker(Breaker::builder()).timeout(secs(5)).build().unwrap().http(),
        )
        .map_request(|request: Request<Incoming>| request.map(BodyExt::boxed))
        .layer(
            HttpCache::builder()
                .audience(Audience::Headers)
                .default_ttl(secs(60))
                .build()
                .unwrap()
                .http(),
        )
        .service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello")))));
    let _server = Running::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(socket), service),
            );
        }
    });

    for cache_status in ["seawall; fwd=miss", "seawall; hit"] {
        let response = call(&client(), get(&format!("http://{address}/"))).await.unwrap();
        let answer = Answer::read(response).await.unwrap();
        assert_eq!((&*answer.text, answer.header("cache-status")), ("hello", cache_status));
    }
}
