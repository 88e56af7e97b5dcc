use std::{
    cell::OnceCell,
    convert::identity,
    sync::{Arc, mpsc},
};

use seawall::prelude::*;
use seawall_testkit::{
    Job, Logs, Origin, eventually, ms,
    redis::{RedisServer, connect, settings},
    secs, spawn_all,
};
use tokio::{
    runtime::Builder,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tower::{BoxError, service_fn};
use tracing::Level;

use crate::fleet::{
    Instance, builder, get, instances, lasting, try_get, until_dropped, until_sharing,
};

/// With the default deadline.
async fn instance(server: &RedisServer) -> (Redis, Instance) {
    let redis = settings(&server.url()).connect().await.unwrap();
    (redis.clone(), builder(redis).build().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn connecting_to_a_healthy_server_never_loses_its_first_heartbeat() {
    let server = RedisServer::start().await;
    for _ in 0..100 {
        let redis = connect(settings(&server.url())).await;
        assert_eq!(redis.errors(), 0);
    }
}

#[tokio::test]
async fn an_app_starts_while_redis_is_down_and_shares_whenever_it_is_up() {
    let mut server = RedisServer::start().await;
    server.kill();
    let ((redis, one), (_, other)) = (instance(&server).await, instance(&server).await);
    for key in 0..2 {
        let origin = Origin::new();
        let answers =
            spawn_all((0..100).map(|_| get(&one, &origin, Job::OK.key(key).after(ms(50))))).await;
        assert_eq!((answers, one.peek(key)), (vec![1; 100], Some(1)));

        server.restart().await;
        until_sharing(&one, &other).await;
        server.kill();
        eventually("the loss is noticed", async || !redis.is_connected()).await;
    }
    assert!(redis.errors() > 0 && one.stats().store_errors > 0);
}

#[tokio::test]
async fn while_redis_is_frozen_every_request_is_answered_and_the_origin_stays_protected() {
    let server = RedisServer::start().await;
    let ((redis, one), (_, other)) = (instance(&server).await, instance(&server).await);
    until_sharing(&one, &other).await;
    server.freeze();

    let origin = Origin::new();
    let answers =
        spawn_all((0..1000).map(|index| get(&one, &origin, Job::OK.key(index % 50).after(ms(20)))));
    timeout(secs(20), answers).await.expect("a request waited for Redis");
    assert_eq!(origin.calls.count(), 50);

    eventually("the heartbeat is missed", async || !redis.is_connected()).await;
    // Polled only once, so it cannot have waited for anything.
    assert_eq!(
        futures_util::FutureExt::now_or_never(get(&one, &origin, Job::OK.key(99))),
        Some(51)
    );
    server.thaw();
    until_sharing(&one, &other).await;
}

#[tokio::test]
async fn a_write_that_stalls_makes_no_caller_late_and_loses_no_value() {
    for is_scoped in [false, true] {
        let server = Arc::new(RedisServer::start().await);
        let [cache] = instances(&server, identity).await;
        let stall = async |server: Arc<RedisServer>| {
            server.text("CLIENT PAUSE 1500").await;
            Ok::<usize, BoxError>(7)
        };
        let stack = Stack::<u32>::builder().timeout(Timeout::builder().overall(secs(1)));
        let answer = if is_scoped {
            let lookup = service_fn(async |key| {
                Ok::<_, BoxError>(*cache.get_or_load_scoped(key, || stall(server.clone())).await?)
            });
            Timeout::after(secs(1)).build().unwrap().layer(lookup).oneshot(1).await.ok()
        } else {
            let (stack, server) = (stack.cache(cache.by_key(|key: &u32| *key)), server.clone());
            let origin = service_fn(move |_| stall(server.clone()));
            stack.build().unwrap().layer(origin).oneshot(1).await.ok()
        };
        assert_eq!(answer, Some(7), "{is_scoped}");
        eventually("it is stored", async || cache.peek(1) == Some(7)).await;
    }
}

#[tokio::test]
async fn invalidations_that_missed_redis_are_reported_and_applied_before_it_is_trusted() {
    for (max_backlog, untouched_survives) in [(10, true), (1, false)] {
        let (mut server, origin) = (RedisServer::start().await, Origin::new());
        let [writer, reader] =
            instances(&server, |cache| lasting(cache).max_backlog(max_backlog)).await;
        for key in [0, 1, 2] {
            get(&reader, &origin, Job::OK.key(key)).await;
        }
        server.text("SAVE").await;
        server.kill();
        writer.invalidate(0).await.unwrap_err();
        writer.invalidate_tag("parity 1").await.unwrap_err();

        server.restart().await;
        let [newcomer] = instances(&server, lasting).await;
        eventually("the backlog is delivered", async || {
            assert!(try_get(&writer, &origin, Job::FAIL).await.is_err(), "the old value came back");
            newcomer.stats().shared_hits > 0 || {
                get(&writer, &origin, Job::OK.key(1000 + origin.calls.count() as u32)).await;
                get(&newcomer, &origin, Job::OK.key(999 + origin.calls.count() as u32)).await;
                false
            }
        })
        .await;
        for (key, survives) in [(0, false), (1, false), (2, untouched_survives)] {
            assert_eq!(
                try_get(&newcomer, &origin, Job::FAIL.key(key)).await.is_ok(),
                survives,
                "key {key}"
            );
        }
    }
}

#[tokio::test]
async fn an_invalidation_that_is_dropped_halfway_still_happens() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [writer, reader] = instances(&server, identity).await;
    get(&reader, &origin, Job::OK).await;
    // One poll cannot have had Redis's reply.
    assert!(futures_util::FutureExt::now_or_never(writer.invalidate(0)).is_none());
    until_dropped(&reader, 0).await;
}

#[tokio::test]
async fn after_a_gap_in_hearing_local_entries_expire_within_the_outage_ttl_and_not_all_at_once() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let redis = server.connect().await;
    let cache = builder(redis.clone()).default_ttl(secs(3600)).outage_ttl(secs(4)).build().unwrap();
    spawn_all((0..200).map(|key| get(&cache, &origin, Job::OK.key(key)))).await;
    let fresh = || (0..200).filter(|key| cache.peek(*key).is_some()).count();
    sleep(secs(4)).await;
    assert_eq!(fresh(), 200);

    // An invalidation that nobody hears.
    server.text("CLIENT KILL TYPE pubsub").await;
    server.text("DEL seawall:cache:items:invalidations").await;
    let (deadline, mut counts) = (tokio::time::Instant::now() + secs(4), Vec::new());
    while tokio::time::Instant::now() < deadline {
        counts.push(fresh());
        sleep(ms(100)).await;
    }
    counts.dedup();
    assert!(counts.len() > 3 && fresh() == 0, "{counts:?}");

    assert!(redis.is_connected());
    assert_eq!(get(&cache, &origin, Job::OK).await, 201);
}

#[tokio::test]
async fn a_message_that_cannot_be_read_counts_as_a_gap() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [cache] =
        instances(&server, |cache| cache.default_ttl(secs(3600)).outage_ttl(ms(100))).await;
    get(&cache, &origin, Job::OK).await;
    server.text("PUBLISH seawall:events from-a-later-version").await;
    until_dropped(&cache, 0).await;
}

