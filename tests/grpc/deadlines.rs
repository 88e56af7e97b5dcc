use std::time::Duration;

use futures_util::{StreamExt, stream};
use seawall::{breaker::State, prelude::*};
use seawall_testkit::{
    grpc::{GrpcServer, ProbeClient, Script, code, drain},
    ms, secs,
};
use tokio::time::sleep;
use tonic::{Code, Request};

fn within(time: Duration, script: Script) -> Request<Script> {
    let mut request = Request::new(script);
    request.set_timeout(time);
    request
}

fn hung() -> Script {
    Script::default().after_ms(60_000)
}

fn stack() -> Stack {
    Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(2).slow_call(secs(10)))
        .timeout(secs(20))
        .build()
        .unwrap()
}

#[tokio::test]
async fn a_handler_reads_the_shorter_of_the_callers_deadline_and_the_servers() {
    let server = GrpcServer::behind(stack().http()).await;
    for (asked, limit) in [(10, 10), (3600, 20)] {
        let echo = server
            .client()
            .unary(within(secs(asked), Script::default()))
            .await
            .unwrap()
            .into_inner();
        assert!((secs(limit - 5)..=secs(limit)).contains(&ms(echo.remaining_ms.unwrap())));
    }
}

#[tokio::test]
async fn a_clients_timeout_reaches_a_server_that_trusts_it_and_does_not_cut_a_slow_upload() {
    let server = Stack::server().build().unwrap().http().trusted_callers(["127.0.0.1"]).unwrap();
    let server = GrpcServer::behind(server).await;
    let within = |time| {
        let stack = Stack::client().timeout(time).build().unwrap();
        ProbeClient::new(stack.http().channel(server.channel()))
    };
    let echo = within(secs(9)).unary(Script::default()).await.unwrap().into_inner();
    assert!((secs(5)..=secs(9)).contains(&ms(echo.remaining_ms.unwrap())), "{echo:?}");

    let slowly = stream::iter(["a", "b", "c"]).then(async |text| {
        sleep(ms(400)).await;
        Script::saying(text)
    });
    assert_eq!(within(secs(1)).upload(slowly).await.unwrap().into_inner().text, "abc");
}

#[tokio::test]
async fn tiny_deadlines_cannot_open_a_circuit_on_either_side() {
    let (on_server, on_client, alone) = (
        stack(),
        stack(),
        Breaker::builder().consecutive_failures(2).slow_call(secs(10)).build().unwrap(),
    );
    let server = GrpcServer::behind(on_server.http()).await;
    let mut stacked = ProbeClient::new(on_client.http().layer(server.channel()));
    let mut breaker_only = ProbeClient::new(alone.http().layer(server.channel()));

    for millis in (0..30).map(|round| round % 10) {
        assert_eq!(code(&stacked.unary(within(ms(millis), hung())).await), Code::DeadlineExceeded);
        breaker_only.unary(within(ms(millis), hung())).await.unwrap_err();
    }
    let states = [on_server.breaker().unwrap(), on_client.breaker().unwrap(), alone.handle()]
        .map(|handle| handle.state());
    assert_eq!(states, [State::Closed; 3]);
}

/// What `docs/grpc.md` says of tonic's own timer.
#[tokio::test]
async fn a_bare_channel_gives_up_in_its_own_words() {
    let server = GrpcServer::bare().await;
    assert_eq!(code(&server.client().unary(within(ms(20), hung())).await), Code::Cancelled);
    let long_stream = within(ms(300), Script::default().messages(3).after_ms(200));
    assert_eq!(drain(server.client().download(long_stream).await).await, (3, Code::Ok));
}

#[tokio::test]
async fn the_callers_deadline_cuts_a_stream_on_either_side_and_is_no_failure() {
    let stack = stack();
    let (guarded, bare) = (GrpcServer::behind(stack.http()).await, GrpcServer::bare().await);
    let endless = || within(ms(300), Script::default().messages(1_000_000).after_ms(20));
    for _ in 0..2 {
        assert_eq!(
            drain(guarded.client().download(endless()).await).await.1,
            Code::DeadlineExceeded
        );
        let mut client = ProbeClient::new(stack.http().layer(bare.channel()));
        assert_eq!(drain(client.download(endless()).await).await.1, Code::DeadlineExceeded);
    }
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}
