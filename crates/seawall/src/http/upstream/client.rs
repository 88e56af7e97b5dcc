//! A client for one address, over HTTP/1.1 or HTTP/2, with or without TLS.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Method, Request, Response, Uri, Version};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use seawall_core::BoxFuture;
use tokio::time::timeout;
use tower::{BoxError, Service};

use super::{
    blame::{RequestAtFault, blames_request},
    connector::{CONNECT_WITHIN, Connector},
    http1::Http1Pool,
    http2::Http2Pool,
    tls::Handshake,
};
use crate::http::{delivery::Unserved, transport::unsent};

pub(super) type AnyBody = UnsyncBoxBody<Bytes, BoxError>;

/// The client of an [`Upstream`](super::Upstream) that has been given no other.
#[derive(Clone)]
pub struct HyperClient(Arc<Connections>);

struct Connections {
    connector: Connector,
    http1: Http1Pool,
    http2: Http2Pool,
    has_spoken_http1: AtomicBool,
    has_spoken_http2: AtomicBool,
}

impl HyperClient {
    pub(super) fn new(address: String, handshake: Option<Handshake>) -> Self {
        let connector = Connector { address: address.into(), handshake };
        Self(Arc::new(Connections {
            http1: Http1Pool::new(connector.clone()),
            http2: Http2Pool::new(connector.clone()),
            connector,
            has_spoken_http1: AtomicBool::new(false),
            has_spoken_http2: AtomicBool::new(false),
        }))
    }
}

impl Connections {
    async fn call(
        &self,
        request: Request<AnyBody>,
        body_broke: &AtomicBool,
    ) -> Result<Response<Incoming>, BoxError> {
        let (version, is_tunnel) = (request.version(), request.method() == Method::CONNECT);
        let error = match self.send(request).await {
            Ok(response) => return Ok(response),
            Err(error) if body_broke.load(Relaxed) => Err(RequestAtFault::BrokenBody(error))?,
            Err(error) => error,
        };
        if unsent(&*error) == Some(Unserved::Refused) || blames_request(&error) {
            return Err(error);
        }
        let is_unwelcome = is_tunnel
            || (self.connector.handshake.is_none()
                && Box::pin(self.speaks_only_other_than(version)).await);
        Err(if is_unwelcome { RequestAtFault::Refused(error).into() } else { error })
    }

    async fn send(&self, request: Request<AnyBody>) -> Result<Response<Incoming>, BoxError> {
        let has_spoken = self.has_spoken(request.version());
        let response = match request.version() {
            Version::HTTP_2 => self.http2.send(request).await?,
            _ => self.http1.send(request).await?,
        };
        has_spoken.store(true, Relaxed);
        Ok(response)
    }

    fn has_spoken(&self, version: Version) -> &AtomicBool {
        if version == Version::HTTP_2 { &self.has_spoken_http2 } else { &self.has_spoken_http1 }
    }

    /// A server hangs up on a version that it does not know just as a broken one does on any. So
    /// one that has never answered is asked something harmless in each.
    async fn speaks_only_other_than(&self, version: Version) -> bool {
        let other = if version == Version::HTTP_2 { Version::HTTP_11 } else { Version::HTTP_2 };
        let speaks = |version| self.has_spoken(version).load(Relaxed);
        for asked in [version, other] {
            if !speaks(version) && !speaks(other) {
                _ = timeout(CONNECT_WITHIN, self.ask_options(asked)).await;
            }
        }
        speaks(other) && !speaks(version)
    }

    async fn ask_options(&self, version: Version) -> Result<(), BoxError> {
        let uri =
            Uri::builder().scheme("http").authority(&*self.connector.address).path_and_query("*");
        let request = Request::options(uri.build()?).version(version).body(AnyBody::default())?;
        self.send(request).await.map(drop)
    }
}

impl<B> Service<Request<B>> for HyperClient
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Response<Incoming>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // Over HTTP/2, hyper's error does not say that it was the body that failed.
        let (connections, body_broke) = (self.0.clone(), Arc::new(AtomicBool::new(false)));
        let noted = body_broke.clone();
        let note = move |error: B::Error| {
            noted.store(true, Relaxed);
            error.into()
        };
        let request = request.map(|body| body.map_err(note).boxed_unsync());
        Box::pin(async move { connections.call(request, &body_broke).await })
    }
}

impl fmt::Debug for HyperClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HyperClient").field(&self.0.connector.address).finish()
    }
}
