use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{Router, body::Body};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, Request, StatusCode, Version};
use seawall::{
    balance::{EndpointState, HealthCheck, Upstream},
    prelude::*,
};
use seawall_testkit::{
    Calls, Running, call, eventually,
    http::{Answer, Server, listen},
    ms,
    redis::free_port,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep},
};

fn request(method: Method, body: impl Into<Body>) -> Request<Body> {
    Request::builder().method(method).uri("/").body(body.into()).unwrap()
}

/// Hangs up on a request that comes after its connection has been idle for this long, as if the
/// two had crossed on the wire.
async fn closing_after(idle: Duration, fields: String, calls: &Calls) -> (Upstream, Running) {
    let ((listener, address), calls) = (listen().await, calls.clone());
    let server = Running::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (calls, mut answered) = (calls.clone(), None::<Instant>);
            let head = format!("HTTP/1.1 200 OK\r\n{fields}Content-Length: 0\r\n\r\n");
            tokio::spawn(async move {
                while let Ok(1..) = stream.read(&mut [0; 1024]).await {
                    calls.enter();
                    if answered.replace(Instant::now()).is_some_and(|then| then.elapsed() >= idle) {
                        break;
                    }
                    stream.write_all(head.as_bytes()).await.unwrap();
                }
            });
        }
    });
    (Upstream::new(&format!("http://{address}")).unwrap(), server)
}

#[tokio::test]
async fn a_connection_is_retired_before_the_time_that_its_server_announces() {
    let calls = Calls::default();
    let (upstream, _server) =
        closing_after(ms(1000), "Keep-Alive: max=9, Timeout=1\r\n".into(), &calls).await;
    for pause in [0, 0, 1100] {
        sleep(ms(pause)).await;
        assert_eq!(call(&upstream, request(Method::POST, ())).await.unwrap().status(), 200);
    }
    assert_eq!(calls.count(), 3);
}

#[tokio::test]
async fn a_read_that_meets_a_close_is_sent_again_and_a_write_never_is() {
    for (method, status, sent) in
        [(Method::GET, 200, 3), (Method::PUT, 502, 2), (Method::POST, 502, 2)]
    {
        let calls = Calls::default();
        let (upstream, _server) = closing_after(ms(0), String::new(), &calls).await;
        let service = Balancer::round_robin().over([("a", upstream)]).unwrap().http().service();
        call(&service, request(Method::GET, ())).await.unwrap();
        sleep(ms(50)).await;
        assert_eq!(call(&service, request(method.clone(), ())).await.unwrap().status(), status);
        assert_eq!(calls.count(), sent, "{method}");
    }
}

#[tokio::test]
async fn a_write_is_not_sent_again_for_a_reset_but_is_if_the_server_had_closed_before_it() {
    let ((listener, address), calls) = (listen().await, Calls::default());
    let upstream = Upstream::new(&format!("http://{address}")).unwrap();
    let post = || tokio::spawn(call(&upstream, request(Method::POST, "order")));
    let answer = async || {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        calls.enter();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        stream
    };
    let (first, idle) = tokio::join!(post(), answer());
    sleep(ms(50)).await;
    drop(idle);
    let (second, mut stream) = tokio::join!(post(), answer());
    assert_eq!([first, second].map(|response| response.unwrap().unwrap().status()), [200; 2]);

    sleep(ms(50)).await;
    let third = post();
    // It acts on the first byte, and closes with the rest unread.
    stream.read_u8().await.unwrap();
    stream.shutdown().await.unwrap();
    drop(stream);
    assert_eq!((third.await.unwrap().unwrap().status().as_u16(), calls.count()), (502, 2));
}

#[tokio::test]
async fn a_replica_that_refuses_every_stream_costs_no_call() {
    let ((listener, address), live) =
        (listen().await, Server::start(Router::new().fallback(async || ())).await);
    let _refusing = Running::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((_, mut response))) = connection.accept().await {
                    response.send_reset(h2::Reason::REFUSED_STREAM);
                }
            });
        }
    });
    let urls = [format!("http://{address}"), live.url("")];
    for (urls, status) in [(&urls[..], 200), (&urls[..1], 502)] {
        let breaker =
            Breaker::builder().consecutive_failures(50).failure_rate(None).build().unwrap();
        let service = breaker
            .http()
            .layer(Balancer::least_loaded().over_urls(urls).unwrap().http().service());
        for _ in 0..50 {
            let mut request = request(Method::POST, "order");
            *request.version_mut() = Version::HTTP_2;
            assert_eq!(call(&service, request).await.unwrap().status(), status);
        }
        assert_eq!(breaker.handle().state() == seawall::breaker::State::Open, status == 502);
    }
}

#[tokio::test]
async fn a_head_with_hundreds_of_fields_passes() {
    let (upstream, _server) =
        closing_after(ms(1000), "Set-Cookie: a=b\r\n".repeat(500), &Calls::default()).await;
    assert_eq!(call(&upstream, request(Method::GET, ())).await.unwrap().headers().len(), 501);
}

