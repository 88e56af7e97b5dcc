use std::convert::identity;

use seawall::{
    Rejection,
    cache::{AfterWait, Codec},
    prelude::*,
    store::{Acquire, Acquired, CacheStore, Digest, End, Place, Record},
};
use seawall_testkit::{
    Job, Origin, eventually, ms,
    redis::{RedisServer, connect, settings},
    rejection, secs, spawn_all,
};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::fleet::{builder, get, instances, try_get, until_called, until_dropped};

const SLOW: Job = Job::OK.after(ms(300));

#[tokio::test]
async fn a_thousand_cold_requests_over_four_instances_make_one_call() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet: [_; 4] = instances(&server, identity).await;
    let answers = spawn_all((0..1000).map(|index| get(&fleet[index % 4], &origin, SLOW))).await;
    assert_eq!((answers, origin.calls.count()), (vec![1; 1000], 1));
    assert_eq!(fleet.iter().map(|cache| cache.stats().shared_hits).sum::<u64>(), 3);
}

#[tokio::test]
async fn if_the_holder_is_killed_one_other_instance_takes_over() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let (url, source) = (server.url(), origin.clone());
    let holder =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    holder.spawn(async move {
        let cache = builder(settings(&url).command_timeout(secs(5)).connect().await.unwrap())
            .lease(secs(1))
            .build()
            .unwrap();
        get(&cache, &source, Job::HANG).await
    });
    until_called(&origin, 1).await;
    let fleet: [_; 3] = instances(&server, identity).await;
    let answers = spawn_all((0..1000).map(|index| get(&fleet[index % 3], &origin, SLOW)));

    // With its runtime gone it cannot release the lease, which must expire.
    holder.shutdown_background();
    assert_eq!((answers.await, origin.calls.count()), (vec![2; 1000], 2));
}

#[tokio::test]
async fn a_holder_whose_caller_leaves_gives_the_lease_back() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [one, other] = instances(&server, |cache| {
        cache.lease(secs(600)).lease_wait(secs(15)).after_lease_wait(AfterWait::Fail)
    })
    .await;
    let leaving = tokio::spawn(get(&one, &origin, Job::HANG));
    until_called(&origin, 1).await;
    let waiting = tokio::spawn(get(&other, &origin, Job::OK));
    leaving.abort();
    assert_eq!(waiting.await.unwrap(), 2);
}

#[tokio::test]
async fn a_lease_is_renewed_during_a_slow_load() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet: [_; 2] = instances(&server, |cache| cache.lease(secs(1))).await;
    assert_eq!(
        spawn_all(fleet.iter().map(|cache| get(cache, &origin, Job::OK.after(secs(3))))).await,
        [1, 1]
    );
}

#[tokio::test]
async fn a_holder_whose_lease_expired_neither_frees_nor_overwrites_its_successors() {
    let server = RedisServer::start().await;
    let redis = server.connect().await;
    let place =
        Place { cache: "items".into(), resource: Digest([1; 16]), variant: Digest::default() };
    let acquire = async |time| match redis
        .acquire(&place, Digest::unique(), time, Acquire::IfUnchanged(0))
        .await
        .unwrap()
    {
        Acquired::Granted(lease) => Some(lease),
        _ => None,
    };
    let write = |text: &str| {
        End::Write(Record { bytes: text.into(), tags: Vec::new(), keep_for: secs(60) })
    };
    let late = acquire(ms(1)).await.unwrap();
    sleep(ms(5)).await;
    let successor = acquire(secs(60)).await.unwrap();

    assert!(!redis.renew(&place, &late, secs(60)).await.unwrap());
    assert!(!redis.release(&place, &late, End::Abandoned).await.unwrap());
    assert!(acquire(secs(60)).await.is_none());
    assert!(redis.release(&place, &successor, write("new")).await.unwrap());
    assert!(!redis.release(&place, &late, write("old")).await.unwrap());
    assert_eq!(redis.read(&place).await.unwrap().record.unwrap().0, b"new");
}

#[tokio::test]
async fn the_wait_for_a_lease_ends_in_stale_a_load_or_a_failure() {
    for (then, has_stale, expected) in [
        (AfterWait::Stale, true, Ok(0)),
        (AfterWait::Stale, false, Ok(2)),
        (AfterWait::Load, true, Ok(2)),
        (AfterWait::Fail, false, Err(Some(Rejection::TimedOut))),
    ] {
        let (server, origin) = (RedisServer::start().await, Origin::new());
        let [holder, waiter] = instances(&server, |cache| {
            cache
                .default_ttl(ms(1))
                .stale_if_error(secs(60))
                .lease_wait(ms(100))
                .after_lease_wait(then)
        })
        .await;
        if has_stale {
            holder.set(0, 0).await.unwrap();
            sleep(ms(5)).await;
        }
        tokio::spawn(get(&holder, &origin, Job::HANG));
        until_called(&origin, 1).await;
        let result = try_get(&waiter, &origin, Job::OK).await;
        assert_eq!(
            result.as_ref().map(|found| **found).map_err(|_| rejection(&result)),
            expected,
            "{then:?}"
        );
    }
}

