//! The cases of repeated calls, and of whole stacks through each interface.

use std::{
    future::{pending, ready},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode};
use reqwest_middleware::{ClientBuilder, Next};
use seawall::{config::StackConfig, prelude::*};
use seawall_testkit::{call, ms, spawn_all};
use tokio::time::Instant;
use tower::{BoxError, Service, service_fn};

use super::{
    http::{KIB, empty, get, gives, in_chunks, origin, path, size_of},
    timing::{Timed, check, median, time_each, time_keys},
};

/// The calls go to so many of the routes, so that only the number of routes differs.
const ROUTES_CALLED: u32 = 10;

/// Each first attempt hangs. The time includes each call's task, and its share of the one delay.
pub(super) async fn hedged(calls: u32) -> Timed {
    let hedge = Hedge::after(ms(1)).budget(None).safe_if(|_: &Arc<AtomicBool>| true).build()?;
    let service = hedge.layer(service_fn(async |was_sent: Arc<AtomicBool>| {
        if was_sent.swap(true, Relaxed) { Ok::<_, BoxError>(()) } else { pending().await }
    }));
    median(async || {
        let start = Instant::now();
        let answers = spawn_all((0..calls).map(|_| call(&service, Arc::default()))).await;
        check(answers.iter().all(Result::is_ok)).and(Ok(start.elapsed() / calls))
    })
    .await
}

/// It is over a balancer, where a retry goes at once and no pause is timed. A PUT is not retried
/// after a 502, so the failure is a 500.
pub(super) async fn replayed(kib: u32) -> Timed {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let size = kib as usize * KIB;
    let endpoint = service_fn(move |request: Request<Body>| async move {
        check(size_of(request.into_body()).await == Some(size))?;
        let is_retry = HAS_FAILED.fetch_not(Relaxed);
        Ok::<_, BoxError>(empty(if is_retry {
            StatusCode::OK
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        }))
    });
    let balancer = Balancer::round_robin().over([("a", endpoint), ("b", endpoint)])?;
    let service = Retry::builder().budget(None).build()?.http().layer(balancer.http().service());
    let (uri, upload) = (path(0), Bytes::from(vec![b'x'; size]));
    time_each(async |_| {
        let mut request = get(&uri, &HeaderMap::new()).map(|_| in_chunks(&upload));
        *request.method_mut() = Method::PUT;
        gives(call(&service, request), StatusCode::OK, 0).await
    })
    .await
}

/// Times `run` while other calls of it, which never end, are in flight.
async fn time_beside(in_flight: u32, run: impl AsyncFn(bool) -> bool) -> Timed {
    let mut hung: Vec<_> = (0..in_flight).map(|_| Box::pin(run(true))).collect();
    check(hung.iter_mut().all(|call| call.now_or_never().is_none()))?;
    time_each(async |_| run(false).await).await
}

async fn work(hangs: bool) -> Result<(), ()> {
    if hangs { pending().await } else { Ok(()) }
}

pub(super) async fn breaker_run(in_flight: u32) -> Timed {
    let breaker = Breaker::builder().build()?;
    time_beside(in_flight, async |hangs| breaker.run(|| work(hangs)).await.is_ok()).await
}

pub(super) async fn client_run(in_flight: u32) -> Timed {
    let stack = Stack::<()>::client().build()?;
    time_beside(in_flight, async |hangs| stack.run(|| work(hangs)).await.is_ok()).await
}

pub(super) async fn client_run_with(keys: u32) -> Timed {
    let stack = Stack::<u32>::client()
        .breaker(Breaker::builder().by_key(|key: &u32| *key))
        .bulkhead(Bulkhead::builder().by_key(|key: &u32| *key))
        .build()?;
    time_keys(keys, async |key| stack.run_with(key, || work(false)).await.is_ok()).await
}

/// The last middleware answers in place of the network.
#[allow(deprecated, reason = "ring builds in seconds, and is the provider that seawall uses")]
pub(super) async fn reqwest_call(hosts: u32) -> Timed {
    fn answer<'a>(
        _: reqwest::Request,
        _: &'a mut Extensions,
        _: Next<'a>,
    ) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
        Box::pin(ready(Ok(Response::new("").into())))
    }
    // Built with the whole workspace, reqwest has rustls, and panics unless that has a provider.
    _ = rustls::crypto::ring::default_provider().install_default();
    let client = ClientBuilder::new(reqwest::Client::builder().build()?);
    let client = client.with(Stack::client().build()?.reqwest()).with(answer).build();
    let url = |host| format!("http://host-{host}.invalid/items/7").parse();
    let urls: Vec<reqwest::Url> = (0..hosts).map(url).collect::<Result<_, _>>()?;
    time_keys(hosts, async |host| {
        let response = client.get(urls[host as usize].clone()).send().await;
        response.is_ok_and(|response| response.status() == StatusCode::OK)
    })
    .await
}

async fn time_routes<S, B>(routes: u32, service: S) -> Timed
where
    S: Service<Request<Body>, Response = Response<B>> + Clone,
    B: http_body::Body,
{
    let uris: Vec<_> = (0..ROUTES_CALLED).map(|at| path(at * routes / ROUTES_CALLED)).collect();
    time_keys(ROUTES_CALLED, async |at| {
        gives(call(&service, get(&uris[at as usize], &HeaderMap::new())), StatusCode::OK, 0).await
    })
    .await
}

pub(super) async fn routed(routes: u32) -> Timed {
    let add = |routes: Routes, route| {
        routes.route(&format!("GET /r{route}/{{id}}"), |stack| stack.breaker(Breaker::builder()))
    };
    let stack = (0..routes).fold(Routes::new(Stack::builder()), add).build()?;
    time_routes(routes, stack.layer(origin(|_| empty(StatusCode::OK)))).await
}

/// Each route has a breaker, a bulkhead and a timeout of its own.
fn config(routes: u32, timeout: &str) -> Result<StackConfig, toml::de::Error> {
    let route = |route| {
        format!(
            "[[routes]]\nmatch = 'GET /r{route}/{{id}}'\nbreaker = {{}}\n\
             bulkhead.max_concurrent = 64\ntimeout.response = '{timeout}'\n"
        )
    };
    toml::from_str(&(0..routes).map(route).collect::<String>())
}

pub(super) async fn config_call(routes: u32) -> Timed {
    let stack = config(routes, "2s")?.build("growth").await?;
    time_routes(routes, stack.http().layer(origin(|_| empty(StatusCode::OK)))).await
}

pub(super) async fn config_build(routes: u32) -> Timed {
    let config = config(routes, "2s")?;
    time_each(async |_| config.build("growth").await.is_ok()).await
}

/// Each reload changes a setting of every route.
pub(super) async fn config_reload(routes: u32) -> Timed {
    let configs = [config(routes, "2s")?, config(routes, "3s")?];
    let stack = configs[1].build("growth").await?;
    time_keys(2, async |turn| stack.apply(&configs[turn as usize]).is_ok()).await
}
