//! The cases of the typed cache and the plain coalescer.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    time::Duration,
};

use futures_util::FutureExt;
use seawall::{ConfigError, cache::Cacheable, prelude::*};
use seawall_testkit::call;
use tokio::time::Instant;
use tower::service_fn;

use super::timing::{Gate, Timed, check, median, time_each, time_keys};

const ROOM_FOR_ALL: u64 = 2 << 30;
/// So small that a cache which keeps missing also evicts, as one in service does.
pub(super) const LITTLE_ROOM: u64 = 8 << 20;
/// About what an entry of two integers counts for.
const ENTRY_SIZE: u64 = 300;
const USUAL_TAGS: u32 = 10;

/// Every entry has the same tags.
fn cache<V>(max_size: u64, tags: u32) -> Result<Cache<u32, V>, ConfigError>
where
    V: Cacheable + Send + Sync + 'static,
{
    let tags: Vec<_> = (0..tags).map(|tag| format!("tag-{tag}")).collect();
    Cache::builder().max_size(max_size).tags_by(move |_, _| tags.clone()).build()
}

fn loaded<T>(value: T) -> Ready<Result<T, Infallible>> {
    ready(Ok(value))
}

async fn load_one(cache: &Cache<u32, u32>, key: u32) -> bool {
    cache.get_or_load(key, move || loaded(key)).await.is_ok_and(|value| *value == key)
}

async fn load_many(cache: &Cache<u32, Option<u32>>, first: u32, count: u32) -> bool {
    let rows = |keys: Vec<u32>| loaded(keys.into_iter().map(|key| (key, key)));
    let found = cache.get_many_or_load(first..first + count, rows).await;
    found.is_ok_and(|found| found.iter().filter_map(|value| **value).eq(first..first + count))
}

pub(super) async fn lookup(keys: u32) -> Timed {
    let cache = cache(ROOM_FOR_ALL, 0)?;
    for key in 0..keys {
        cache.set(key, key).await?;
    }
    time_keys(keys, async |key| cache.peek(key) == Some(key)).await
}

pub(super) async fn scoped_miss(entries: u32) -> Timed {
    let cache = cache(u64::from(entries) * ENTRY_SIZE, 0)?;
    for key in 0..entries {
        cache.set(key, key).await?;
    }
    let load = async |key| cache.get_or_load_scoped(entries + key, || loaded(key)).await.is_ok();
    let time = time_each(load).await;
    check(cache.stats().hits == 0).and(time)
}

pub(super) async fn tagged_hit(tags: u32) -> Timed {
    let (cache, keys) = (cache(ROOM_FOR_ALL, tags)?, 100);
    let time = time_keys(keys, async |key| load_one(&cache, key).await).await;
    check(cache.stats().misses == u64::from(keys)).and(time)
}

pub(super) async fn tagged_miss(tags: u32) -> Timed {
    let cache = cache(LITTLE_ROOM, tags)?;
    let time = time_each(async |key| load_one(&cache, key).await).await;
    check(cache.stats().hits == 0 && cache.stats().entries > 0).and(time)
}

pub(super) async fn invalidate_tag(entries: u32) -> Timed {
    let cache = cache(ROOM_FOR_ALL, 1)?;
    median(async || {
        for key in 0..entries {
            cache.set(key, key).await?;
        }
        check(cache.peek(0).is_some())?;
        let start = Instant::now();
        cache.invalidate_tag("tag-0").await?;
        let time = start.elapsed();
        check((0..entries).all(|key| cache.peek(key).is_none())).and(Ok(time))
    })
    .await
}

pub(super) async fn end_of_load(invalidations: u32) -> Timed {
    median(async || {
        let (cache, start) = (cache::<Duration>(ROOM_FOR_ALL, USUAL_TAGS)?, Instant::now());
        let writer = cache.clone();
        let load = async move || {
            for tag in 0..invalidations {
                writer.invalidate_tag(&format!("other-{tag}")).await?;
            }
            Ok::<_, seawall::store::StoreError>(start.elapsed())
        };
        let loaded_after = *cache.get_or_load(0, load).await?;
        let time = start.elapsed() - loaded_after;
        check(cache.peek(0).is_some()).and(Ok(time))
    })
    .await
}

pub(super) async fn batch_of_hits(keys: u32) -> Timed {
    let cache = cache(ROOM_FOR_ALL, 0)?;
    let time = time_keys(1, async |_| load_many(&cache, 0, keys).await).await;
    check(cache.stats().misses == u64::from(keys)).and(time)
}

pub(super) async fn batch_of_misses(keys: u32) -> Timed {
    let cache = cache(LITTLE_ROOM, 0)?;
    let time = time_each(async |batch| load_many(&cache, batch * keys, keys).await).await;
    check(cache.stats().hits == 0 && cache.stats().entries > 0).and(time)
}

pub(super) async fn coalesced(waiters: u32) -> Timed {
    let (gate, coalesce) = (Gate::default(), Coalesce::by_key(|_: &u32| ()).build()?);
    let held = gate.clone();
    let service = coalesce.layer(service_fn(move |caller: u32| held.clone().pass(caller)));
    let shares_the_first = |caller| call(&service, caller).map(|answer| matches!(answer, Ok(0)));
    gate.time_waiters(waiters, || coalesce.handle().stats().queued, shares_the_first).await
}
