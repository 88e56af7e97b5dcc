//! Caching and coalescing of unary methods.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures_util::{future::join_all, stream};
use http::HeaderMap;
use http_body_util::Full;
use parking_lot::Mutex;
use seawall::{fallback::grpc_reply, prelude::*};
use seawall_testkit::{
    Calls, call, eventually,
    grpc::{GrpcServer, Probe, ProbeClient, ProbeServer, Script, UNARY, code, drain},
    http::{Answer, Feed},
    ms, secs,
};
use tokio::time::sleep;
use tonic::{Code, Request, codec::CompressionEncoding::Gzip, service::Routes};
use tower::{Layer, layer::layer_fn, service_fn};

fn cache() -> HttpCache {
    HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(60))
        .unary_methods([UNARY])
        .build()
        .unwrap()
}

fn with(name: &'static str, value: &str, script: Script) -> Request<Script> {
    let mut request = Request::new(script);
    request.metadata_mut().insert(name, value.parse().unwrap());
    request
}

/// Replaces the server's service with one that compresses.
fn compressing(calls: &Calls) -> impl Layer<Routes, Service = Routes> + Clone + use<> {
    let probe =
        ProbeServer::new(Probe(calls.clone())).accept_compressed(Gzip).send_compressed(Gzip);
    layer_fn(move |_| Routes::new(probe.clone()))
}

#[tokio::test]
async fn a_server_caches_by_message_and_gives_each_client_an_encoding_that_it_reads() {
    let calls = Calls::default();
    let server = GrpcServer::behind((cache().http(), compressing(&calls))).await;
    let zipping = server.client().send_compressed(Gzip).accept_compressed(Gzip);
    let clients = [
        (zipping, true),
        (server.client().accept_compressed(Gzip), true),
        (server.client(), false),
    ];
    for _round in 0..2 {
        let mut expected = 0;
        for (mut client, is_zipped) in clients.clone() {
            for text in ["a", "b"] {
                let reply = client.unary(Script::saying(text)).await.unwrap();
                expected += 1;
                assert_eq!((&*reply.get_ref().text, reply.get_ref().call), (text, expected));
                assert_eq!(reply.metadata().contains_key("grpc-encoding"), is_zipped);
            }
        }
    }
    assert_eq!(calls.count(), 6);
}

#[tokio::test]
async fn a_client_caches_with_compression_on_and_off_and_keeps_origins_apart() {
    let (cache, calls) = (cache(), Calls::default());
    let server = GrpcServer::behind(compressing(&calls)).await;
    let client = |origin: &str| {
        ProbeClient::with_origin(cache.http().layer(server.channel()), origin.parse().unwrap())
    };
    let zipping = client("http://a.test").send_compressed(Gzip).accept_compressed(Gzip);
    for (mut client, call) in
        [(client("http://a.test"), 1), (client("http://b.test"), 2), (zipping, 3)]
    {
        for _round in 0..2 {
            let echo = client.unary(Script::saying("hello")).await.unwrap().into_inner();
            assert_eq!((&*echo.text, echo.call), ("hello", call));
        }
    }
}

#[tokio::test]
async fn calls_are_coalesced_on_a_server_and_on_a_client() {
    let coalesce = || {
        HttpCoalesce::builder()
            .audience(Audience::Headers)
            .unary_methods([UNARY])
            .build()
            .unwrap()
            .http()
    };
    let script = |index: usize| Script::saying(["a", "b"][index % 2]).after_ms(500);
    let (guarded, bare) = (GrpcServer::behind(coalesce()).await, GrpcServer::bare().await);
    let client = ProbeClient::new(coalesce().layer(bare.channel()));
    let (on_server, on_client) = tokio::join!(
        join_all((0..20).map(async |index| guarded.client().unary(script(index)).await)),
        join_all((0..20).map(async |index| client.clone().unary(script(index)).await)),
    );
    for (index, reply) in on_server.into_iter().chain(on_client).enumerate() {
        assert_eq!(reply.unwrap().into_inner().text, script(index).text);
    }
    assert_eq!((guarded.calls.count(), bare.calls.count()), (2, 2));
}