#[tokio::test]
async fn a_value_read_from_redis_keeps_its_remaining_lifetime_and_its_stale_window() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [first, second, third] =
        instances(&server, |cache| cache.default_ttl(secs(2)).jitter(0.0).stale_if_error(secs(60)))
            .await;
    get(&first, &origin, Job::OK).await;
    sleep(secs(1)).await;
    assert!(try_get(&second, &origin, Job::FAIL).await.unwrap().age() >= secs(1));
    sleep(secs(1)).await;
    assert_eq!(second.peek(0), None);
    assert!(try_get(&third, &origin, Job::FAIL).await.unwrap().is_stale());
}

#[tokio::test]
async fn every_kind_of_invalidation_reaches_every_instance_and_beats_its_loads() {
    for kind in ["key", "tag", "clear", "set"] {
        let (server, origin) = (RedisServer::start().await, Origin::new());
        let [writer, reader, newcomer] = instances(&server, identity).await;
        let invalidate = async || match kind {
            "key" => writer.invalidate(0).await.unwrap(),
            "tag" => writer.invalidate_tag("parity 0").await.unwrap(),
            "clear" => writer.clear().await.unwrap(),
            _ => writer.set(0, 77).await.unwrap(),
        };
        get(&reader, &origin, Job::OK).await;
        get(&reader, &origin, Job::OK.key(1)).await;
        invalidate().await;
        until_dropped(&reader, 0).await;
        assert_eq!(get(&newcomer, &origin, Job::OK.key(1)).await == 2, kind != "clear", "{kind}");

        writer.invalidate(0).await.unwrap();
        let origin = Origin::new();
        let slow = tokio::spawn(get(&reader, &origin, Job::OK.after(secs(1))));
        until_called(&origin, 1).await;
        invalidate().await;
        let later =
            spawn_all([&writer, &reader, &newcomer].map(|cache| get(cache, &origin, Job::OK)))
                .await;
        assert_eq!(
            (slow.await.unwrap(), later),
            (1, vec![if kind == "set" { 77 } else { 2 }; 3]),
            "{kind}"
        );
        assert_ne!(get(&reader, &origin, Job::OK).await, 1, "{kind}");
    }
}

#[tokio::test]
async fn if_the_record_of_invalidations_is_evicted_nothing_comes_back() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [one, other] = instances(&server, identity).await;
    get(&one, &origin, Job::OK).await;
    one.invalidate_tag("parity 0").await.unwrap();
    server.text("DEL seawall:cache:items:invalidations").await;
    get(&one, &origin, Job::OK.key(1)).await;
    assert_eq!(get(&other, &origin, Job::OK).await, 3);
}

#[tokio::test]
async fn one_instance_makes_each_refresh_of_a_hot_key() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet: [_; 4] = instances(&server, identity).await;
    for cache in &fleet {
        let origin = origin.clone().map_response(|reply| reply.call);
        cache.keep_warm(0, ms(400), move || origin.clone().oneshot(Job::OK.after(ms(20)))).unwrap();
    }
    eventually("all have a late value", async || {
        fleet.iter().all(|cache| cache.peek(0) >= Some(4))
    })
    .await;
    assert!(
        origin.calls.starts().array_windows().all(|[earlier, later]| *later - *earlier >= ms(400))
    );
}

#[tokio::test]
async fn names_and_namespaces_keep_caches_apart_and_stay_text() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let mut caches = Vec::new();
    for (namespace, name) in
        [("a", "b"), ("a", "c"), ("a:cache:b", "{c} d"), ("a", "b:cache:{c} d")]
    {
        let redis = connect(Redis::url(&server.unrestricted_url()).namespace(namespace)).await;
        caches.push(builder(redis).name(name).build().unwrap());
    }
    for (call, cache) in (1..).zip(&caches) {
        assert_eq!(get(cache, &origin, Job::OK).await, call);
    }
    let twin = builder(connect(Redis::url(&server.unrestricted_url()).namespace("a")).await)
        .name("b:cache:{c} d")
        .build()
        .unwrap();
    twin.clear().await.unwrap();
    until_dropped(&caches[3], 0).await;
    assert!(caches[..3].iter().all(|cache| cache.peek(0).is_some()));

    let unnamed = Cache::<u32, u32>::builder().shared(server.connect().await).build();
    assert_eq!(unnamed.unwrap_err().setting(), "name");
    let commands = server.text("INFO commandstats").await;
    assert!(
        !["cmdstat_keys", "cmdstat_scan", "cmdstat_flush"]
            .iter()
            .any(|name| commands.contains(name))
    );
}

