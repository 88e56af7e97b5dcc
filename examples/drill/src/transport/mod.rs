//! The servers, and the clients that call them over loopback.

mod grpc;
mod http;

use std::{fmt, net::Ipv4Addr};

use ::http::HeaderMap;
use axum::Router;
use tokio::{net::TcpSocket, task::JoinHandle};
use tower::BoxError;

pub(crate) use self::http::direct_sender;
pub use self::http::{Sender, sender};
use crate::{backend::Backend, load::Query, measurement::Reply};

/// Room for a whole stampede, since a connection that finds no room is retried a second later.
const BACKLOG: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// HTTP/1.1, so each call in flight takes a socket at either end.
    Axum,
    /// gRPC, with every call on one connection.
    Tonic,
}

impl Transport {
    /// tonic routes with axum too, so a scenario adds its layers to either in the same way.
    pub(crate) fn app(self, backend: Backend) -> Router {
        match self {
            Self::Axum => http::app(backend),
            Self::Tonic => grpc::app(backend),
        }
    }

    pub(crate) async fn serve(self, app: Router) -> Result<(Server, Client), BoxError> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        Ok(match self {
            Self::Axum => (
                Server(tokio::spawn(http::serve(listener, app))),
                Client::http(&format!("http://{address}"), direct_sender()),
            ),
            Self::Tonic => (
                Server(tokio::spawn(grpc::serve(listener, app))),
                Client::Grpc(Box::new(grpc::Client::connect(address).await?)),
            ),
        })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Axum => "axum",
            Self::Tonic => "tonic",
        })
    }
}

/// Stops listening when it is dropped.
#[derive(Debug)]
pub(crate) struct Server(JoinHandle<Result<(), BoxError>>);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Client {
    Http(Box<http::Client>),
    Grpc(Box<grpc::Client>),
}

impl Client {
    /// The base URL is empty for a sender that picks the host itself.
    pub(crate) fn http(base_url: &str, sender: Sender) -> Self {
        Self::Http(Box::new(http::Client::new(base_url, sender)))
    }

    pub(crate) async fn ask(&self, query: Query) -> Reply {
        match self {
            Self::Http(client) => client.ask(query).await.unwrap_or(Reply::Broken),
            Self::Grpc(client) => client.ask(query).await,
        }
    }
}

/// What a response is worth to its caller, if it has a page or says that there is none.
fn judge(query: Query, headers: &HeaderMap, page: Option<&[u8]>) -> Reply {
    if headers.contains_key("seawall-fallback")
        || page != query.page().as_deref().map(str::as_bytes)
    {
        return Reply::Useless;
    }
    match headers.get("cache-status") {
        Some(status) if status.as_bytes().ends_with(b"detail=stale") => Reply::Stale,
        _ => Reply::Fresh,
    }
}
