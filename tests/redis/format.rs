//! What is written to Redis must keep opening. The fixtures are version 1, and never change.

use std::collections::HashMap;

use axum::{Router, body::Body, routing::get};
use bytes::Bytes;
use http::Request;
use seawall::{prelude::*, redis::fred::types::Value};
use seawall_testkit::{call, http::Answer, redis::RedisServer, secs};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const TYPED: &[u8] = include_bytes!("fixtures/typed-v1.bin");
const TYPED_KEY: &str = "seawall:cache:users:{fbdf8c79182f804f1cc6b1d83f23462d}";
const HTTP: &[u8] = include_bytes!("fixtures/http-v1.bin");
const HTTP_KEY: &str = "seawall:cache:pages:{ce37e8cd01c7b793b293150837a1dd64}";
const FIRST_VARIANT: &str = "00000000000000000000000000000000";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    age: u32,
}

fn ada() -> User {
    User { name: "Ada".into(), age: 36 }
}

fn users<V>(redis: &Redis) -> Cache<u32, V>
where
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let cache = Cache::weighed_by(|_, _| 0).name("users").jitter(0.0).stale_if_error(secs(600));
    cache.tags_by(|_, _| ["people"]).shared(redis.clone()).build().unwrap()
}

/// What a new instance finds in Redis.
async fn found<V>(redis: &Redis) -> Option<V>
where
    V: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    users::<V>(redis)
        .get_or_load(7, async || Err("down"))
        .await
        .ok()
        .map(|found| found.into_inner())
}

/// Writes a record by hand, as `docs/redis.md` describes it.
async fn plant(server: &RedisServer, key: &str, record: &[u8]) {
    let (seconds, _): (u64, u64) = server.command(["TIME"]).await.unwrap();
    server.text(&format!("ZADD {}invalidations 1 *", key.split('{').next().unwrap())).await;
    let fields: [Value; 4] = [
        format!("v:{FIRST_VARIANT}").into(),
        Bytes::copy_from_slice(record).into(),
        format!("m:{FIRST_VARIANT}").into(),
        format!("{seconds}000000 1 ").into(),
    ];
    server.command::<()>(["HSET".into(), key.into()].into_iter().chain(fields)).await.unwrap();
}

async fn record(server: &RedisServer) -> (String, Bytes) {
    let [key] = server.keys("*{*").await.try_into().unwrap();
    let record = server.command(["HGET", &key, &format!("v:{FIRST_VARIANT}")]).await.unwrap();
    (key, record)
}

async fn page(redis: Redis, text: &'static str) -> Answer {
    let cache = HttpCache::builder().name("pages").jitter(0.0).shared(redis).build().unwrap();
    // A date that is still to come keeps the age, and so the record, the same in every run.
    let date = ("date", "Fri, 01 Jan 2100 00:00:00 GMT");
    let headers = [("cache-control", "max-age=60"), ("vary", "accept"), date];
    let app = Router::new().route("/page", get(async move || (headers, text))).layer(cache.http());
    let request = Request::get("/page")
        .header("host", "shop.test")
        .header("accept", "*/*")
        .body(Body::empty());
    Answer::read(call(&app, request.unwrap()).await.unwrap()).await.unwrap()
}

#[tokio::test]
async fn version_one_is_read() {
    let server = RedisServer::start().await;
    plant(&server, TYPED_KEY, TYPED).await;
    plant(&server, HTTP_KEY, HTTP).await;
    assert_eq!(found(&server.connect().await).await, Some(ada()));
    let page = page(server.connect().await, "from the origin").await;
    assert_eq!((&*page.text, page.header("content-type")), ("hello", "text/plain; charset=utf-8"));
}

#[tokio::test]
async fn version_one_is_written() {
    let (typed, http) = (RedisServer::start().await, RedisServer::start().await);
    users(&typed.connect().await).set(7, ada()).await.unwrap();
    page(http.connect().await, "hello").await;
    assert_eq!(record(&typed).await, (TYPED_KEY.into(), TYPED.into()));
    assert_eq!(record(&http).await, (HTTP_KEY.into(), HTTP.into()));
    assert!(
        (600..=660)
            .contains(&typed.text(&format!("TTL {TYPED_KEY}")).await.parse::<u32>().unwrap())
    );
}

#[tokio::test]
async fn a_record_that_is_damaged_anywhere_or_of_another_version_is_a_miss() {
    let server = RedisServer::start().await;
    let redis = server.connect().await;
    for index in 0..TYPED.len() {
        let mut damaged = TYPED.to_vec();
        damaged[index] ^= 3;
        for record in [&damaged, &TYPED[..index]] {
            plant(&server, TYPED_KEY, record).await;
            assert_eq!(found::<User>(&redis).await, None, "at byte {index}");
        }
    }
    server
        .text(&format!("HSET {TYPED_KEY} m:{FIRST_VARIANT} rubbish l:{FIRST_VARIANT} rubbish"))
        .await;
    users(&redis).get_or_load(7, async || Ok::<_, &str>(ada())).await.unwrap();
    assert_eq!((found(&redis).await, redis.errors()), (Some(ada()), 0));
}

#[tokio::test]
async fn a_value_whose_type_has_changed_is_a_miss() {
    let server = RedisServer::start().await;
    let redis = server.connect().await;
    plant(&server, TYPED_KEY, TYPED).await;
    macro_rules! is_read_as {
        ($name:ident $fields:tt) => {{
            #[derive(Clone, Serialize, Deserialize)]
            struct $name $fields
            found::<$name>(&redis).await.is_some()
        }};
    }
    assert!(is_read_as!(User { age: u64, name: String }));
    assert!(!is_read_as!(Pet { name: String, age: u32 }));
    assert!(!is_read_as!(User { name: String }));
    assert!(!is_read_as!(User { name: String, age: u32, is_banned: Option<bool> }));
    assert!(!is_read_as!(User { name: String, years: Option<u32> }));
    assert!(!is_read_as!(User { name: u32, age: String }));

    let map: HashMap<u32, u32> = (0..100).map(|key| (key, key)).collect();
    users(&redis).set(7, map.clone()).await.unwrap();
    assert_eq!(found(&redis).await, Some(map));
}

#[tokio::test]
async fn a_bucket_and_a_filter_of_version_one_are_read() {
    let server = RedisServer::start().await;
    let redis = server.connect().await;
    let (seconds, _): (u64, u64) = server.command(["TIME"]).await.unwrap();
    let spent = format!("1 {seconds}000000 3600000000000 3600000000000");
    server.command::<()>(["SET", "seawall:limit:api:all", &spent]).await.unwrap();
    let limit = RateLimit::per_hour(1).name("api").shared(redis.clone()).build().unwrap();
    call(&limit.layer(seawall_testkit::Origin::new()), seawall_testkit::Job::OK).await.unwrap_err();

    let filter = KeyFilter::with_capacity(10).name("ids").shared(redis).build().unwrap();
    let mut rebuild = filter.rebuild().await.unwrap();
    rebuild.extend([7]);
    rebuild.finish().await.unwrap();
    let live: Bytes = server.command(["GET", "seawall:filter:{ids}:live"]).await.unwrap();
    let set: Vec<_> =
        (0..live.len() * 8).filter(|bit| live[bit / 8] & (0x80 >> (bit % 8)) != 0).collect();
    assert_eq!(server.text("HGET seawall:filter:{ids}:state shape").await, "1 64 7");
    assert_eq!(set, [49, 62, 154, 167, 259, 364, 469]);
}
