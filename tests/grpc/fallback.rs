use prost::Message;
use seawall::{fallback::grpc_reply, prelude::*};
use seawall_testkit::{
    grpc::{Echo, GrpcServer, ProbeClient, Script, UNARY, channel_to, code},
    http::listen,
};
use tonic::Code;

#[tokio::test]
async fn one_request_is_sent_twice_over_channels() {
    let (down, up) = (listen().await.1, GrpcServer::bare().await);
    let same_channel =
        Fallback::service(up.channel()).build().unwrap().http().read_only_methods([UNARY]);

    let mut client = ProbeClient::new(same_channel.layer(channel_to(down)));
    let response = client.unary(Script::saying("again")).await.unwrap();
    assert_eq!(response.metadata().get("seawall-fallback").unwrap(), "error");
    assert_eq!(response.into_inner().text, "again");

    let mut client = ProbeClient::new(same_channel.layer(up.channel()));
    assert_eq!(code(&client.unary(Script::ending(Code::Internal)).await), Code::Internal);
    assert_eq!(up.calls.count(), 1 + 2);
}

#[tokio::test]
async fn a_fixed_reply_answers_only_listed_methods_and_only_if_it_is_grpc() {
    let failing = || Script::ending(Code::Unavailable);
    let reply = grpc_reply(Echo { text: "default".into(), ..Echo::default() }.encode_to_vec());
    let fallback = Fallback::value(reply).build().unwrap();

    let listed = GrpcServer::behind(fallback.http().read_only_methods(["probe.Probe/Unary"])).await;
    assert_eq!(listed.client().unary(failing()).await.unwrap().into_inner().text, "default");
    let unlisted = GrpcServer::behind(fallback.http()).await;
    assert_eq!(code(&unlisted.client().unary(failing()).await), Code::Unavailable);

    let json =
        Fallback::value(http::Response::new(String::from("{}"))).for_writes_too().build().unwrap();
    let mismatched = GrpcServer::behind(json.http()).await;
    assert_eq!(code(&mismatched.client().unary(failing()).await), Code::Unavailable);
}
