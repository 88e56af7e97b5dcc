//! Invalidations that Redis is slow to take, or refuses for a while.

use std::{fs, time::Duration};

use seawall::prelude::*;
use seawall_testkit::{
    eventually, ms,
    redis::{RedisServer, settings},
    relay::Relay,
    secs, spawn_all,
};
use tokio::time::{Instant, sleep};

use crate::{
    filter::{filter, load},
    fleet::{GUARANTEE, Instance, builder, fill, fresh, instances, lasting, until_dropped},
};

/// With the default deadline.
async fn far_from(server: &RedisServer, round_trip: Duration) -> (Relay, Redis, Instance) {
    let relay = Relay::to(server.port, round_trip).await;
    let url = server.url().replace(&server.port.to_string(), &relay.port.to_string());
    let redis = settings(&url).connect().await.unwrap();
    eventually("it connects", async || redis.is_connected()).await;
    (relay, redis.clone(), lasting(builder(redis)).build().unwrap())
}

async fn cut_off(relay: &Relay, redis: &Redis) {
    relay.cut();
    eventually("the loss is noticed", async || !redis.is_connected()).await;
}

async fn outdated_within_the_guarantee_while(server: &RedisServer, refuse_writes: impl Future) {
    let [writer, reader] = instances(server, lasting).await;
    fill(&reader, 0..20).await;
    refuse_writes.await;
    writer.clear().await.unwrap_err();
    sleep(GUARANTEE).await;
    assert_eq!(fresh(&reader, 0..20).await, 0);
}

#[tokio::test]
async fn a_server_with_too_few_replicas_counts_as_a_gap() {
    let server = RedisServer::start().await;
    outdated_within_the_guarantee_while(&server, server.text("CONFIG SET min-replicas-to-write 1"))
        .await;
}

#[tokio::test]
async fn a_server_that_cannot_save_counts_as_a_gap() {
    let server = RedisServer::with_config("save 3600 1").await;
    let fail_to_save = async {
        fs::create_dir(server.directory().join("dump.rdb")).unwrap();
        server.text("BGSAVE").await;
        let has_failed = async || server.command::<()>(["PING"]).await.is_err();
        eventually("the snapshot fails", has_failed).await;
    };
    outdated_within_the_guarantee_while(&server, fail_to_save).await;
}

#[tokio::test]
async fn every_kind_arrives_when_a_round_trip_is_longer_than_the_deadline() {
    let server = RedisServer::start().await;
    let ([reader], (_relay, _, writer)) =
        (instances(&server, lasting).await, far_from(&server, ms(250)).await);
    fill(&reader, 0..4).await;
    server.text("SCRIPT FLUSH").await;
    writer.invalidate(0).await.unwrap_err();
    until_dropped(&reader, 0).await;
    writer.invalidate_tag("parity 1").await.unwrap_err();
    until_dropped(&reader, 1).await;
    assert!(reader.peek(2).is_some());
    writer.set(2, 0).await.unwrap_err();
    until_dropped(&reader, 2).await;
    writer.shutdown().await.unwrap();
}

#[tokio::test]
async fn thousands_that_were_kept_go_in_batches() {
    let server = RedisServer::start().await;
    let ([reader], (relay, redis, writer)) =
        (instances(&server, lasting).await, far_from(&server, ms(50)).await);
    fill(&reader, 0..3001).await;
    cut_off(&relay, &redis).await;
    let invalidate =
        |(key, writer): (u32, Instance)| async move { writer.invalidate(key).await.unwrap_err() };
    spawn_all((0..3000).zip(std::iter::repeat(writer.clone())).map(invalidate)).await;

    relay.mend();
    // One at a time they would take 150 s.
    eventually("all are heard", async || (0..3000).all(|key| reader.peek(key).is_none())).await;
    assert!(reader.peek(3000).is_some());
}

#[tokio::test]
async fn shutdown_delivers_what_was_kept() {
    let server = RedisServer::start().await;
    let ([reader], (relay, redis, writer)) =
        (instances(&server, lasting).await, far_from(&server, ms(0)).await);
    let ids = filter(redis.clone());
    fill(&reader, 0..1).await;
    load(&filter(server.connect().await), [1]).await;
    cut_off(&relay, &redis).await;
    writer.invalidate(0).await.unwrap_err();
    ids.insert(2).await.unwrap_err();

    relay.mend();
    tokio::try_join!(writer.shutdown(), ids.shutdown()).unwrap();
    drop((writer, ids, redis));
    assert_eq!(server.keys("*cache*{*").await, [""; 0]);
    assert!(filter(server.connect().await).may_exist(2).await);
}

#[tokio::test]
async fn shutdown_gives_up_within_its_bound_and_says_so() {
    let mut server = RedisServer::start().await;
    let [cache] = instances(&server, lasting).await;
    server.kill();
    cache.shutdown().await.unwrap();
    cache.invalidate(0).await.unwrap_err();
    tokio::time::pause();
    let start = Instant::now();
    let error = cache.shutdown().await.unwrap_err();
    assert!(error.to_string().contains("`items`") && start.elapsed() < secs(11), "{error}");
}

#[tokio::test]
async fn a_user_that_may_not_write_counts_as_a_gap() {
    let server = RedisServer::start().await;
    outdated_within_the_guarantee_while(&server, server.text("ACL SETUSER shop -@write")).await;
}