#[tokio::test]
async fn credentials_and_unknown_metadata_keep_callers_apart() {
    for (name, values, calls) in [
        ("authorization", ["ada", "ada"], 2),
        ("x-tenant", ["1", "2"], 2),
        ("x-tenant", ["1", "1"], 1),
        ("traceparent", ["1", "2"], 1),
        ("grpc-timeout", ["60S", "70S"], 1),
    ] {
        let server = GrpcServer::behind(cache().http()).await;
        for value in values {
            server.client().unary(with(name, value, Script::default())).await.unwrap();
        }
        assert_eq!(server.calls.count(), calls, "{name}");
    }
}

#[tokio::test]
async fn only_ok_and_not_found_are_stored() {
    for (status, calls) in [
        (Code::Ok, 1),
        (Code::NotFound, 1),
        (Code::InvalidArgument, 2),
        (Code::PermissionDenied, 2),
        (Code::ResourceExhausted, 2),
        (Code::Unavailable, 2),
    ] {
        let server = GrpcServer::behind(cache().http()).await;
        for _round in 0..2 {
            assert_eq!(code(&server.client().unary(Script::ending(status)).await), status);
        }
        assert_eq!(server.calls.count(), calls, "{status:?}");
    }
}

#[tokio::test]
async fn unlisted_methods_streams_and_messages_past_the_cap_pass_through_whole() {
    let unlisted = HttpCache::builder().audience(Audience::Headers).default_ttl(secs(60));
    let by_mistake = ["probe.Probe/Download", "probe.Probe/Upload"];
    let listed = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(60))
        .unary_methods([UNARY]);
    for cache in [unlisted, listed.unary_methods(by_mistake).max_body_size(1000)] {
        let server = GrpcServer::behind(cache.build().unwrap().http()).await;
        let (mut client, long) = (server.client(), "x".repeat(200_000));
        for _round in 0..2 {
            assert_eq!(client.unary(Script::saying(&long)).await.unwrap().into_inner().text, long);
            assert_eq!(
                drain(client.download(Script::default().messages(3)).await).await,
                (3, Code::Ok)
            );
            let parts = stream::iter(["a", "b"].map(Script::saying));
            assert_eq!(client.upload(parts).await.unwrap().into_inner().text, "ab");
        }
        assert_eq!(server.calls.count(), 6);
    }
}

#[tokio::test]
async fn a_method_or_a_tag_is_invalidated() {
    let cache = cache();
    let tag = tower_http::set_header::SetResponseHeaderLayer::appending(
        http::HeaderName::from_static("cache-tag"),
        http::HeaderValue::from_static("items"),
    );
    let server = GrpcServer::behind((cache.http(), tag)).await;
    let ask = async || server.client().unary(Script::default()).await.unwrap().into_inner().call;
    assert_eq!([ask().await, ask().await], [1, 1]);
    cache.invalidate(UNARY).await.unwrap();
    assert_eq!([ask().await, ask().await], [2, 2]);
    cache.invalidate_tag("items").await.unwrap();
    assert_eq!(ask().await, 3);
}

#[tokio::test]
async fn a_leaders_short_deadline_ends_its_own_wait_and_not_the_load() {
    let cache = cache();
    let stack = Stack::builder().cache(cache.clone()).timeout(secs(60)).build().unwrap();
    let server = GrpcServer::behind(stack.http()).await;
    let (script, mut hasty) = (Script::default().after_ms(1000), server.client());
    let request = with("grpc-timeout", "500m", script.clone());
    let leader = tokio::spawn(async move { hasty.unary(request).await });
    eventually("the leader arrives", async || server.calls.count() == 1).await;
    assert_eq!(server.client().unary(script).await.unwrap().into_inner().call, 1);
    leader.await.unwrap().unwrap_err();
}

/// How a reply of [`trailing`] ends.
type End = Option<&'static [(&'static str, &'static str)]>;

/// Calls, through a cache, an origin that sends its head and a message at once, and 100 ms later
/// the next of these trailers. `None` breaks the stream.
fn trailing(ends: &[End]) -> impl AsyncFn(&str) -> Answer + use<> {
    let (ends, calls) = (Arc::new(Mutex::new(ends.to_vec())), Calls::default());
    let origin = service_fn(move |_: http::Request<Full<Bytes>>| {
        let ((feed, body), end) = (Feed::new(), ends.lock().remove(0));
        feed.send(format!("\0\0\0\0\x01{}", calls.enter().number));
        tokio::spawn(async move {
            sleep(ms(100)).await;
            let Some(fields) = end else { return feed.fail() };
            let fields =
                fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            feed.finish_with(HeaderMap::from_iter(fields));
        });
        std::future::ready(Ok::<_, Infallible>(grpc_reply("").map(|_| body)))
    });
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .default_ttl(secs(10))
        .stale_if_error(secs(60));
    let service = cache.unary_methods([UNARY]).build().unwrap().http().layer(origin);
    async move |timeout| {
        let head = http::Request::post(UNARY).header("content-type", "application/grpc");
        let request = head.header("grpc-timeout", timeout).body(Full::from(vec![0; 5])).unwrap();
        Answer::read(call(&service, request).await.unwrap()).await.unwrap()
    }
}

