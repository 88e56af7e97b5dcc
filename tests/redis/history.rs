//! Redis loses invalidations that it had confirmed.

use std::process::Command;

use seawall::prelude::*;
use seawall_testkit::{
    Job, Origin, eventually, ms,
    redis::{RedisServer, connect, settings},
    relay::Relay,
    secs,
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    filter::{filter, load},
    fleet::{GUARANTEE, builder, fill, fresh, get, instances, lasting, try_get, until_sharing},
    limit::{admitted, shared},
};

#[tokio::test]
async fn what_a_deposed_primary_was_told_is_not_lost_with_it() {
    let primary = RedisServer::start().await;
    let (replica, sentinel) = (primary.replica().await, RedisServer::sentinel(&primary, "").await);
    let open = async || {
        lasting(builder(connect(settings(&sentinel.sentinel_url())).await)).build().unwrap()
    };
    let (writer, reader) = (open().await, open().await);
    fill(&reader, 0..32).await;
    eventually("it is replicated", async || replica.keys("*{*").await.len() == 32).await;

    sentinel.fail_over().await;
    for key in 0..32 {
        _ = writer.invalidate(key).await;
        sleep(ms(50)).await;
    }
    sleep(GUARANTEE).await;
    for cache in [&writer, &reader, &open().await] {
        assert_eq!(fresh(cache, 0..32).await, 0);
    }
    until_sharing(&writer, &reader).await;
}

#[tokio::test]
async fn after_a_restart_from_a_snapshot_its_records_only_answer_for_a_failing_origin() {
    for has_witness in [true, false] {
        let (mut server, origin) = (RedisServer::start().await, Origin::new());
        let [writer] = instances(&server, lasting).await;
        get(&writer, &origin, Job::OK).await;
        server.text("SAVE").await;
        writer.invalidate(0).await.unwrap();
        let witness = has_witness.then_some(writer);

        server.restart().await;
        let [newcomer] = instances(&server, lasting).await;
        let old = try_get(&newcomer, &origin, Job::FAIL).await.unwrap();
        assert_eq!((*old, old.is_stale()), (1, true));
        eventually("it is loaded again", async || get(&newcomer, &origin, Job::OK).await == 3)
            .await;
        if let Some(witness) = &witness {
            until_sharing(witness, &newcomer).await;
        }
    }
}

#[tokio::test]
async fn local_copies_expire_spread_out_after_a_loss() {
    let mut server = RedisServer::start().await;
    let [cache] = instances(&server, lasting).await;
    fill(&cache, 0..200).await;
    server.restart().await;
    let (start, mut counts) = (Instant::now(), Vec::new());
    for tick in 1..=10 {
        sleep_until(start + GUARANTEE * tick / 10).await;
        counts.push((0..200).filter(|key| cache.peek(*key).is_some()).count());
    }
    let steepest = counts.windows(2).map(|pair| pair[0] - pair[1]).max().unwrap();
    assert!(counts[0] == 200 && counts[9] == 0 && steepest < 120, "{counts:?}");
}

#[tokio::test]
async fn a_backup_or_a_new_replica_is_no_loss() {
    let server = RedisServer::start().await;
    let ([cache], ids) = (instances(&server, lasting).await, filter(server.connect().await));
    fill(&cache, 0..10).await;
    load(&ids, [1]).await;

    let back_up = |program| {
        let mut command = Command::new(program);
        command
            .args(["-p", &server.port.to_string(), "--rdb", "backup"])
            .current_dir(server.directory())
            .output()
    };
    assert!(back_up("redis-cli").or_else(|_| back_up("valkey-cli")).unwrap().status.success());
    let _replica = server.replica().await;
    sleep(secs(2)).await;

    let [newcomer] = instances(&server, lasting).await;
    assert_eq!(fresh(&newcomer, 0..10).await, 10);
    assert!(!filter(server.connect().await).may_exist(2).await);
}

#[tokio::test]
async fn spent_tokens_outlive_a_restart_of_redis() {
    for limit in [RateLimit::per_hour(5), RateLimit::per_hour(5).sliding_window()] {
        let mut server = RedisServer::start().await;
        let spender = shared(&server, limit.clone()).await;
        assert_eq!(admitted(&spender, 3).await, 3);
        server.restart().await;
        eventually("the debt is back", async || server.keys("*limit*").await.len() == 1).await;
        assert_eq!(admitted(&shared(&server, limit).await, 10).await, 2);
    }
}

#[tokio::test]
async fn shutdown_waits_until_a_write_to_a_deposed_primary_has_been_made_good() {
    let primary = RedisServer::start().await;
    let (_replica, sentinel) = (primary.replica().await, RedisServer::sentinel(&primary, "").await);
    let relay = Relay::to(sentinel.port, ms(0)).await;
    let open = async |url: String| lasting(builder(connect(settings(&url)).await)).build().unwrap();
    let writer =
        open(sentinel.sentinel_url().replace(&sentinel.port.to_string(), &relay.port.to_string()))
            .await;

    relay.cut();
    sentinel.fail_over().await;
    let reader = open(sentinel.sentinel_url()).await;
    fill(&reader, 0..1).await;
    writer.invalidate(0).await.unwrap();
    relay.mend();
    writer.shutdown().await.unwrap();
    drop(writer);
    assert_eq!(fresh(&open(sentinel.sentinel_url()).await, 0..1).await, 0);
}

#[tokio::test]
async fn calls_that_are_written_back_leave_a_window_when_they_would_have() {
    let mut server = RedisServer::start().await;
    let window = RateLimit::per(3, secs(6)).sliding_window();
    let (spender, start) = (shared(&server, window.clone()).await, Instant::now());
    assert_eq!(admitted(&spender, 3).await, 3);
    sleep(secs(2)).await;
    server.restart().await;
    eventually("the calls are back", async || server.keys("*limit*").await.len() == 1).await;
    sleep_until(start + ms(7000)).await;
    assert_eq!(admitted(&shared(&server, window).await, 9).await, 3);
}

#[tokio::test]
async fn the_record_of_the_servers_is_written_again_if_it_is_evicted() {
    let server = RedisServer::start().await;
    let [cache] = instances(&server, lasting).await;
    fill(&cache, 0..1).await;
    assert_eq!(server.text("DEL seawall:cache:items:servers").await, "1");
    eventually("it is back", async || server.keys("*:servers").await.len() == 1).await;
}
