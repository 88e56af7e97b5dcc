use recipes::{
    proto::{GetRequest, Item, ListRequest, items_client::ItemsClient, items_server::Items},
    tonic_client, tonic_server,
};
use seawall::{Deadline, Rejection, prelude::*};
use seawall_testkit::{Calls, Running, http::listen, secs};
use tonic::{Code, Request, Response, Status, codegen::BoxStream};

/// Fails its first call, and answers the others with their number.
struct Flaky(Calls);

#[tonic::async_trait]
impl Items for Flaky {
    async fn get(&self, request: Request<GetRequest>) -> Result<Response<Item>, Status> {
        let name = match (self.0.enter().number, request.get_ref().id) {
            (1, _) => return Err(Status::internal("flaky")),
            (_, TIME_LEFT) => Deadline::current().unwrap().remaining().as_millis().to_string(),
            (number, _) => format!("call {number}"),
        };
        Ok(Response::new(Item { name }))
    }

    type ListStream = BoxStream<Item>;

    async fn list(&self, _: Request<ListRequest>) -> Result<Response<BoxStream<Item>>, Status> {
        Err(Status::internal(format!("call {}", self.0.enter().number)))
    }
}

/// The item whose name is the milliseconds that its handler had left.
const TIME_LEFT: u32 = 0;

async fn start() -> (String, Running) {
    let (listener, address) = listen().await;
    let server = tonic_server::serve(listener.into(), Flaky(Calls::default()));
    (format!("http://{address}"), Running::spawn(server))
}

#[tokio::test]
async fn the_client_retries_only_the_listed_method() {
    let (url, _server) = start().await;
    let mut items = tonic_client::connect(url).unwrap();

    assert_eq!(items.get(GetRequest { id: 7 }).await.unwrap().get_ref().name, "call 2");
    assert_eq!(items.list(ListRequest { count: 1 }).await.unwrap_err().message(), "call 3");
}

#[tokio::test]
async fn the_handler_learns_the_clients_deadline() {
    let (url, _server) = start().await;
    let mut items = tonic_client::connect(url).unwrap();
    // The first reply shows that the method is unary.
    items.get(GetRequest { id: 7 }).await.unwrap();

    let left = items.get(GetRequest { id: TIME_LEFT }).await.unwrap().into_inner().name;
    assert!((1..=secs(5).as_millis()).contains(&left.parse().unwrap()), "{left}");
}

#[tokio::test]
async fn the_server_limits_a_caller() {
    let (url, _server) = start().await;
    let mut items = ItemsClient::connect(url).await.unwrap();
    let mut statuses = Vec::new();
    for _ in 0..100 {
        statuses.extend(items.get(GetRequest { id: 7 }).await.err());
    }

    let refusal = statuses.iter().find(|it| it.code() == Code::ResourceExhausted).unwrap();
    assert!(matches!(refusal.rejection(), Some(Rejection::RateLimited { .. })));
}
