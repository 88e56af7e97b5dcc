use axum::{Router, extract::Request, routing::any};
use http::StatusCode;
use seawall::prelude::*;
use seawall_testkit::{
    Calls, eventually,
    http::{Ask, Server},
    ms,
    redis::RedisServer,
    secs, spawn_all,
};

struct Fleet {
    servers: Vec<Server>,
    calls: Calls,
    redis: RedisServer,
}

impl Fleet {
    /// `/private` and `/public` say so. Any other path declares nothing.
    async fn start() -> Self {
        let (redis, calls, mut servers) =
            (RedisServer::start().await, Calls::default(), Vec::new());
        for _ in 0..4 {
            let cache = HttpCache::builder()
                .audience(Audience::Headers)
                .name("pages")
                .default_ttl(secs(60))
                .shared(redis.connect().await);
            let calls = calls.clone();
            let page = any(async move |request: Request| {
                let call = calls.enter();
                tokio::time::sleep(ms(400)).await;
                ([("cache-control", request.uri().path()[1..].to_owned())], call.number.to_string())
            });
            servers.push(
                Server::start(Router::new().fallback(page).layer(cache.build().unwrap().http()))
                    .await,
            );
        }
        Self { servers, calls, redis }
    }

    fn get(&self, index: usize, path: &str) -> Ask {
        self.servers[index % 4].get(path).header("host", "shop.test")
    }
}

#[tokio::test]
async fn a_cold_page_is_loaded_once_for_each_variant_and_a_write_on_one_instance_invalidates_all() {
    let fleet = Fleet::start().await;
    let tenant = |index: usize| (index % 3).to_string();
    let ask = |index| fleet.get(index, "/page").header("x-tenant", tenant(index)).send();
    let answers = spawn_all((0..120).map(ask)).await;
    assert!(
        answers.iter().enumerate().all(|(index, answer)| answer.text == answers[index % 3].text)
    );
    assert_eq!(fleet.calls.count(), 3);

    fleet.servers[0].post("/page").header("host", "shop.test").await;
    for index in 0..12 {
        eventually("it has the new page", async || {
            ask(index).await.text.parse::<usize>().unwrap() > 4
        })
        .await;
    }
}

#[tokio::test]
async fn instances_go_on_in_parallel_when_the_result_cannot_be_shared() {
    for path in ["/private", "/no-cache"] {
        let fleet = Fleet::start().await;
        spawn_all((0..4).map(|index| fleet.get(index, path).send())).await;
        assert!(fleet.calls.count() == 4 && fleet.calls.peak() >= 3, "{path}: {:?}", fleet.calls);
    }
}

#[tokio::test]
async fn no_credential_or_url_reaches_redis() {
    let fleet = Fleet::start().await;
    for path in ["/public?token=SECRET", "/page?token=SECRET"] {
        fleet.get(0, path).header("authorization", "SECRET").header("x-other", "SECRET").await;
    }
    let keys = fleet.redis.keys("*{*").await;
    assert_eq!(keys.len(), 2);
    for key in keys {
        let fields: Vec<bytes::Bytes> = fleet.redis.command(["HVALS", &key]).await.unwrap();
        assert!(
            !String::from_utf8_lossy(&[key.as_bytes(), &fields.concat()].concat())
                .contains("SECRET")
        );
    }
}

#[tokio::test]
async fn an_instance_revalidates_what_another_stored() {
    let redis = RedisServer::start().await;
    let page = any(async |request: Request| {
        let is_known = request.headers().contains_key("if-none-match");
        let (status, text) =
            if is_known { (StatusCode::NOT_MODIFIED, "") } else { (StatusCode::OK, "page") };
        (status, [("cache-control", "no-cache"), ("etag", "\"a\"")], text)
    });
    for status in ["seawall; fwd=miss", "seawall; fwd=stale; fwd-status=304"] {
        let cache = HttpCache::builder()
            .audience(Audience::Headers)
            .name("pages")
            .shared(redis.connect().await)
            .build();
        let app = Router::new().fallback(page.clone()).layer(cache.unwrap().http());
        let server = Server::start(app).await;
        let answer = server.get("/").header("host", "shop.test").await;
        assert_eq!((&*answer.text, answer.header("cache-status")), ("page", status));
    }
    let [key] = redis.keys("*{*").await.try_into().unwrap();
    let kept: u32 = redis.text(&format!("TTL {key}")).await.parse().unwrap();
    assert!((3500..=3600).contains(&kept), "{kept}");
}

#[tokio::test]
async fn a_write_that_times_out_expires_the_page_everywhere_and_it_stays_for_failures() {
    let (redis, mut servers) = (RedisServer::start().await, Vec::new());
    let page = any(async |request: Request| match request.headers().get("x-request-id") {
        Some(text) => (StatusCode::OK, text.to_str().unwrap().to_owned()),
        None => (StatusCode::GATEWAY_TIMEOUT, "down".into()),
    });
    for _ in 0..3 {
        let cache = HttpCache::builder().public().name("pages").default_ttl(secs(60));
        let cache = cache.stale_if_error(secs(60)).shared(redis.connect().await).build().unwrap();
        servers.push(Server::start(Router::new().fallback(page.clone()).layer(cache.http())).await);
    }
    let get = |index: usize| servers[index].get("/").header("host", "shop.test");
    get(0).header("x-request-id", "old").await;
    assert_eq!(get(1).await.header("cache-status"), "seawall; hit");

    servers[0].post("/").header("host", "shop.test").await;
    for index in 0..3 {
        eventually("it is stale", async || {
            let answer = get(index).await;
            (&*answer.text, answer.header("cache-status")) == ("old", "seawall; hit; detail=stale")
        })
        .await;
    }
    eventually("it is new", async || get(2).header("x-request-id", "new").await.text == "new")
        .await;
    eventually("it is shared", async || get(0).await.text == "new").await;
}
