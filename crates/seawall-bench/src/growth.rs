//! How time and memory grow with the number of keys, of waiters and of routes.
//!
//! Each figure is from one pass on one thread. Memory is what the allocator was asked for and has
//! not been given back.

use std::{future::ready, hint::black_box, time::Duration};

use allocation_counter::measure;
use axum::{
    body::Body,
    http::{Request, Response, Uri},
};
use seawall::{
    prelude::*,
    store::{Charge, Charged, Digest, LimitStore, StoreFuture},
};
use seawall_testkit::{Job, Origin, call, spawn_all};
use tokio::{
    runtime::{Builder, Runtime},
    time::Instant,
};
use tower::BoxError;

const KEYS: [u32; 2] = [100_000, 1_000_000];
const WAITERS: [u32; 2] = [1_000, 10_000];
const ROUTES: [u32; 2] = [10, 10_000];
const CALLS: u32 = 200_000;
const CACHE_SIZE: u64 = 16 << 20;
const VALUE_SIZES: [usize; 3] = [16, 1024, 16 << 10];

pub(crate) fn run() -> Result<(), BoxError> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    for keys in KEYS {
        limiter(keys)?;
    }
    for keys in KEYS {
        shared_limiter(&runtime, keys)?;
    }
    for keys in KEYS {
        cache_hits(&runtime, keys)?;
    }
    for waiters in WAITERS {
        flight(&runtime, waiters)?;
    }
    for count in ROUTES {
        routes(&runtime, count)?;
    }
    closure(&runtime)?;
    VALUE_SIZES.into_iter().try_for_each(|size| overfilled_cache(&runtime, size))
}

/// Not inlined, so that callgrind can count its instructions.
#[inline(never)]
fn nanos_each(count: u32, work: impl FnOnce()) -> u128 {
    let start = Instant::now();
    work();
    (start.elapsed() / count).as_nanos()
}

fn limiter(keys: u32) -> Result<(), BoxError> {
    let limit = RateLimit::per_hour(2).max_keys(2 * keys as usize).by_key(|key: &u32| *key);
    let limit = limit.build()?.handle();
    let pass = || (0..keys).for_each(|key| limit.key(key).try_acquire(1).expect("it has a token"));
    let bytes = measure(pass).bytes_current / i64::from(keys);
    println!("limiter, {keys} keys: {} ns a call, {bytes} bytes a key", nanos_each(keys, pass));
    Ok(())
}

/// Admits every call and leaves its bucket half full, so that only the limiter's own memory counts.
#[derive(Debug)]
struct LenientStore;

impl LimitStore for LenientStore {
    fn charge(&self, _: &str, _: Option<Digest>, charge: Charge) -> StoreFuture<'static, Charged> {
        Box::pin(ready(Ok(Charged { wait: Duration::ZERO, debt: charge.interval })))
    }
}

fn shared_limiter(runtime: &Runtime, keys: u32) -> Result<(), BoxError> {
    let limit = RateLimit::per_hour(2).max_keys(2 * keys as usize).by_key(|key: &u32| *key);
    let limit = limit.name("growth").shared(LenientStore).build()?;
    let service = limit.layer(tower::service_fn(|_: u32| ready(Ok::<_, BoxError>(()))));
    let pass =
        || (0..keys).for_each(|key| runtime.block_on(call(&service, key)).expect("it has a token"));
    println!(
        "shared limiter, {keys} keys: {} bytes a key",
        measure(pass).bytes_current / i64::from(keys)
    );
    Ok(())
}

fn cache_hits(runtime: &Runtime, keys: u32) -> Result<(), BoxError> {
    let cache = Cache::<u32, u32>::builder().max_size(2 << 30).default_ttl(Duration::from_hours(1));
    let cache = cache.build()?;
    (0..keys).try_for_each(|key| runtime.block_on(cache.set(key, key)))?;
    let pass = || (0..keys).for_each(|key| assert_eq!(black_box(cache.peek(key)), Some(key)));
    println!("cache, {keys} keys: {} ns a lookup", nanos_each(keys, pass));
    Ok(())
}

fn flight(runtime: &Runtime, waiters: u32) -> Result<(), BoxError> {
    let (origin, job) = (Origin::new(), Job::OK);
    let gate = tokio::sync::watch::Sender::new(false);
    let (opened, inner) = (gate.subscribe(), origin.clone());
    let held = tower::service_fn(move |job: Job| {
        let (mut opened, calling) = (opened.clone(), call(&inner, job));
        async move {
            opened.wait_for(|is_open| *is_open).await?;
            calling.await
        }
    });
    let coalesce = Coalesce::by_key(|job: &Job| job.key).build()?;
    let service = coalesce.layer(held);
    let each = nanos_each(waiters, || {
        runtime.block_on(async {
            let calls = spawn_all((0..=waiters).map(|_| call(&service, job)));
            while coalesce.handle().stats().queued < waiters as usize {
                tokio::task::yield_now().await;
            }
            gate.send_replace(true);
            assert!(calls.await.iter().all(Result::is_ok));
        });
    });
    assert_eq!(origin.calls.count(), 1);
    println!("one flight, {waiters} waiters: {each} ns a waiter, its task included");
    Ok(())
}

/// The calls go to ten of the routes, so that only their number differs.
fn routes(runtime: &Runtime, count: u32) -> Result<(), BoxError> {
    let add = |routes: Routes, index| {
        routes.route(&format!("GET /{index}/{{id}}"), |stack| stack.breaker(Breaker::builder()))
    };
    let stack = (0..count).fold(Routes::new(Stack::builder()), add).build()?;
    let service = stack.layer(tower::service_fn(|_: Request<Body>| {
        ready(Ok::<_, BoxError>(Response::new(Body::empty())))
    }));
    let uris: Vec<Uri> = (0..10)
        .map(|index| format!("/{}/7", index * count / 10).parse())
        .collect::<Result<_, _>>()?;
    let pass = async {
        for uri in uris.iter().cycle().take(CALLS as usize) {
            let request = Request::get(uri).body(Body::empty()).expect("it is valid");
            assert!(call(&service, request).await.is_ok_and(|response| response.status() == 200));
        }
    };
    println!("{count} routes: {} ns a call", nanos_each(CALLS, || runtime.block_on(pass)));
    Ok(())
}

fn closure(runtime: &Runtime) -> Result<(), BoxError> {
    let breaker = Breaker::builder().build()?;
    let pass = async {
        for number in 0..CALLS {
            assert_eq!(breaker.run(async || Ok::<_, ()>(number)).await, Ok(number));
        }
    };
    println!(
        "a closure under a breaker: {} ns a call",
        nanos_each(CALLS, || runtime.block_on(pass))
    );
    Ok(())
}

fn overfilled_cache(runtime: &Runtime, value_size: usize) -> Result<(), BoxError> {
    let cache = Cache::<u64, Vec<u8>>::builder().max_size(CACHE_SIZE).build()?;
    let fill = || {
        for key in 0..10 * CACHE_SIZE / value_size.max(128) as u64 {
            runtime.block_on(cache.set(key, vec![0; value_size])).expect("it has no store to fail");
        }
    };
    let share = measure(fill).bytes_max as f64 / CACHE_SIZE as f64;
    println!(
        "cache of {value_size}-byte values, written 10 times over: peak {share:.2} of max_size"
    );
    Ok(())
}
