use seawall_testkit::{eventually, http::Server, redis::RedisServer};

use super::app;

async fn does_what_it_says(one: &Server, other: &Server) {
    let words = |server: &Server, key| server.get("/words/60").header("x-api-key", key);
    for key in ["free-key", "free-key", "paid-key", "paid-key", "paid-key"] {
        assert_eq!(words(one, key).await.text.lines().count(), 60, "{key}");
    }
    let page = |key| other.get("/items/2").header("x-api-key", key);
    eventually("the free tenant is in debt", async || page("free-key").await.status == 429).await;
    assert_eq!(words(one, "no-key").await.status, 401);
    assert_eq!(page("paid-key").await.text.matches("of tenant 2").count(), 10);

    let log_in =
        async |server: &Server, password| server.post("/login/Ada").body(password).await.status;
    assert_eq!(log_in(one, "guess").await, 401);
    assert_eq!(log_in(one, "lovelace").await, 200);
    for server in [one, other, one, other, one] {
        assert_eq!(log_in(server, "guess").await, 401);
    }
    assert_eq!(log_in(other, "lovelace").await, 429);
}

#[tokio::test]
async fn it_works_alone_and_as_a_fleet() {
    let alone = Server::start(app(None).unwrap()).await;
    does_what_it_says(&alone, &alone).await;

    let redis = RedisServer::start().await;
    let instance = async || Server::start(app(Some(redis.connect().await)).unwrap()).await;
    does_what_it_says(&instance().await, &instance().await).await;
}
