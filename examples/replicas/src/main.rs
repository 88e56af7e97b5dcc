//! A client that calls three HTTP replicas through a balancer and a retry, while one of them dies.

use std::{convert::Infallible, io, time::Duration};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use seawall::{balance::EndpointStatus, prelude::*};
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet},
    time::Instant,
};
use tower::BoxError;

const CALLS: u32 = 24;
const DIES_BEFORE_CALL: u32 = 7;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (a, b, c) = tokio::try_join!(start_replica("a"), start_replica("b"), start_replica("c"))?;

    let balancer = Balancer::round_robin().over_urls([&a.url, &b.url, &c.url])?;
    // The timeout is for each attempt, so a replica that hangs is steered round too.
    let stack = Stack::builder().retry(Retry::builder()).timeout(Duration::from_secs(1)).build()?;
    let client = stack.http().layer(balancer.http().service());
    let retries = stack.retry().handle();

    for number in 1..=CALLS {
        if number == DIES_BEFORE_CALL {
            println!("-- replica b, at {}, dies", b.url);
            b.server.abort();
        }
        let (start, retries_before) = (Instant::now(), retries.extra_calls());
        // Only a path, since the balancer picks the host. A GET is safe to repeat; a POST is not.
        let response = client.clone().oneshot(Request::get("/name").body(String::new())?).await?;
        let status = response.status();
        let body = response.into_body().collect().await?.to_bytes();

        let (text, millis) = (String::from_utf8_lossy(&body), start.elapsed().as_millis());
        let retried = if retries.extra_calls() > retries_before { ", retried" } else { "" };
        println!("call {number:2}: {status} from {text} in {millis} ms{retried}");
    }

    println!("\n{CALLS} calls took {} retries", retries.extra_calls());
    for EndpointStatus { name, state, .. } in balancer.endpoints() {
        println!("{name} is {state:?}");
    }
    Ok(())
}

struct Replica {
    url: String,
    server: JoinHandle<io::Result<()>>,
}

/// Starts a server that answers every request with its name.
async fn start_replica(name: &'static str) -> io::Result<Replica> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let answer = move |_| async move { Ok::<_, Infallible>(Response::new(name.to_owned())) };
    let server = tokio::spawn(async move {
        // This task owns the connections, so aborting it closes them as a crash would.
        let mut connections = JoinSet::new();
        loop {
            let stream = TokioIo::new(listener.accept().await?.0);
            connections.spawn(http1::Builder::new().serve_connection(stream, service_fn(answer)));
        }
    });
    Ok(Replica { url, server })
}
