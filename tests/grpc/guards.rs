use seawall::{
    Layered,
    breaker::State,
    http::{GuardedChannel, HttpLayer},
    key::ClientAddress,
    limit::Ending,
    prelude::*,
};
use seawall_testkit::{
    call, eventually,
    grpc::{GrpcServer, Probe, ProbeClient, ProbeServer, Script, UNARY, channel_to, code, drain},
    http::Server,
    ms, secs,
};
use tokio_stream::StreamExt;
use tonic::{Code, service::Routes, transport::Channel};

fn touchy() -> Breaker {
    Breaker::builder().consecutive_failures(2).build().unwrap()
}

#[tokio::test]
async fn one_whole_stack_serves_a_server_and_a_channel() {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_second(100).burst(20).by_client_ip())
        .cache(
            HttpCache::builder()
                .audience(Audience::Headers)
                .default_ttl(secs(30))
                .stale_if_error(secs(600)),
        )
        .breaker(Breaker::builder())
        .timeout(secs(5))
        .bulkhead(Bulkhead::max_concurrent(64))
        .build()
        .unwrap();
    let server = GrpcServer::behind(stack.http()).await;
    let mut client = ProbeClient::new(stack.http().layer(server.channel()));

    for call in 1..=2 {
        assert_eq!(client.unary(Script::saying("hi")).await.unwrap().into_inner().call, call);
    }
    assert_eq!(
        drain(client.download(Script::ending(Code::Aborted).messages(3)).await).await,
        (3, Code::Aborted)
    );
    let upload = tokio_stream::iter(["a", "b"].map(Script::saying));
    assert_eq!(client.upload(upload).await.unwrap().into_inner().text, "ab");
    assert_eq!(stack.bulkhead().unwrap().in_flight(), 0);
}

#[tokio::test]
async fn each_rejection_has_its_status() {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_hour(3).by_client_ip())
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(ms(50))
        .bulkhead(Bulkhead::max_concurrent(1))
        .build()
        .unwrap();
    let server = GrpcServer::behind(stack.http()).await;
    let refusal = async || {
        let status = server.client().unary(Script::default().after_ms(60_000)).await.unwrap_err();
        let pushback = status
            .metadata()
            .get("grpc-retry-pushback-ms")
            .map(|ms| ms.to_str().unwrap().parse::<u32>().unwrap());
        (status.code(), status.message().to_owned(), pushback.is_some_and(|ms| ms > 0))
    };

    let permit = stack.bulkhead().unwrap().try_acquire();
    assert_eq!(refusal().await, (Code::ResourceExhausted, "overloaded".into(), false));
    drop(permit);
    assert_eq!(refusal().await, (Code::DeadlineExceeded, "timed out".into(), false));
    assert_eq!(refusal().await, (Code::Unavailable, "circuit open".into(), true));
    assert_eq!(refusal().await, (Code::ResourceExhausted, "rate limited".into(), true));
    assert_eq!(stack.client_limit().unwrap().key(server.address.ip()).remaining(), 0);

    let denying =
        RateLimit::per_second(1).screen_clients(ClientAddress::new().deny(["127.0.0.0/8"]));
    let server = GrpcServer::behind(denying.build().unwrap().http()).await;
    assert_eq!(code(&server.client().unary(Script::default()).await), Code::PermissionDenied);
}

#[tokio::test]
async fn the_status_decides_whether_it_is_in_the_headers_or_after_http_200_in_the_trailers() {
    use Code::*;
    for (status, in_trailers) in
        (0..=16).flat_map(|code| [(Code::from(code), false), (Code::from(code), true)])
    {
        let (on_server, on_client) = (touchy(), touchy());
        let server = GrpcServer::behind(on_server.http()).await;
        let mut client = ProbeClient::new(on_client.http().layer(server.channel()));
        for _ in 0..2 {
            let script = Script::ending(status).messages(1);
            let ended = if in_trailers {
                drain(client.download(script).await).await.1
            } else {
                code(&client.unary(script).await)
            };
            assert_eq!(ended, status);
        }
        let is_failure =
            [Unknown, DeadlineExceeded, Internal, Unavailable, DataLoss].contains(&status);
        let opened = [on_server, on_client].map(|breaker| breaker.handle().state() == State::Open);
        assert_eq!(opened, [is_failure; 2], "{status:?}, in trailers: {in_trailers}");
    }
}

#[tokio::test]
async fn a_stream_holds_its_permit_until_it_ends_or_its_caller_leaves() {
    let bulkhead = Bulkhead::max_concurrent(1).build().unwrap();
    let server = GrpcServer::behind(bulkhead.http()).await;
    let stream =
        server.client().download(Script::default().messages(1_000_000).after_ms(10)).await.unwrap();
    assert_eq!(code(&server.client().unary(Script::default()).await), Code::ResourceExhausted);
    drop(stream);
    eventually("the permit is back", async || bulkhead.handle().in_flight() == 0).await;
}

#[tokio::test]
async fn streams_in_either_direction_outlast_the_response_timeout() {
    let stack =
        Stack::builder().timeout(Timeout::after(ms(300)).upload_idle(secs(5))).build().unwrap();
    let server = GrpcServer::behind(stack.http()).await;
    let mut client = ProbeClient::new(stack.http().layer(server.channel()));

    assert_eq!(
        drain(client.download(Script::default().messages(3).after_ms(200)).await).await,
        (3, Code::Ok)
    );
    let upload = tokio_stream::iter(["a", "b", "c"].map(Script::saying)).throttle(ms(400));
    assert_eq!(client.upload(upload).await.unwrap().into_inner().text, "abc");
}

