//! The axum app and its client.

use std::net::SocketAddr;

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Path, State},
    routing::get,
};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header::HOST};
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::net::TcpListener;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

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

/// What a client sends its requests through.
pub type Sender = BoxCloneSyncService<Request<Empty<Bytes>>, Response<Body>, BoxError>;

/// Any HTTP client as a [`Sender`].
pub fn sender<S, B>(client: S) -> Sender
where
    S: Service<Request<Empty<Bytes>>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Sender::new(client.map_response(|response| response.map(Body::new)).map_err(Into::into))
}

/// A pool of connections to whichever host a request names.
pub(crate) fn direct_sender() -> Sender {
    sender(legacy::Client::builder(TokioExecutor::new()).build_http())
}

#[derive(Clone, Debug)]
pub(crate) struct Client {
    base_url: String,
    sender: Sender,
}

impl Client {
    pub(super) fn new(base_url: &str, sender: Sender) -> Self {
        Self { base_url: base_url.into(), sender }
    }

    pub(super) async fn ask(&self, query: Query) -> Result<Reply, BoxError> {
        let url = match query {
            Query::Item(id) => format!("{}/items/{id}", self.base_url),
            Query::Reviews(id) => format!("{}/reviews/{id}", self.base_url),
        };
        let request = Request::get(url).header(HOST, SITE).body(Empty::new())?;
        let (head, body) = self.sender.clone().oneshot(request).await?.into_parts();
        let page = body.collect().await?.to_bytes();
        Ok(match head.status {
            StatusCode::NOT_FOUND => judge(query, &head.headers, None),
            status if status.is_success() => judge(query, &head.headers, Some(&page)),
            _ => Reply::Useless,
        })
    }
}
