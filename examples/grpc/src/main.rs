//! A tonic server and its client, each behind a stack. Run it with `cargo run -p grpc-example`.

use std::time::Duration;

use proto::{
    GetRequest, Item, ListRequest,
    items_client::ItemsClient,
    items_server::{Items, ItemsServer},
};
use seawall::{Deadline, prelude::*};
use tokio_stream::StreamExt;
use tonic::{
    Request, Response, Status,
    codegen::BoxStream,
    transport::{Endpoint, Server, server::TcpIncoming},
};
use tower::{BoxError, service_fn};

#[allow(unreachable_pub, reason = "generated code")]
mod proto {
    tonic::include_proto!("items");
}

const HUNG_ITEM: u32 = 13;

struct Shelf;

#[tonic::async_trait]
impl Items for Shelf {
    async fn get(&self, request: Request<GetRequest>) -> Result<Response<Item>, Status> {
        // The server's own timeout or the caller's `grpc-timeout`, whichever ends first.
        let left = Deadline::current().map(Deadline::remaining);
        println!("  server: time left is {left:.0?}");
        let id = request.get_ref().id;
        if id == HUNG_ITEM {
            std::future::pending::<()>().await;
        }
        Ok(Response::new(item(id)))
    }

    type ListStream = BoxStream<Item>;

    async fn list(
        &self,
        request: Request<ListRequest>,
    ) -> Result<Response<BoxStream<Item>>, Status> {
        let items = tokio_stream::iter(1..=request.get_ref().count).map(item).map(Ok);
        Ok(Response::new(Box::pin(items.throttle(Duration::from_millis(200)))))
    }
}

fn item(id: u32) -> Item {
    Item { name: format!("item {id}") }
}

/// A request that tells the server how long the code that sends it has left.
fn with_deadline<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(deadline) = Deadline::current() {
        request.set_timeout(deadline.remaining());
    }
    request
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server_stack = Stack::builder()
        .client_limit(RateLimit::per_second(100).by_client_ip())
        .timeout(Duration::from_secs(2))
        .bulkhead(Bulkhead::max_concurrent(1).by_route())
        .build()?;
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr()?);
    let server = Server::builder().layer(server_stack.http());
    tokio::spawn(server.serve_with_incoming(ItemsServer::new(Shelf), incoming));

    let client_stack = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(2))
        .timeout(Duration::from_millis(500))
        .build()?;
    let channel = Endpoint::from_shared(url)?.connect().await?;
    let mut client = ItemsClient::new(client_stack.http().layer(channel));

    println!("A stream outlives the timeout, and holds its place in the bulkhead until it ends:");
    let mut stream = client.list(ListRequest { count: 4 }).await?.into_inner();
    if let Err(status) = client.list(ListRequest { count: 4 }).await {
        println!("  a second stream: {:?}, {}", status.code(), status.message());
    }
    while let Some(item) = stream.message().await? {
        println!("  {}", item.name);
    }

    println!("Code that runs under a timeout, as a handler does, passes its deadline on:");
    let handler = service_fn(|id| {
        let mut client = client.clone();
        async move { Ok::<_, BoxError>(client.get(with_deadline(GetRequest { id })).await?) }
    });
    let timeout = Timeout::after(Duration::from_millis(300)).build()?;
    println!("  {}", timeout.layer(handler).oneshot(7).await?.get_ref().name);

    println!("Calls that hang time out, and then the channel's breaker opens:");
    for _ in 0..3 {
        if let Err(status) = client.get(GetRequest { id: HUNG_ITEM }).await {
            println!("  {:?}, {}", status.code(), status.message());
        }
    }
    Ok(())
}