const OK: End = Some(&[("grpc-status", "0"), ("x-sum", "7")]);

#[tokio::test(start_paused = true)]
async fn stale_answers_with_its_trailers_for_a_failure_that_comes_after_the_head() {
    let ask = trailing(&[
        OK,
        Some(&[("grpc-status", "14")]),
        None,
        Some(&[]),
        Some(&[("grpc-status", "7")]),
    ]);
    ask("9S").await;
    sleep(secs(10)).await;
    for _failure in 0..3 {
        let stale = ask("9S").await;
        assert_eq!(
            (&stale.text[5..], stale.header("cache-status")),
            ("1", "seawall; hit; detail=stale")
        );
        assert_eq!([&stale.trailers["grpc-status"], &stale.trailers["x-sum"]], ["0", "7"]);
        sleep(secs(4)).await;
    }
    assert_eq!(ask("9S").await.trailers["grpc-status"], "7");
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_given_up_at_its_deadline_with_no_timeout_layer_and_its_waiter_is_not() {
    for (ends, expected) in [([OK, None], "1"), ([Some(&[("grpc-status", "4")][..]), OK], "2")] {
        let ask = trailing(&ends);
        let (leader, waiter) = tokio::join!(biased; ask("50m"), ask("9S"));
        assert_eq!((leader.header("grpc-status"), &waiter.text[5..]), ("4", expected));
    }
}

#[tokio::test]
async fn two_channels_behind_one_layer_share_only_if_their_requests_name_one_origin() {
    let (us, eu) = (GrpcServer::bare().await, GrpcServer::bare().await);
    let stack = Stack::builder()
        .cache(cache())
        .breaker(Breaker::builder().by_host().consecutive_failures(1));
    let layer = stack.build().unwrap().http();
    let mut clients = [&us, &eu].map(|server| ProbeClient::new(layer.layer(server.channel())));
    for _round in 0..2 {
        for client in &mut clients {
            client.unary(Script::default()).await.unwrap();
        }
    }
    assert_eq!([us.calls.count(), eu.calls.count()], [1, 1]);

    clients[0].unary(Script::ending(Code::Internal)).await.unwrap_err();
    assert_eq!(code(&clients[0].unary(Script::saying("new")).await), Code::Unavailable);
    assert_eq!(code(&clients[1].unary(Script::saying("new")).await), Code::Ok);

    for server in [&us, &eu] {
        let origin = http::Uri::from_static("http://items.test");
        let mut client = ProbeClient::with_origin(layer.layer(server.channel()), origin);
        client.unary(Script::default()).await.unwrap();
    }
    assert_eq!([us.calls.count(), eu.calls.count()], [3, 2]);
}

#[tokio::test]
async fn nor_do_they_share_a_request_that_a_handler_passes_on_with_its_extensions() {
    let (us, eu, layer) = (GrpcServer::bare().await, GrpcServer::bare().await, cache().http());
    for mut client in [&us, &eu].map(|server| ProbeClient::new(layer.layer(server.channel()))) {
        let mut request = Request::new(Script::default());
        request.extensions_mut().insert(SocketAddr::from(([192, 0, 2, 1], 1)));
        client.unary(request).await.unwrap();
    }
    assert_eq!([us.calls.count(), eu.calls.count()], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn trailers_that_are_the_leaders_own_do_not_reach_its_waiter() {
    let ends: [(End, _); 2] = [
        (Some(&[("grpc-status", "16")]), "9S"),
        (Some(&[("grpc-status", "0"), ("set-cookie", "id=1")]), "9S"),
    ];
    for (end, timeout) in ends {
        let ask = trailing(&[end, OK]);
        let (leader, waiter) = tokio::join!(biased; ask(timeout), ask("9S"));
        assert_eq!(leader.trailers["grpc-status"], end.unwrap()[0].1);
        assert_eq!((&waiter.text[5..], waiter.trailers.len()), ("2", 2), "{end:?}");
    }
}