#[tokio::test]
async fn a_write_of_any_size_goes_past_endpoints_that_refuse_it() {
    let live =
        Server::start(Router::new().fallback(async |text: String| text.len().to_string())).await;
    for size in [0, 10, 1 << 20] {
        let dead = (0..4).map(|_| format!("http://127.0.0.1:{}", free_port()));
        let service =
            Balancer::round_robin().over_urls(dead.chain([live.url("")])).unwrap().http().service();
        for _ in 0..10 {
            let response = call(&service, request(Method::POST, "x".repeat(size))).await.unwrap();
            assert_eq!(Answer::read(response).await.unwrap().text, size.to_string());
        }
    }
}

struct Replica {
    is_draining: Arc<AtomicBool>,
    failed_checks: Calls,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Replica {
    async fn start(address: SocketAddr, calls: &Calls) -> Self {
        let (calls, (stop, stopped)) = (calls.clone(), oneshot::channel());
        let (is_draining, failed_checks) = (Arc::<AtomicBool>::default(), Calls::default());
        let (flag, failed) = (is_draining.clone(), failed_checks.clone());
        let health = async move || {
            if flag.load(SeqCst) {
                drop(failed.enter());
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        let app = Router::new()
            .route("/health", axum::routing::get(health))
            .fallback(async move |_: String| drop(calls.enter()));
        let server = axum::serve(TcpListener::bind(address).await.unwrap(), app);
        let task = tokio::spawn(async {
            server.with_graceful_shutdown(async { _ = stopped.await }).await.unwrap()
        });
        Self { is_draining, failed_checks, stop, task }
    }

    async fn stop(self, how: Shutdown) {
        self.is_draining.store(true, SeqCst);
        if how == Shutdown::AfterFailingChecks {
            reach(&self.failed_checks, 5).await;
        }
        drop(self.stop);
        self.task.await.unwrap();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shutdown {
    AtOnce,
    AfterFailingChecks,
}

async fn reach(calls: &Calls, count: usize) {
    while calls.count() < count {
        sleep(ms(1)).await
    }
}

/// Of 10,000 writes, how many failed, and how many ran.
async fn rolling_restart(version: Version, how: Shutdown) -> (usize, usize) {
    let (calls, addresses) =
        (Calls::default(), [(); 3].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port()))));
    let mut replicas =
        futures_util::future::join_all(addresses.map(|address| Replica::start(address, &calls)))
            .await;
    let balancer = Balancer::least_loaded()
        .over_urls(addresses.map(|address| format!("http://{address}")))
        .unwrap();
    if how == Shutdown::AfterFailingChecks {
        balancer.check(HealthCheck::path("/health").every(ms(20))).unwrap();
    }
    let stack = Stack::builder().breaker(Breaker::builder()).build().unwrap();
    let service = stack.http().layer(balancer.http().service());
    let write = async |_| {
        let mut request = request(Method::POST, "order");
        *request.version_mut() = version;
        call(&service, request).await.unwrap().extensions().get::<seawall::Rejection>().cloned()
    };
    let lost =
        stream::iter(0..10_000).map(write).buffer_unordered(16).filter_map(std::future::ready);
    let restarts = async {
        for (index, address) in addresses.into_iter().enumerate() {
            reach(&calls, 1000 + index * 2500).await;
            replicas.remove(0).stop(how).await;
            reach(&calls, 2000 + index * 2500).await;
            replicas.push(Replica::start(address, &calls).await);
        }
        std::future::pending().await
    };
    (tokio::select! { lost = lost.count() => lost, never = restarts => never }, calls.count())
}

#[tokio::test]
async fn a_rolling_restart_loses_no_write_and_repeats_none() {
    assert_eq!(rolling_restart(Version::HTTP_2, Shutdown::AtOnce).await, (0, 10_000));
    assert_eq!(rolling_restart(Version::HTTP_11, Shutdown::AfterFailingChecks).await, (0, 10_000));
}

#[tokio::test]
async fn an_http1_write_that_crosses_a_close_fails_rather_than_run_twice() {
    let (lost, ran) = rolling_restart(Version::HTTP_11, Shutdown::AtOnce).await;
    // No more can cross a close than are in flight at the three restarts.
    assert!(lost <= 3 * 16 && lost + ran == 10_000, "{lost} lost and {ran} run");
}

#[tokio::test]
async fn a_health_check_can_name_the_site() {
    let only_the_shop = async |headers: HeaderMap| {
        if headers["host"] == "shop.test" { StatusCode::OK } else { StatusCode::BAD_REQUEST }
    };
    let server = Server::start(Router::new().fallback(only_the_shop)).await;
    let balancer = Balancer::round_robin().over_urls([server.url("")]).unwrap();
    balancer.check(HealthCheck::path("/health").every(ms(60_000))).unwrap();
    eventually("it fails", async || balancer.endpoints()[0].state != EndpointState::Active).await;
    balancer.check(HealthCheck::path("/health").host("shop.test")).unwrap();
    eventually("it passes", async || balancer.endpoints()[0].state == EndpointState::Active).await;
}
