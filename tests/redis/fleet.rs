//! Instances of one cache, in front of one origin.

use std::{
    ops::Range,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use seawall::{
    cache::{CacheBuilder, Cached, LoadError},
    prelude::*,
};
use seawall_testkit::{Job, Origin, eventually, redis::RedisServer, secs, spawn_all};
use tower::{BoxError, ServiceExt};

/// A key's value is the number of the origin's call that loaded it.
pub(crate) type Instance = Cache<u32, usize>;

pub(crate) fn builder(redis: Redis) -> CacheBuilder<u32, usize> {
    Cache::builder()
        .name("items")
        .tags_by(|key: &u32, _| [format!("parity {}", key % 2)])
        .shared(redis)
}

pub(crate) async fn instances<const N: usize>(
    server: &RedisServer,
    settings: impl Fn(CacheBuilder<u32, usize>) -> CacheBuilder<u32, usize>,
) -> [Instance; N] {
    let mut instances = Vec::new();
    for _ in 0..N {
        instances.push(settings(builder(server.connect().await)).build().unwrap());
    }
    instances.try_into().unwrap()
}

pub(crate) fn try_get(
    cache: &Instance,
    origin: &Origin,
    job: Job,
) -> impl Future<Output = Result<Cached<usize>, seawall::Error<LoadError<BoxError>>>> + use<> {
    let (cache, origin) = (cache.clone(), origin.clone().map_response(|reply| reply.call));
    async move { cache.get_or_load(job.key, move || origin.oneshot(job)).await }
}

pub(crate) fn get(
    cache: &Instance,
    origin: &Origin,
    job: Job,
) -> impl Future<Output = usize> + use<> {
    let getting = try_get(cache, origin, job);
    async move { *getting.await.unwrap() }
}

/// How many of the keys the instance serves as fresh, from its own memory or from Redis.
pub(crate) async fn fresh(cache: &Instance, keys: Range<u32>) -> usize {
    let origin = Origin::new();
    let answers = spawn_all(keys.map(|key| try_get(cache, &origin, Job::FAIL.key(key)))).await;
    answers.iter().flatten().filter(|value| !value.is_stale()).count()
}

pub(crate) async fn fill(cache: &Instance, keys: Range<u32>) {
    let origin = Origin::new();
    spawn_all(keys.map(|key| get(cache, &origin, Job::OK.key(key)))).await;
}

/// Values that would stay fresh for the whole of a test, and can then answer for a failing origin.
pub(crate) fn lasting(cache: CacheBuilder<u32, usize>) -> CacheBuilder<u32, usize> {
    cache.default_ttl(secs(3600)).stale_if_error(secs(3600))
}

pub(crate) async fn until_called(origin: &Origin, times: usize) {
    eventually("the origin is called", async || origin.calls.count() == times).await;
}

pub(crate) async fn until_dropped(cache: &Instance, key: u32) {
    eventually("the invalidation is heard", async || cache.peek(key).is_none()).await;
}

/// Waits until a key loaded on one instance is read by the other.
pub(crate) async fn until_sharing(one: &Instance, other: &Instance) {
    static UNUSED_KEY: AtomicU32 = AtomicU32::new(1 << 30);
    let origin = Origin::new();
    eventually("they share", async || {
        let job = Job::OK.key(UNUSED_KEY.fetch_add(1, Relaxed));
        get(one, &origin, job).await == get(other, &origin, job).await
    })
    .await;
}

/// The bound that the manual promises.
pub(crate) const GUARANTEE: Duration = secs(10);
