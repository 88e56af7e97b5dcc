//! The axum app and its client.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Empty};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::net::TcpListener;
use tower::BoxError;

use super::judge;
use crate::{backend::Backend, load::Query, measurement::Reply};

pub(super) fn app(backend: Backend) -> Router {
    let page = |query: fn(u32) -> Query| {
        get(move |State(backend): State<Backend>, Path(id)| async move {
            backend.read(query(id)).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        })
    };
    Router::new()
        .route("/items/{id}", page(Query::Item))
        .route("/reviews/{id}", page(Query::Reviews))
        .with_state(backend)
}

pub(super) async fn serve(listener: TcpListener, app: Router) -> Result<(), BoxError> {
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[derive(Clone, Debug)]
pub(crate) struct Client {
    address: SocketAddr,
    pool: legacy::Client<HttpConnector, Empty<Bytes>>,
}

impl Client {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self { address, pool: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    pub(super) async fn ask(&self, query: Query) -> Result<Reply, BoxError> {
        let url = match query {
            Query::Item(id) => format!("http://{}/items/{id}", self.address),
            Query::Reviews(id) => format!("http://{}/reviews/{id}", self.address),
        };
        let (head, body) = self.pool.get(url.parse()?).await?.into_parts();
        let page = body.collect().await?.to_bytes();
        Ok(if head.status.is_success() {
            judge(query, &head.headers, &page)
        } else {
            Reply::Useless
        })
    }
}