#[tokio::test]
async fn not_found_is_shared_and_when_it_cannot_be_kept_it_still_ends_the_old_value() {
    for (negative_ttl, expected) in [(secs(60), Some(None)), (secs(0), None)] {
        let server = RedisServer::start().await;
        let instance = async || {
            let cache = Cache::builder().name("items").default_ttl(ms(1)).stale_if_error(secs(60));
            cache.negative_ttl(negative_ttl).shared(server.connect().await).build().unwrap()
        };
        let (one, other) = (instance().await, instance().await);
        one.set(0u32, Some(7u32)).await.unwrap();
        sleep(ms(5)).await;
        one.get_or_load(0, async || Ok::<_, &str>(None)).await.unwrap();
        assert_eq!(
            other.get_or_load(0, async || Err("down")).await.ok().map(|found| *found),
            expected
        );
    }
}

#[tokio::test]
async fn one_instance_refreshes_a_stale_value_for_all() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet: [_; 4] = instances(&server, |cache| {
        cache.ttl_by(|_, call| (*call == 0).then_some(ms(1))).stale_while_revalidate(secs(60))
    })
    .await;
    fleet[0].set(0, 0).await.unwrap();
    eventually("all have the new value", async || {
        spawn_all(fleet.iter().map(|cache| get(cache, &origin, SLOW))).await == [1; 4]
    })
    .await;
    assert_eq!(origin.calls.count(), 1);
}

#[tokio::test]
async fn a_load_that_hangs_loses_its_lease_and_one_that_outlasts_it_is_still_kept_locally() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [slow, other] = instances(&server, |cache| cache.lease(ms(200)).max_wait(ms(200))).await;
    let loading = tokio::spawn(get(&slow, &origin, Job::OK.after(secs(2))));
    until_called(&origin, 1).await;
    assert_eq!(
        (get(&other, &origin, Job::OK).await, loading.await.unwrap(), slow.peek(0)),
        (2, 1, Some(1))
    );
    let [newcomer] = instances(&server, identity).await;
    assert_eq!(get(&newcomer, &origin, Job::FAIL).await, 2);
}

#[tokio::test]
async fn set_keeps_its_own_local_copy() {
    let server = RedisServer::start().await;
    let [cache] = instances(&server, identity).await;
    for key in 0..200 {
        cache.set(key, 7).await.unwrap();
    }
    assert!((0..200).all(|key| cache.peek(key) == Some(7)));
}

#[tokio::test]
async fn forgetting_the_oldest_invalidated_tag_voids_what_is_older() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [one, other] = instances(&server, identity).await;
    get(&one, &origin, Job::OK).await;
    one.invalidate_tag("parity 0").await.unwrap();
    let fill = "local t = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] \
        for i = 1, 99998 do redis.call('ZADD', KEYS[1], string.format('%.0f', t + i), i) end";
    server.command::<()>(["EVAL", fill, "1", "seawall:cache:items:invalidations"]).await.unwrap();
    one.invalidate_tag("another").await.unwrap();
    assert_eq!(server.text("ZCARD seawall:cache:items:invalidations").await, "100000");
    assert_eq!(get(&other, &origin, Job::OK).await, 2);
}

/// Stores a number as its digits, and keeps odd ones to itself.
struct EvenDigits;

impl Codec<u32, u32> for EvenDigits {
    fn key(&self, key: &u32) -> Option<Vec<u8>> {
        Some(key.to_string().into())
    }

    fn encode(&self, value: &u32) -> Option<Vec<u8>> {
        value.is_multiple_of(2).then(|| value.to_string().into())
    }

    fn decode(&self, bytes: &[u8]) -> Option<u32> {
        str::from_utf8(bytes).ok()?.parse().ok()
    }
}

#[tokio::test]
async fn a_codec_of_ones_own_decides_what_is_shared() {
    let server = RedisServer::start().await;
    let instance = async || {
        let builder = Cache::builder().name("digits");
        builder.shared_with(server.connect().await, EvenDigits).build().unwrap()
    };
    let (writer, reader) = (instance().await, instance().await);
    for (key, value, read) in [(1, 10, 10), (2, 11, 0)] {
        writer.get_or_load(key, async move || Ok::<_, Rejection>(value)).await.unwrap();
        let found = reader.get_or_load(key, async || Ok::<_, Rejection>(0)).await;
        assert_eq!(*found.unwrap(), read);
    }
}
