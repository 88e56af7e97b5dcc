//! The tonic service and its client.

use std::{error::Error, net::SocketAddr};

use axum::Router;
use tokio::net::TcpListener;
use tonic::{
    Code, Request, Response, Status,
    service::Routes,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::BoxError;

use self::proto::{
    Id, Page,
    shop_client::ShopClient,
    shop_server::{Shop, ShopServer},
};
use super::judge;
use crate::{backend::Backend, load::Query, measurement::Reply};

#[allow(unreachable_pub, reason = "generated code")]
mod proto {
    tonic::include_proto!("shop");
}

#[tonic::async_trait]
impl Shop for Backend {
    async fn get_item(&self, request: Request<Id>) -> Result<Response<Page>, Status> {
        page(self, Query::Item(request.get_ref().id)).await
    }

    async fn get_reviews(&self, request: Request<Id>) -> Result<Response<Page>, Status> {
        page(self, Query::Reviews(request.get_ref().id)).await
    }
}

async fn page(backend: &Backend, query: Query) -> Result<Response<Page>, Status> {
    let text = backend.read(query).await.map_err(|down| Status::internal(down.to_string()))?;
    Ok(Response::new(Page { text: text.ok_or_else(|| Status::not_found("no such item"))? }))
}

pub(super) fn app(backend: Backend) -> Router {
    Routes::new(ShopServer::new(backend)).into_axum_router()
}

pub(super) async fn serve(listener: TcpListener, app: Router) -> Result<(), BoxError> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(Server::builder().add_routes(app.into()).serve_with_incoming(incoming).await?)
}

#[derive(Clone, Debug)]
pub(crate) struct Client(ShopClient<Channel>);

impl Client {
    pub(super) async fn connect(address: SocketAddr) -> Result<Self, BoxError> {
        Ok(Self(ShopClient::connect(format!("http://{address}")).await?))
    }

    pub(super) async fn ask(&self, query: Query) -> Reply {
        let mut shop = self.0.clone();
        let result = match query {
            Query::Item(id) => shop.get_item(Id { id }).await,
            Query::Reviews(id) => shop.get_reviews(Id { id }).await,
        };
        match result.map(Response::into_parts) {
            Ok((metadata, page, _)) => {
                judge(query, &metadata.into_headers(), Some(page.text.as_bytes()))
            }
            Err(status) if status.code() == Code::NotFound => {
                judge(query, &status.metadata().clone().into_headers(), None)
            }
            // A status that the server sent has no source.
            Err(status) if status.source().is_none() => Reply::Useless,
            Err(_) => Reply::Broken,
        }
    }
}
