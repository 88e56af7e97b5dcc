//! What is written to Redis must keep opening. The fixtures are version 1, and never change.

use std::collections::HashMap;

use axum::{Router, body::Body, routing::get};
use bytes::Bytes;
use http::Request;
use seawall::{
    prelude::*,
    redis::fred::prelude::{Builder, ClientLike, Config, EventInterface, PubsubInterface, Value},
};
use seawall_testkit::{Logs, call, eventually, http::Answer, redis::RedisServer, secs};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::timeout;
use tracing::Level;
use uuid::Uuid;

use crate::limit::{admitted, shared};

const TYPED: &[u8] = include_bytes!("fixtures/typed-v1.bin");
const TYPED_KEY: &str = "seawall:cache:users:{fbdf8c79182f804f1cc6b1d83f23462d}";
const HTTP: &[u8] = include_bytes!("fixtures/http-v1.bin");
const HTTP_KEY: &str = "seawall:cache:pages:{ce37e8cd01c7b793b293150837a1dd64}";
const FIRST_VARIANT: &str = "00000000000000000000000000000000";
/// What the key 7 sets in a filter for ten keys.
const BITS_OF_SEVEN: [usize; 7] = [49, 62, 154, 167, 259, 364, 469];
const EVENTS: [&str; 3] = [
    "users resource fbdf8c79182f804f1cc6b1d83f23462d",
    "users tag 731c6cc8a247bd7cef65d892d8f666a2",
    "users everything",
];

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
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .name("pages")
        .jitter(0.0)
        .shared(redis)
        .build()
        .unwrap();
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
    assert_eq!(set, BITS_OF_SEVEN);
}

#[tokio::test]
async fn a_window_of_version_one_is_read_and_calls_of_one_token_are_written_in_it() {
    const KEY: &str = "seawall:limit:api:all:window";
    let server = RedisServer::start().await;
    let (seconds, _): (u64, u64) = server.command(["TIME"]).await.unwrap();
    server.text(&format!("RPUSH {KEY} {seconds}000000 {seconds}000000")).await;
    assert_eq!(
        admitted(&shared(&server, RateLimit::per_hour(5).sliding_window()).await, 9).await,
        3
    );
    let times: Vec<String> = server.command(["LRANGE", KEY, "0", "-1"]).await.unwrap();
    assert_eq!(times.iter().filter(|time| time.parse::<u64>().is_ok()).count(), 5);
}

#[tokio::test]
async fn a_filter_that_version_one_loaded_stays_loaded() {
    let server = RedisServer::start().await;
    let info = server.text("INFO").await;
    let id = |name| &info.split_once(name).unwrap().1[..40];
    let identity = [id("run_id:"), id("master_replid:")].concat();
    let state = [
        "shape",
        "1 64 7",
        "server",
        &identity,
        "lineage",
        "ab",
        "rebuilds",
        "1",
        "generation",
        "5",
    ];
    server
        .command::<()>(["HSET", "seawall:filter:{ids}:state"].into_iter().chain(state))
        .await
        .unwrap();
    for bit in BITS_OF_SEVEN {
        server.text(&format!("SETBIT seawall:filter:{{ids}}:live {bit} 1")).await;
    }
    let empty = ["MSET", "seawall:filter:{ids}:recent", "", "seawall:filter:{ids}:earlier", ""];
    server.command::<()>(empty).await.unwrap();

    let filter =
        KeyFilter::with_capacity(10).name("ids").shared(server.connect().await).build().unwrap();
    assert_eq!([filter.may_exist(7).await, filter.may_exist(8).await], [true, false]);
}

/// The first release ignores any words after these.
#[tokio::test]
async fn the_events_of_version_one_are_heard_and_sent() {
    let server = RedisServer::start().await;
    let cache = users::<User>(&server.connect().await);
    let listener = Builder::from_config(Config::from_url(&server.url()).unwrap()).build().unwrap();
    listener.init().await.unwrap();
    let mut messages = listener.message_rx();

    for event in EVENTS {
        cache.set(7, ada()).await.unwrap();
        server.command::<()>(["PUBLISH", "seawall:events", event]).await.unwrap();
        // A gap would take longer.
        let heard = eventually("it is heard", async || cache.peek(7).is_none());
        timeout(secs(4), heard).await.expect(event);
    }

    listener.subscribe("seawall:events").await.unwrap();
    let subscribers =
        async || server.command::<(String, u32)>(["PUBSUB", "NUMSUB", "seawall:events"]).await;
    eventually("it listens", async || subscribers().await.unwrap().1 == 2).await;
    cache.invalidate(7).await.unwrap();
    cache.invalidate_tag("people").await.unwrap();
    cache.clear().await.unwrap();
    for event in EVENTS {
        let sent = messages.recv().await.unwrap().value.as_string().unwrap();
        assert!(sent.starts_with(&format!("{event} ")), "{sent}");
    }
}

#[tokio::test]
async fn ids_and_json_are_shared_with_no_warning() {
    let (server, logs) = (RedisServer::start().await, Logs::capture(Level::WARN));
    let instance = async || {
        Cache::serde_builder().name("documents").shared(server.connect().await).build().unwrap()
    };
    let value = (Uuid::max(), json!({ "a": [1, -2, 0.5, null, u64::MAX], "b": { "c": "text" } }));
    instance().await.set(Uuid::nil(), value.clone()).await.unwrap();
    assert_eq!(instance().await.get(Uuid::nil()).await.as_deref(), Some(&value));
    assert!(!logs.text().contains("misses in the shared tier"));
}

#[tokio::test]
async fn a_type_that_cannot_be_read_back_warns_once_on_the_writer_and_on_a_reader() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Account {
        name: String,
        #[serde(skip_serializing)]
        #[expect(dead_code)]
        password: String,
    }
    let (server, logs) = (RedisServer::start().await, Logs::capture(Level::WARN));
    let redis = server.connect().await;
    let warnings = || logs.text().matches("misses in the shared tier").count();
    let (writer, reader) = (users::<Account>(&redis), users::<Account>(&redis));
    for key in 0..50 {
        writer.set(key, Account { name: "Ada".into(), password: "secret".into() }).await.unwrap();
    }
    assert_eq!(warnings(), 1);
    for key in 0..50 {
        assert!(reader.get(key).await.is_none());
    }
    assert_eq!(warnings(), 2);
    assert!(logs.text().contains("Account") && !logs.text().contains("Ada"));
}
