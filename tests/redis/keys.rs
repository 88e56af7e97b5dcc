//! Instances of different releases, compilers and processors must agree on every stored name. These
//! were made by the first release, on x86-64.

use std::net::SocketAddr;

use axum::{Router, body::Body, extract::ConnectInfo};
use http::{Request, request::Parts};
use seawall::prelude::*;
use seawall_testkit::{Job, call, redis::RedisServer, secs};
use tower::{BoxError, service_fn};

/// The digest of the one bucket or variant that a request makes a layer store.
async fn digest(server: &RedisServer, app: Router, peer: &str) -> String {
    server.text("FLUSHALL").await;
    let request = Request::get("/a?b=c").header("host", "shop.test").header("x-user", "ada");
    let request = request.extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
    call(&app, request.body(Body::empty()).unwrap()).await.unwrap();
    let mut names = server.keys("*limit*").await;
    for key in server.keys("*{*").await {
        let fields: Vec<String> = server.command(["HKEYS", &key]).await.unwrap();
        names.extend(fields.into_iter().filter(|field| field.starts_with("v:")));
    }
    let [name] = names.try_into().unwrap();
    name.rsplit(':').next().unwrap().into()
}

#[tokio::test]
async fn limiter_keys_and_partitions_have_the_names_that_were_released() {
    let server = RedisServer::start().await;
    let (redis, mut found) = (server.connect().await, Vec::new());
    let app = || Router::new().fallback(async || "ok");
    let limit = || RateLimit::per_hour(9).name("api").shared(redis.clone());
    let cache = || HttpCache::builder().name("pages").default_ttl(secs(60)).shared(redis.clone());
    macro_rules! digests {
        ($($layer:expr $(, $peer:literal)?;)+) => {$(
            let peer = [$($peer,)? "192.0.2.1:80"][0];
            found.push(digest(&server, app().layer($layer.build().unwrap().http()), peer).await);
        )+};
    }
    digests! {
        limit().by_client_ip();
        limit().by_client_ip(), "[2001:db8::1]:80";
        limit().by_header("x-user");
        limit().by_host();
        limit().by_key(|_: &Parts| 7u32);
        limit().by_key(|_: &Parts| 7usize);
        limit().by_key(|_: &Parts| "ada");
        limit().by_key(|_: &Parts| (Some(-7i64), String::from("ada"), vec![1u8, 2]));
        cache().partition_by_header("x-user");
        cache().partition_by_extension(|_: &ConnectInfo<SocketAddr>| "ada");
        cache().partition_by_extension(|_: &ConnectInfo<SocketAddr>| 7u64);
    }
    assert_eq!(
        found,
        [
            "f8043f0244d2a74384d137eac0459766",
            "9ec6109998ce61e365f05084555075ca",
            "9e592f82a89108d28dcbfe6dc03be1cc",
            "3baaffc268161ab4f2c3b6a40cff998e",
            "44af99af8ae649d5b0101b2e5c78e1f3",
            "d4118dd3dd32346b9220062f0039f1f0",
            "9e592f82a89108d28dcbfe6dc03be1cc",
            "79a04f8d76cf2d88f51adf95d020cae1",
            "ee214389d621251ad75c57ee679ce553",
            "348ea17a198a1f680e585c78d56ccb79",
            "6f6647163a760c020d9fd84cb759e57e"
        ]
    );
}

#[tokio::test]
async fn keys_go_to_the_endpoints_that_they_went_to() {
    let endpoint = |name| (name, service_fn(move |_: Job| async move { Ok::<_, BoxError>(name) }));
    let ring = Balancer::consistent_hash().by_key(|job: &Job| format!("user {}", job.key));
    let ring = ring.over(["a", "b", "c", "d"].map(endpoint)).unwrap();
    let mut owners = String::new();
    for key in 0..32 {
        owners += call(&ring.service(), Job::OK.key(key)).await.unwrap();
    }
    assert_eq!(owners, "ccadcccabdbcacbcbccaccccddadcaca");
}
