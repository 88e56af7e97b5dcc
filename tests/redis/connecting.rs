//! Credentials, URLs and databases.

use seawall::prelude::*;
use seawall_testkit::{
    cluster::Cluster,
    redis::{RedisServer, connect, settings},
};

use crate::{
    filter::{filter, load},
    fleet::{builder, fill, lasting, until_dropped, until_sharing},
};

/// Why nothing is shared through this URL.
async fn refusal(url: &str) -> String {
    let redis = settings(url).connect().await.unwrap();
    builder(redis).build().unwrap().clear().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_sentinel_may_have_no_password_that_of_redis_or_its_own() {
    let primary = RedisServer::start().await;
    let direct = builder(primary.connect().await).build().unwrap();
    for (config, parameters) in [
        ("", ""),
        ("user default off\nuser shop on >PASSWORD +@all", ""),
        ("requirepass OWN", "&sentinelPassword=OWN"),
        (
            "user default off\nuser watcher on >OWN +@all",
            "&sentinelUsername=watcher&sentinelPassword=OWN",
        ),
    ] {
        let sentinel = RedisServer::sentinel(&primary, config).await;
        let redis = connect(settings(&(sentinel.sentinel_url() + parameters))).await;
        until_sharing(&direct, &builder(redis).build().unwrap()).await;
    }
}

#[tokio::test]
async fn one_password_in_the_url_serves_for_redis_and_its_sentinel() {
    let primary = RedisServer::with_config("requirepass SAME").await;
    for config in ["", "requirepass SAME"] {
        let sentinel =
            RedisServer::sentinel(&primary, &format!("sentinel auth-pass main SAME\n{config}"))
                .await;
        let redis =
            connect(settings(&sentinel.sentinel_url().replace("shop:PASSWORD", ":SAME"))).await;
        builder(redis).build().unwrap().clear().await.unwrap();
    }
}

#[test]
fn a_password_that_cuts_the_url_short_is_refused_with_the_fix() {
    for password in ["57#ab", "57/ab", "57?ab", "ab#cd", "/"] {
        let error = settings(&format!("redis://default:{password}@host")).check().unwrap_err();
        assert!(error.setting() == "url" && error.to_string().contains("%23"), "{error}");
    }
    for url in
        ["redis://host?db=3", "redis-sentinel://host?sentinelServiceName=main&sentinelPassword=a#b"]
    {
        assert_eq!(settings(url).check().unwrap_err().setting(), "url");
    }
    for url in [
        "redis://default:57%23ab@host",
        "redis://:a@b@host/2",
        "redis-sentinel://host?sentinelServiceName=main&sentinelPassword=a@b",
    ] {
        assert_eq!(settings(url).check(), Ok(()), "{url}");
    }
}

#[tokio::test]
async fn a_url_for_another_kind_of_server_is_told_what_to_say() {
    let (cluster, single) = (Cluster::start().await, RedisServer::start().await);
    let sentinel = RedisServer::sentinel(&single, "").await;
    let guarded = RedisServer::sentinel(&single, "requirepass OWN").await;
    for (url, fix) in [
        (cluster.nodes[0].url(), "with redis-cluster://"),
        (single.url().replace("redis:", "redis-cluster:"), "with redis://"),
        (sentinel.unrestricted_url(), "with redis-sentinel://"),
        (sentinel.sentinel_url() + "-misspelt", "`sentinelServiceName`"),
        (guarded.sentinel_url(), "`sentinelPassword`"),
    ] {
        let refusal = refusal(&url).await;
        assert!(refusal.contains(fix), "{url}: {refusal}");
    }
}

#[test]
fn a_namespace_is_required() {
    assert_eq!(Redis::url("redis://host").check().unwrap_err().setting(), "namespace");
}

#[tokio::test]
async fn the_documented_user_is_denied_nothing() {
    let (cluster, single) = (Cluster::start().await, RedisServer::start().await);
    for url in [cluster.url(), single.url() + "/3"] {
        let redis = connect(settings(&url)).await;
        let cache = builder(redis.clone()).build().unwrap();
        fill(&cache, 0..10).await;
        cache.clear().await.unwrap();
        load(&filter(redis), [1]).await;
    }
    for server in cluster.nodes.iter().chain([&single]) {
        let denied: seawall::redis::fred::types::Value =
            server.command(["ACL", "LOG"]).await.unwrap();
        assert_eq!(denied.into_array(), []);
    }
}

#[tokio::test]
async fn events_stay_in_their_database() {
    let server = RedisServer::start().await;
    let open = async |database| {
        let redis = connect(settings(&format!("{}/{database}", server.url()))).await;
        lasting(builder(redis)).build().unwrap()
    };
    let (staging, writer, reader) = (open(1).await, open(2).await, open(2).await);
    fill(&reader, 0..2).await;
    staging.clear().await.unwrap();
    writer.invalidate(1).await.unwrap();
    until_dropped(&reader, 1).await;
    assert!(reader.peek(0).is_some());
}
