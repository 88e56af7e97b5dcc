//! The cases of the breaker, the bulkhead, the throttle and the key filter.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};
use seawall::prelude::*;
use seawall_testkit::{call, ms};
use tokio::{
    sync::Semaphore,
    task::{JoinSet, unconstrained},
    time::{Instant, sleep},
};
use tower::{BoxError, service_fn};

use super::{
    http::{each_value, empty, get, gives, headers, origin, path, respond},
    limit::echo,
    timing::{Gate, Timed, check, median, time_keys},
};

/// How long the one worker behind a default bulkhead takes over a call.
const WORK: Duration = ms(10);
const CALLS_AT_EASE: u32 = 20;
const MAX_CALLS_TO_OVERLOAD: u32 = 500;

pub(super) async fn keyed_breaker(keys: u32) -> Timed {
    let service = Breaker::builder().by_key(|key: &u32| *key).build()?.layer(echo());
    time_keys(keys, async |key| call(&service, key).await.is_ok()).await
}

/// Every other call goes to a route that works, so that the circuit as a whole stays closed.
pub(super) async fn failing_routes(routes: u32) -> Timed {
    let service = Breaker::builder().build()?.http().layer(origin(|request| {
        empty(if request.uri() == "/rok/7" { StatusCode::OK } else { StatusCode::BAD_GATEWAY })
    }));
    let (failing, working) = ((0..routes).map(path).collect::<Vec<_>>(), path("ok"));
    let works =
        async |uri| gives(call(&service, get(uri, &HeaderMap::new())), StatusCode::OK, 0).await;
    let pair = async |route| !works(&failing[route as usize]).await && works(&working).await;
    Ok(time_keys(routes, pair).await? / 2)
}

pub(super) async fn keyed_bulkhead(keys: u32) -> Timed {
    let service = Bulkhead::max_concurrent(1).by_key(|key: &u32| *key).build()?.layer(echo());
    time_keys(keys, async |key| call(&service, key).await.is_ok()).await
}

/// Each waiter is a different caller.
pub(super) async fn queue(waiters: u32) -> Timed {
    let bulkhead = Bulkhead::max_concurrent(1).queue(waiters as usize);
    let (gate, bulkhead) =
        (Gate::default(), bulkhead.fair_share_by(|caller: &u32| *caller).build()?);
    let held = gate.clone();
    let service = bulkhead.layer(service_fn(move |caller: u32| held.clone().pass(caller)));
    let is_served = |caller| call(&service, caller).map(|answer| answer.is_ok());
    gate.time_waiters(waiters, || bulkhead.handle().queued(), is_served).await
}

/// It queues only after a real overload. The waiters leave, since serving them would take minutes.
pub(super) async fn default_queue(callers: u32) -> Timed {
    let bulkhead = Bulkhead::builder().fair_share_by(|caller: &u32| *caller).build()?;
    let (handle, worker) = (bulkhead.handle(), Arc::new(Semaphore::new(1)));
    let service = bulkhead.layer(service_fn(move |_: u32| {
        worker.clone().acquire_owned().then(async |_busy| {
            sleep(WORK).await;
            Ok::<_, BoxError>(())
        })
    }));
    for caller in 0..CALLS_AT_EASE {
        call(&service, caller).await?;
    }
    let mut overload = JoinSet::new();
    for caller in (0..MAX_CALLS_TO_OVERLOAD).take_while(|_| handle.limit() == usize::MAX) {
        overload.spawn(call(&service, caller));
        sleep(WORK / 4).await;
    }
    overload.join_all().await;
    median(async || {
        // Without a success now and then, it would take the service for hung and lift its limit.
        call(&service, 0).await?;
        let start = Instant::now();
        let mut calls: Vec<_> =
            (0..callers).map(|caller| Box::pin(unconstrained(call(&service, caller)))).collect();
        check(calls.iter_mut().all(|call| call.now_or_never().is_none()))?;
        check(handle.queued() > callers as usize * 9 / 10)?;
        drop(calls);
        Ok(start.elapsed() / callers)
    })
    .await
}

pub(super) async fn shedding_paths(paths: u32) -> Timed {
    let status = StatusCode::SERVICE_UNAVAILABLE;
    let service = Throttle::builder().build()?.http().layer(origin(move |_| empty(status)));
    let (uris, none) = ((0..paths).map(path).collect::<Vec<_>>(), HeaderMap::new());
    let is_shed = async |at| gives(call(&service, get(&uris[at as usize], &none)), status, 0).await;
    time_keys(paths, is_shed).await
}

/// A throttle remembers about 3,300 paused credentials, so the size must stay below that.
pub(super) async fn paused_credentials(credentials: u32) -> Timed {
    let (throttle, uri) = (Throttle::builder().build()?, path(0));
    let pause = headers(&[("retry-after", "60")]);
    let service = throttle
        .http()
        .layer(origin(move |_| respond(StatusCode::TOO_MANY_REQUESTS, &pause, Default::default())));
    let requests = each_value("authorization", credentials);
    time_keys(credentials, async |caller| {
        let refused = throttle.refused();
        _ = call(&service, get(&uri, &requests[caller as usize])).await;
        throttle.refused() > refused
    })
    .await
}

pub(super) async fn key_filter(keys: u32) -> Timed {
    let filter = KeyFilter::with_capacity(keys.into()).build()?;
    let mut rebuild = filter.rebuild().await?;
    rebuild.extend(0..keys);
    rebuild.finish().await?;
    check(filter.is_loaded().await)?;
    let service = filter.by_key(|key: &u32| *key).layer(echo());
    time_keys(keys, async |key| call(&service, key).await.is_ok()).await
}
