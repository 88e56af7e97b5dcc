//! A client for one address, over HTTP/1.1 or cleartext HTTP/2.

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, Uri, Version, header::HOST, uri::Authority};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::{
    client::legacy::{self, Client},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use seawall_core::BoxFuture;
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tower::{BoxError, Service};

use super::blame::{RequestAtFault, blames_request};

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// How long an HTTP/2 connection with calls on it may be silent before it is pinged. It is the
/// least that gRPC servers allow by default.
const PING_AFTER: Duration = Duration::from_secs(300);

type AnyBody = UnsyncBoxBody<Bytes, BoxError>;

/// The client of an [`Upstream`](super::Upstream) without TLS.
#[derive(Clone)]
pub struct Cleartext(Arc<Connections>);

struct Connections {
    dialer: Dialer,
    http1: Client<Dialer, AnyBody>,
    /// One connection carries every call. A pool would open one for each authority that callers name.
    http2: Mutex<Option<http2::SendRequest<AnyBody>>>,
    has_spoken_http1: AtomicBool,
    has_spoken_http2: AtomicBool,
}

impl Cleartext {
    pub(super) fn new(address: String) -> Self {
        let dialer = Dialer(address.into());
        let http1 = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(dialer.clone());
        Self(Arc::new(Connections {
            dialer,
            http1,
            http2: Mutex::new(None),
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
        let never_connected =
            error.is::<io::Error>() || error.downcast_ref().is_some_and(legacy::Error::is_connect);
        if never_connected || blames_request(&error) {
            return Err(error);
        }
        let is_unwelcome = is_tunnel || Box::pin(self.speaks_only_other_than(version)).await;
        Err(if is_unwelcome { RequestAtFault::Refused(error).into() } else { error })
    }

    async fn send(&self, request: Request<AnyBody>) -> Result<Response<Incoming>, BoxError> {
        let has_spoken = self.has_spoken(request.version());
        let response = match request.version() {
            Version::HTTP_2 => self.send_http2(request).await?,
            _ => self.http1.request(request).await?,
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
        let uri = Uri::builder().scheme("http").authority(&*self.dialer.0).path_and_query("*");
        let request = Request::options(uri.build()?).version(version).body(AnyBody::default())?;
        self.send(request).await.map(drop)
    }

    async fn send_http2(
        &self,
        mut request: Request<AnyBody>,
    ) -> Result<Response<Incoming>, BoxError> {
        if let Some(host) = request.headers_mut().remove(HOST) {
            let mut uri = request.uri().clone().into_parts();
            uri.authority = Authority::try_from(host.as_bytes()).ok().or(uri.authority);
            *request.uri_mut() = uri.try_into()?;
        }
        // One limit for the wait too, or callers behind a dead address would each wait in turn.
        let mut sender =
            timeout(CONNECT_WITHIN, self.http2_sender()).await.map_err(io::Error::from)??;
        Ok(sender.send_request(request).await?)
    }

    async fn http2_sender(&self) -> Result<http2::SendRequest<AnyBody>, BoxError> {
        let mut current = self.http2.lock().await;
        if let Some(sender) = current.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER);
        let (sender, connection) = builder.handshake(self.dialer.clone().dial().await?).await?;
        tokio::spawn(connection);
        Ok(current.insert(sender).clone())
    }
}

impl<B> Service<Request<B>> for Cleartext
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

impl fmt::Debug for Cleartext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cleartext").field(&self.0.dialer.0).finish()
    }
}

/// Connects to its own address, whatever a request's URI says.
#[derive(Clone)]
struct Dialer(Arc<str>);

impl Dialer {
    async fn dial(self) -> io::Result<TokioIo<TcpStream>> {
        let stream = timeout(CONNECT_WITHIN, TcpStream::connect(&*self.0)).await??;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().dial())
    }
}
