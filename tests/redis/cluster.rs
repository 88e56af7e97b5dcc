//! A cluster that moves its slots, or loses events between its nodes.

use seawall::prelude::*;
use seawall_testkit::{
    Job, Origin, call,
    cluster::Cluster,
    ms,
    redis::{connect, settings},
    relay::Relay,
    secs, spawn_all,
};
use tokio::time::sleep;

use crate::{
    filter::{filter, load},
    fleet::{builder, fill, fresh, lasting, until_dropped, until_sharing},
    limit::admitted,
};

#[tokio::test]
async fn an_event_that_is_lost_between_nodes_is_still_heard() {
    const PUBLISH_PACKET: u8 = 4;
    let cluster = Cluster::start().await;
    let [writer, reader] = [cluster.connect().await, cluster.connect().await]
        .map(|redis| lasting(builder(redis)).build().unwrap());
    fill(&reader, 0..30).await;
    for node in &cluster.nodes {
        node.text(&format!("DEBUG DROP-CLUSTER-PACKET-FILTER {PUBLISH_PACKET}")).await;
    }
    for key in 0..30 {
        writer.invalidate(key).await.unwrap();
        until_dropped(&reader, key).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reshard_under_load_gives_no_error_and_charges_each_token_once() {
    const KEYS: u32 = 12;
    const QUOTA: u32 = 5000;
    let cluster = Cluster::start().await;
    let redis = cluster.connect().await;
    let limit = RateLimit::per(QUOTA, secs(1 << 28)).by_key(|job: &Job| job.key).name("api");
    let limit = limit.shared(redis.clone()).build().unwrap();
    let (cache, ids) = (lasting(builder(redis.clone())).build().unwrap(), filter(redis.clone()));
    load(&ids, [1]).await;
    fill(&cache, 100..110).await;

    let (service, mut rounds) = (limit.layer(Origin::new()), 0);
    let mut round = async || {
        let results = spawn_all((0..KEYS).map(|key| call(&service, Job::OK.key(key)))).await;
        assert!(results.iter().all(Result::is_ok));
        fill(&cache, 0..4).await;
        cache.invalidate(rounds % 4).await.unwrap();
        ids.insert(rounds).await.unwrap();
        rounds += 1;
        // From 250 calls a second a key leases tokens, and those would count as charged.
        sleep(ms(5)).await;
    };
    round().await;
    let reshard = tokio::spawn(async move {
        cluster.reshard().await;
        cluster.reshard().await;
        cluster
    });
    while !reshard.is_finished() {
        round().await;
    }
    let cluster = reshard.await.unwrap();

    assert_eq!(redis.errors(), 0);
    let left: Vec<_> = (0..KEYS).map(|key| limit.handle().key(key).remaining()).collect();
    assert_eq!(left, [QUOTA - rounds; KEYS as usize]);
    let newcomer = lasting(builder(cluster.connect().await)).build().unwrap();
    assert_eq!(fresh(&newcomer, 100..110).await, 10);
}

#[tokio::test]
async fn a_slot_that_stays_in_migration_is_followed_on_the_same_connections() {
    let cluster = Cluster::start().await;
    let redis = cluster.connect().await;
    let limit = RateLimit::per_hour(100).name("api").shared(redis.clone()).build().unwrap();
    let mut total = admitted(&limit, 1).await;
    let migration = cluster.migrate("seawall:limit:api:all").await.unwrap();
    migration.move_keys().await;
    for _ in 0..15 {
        total += admitted(&limit, 10).await;
        sleep(ms(100)).await;
    }
    assert_eq!((total, redis.errors(), redis.is_connected()), (100, 0, true));
}

#[tokio::test]
async fn it_connects_again_when_the_node_in_its_url_is_gone() {
    let cluster = Cluster::start().await;
    let (port, relay) = (cluster.nodes[0].port, Relay::to(cluster.nodes[0].port, ms(0)).await);
    let url = cluster.url().replace(&port.to_string(), &relay.port.to_string());
    let one = builder(connect(settings(&url)).await).build().unwrap();
    drop(relay);
    cluster.nodes[1].text("CLIENT KILL USER shop").await;
    until_sharing(&one, &builder(cluster.connect().await).build().unwrap()).await;
}