#[tokio::test]
async fn a_stream_past_a_body_limit_ends_with_a_status() {
    let timeout = Timeout::builder().body_idle(ms(50)).build().unwrap();
    let server = GrpcServer::behind(timeout.http()).await;
    let stalled = Script::default().messages(1).after_ms(60_000);
    assert_eq!(drain(server.client().download(stalled).await).await, (0, Code::DeadlineExceeded));
    eventually("the stream is dropped", async || server.calls.in_flight() == 0).await;
}

/// Bounds that mention a boxed error are apt to fail inside a spawned async block.
#[tokio::test]
async fn a_layered_client_can_be_used_in_a_spawned_task() {
    let server = GrpcServer::bare().await;
    let stack = Stack::builder()
        .fallback(Fallback::service(server.channel()))
        .cache(HttpCache::builder().audience(Audience::Headers))
        .breaker(Breaker::builder().by_route())
        .build()
        .unwrap();
    let layers = (Timeout::after(secs(5)).build().unwrap().http(), touchy().http(), stack.http());
    let mut client = ProbeClient::new(layers.layer(server.channel()));
    let task = tokio::spawn(async move { client.unary(Script::saying("hi")).await });
    assert_eq!(task.await.unwrap().unwrap().into_inner().text, "hi");
}

#[tokio::test]
async fn each_method_is_a_route_even_inside_tonics_router() {
    let limit = RateLimit::per_hour(1).by_route().build().unwrap();
    let routes = Routes::new(ProbeServer::new(Probe::default())).into_axum_router();
    let server = Server::start(routes.layer(limit.http())).await;
    let mut client = ProbeClient::new(channel_to(server.address));
    client.unary(Script::default()).await.unwrap();
    client.download(Script::default()).await.unwrap();
    assert_eq!(code(&client.unary(Script::default()).await), Code::ResourceExhausted);
}

#[tokio::test]
async fn requests_that_cannot_be_decoded_do_not_open_the_circuit() {
    let breaker = Breaker::builder().consecutive_failures(1).build().unwrap();
    let server = GrpcServer::behind(breaker.http()).await;
    let rubbish: [&[u8]; 6] =
        [b"", b"\0\0\0\0\x01\xff", b"\0\0\0\0\x09", b"\x01\0\0\0\0", b"\x07\0\0\0\0", &[0; 10]];
    for bytes in rubbish {
        let body =
            tonic::body::Body::new(http_body_util::Full::new(bytes::Bytes::from_static(bytes)));
        let request = http::Request::post(UNARY)
            .header("content-type", "application/grpc")
            .body(body)
            .unwrap();
        call(&server.channel(), request).await.unwrap();
        assert_eq!(breaker.handle().state(), State::Closed, "{bytes:?}");
    }
}

#[tokio::test]
async fn the_rendering_can_be_replaced_for_a_client_that_is_kept_in_a_field() {
    let stack = Stack::builder().breaker(touchy()).build().unwrap();
    stack.breaker().unwrap().force_open();
    let layer = stack.http().render_grpc(|_, response| {
        response.headers_mut().insert("grpc-message", "closed%20today".parse().unwrap());
    });
    let server = GrpcServer::behind(touchy().http()).await;
    let mut client: ProbeClient<Layered<HttpLayer<Stack>, Channel>> =
        ProbeClient::new(layer.layer(server.channel()));
    let status = client.unary(Script::default()).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "closed today"));
}

#[tokio::test]
async fn a_guarded_channel_has_one_type_whatever_its_layers_and_each_method_can_be_a_route() {
    let server = GrpcServer::bare().await;
    let limited =
        |stack: seawall::stack::StackBuilder<_>| stack.origin_limit(RateLimit::per_hour(1));
    let routes = seawall::Routes::new(Stack::builder().retry(Retry::builder()))
        .route(UNARY, limited)
        .build()
        .unwrap();
    let channels = [
        GuardedChannel::new(touchy().http().layer(server.channel())),
        GuardedChannel::new(routes.http().layer(server.channel())),
    ];
    let codes = channels.map(|channel| {
        let mut client: ProbeClient<GuardedChannel> = ProbeClient::new(channel);
        tokio::spawn(async move {
            client.unary(Script::default()).await.unwrap();
            client.download(Script::default()).await.unwrap();
            code(&client.unary(Script::default()).await)
        })
    });
    assert_eq!(
        futures_util::future::try_join_all(codes).await.unwrap(),
        [Code::Ok, Code::ResourceExhausted]
    );
}

#[tokio::test]
async fn a_status_other_than_ok_resets_no_lockout_even_in_the_trailers() {
    let limit =
        RateLimit::per_hour(9).reset_if(Ending::Served).refund_if(Ending::Failed).build().unwrap();
    let server = GrpcServer::behind(limit.http()).await;
    let (mut client, denied) = (server.client(), || Script::ending(Code::Unauthenticated));
    let has_left =
        async |tokens| eventually("settled", async || limit.handle().remaining() == tokens).await;
    client.unary(denied()).await.unwrap_err();
    assert_eq!(
        drain(client.download(denied().messages(2)).await).await,
        (2, Code::Unauthenticated)
    );
    has_left(7).await;
    drain(client.download(Script::ending(Code::Internal).messages(2)).await).await;
    has_left(7).await;
    client.unary(Script::default()).await.unwrap();
    has_left(9).await;
}
