//! Memory, as what the allocator was asked for and has not been given back.

use std::{future::ready, time::Duration};

use allocation_counter::measure;
use seawall::{
    prelude::*,
    store::{Charge, Charged, Digest, LimitStore, StoreFuture},
};
use seawall_testkit::call;
use tokio::runtime::Runtime;
use tower::BoxError;

use super::limit::echo;

const KEYS: [u32; 2] = [100_000, 1_000_000];
const CACHE_SIZE: u64 = 16 << 20;
const VALUE_SIZES: [usize; 3] = [16, 1024, 16 << 10];

pub(super) fn print(runtime: &Runtime) -> Result<(), BoxError> {
    println!();
    KEYS.into_iter().try_for_each(|keys| limiters(runtime, keys))?;
    VALUE_SIZES.into_iter().try_for_each(|size| overfilled_cache(runtime, size))
}

/// Admits every call and leaves its bucket half full, so that only the limiter's own memory counts.
#[derive(Debug)]
struct LenientStore;

impl LimitStore for LenientStore {
    fn charge(&self, _: &str, _: Option<Digest>, charge: Charge) -> StoreFuture<'static, Charged> {
        Box::pin(ready(Ok(Charged { wait: Duration::ZERO, debt: charge.interval })))
    }
}

fn limiters(runtime: &Runtime, keys: u32) -> Result<(), BoxError> {
    let limit = || RateLimit::per_hour(2).max_keys(2 * keys as usize).by_key(|key: &u32| *key);
    let shared = limit().name("growth").shared(LenientStore);
    for (name, limit) in [("limiter", limit()), ("shared limiter", shared)] {
        let service = limit.build()?.layer(echo());
        let spend = |key| _ = runtime.block_on(call(&service, key)).expect("it has a token");
        let bytes = measure(|| (0..keys).for_each(spend)).bytes_current / i64::from(keys);
        println!("- {name}, {keys} keys: {bytes} bytes a key");
    }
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
        "- cache of {value_size}-byte values, written 10 times over: peak {share:.2} of max_size"
    );
    Ok(())
}
