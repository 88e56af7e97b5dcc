use seawall::{Rejection, http::Parts, prelude::*};
use seawall_testkit::{
    Running,
    grpc::{GrpcServer, Probe, ProbeClient, ProbeServer, Script, channel_to, code},
    http::listen,
    ms, secs,
};
use tonic::{
    Code, Request, Status,
    service::{InterceptorLayer, LayerExt},
    transport::{Server, server::TcpIncoming},
};

#[tokio::test]
async fn a_client_reads_the_rejection_and_which_side_made_it() {
    let limit = |count| RateLimit::per_hour(count).build().unwrap().http();
    let server = GrpcServer::behind(limit(1)).await;
    let mut client = ProbeClient::new(limit(2).channel(server.channel()));
    let own = client.unary(Script::ending(Code::ResourceExhausted)).await.unwrap_err();
    assert_eq!((own.rejection(), own.is_rejected_locally()), (None, false));
    for is_local in [false, true] {
        let status = client.unary(Script::default()).await.unwrap_err();
        let Some(Rejection::RateLimited { retry_after }) = status.rejection() else {
            panic!("{status:?}")
        };
        assert!(retry_after > secs(3500));
        assert_eq!(status.is_rejected_locally(), is_local);
    }
}

#[tokio::test]
async fn so_it_does_when_a_stream_is_cut_short() {
    let server = GrpcServer::bare().await;
    let timeout = Timeout::builder().body_idle(ms(50)).build().unwrap();
    let mut client = ProbeClient::new(timeout.http().channel(server.channel()));
    let stream = client.download(Script::default().messages(1).after_ms(20_000)).await.unwrap();
    let status = stream.into_inner().message().await.unwrap_err();
    assert_eq!(
        (status.rejection(), status.is_rejected_locally()),
        (Some(Rejection::TimedOut), true)
    );
}

#[tokio::test]
async fn a_server_cannot_pass_its_refusal_off_as_the_clients_own() {
    let forged = RateLimit::per_hour(1).build().unwrap().http().render_grpc(|_, response| {
        response.headers_mut().insert("seawall-local", "1".parse().unwrap());
    });
    let server = GrpcServer::behind(forged).await;
    server.client().unary(Script::default()).await.unwrap();
    assert!(!server.client().unary(Script::default()).await.unwrap_err().is_rejected_locally());
}

#[derive(Clone, Hash)]
struct User(String);

#[tokio::test]
async fn a_stack_goes_on_one_service_and_sees_what_an_interceptor_outside_has_added() {
    let authenticate = |mut request: Request<()>| {
        let user = request.metadata().get("user").ok_or_else(|| Status::unauthenticated("who?"))?;
        let user = User(user.to_str().unwrap().into());
        request.extensions_mut().insert(user);
        Ok(request)
    };
    let limit =
        RateLimit::per_hour(1).by_key(|head: &Parts| head.extensions.get::<User>().cloned());
    let stack = Stack::server().client_limit(limit).build().unwrap();
    let (listener, address) = listen().await;
    let _server = Running::spawn(
        Server::builder()
            .layer(InterceptorLayer::new(authenticate))
            .add_service(stack.http().named_layer(ProbeServer::new(Probe::default())))
            .serve_with_incoming(TcpIncoming::from(listener)),
    );
    let mut client = ProbeClient::new(channel_to(address));
    for (user, expected) in [("ada", Code::Ok), ("bo", Code::Ok), ("ada", Code::ResourceExhausted)]
    {
        let mut request = Request::new(Script::default());
        request.metadata_mut().insert("user", user.parse().unwrap());
        assert_eq!(code(&client.unary(request).await), expected);
    }
}
