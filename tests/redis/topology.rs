use seawall::{
    prelude::*,
    redis::fred::{
        prelude::{Builder, Config},
        rustls::{ClientConfig, RootCertStore},
    },
};
use seawall_testkit::{
    Job, Logs, Origin, call,
    cluster::Cluster,
    eventually, ms,
    redis::{RedisServer, connect, free_port, settings},
    spawn_all,
};
use tracing::Level;

use crate::{
    filter::{filter, load},
    fleet::{builder, get, until_dropped, until_sharing},
};

#[tokio::test]
async fn everything_works_on_a_cluster_whatever_the_names() {
    let Cluster { nodes } = Cluster::start().await;
    let url = format!("redis-cluster://127.0.0.1:{}", nodes[0].port);
    let open = async || connect(Redis::url(&url).namespace("{shop}")).await;
    let (first, second, origin) = (open().await, open().await, Origin::new());
    let [one, other] =
        [&first, &second].map(|redis| builder(redis.clone()).name("}{a}").build().unwrap());

    let job = |index: u32| Job::OK.key(index / 2).after(ms(100));
    spawn_all(
        (0..120).map(|index| get(if index % 2 == 0 { &one } else { &other }, &origin, job(index))),
    )
    .await;
    assert_eq!(origin.calls.count(), 60);
    for key in (1..60).step_by(2) {
        one.invalidate(key).await.unwrap();
        until_dropped(&other, key).await;
    }
    one.invalidate_tag("parity 0").await.unwrap();
    until_dropped(&other, 0).await;

    let limit = RateLimit::per_hour(1)
        .by_key(|job: &Job| job.key)
        .name("{}")
        .shared(first.clone())
        .build()
        .unwrap();
    let results =
        spawn_all((0..60).map(|index| call(&limit.layer(Origin::new()), job(index)))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 30);
    load(&filter(first.clone()), [1]).await;
    assert_eq!(
        [filter(second.clone()).may_exist(1).await, filter(second.clone()).may_exist(2).await],
        [true, false]
    );

    assert_eq!((first.errors(), second.errors()), (0, 0));
    for node in &nodes {
        assert_ne!(node.text("DBSIZE").await, "0");
    }
}

#[tokio::test]
async fn a_cluster_that_loses_a_node_fails_no_request_and_is_used_again() {
    let mut cluster = Cluster::start().await;
    let [one, other] = [cluster.connect().await, cluster.connect().await]
        .map(|redis| builder(redis).build().unwrap());
    cluster.nodes[1].kill();
    let origin = Origin::new();
    spawn_all((0..50).map(|key| get(&one, &origin, Job::OK.key(key)))).await;
    assert!(origin.calls.count() == 50 && one.stats().store_errors > 0);
    cluster.nodes[1].restart().await;
    until_sharing(&one, &other).await;
}

#[tokio::test]
async fn after_a_sentinel_failover_sharing_resumes_and_the_filter_admits_everything() {
    let mut primary = RedisServer::start().await;
    let replica = primary.replica().await;
    let sentinel = RedisServer::sentinel(&primary, "").await;
    eventually("it knows the replica", async || {
        sentinel.text("INFO sentinel").await.contains("slaves=1")
    })
    .await;
    let url = sentinel.sentinel_url();
    let (first, second) = (connect(settings(&url)).await, connect(settings(&url)).await);
    let [one, other] = [&first, &second].map(|redis| builder(redis.clone()).build().unwrap());
    let filter = filter(first.clone());
    load(&filter, [1]).await;
    assert!(!filter.may_exist(2).await);
    eventually("it is replicated", async || replica.keys("*filter*").await.len() == 4).await;

    primary.kill();
    until_sharing(&one, &other).await;
    assert!(replica.text("INFO replication").await.contains("role:master"));
    assert!(filter.may_exist(2).await);
    load(&filter, [1]).await;
    assert!(!filter.may_exist(2).await);
}

#[tokio::test]
async fn a_filter_rejects_no_key_while_no_sentinel_confirms_the_primary() {
    let primary = RedisServer::start().await;
    let sentinel = RedisServer::sentinel(&primary, "").await;
    let filter = filter(connect(settings(&sentinel.sentinel_url())).await);
    load(&filter, [1]).await;
    assert!(!filter.may_exist(2).await);

    sentinel.freeze();
    eventually("it admits every key", async || filter.may_exist(2).await).await;
    sentinel.thaw();
    eventually("it rejects keys again", async || !filter.may_exist(2).await).await;
}

#[tokio::test]
async fn a_password_is_used_and_never_shown() {
    let logs = Logs::capture(Level::DEBUG);
    let server = RedisServer::with_config("requirepass SECRET/1").await;
    let url = |password| format!("redis://:{password}@127.0.0.1:{}/2", server.port);
    let right = connect(settings(&url("SECRET%2F1"))).await;
    builder(right.clone()).build().unwrap().clear().await.unwrap();

    let wrong = settings(&url("SECRET-2")).connect().await.unwrap();
    let refused = builder(wrong.clone()).build().unwrap().clear().await.unwrap_err();
    let unreadable = Redis::url("redis://:SECRET@host:port").check().unwrap_err();
    let shown = format!(
        "{} {right:?} {:?} {refused:?} {unreadable}",
        logs.text(),
        settings(&url("SECRET"))
    );
    assert!(
        !wrong.is_connected() && shown.contains("WRONGPASS") && !shown.contains("SECRET"),
        "{shown}"
    );
    assert_eq!(Redis::url("http://127.0.0.1").check().unwrap_err().setting(), "url");
}

#[tokio::test]
async fn a_users_own_client_brings_its_tls_and_an_unknown_certificate_is_refused() {
    let (identity, files, port) = (
        rcgen::generate_simple_self_signed(["localhost".into()]).unwrap(),
        tempfile::tempdir().unwrap(),
        free_port(),
    );
    let (certificate, key) = (files.path().join("certificate"), files.path().join("key"));
    std::fs::write(&certificate, identity.cert.pem()).unwrap();
    std::fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let config = format!(
        "tls-port {port}\ntls-auth-clients no\ntls-cert-file {certificate:?}\ntls-key-file {key:?}"
    );
    let server = RedisServer::with_config(&config).await;

    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "it is how fred builds its own")]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let config = Config {
        tls: Some(tls.into()),
        ..Config::from_url(&format!("redis://localhost:{port}")).unwrap()
    };
    let own = Builder::from_config(config).build().unwrap();
    let over_tls =
        builder(connect(Redis::client(&own).namespace("seawall")).await).build().unwrap();
    until_sharing(&over_tls, &builder(server.connect().await).build().unwrap()).await;

    assert!(
        !settings(&format!("rediss://localhost:{port}")).connect().await.unwrap().is_connected()
    );
}
