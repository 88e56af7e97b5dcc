use seawall::prelude::*;
use seawall_testkit::{
    eventually,
    grpc::{GrpcServer, ProbeClient, Script, UNARY, code},
    redis::RedisServer,
    secs,
};
use tonic::Code;

#[tokio::test]
async fn clients_share_replies_and_invalidations_and_no_request_reaches_redis() {
    let (redis, server) = (RedisServer::start().await, GrpcServer::bare().await);
    let cache = async || {
        let cache = HttpCache::builder()
            .audience(Audience::Headers)
            .name("calls")
            .default_ttl(secs(60))
            .negative_ttl(secs(60));
        cache.unary_methods([UNARY]).shared(redis.connect().await).build().unwrap()
    };
    let (one, other) = (cache().await, cache().await);
    let clients =
        [&one, &other].map(|cache| ProbeClient::new(cache.http().layer(server.channel())));
    let ask = async |index: usize, script| clients[index].clone().unary(script).await;
    let missing = Script { text: "SECRET".into(), ..Script::ending(Code::NotFound) };
    for index in 0..2 {
        let echo = ask(index, Script::saying("hello")).await.unwrap().into_inner();
        assert_eq!((&*echo.text, echo.call), ("hello", 1));
        assert_eq!(code(&ask(index, missing.clone()).await), Code::NotFound);
    }
    assert_eq!((server.calls.count(), other.stats().shared_hits), (2, 2));
    for key in redis.keys("*{*").await {
        let fields: Vec<bytes::Bytes> = redis.command(["HVALS", &key]).await.unwrap();
        assert!(!String::from_utf8_lossy(&fields.concat()).contains("SECRET"));
    }

    one.invalidate(UNARY).await.unwrap();
    eventually("the other loads again", async || {
        ask(1, Script::saying("hello")).await.unwrap().into_inner().call == 3
    })
    .await;
}
