//! How often a healthy call may allocate. Counts are per thread, so other tests cannot disturb them.

use std::{future::poll_fn, hint::black_box, mem::replace, task::Poll, time::Duration};

use seawall::prelude::*;
use tokio::runtime::Builder;
use tower::{BoxError, Service, ServiceExt, service_fn};

const KEYS: u32 = 1_000;
const CALLS: u64 = KEYS as u64;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Pending once, so that a timeout has to set its timer. tokio's `yield_now` would allocate.
async fn echo(key: u32) -> Result<u32, BoxError> {
    let mut waited = false;
    poll_fn(|cx| {
        if replace(&mut waited, true) {
            return Poll::Ready(Ok(key));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// The allocations of one call for each key, after a first round to warm up.
fn allocations(mut call: impl AsyncFnMut(u32) -> Result<u32, BoxError>) -> u64 {
    // One thread, so that work in spawned tasks is counted too.
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let mut round = || {
        runtime.block_on(async {
            for key in 0..KEYS {
                assert_eq!(call(key).await.unwrap(), key);
            }
        });
    };
    round();
    allocation_counter::measure(round).count_total
}

fn allocations_of(mut service: impl Service<u32, Response = u32, Error = BoxError>) -> u64 {
    allocations(async |key| {
        poll_fn(|cx| service.poll_ready(cx)).await?;
        service.call(key).await
    })
}

#[test]
fn the_counter_sees_each_allocation_and_no_others() {
    assert_eq!(allocations_of(service_fn(echo)), 0);
    let boxing = service_fn(echo).map_future(|future| black_box(Box::pin(future)));
    assert_eq!(allocations_of(boxing), CALLS);
}

#[test]
fn a_breaker_does_not_allocate() {
    let breaker = Breaker::builder().build().unwrap();
    assert_eq!(allocations_of(breaker.layer(service_fn(echo))), 0);
}

#[test]
fn a_limiter_does_not_allocate() {
    let limit = RateLimit::per_second(2 * KEYS).build().unwrap();
    assert_eq!(allocations_of(limit.layer(service_fn(echo))), 0);
}

#[test]
fn a_bulkhead_does_not_allocate() {
    let bulkhead = Bulkhead::max_concurrent(64).build().unwrap();
    assert_eq!(allocations_of(bulkhead.layer(service_fn(echo))), 0);
}

#[test]
fn a_timeout_does_not_allocate() {
    let timeout = Timeout::after(TIMEOUT).build().unwrap();
    assert_eq!(allocations_of(timeout.layer(service_fn(echo))), 0);
}

#[test]
fn an_unused_fallback_does_not_allocate() {
    let value = Fallback::value(u32::MAX).build().unwrap();
    assert_eq!(allocations_of(value.layer(service_fn(echo))), 0);
    let function = Fallback::function(async |_: u32, _| u32::MAX).build().unwrap();
    assert_eq!(allocations_of(function.layer(service_fn(echo))), 0);
}

#[test]
fn a_hit_in_a_cache_layer_does_not_allocate() {
    let cache = Cache::<u32, u32>::builder().build().unwrap();
    assert_eq!(allocations_of(cache.by_key(|key: &u32| *key).layer(service_fn(echo))), 0);
    assert_eq!(cache.stats().hits, CALLS);
}

#[test]
fn a_hit_in_get_or_load_does_not_allocate() {
    let cache = Cache::<u32, u32>::builder().build().unwrap();
    let lookup = async |key| Ok(*cache.get_or_load(key, move || echo(key)).await.unwrap());
    assert_eq!(allocations(lookup), 0);
    assert_eq!(cache.stats().hits, CALLS);
}

#[test]
fn a_stack_of_four_layers_does_not_allocate() {
    let stack = Stack::<u32>::builder()
        .client_limit(RateLimit::per_second(2 * KEYS))
        .breaker(Breaker::builder())
        .timeout(TIMEOUT)
        .bulkhead(Bulkhead::max_concurrent(64))
        .build()
        .unwrap();
    assert_eq!(allocations_of(stack.layer(service_fn(echo))), 0);
}

#[test]
fn a_coalescing_leader_alone_allocates_at_most_once() {
    let coalesce = Coalesce::by_key(|key: &u32| *key).build().unwrap();
    let count = allocations_of(coalesce.layer(service_fn(echo)));
    assert!(count <= CALLS, "{count} allocations in {CALLS} calls");
}
