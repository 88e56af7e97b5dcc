use seawall::prelude::*;
use seawall_testkit::{
    Logs, eventually,
    grpc::{GrpcServer, ProbeClient, Script, UNARY, channel_to, code, drain},
    ms,
    redis::free_port,
    secs,
};
use tonic::{Code, Request};

#[tokio::test]
async fn only_listed_methods_are_retried() {
    let retry = Retry::builder().backoff(ms(1)).build().unwrap();
    for (layer, status, calls) in [
        (retry.http(), Code::Unavailable, 1),
        (retry.http().idempotent_methods([UNARY]), Code::Unavailable, 3),
        (retry.http().read_only_methods([UNARY]), Code::Unavailable, 3),
        (retry.http().read_only_methods([UNARY]), Code::InvalidArgument, 1),
        (retry.http().read_only_methods(["/probe.Probe/*"]), Code::Unavailable, 3),
        (retry.http().read_only_methods(["/probe.Other/*"]), Code::Unavailable, 1),
        (retry.http().read_only_methods([UNARY]), Code::DeadlineExceeded, 3),
        (retry.http().idempotent_methods([UNARY]), Code::DeadlineExceeded, 1),
    ] {
        let server = GrpcServer::bare().await;
        assert_eq!(
            code(
                &ProbeClient::new(layer.layer(server.channel()))
                    .unary(Script::ending(status))
                    .await
            ),
            status
        );
        assert_eq!(server.calls.count(), calls);
    }
}

#[tokio::test]
async fn a_retry_waits_out_the_servers_pushback_and_tells_it_how_much_time_is_left() {
    let limit = Stack::builder().client_limit(RateLimit::per_second(1)).build().unwrap();
    let server = GrpcServer::behind(limit.http()).await;
    let mut client = ProbeClient::new(
        Retry::builder()
            .attempts(2)
            .build()
            .unwrap()
            .http()
            .read_only_methods([UNARY])
            .layer(server.channel()),
    );
    client.unary(Script::default()).await.unwrap();

    let mut request = Request::new(Script::saying("again"));
    request.set_timeout(secs(60));
    let echo = client.unary(request).await.unwrap().into_inner();
    let waited = server.calls.starts()[1] - server.calls.starts()[0];
    assert!(echo.text == "again" && waited > ms(500), "{waited:?}");
    assert_eq!(echo.remaining_ms < Some(59_980), limit.client_limit().unwrap().refused() == 1);
}

#[tokio::test]
async fn a_write_is_retried_when_its_channel_cannot_connect_and_is_never_hedged() {
    let retry = Retry::builder().backoff(ms(1)).build().unwrap();
    let dead = channel_to(([127, 0, 0, 1], free_port()).into());
    let mut client = ProbeClient::new(retry.http().idempotent_methods([UNARY]).layer(dead));
    assert_eq!(code(&client.unary(Script::default()).await), Code::Unavailable);
    assert_eq!(retry.handle().extra_calls(), 2);

    let server = GrpcServer::bare().await;
    let hedge = Hedge::after(ms(10)).build().unwrap().http().idempotent_methods([UNARY]);
    let mut client = ProbeClient::new(hedge.layer(server.channel()));
    client.unary(Script::default().after_ms(200)).await.unwrap();
    assert_eq!(server.calls.count(), 1);
}

#[test]
fn a_listed_method_that_can_match_nothing_is_reported_by_name() {
    let logs = Logs::capture(tracing::Level::ERROR);
    let _ = Retry::builder().build().unwrap().http().read_only_methods(["shop.Shop.Get"]);
    assert!(logs.text().contains(r#"`read_only_methods`: "shop.Shop.Get""#), "{}", logs.text());
}

#[tokio::test]
async fn a_hedge_over_a_channel_cancels_the_loser_on_the_server() {
    let server = GrpcServer::bare().await;
    let hedge = Hedge::after(ms(500)).build().unwrap().http().read_only_methods([UNARY]);
    let echo = ProbeClient::new(hedge.layer(server.channel()))
        .unary(Script::default().after_ms(1500))
        .await
        .unwrap();
    assert_eq!((echo.into_inner().call, server.calls.count()), (1, 2));
    eventually("the loser ends", async || server.calls.in_flight() == 0).await;
}

#[tokio::test]
async fn a_client_is_balanced_over_base_urls_and_steers_round_a_dead_one() {
    let (one, other, dead) = (
        GrpcServer::bare().await,
        GrpcServer::bare().await,
        format!("http://127.0.0.1:{}", free_port()),
    );
    let urls =
        [format!("http://{}", one.address), format!("http://{}", other.address), dead.clone()];
    let stack =
        Stack::builder().retry(Retry::builder().backoff(ms(1))).timeout(secs(20)).build().unwrap();
    let replicas = Balancer::round_robin().over_urls(urls).unwrap().http().service();
    let mut client = ProbeClient::new(stack.http().read_only_methods([UNARY]).layer(replicas));
    for _ in 0..60 {
        client.unary(Script::saying("hi")).await.unwrap();
    }
    assert!(one.calls.count().min(other.calls.count()) >= 20);
    assert_eq!(drain(client.download(Script::default().messages(3)).await).await, (3, Code::Ok));

    let mut only_dead =
        ProbeClient::new(Balancer::round_robin().over_urls([dead]).unwrap().http().service());
    assert_eq!(code(&only_dead.unary(Script::default()).await), Code::Unavailable);
}