#[tokio::test]
async fn a_full_redis_fails_no_request_is_not_silent_and_still_takes_invalidations() {
    let logs = Logs::capture(Level::WARN);
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [one, other] = instances(&server, identity).await;
    for key in [0, 1] {
        get(&one, &origin, Job::OK.key(key)).await;
    }
    server.text("CONFIG SET maxmemory 1").await;

    for key in 2..30 {
        assert_eq!(get(&one, &origin, Job::OK.key(key)).await, key as usize + 1);
    }
    assert_eq!(
        [get(&other, &origin, Job::OK).await, get(&other, &origin, Job::OK.key(1)).await],
        [1, 2]
    );
    one.invalidate(0).await.unwrap();
    one.invalidate_tag("parity 1").await.unwrap();
    until_dropped(&other, 0).await;
    until_dropped(&other, 1).await;
    assert_eq!((one.stats().store_errors, logs.text().matches("OOM").count()), (28, 1));
}

#[tokio::test]
async fn a_program_that_ends_is_not_warned_of_a_lost_redis() {
    thread_local!(static LOGS: OnceCell<Logs> = const { OnceCell::new() });
    let server = RedisServer::start().await;
    let (url, (said, heard)) = (server.url(), mpsc::channel());
    for _ in 0..200 {
        let (url, said) = (url.clone(), said.clone());
        let program = move || {
            let runtime = Builder::new_multi_thread()
                .worker_threads(4)
                .on_thread_start(|| LOGS.with(|logs| logs.set(Logs::capture(Level::WARN)).unwrap()))
                .on_thread_stop(move || {
                    said.send(LOGS.with(|logs| logs.get().unwrap().text())).unwrap()
                })
                .enable_all()
                .build()
                .unwrap();
            let _kept_to_the_end = runtime.block_on(settings(&url).connect()).unwrap();
            drop(runtime);
        };
        spawn_blocking(program).await.unwrap();
    }
    assert_eq!(heard.try_iter().collect::<String>(), "");
}

#[tokio::test]
async fn the_connections_close_with_the_last_handle() {
    let server = RedisServer::start().await;
    let [cache] = instances(&server, identity).await;
    let clients = async || server.text("CLIENT LIST").await.lines().count() - 1;
    eventually("there are two", async || clients().await == 2).await;
    drop(cache);
    eventually("they close", async || clients().await == 0).await;
}
