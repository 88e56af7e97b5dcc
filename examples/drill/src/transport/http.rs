//! The axum app and its client.

use std::net::SocketAddr;

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use bytes::Bytes;
use http::{Request, StatusCode, header::HOST};
use http_body_util::{BodyExt, Empty};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::net::TcpListener;
use tower::BoxError;

use super::judge;
use crate::{backend::Backend, load::Query, measurement::Reply};

/// The host is part of a page's cache key, and behind a load balancer all instances see the same.
const SITE: &str = "shop.test";

pub(super) fn app(backend: Backend) -> Router {
    let page = |query: fn(u32) -> Query| {
        get(move |State(backend): State<Backend>, Path(id)| async move {
            let page = backend.read(query(id)).await;
            page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.ok_or(StatusCode::NOT_FOUND)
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
        let request = Request::get(url).header(HOST, SITE).body(Empty::new())?;
        let (head, body) = self.pool.request(request).await?.into_parts();
        let page = body.collect().await?.to_bytes();
        Ok(match head.status {
            StatusCode::NOT_FOUND => judge(query, &head.headers, None),
            status if status.is_success() => judge(query, &head.headers, Some(&page)),
            _ => Reply::Useless,
        })
    }
}
