//! An axum server on loopback, and a client for it.

use std::{io, net::SocketAddr};

use axum::{Router, body::Body};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::{net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower::BoxError;

use crate::Running;

pub type Client = legacy::Client<HttpConnector, Body>;

pub fn client() -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    // Each request gets a connection of its own, as it would from many clients.
    legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector)
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Stops accepting connections when dropped.
#[derive(Debug)]
pub struct Server {
    pub address: SocketAddr,
    _task: Running,
}

impl Server {
    pub async fn start(app: Router) -> Self {
        let (listener, address) = listen().await;
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        Self { address, _task: Running::spawn(axum::serve(listener, app).into_future()) }
    }

    /// Served in the way that leaves requests without a peer address.
    pub async fn without_connect_info(app: Router) -> Self {
        let (listener, address) = listen().await;
        Self { address, _task: Running::spawn(axum::serve(listener, app).into_future()) }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn get(&self, path: &str) -> Ask {
        self.ask(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Ask {
        self.ask(Method::POST, path)
    }

    pub fn ask(&self, method: Method, path: &str) -> Ask {
        Ask(Request::builder().method(method).uri(self.url(path)).body(Body::empty()).unwrap())
    }
}

/// A request, which is sent and read whole when it is awaited.
#[derive(Debug)]
pub struct Ask(pub Request<Body>);

impl Ask {
    pub fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.0.headers_mut().append(name, value.as_ref().try_into().unwrap());
        self
    }

    pub fn headers(self, headers: &[(&'static str, &str)]) -> Self {
        headers.iter().fold(self, |ask, (name, value)| ask.header(name, value))
    }

    pub fn body(self, body: impl Into<Body>) -> Self {
        Self(self.0.map(|_| body.into()))
    }

    /// Sends it, and leaves the body unread.
    pub async fn head(self) -> Response<Incoming> {
        client().request(self.0).await.unwrap()
    }

    pub async fn send(self) -> Answer {
        Answer::read(self.head().await).await.unwrap()
    }
}

impl IntoFuture for Ask {
    type Output = Answer;
    type IntoFuture = futures_util::future::BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}

/// A whole response.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
    pub trailers: HeaderMap,
}

impl Answer {
    pub async fn read<B>(response: Response<B>) -> Result<Self, BoxError>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(Into::into)?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        let text = String::from_utf8_lossy(&body.to_bytes()).into_owned();
        Ok(Self { status: head.status, headers: head.headers, text, trailers })
    }

    /// The header's first value, or "" if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Writes a body of unknown length, which ends when this is dropped.
#[derive(Debug)]
pub struct Feed(mpsc::UnboundedSender<io::Result<Frame<Bytes>>>);

impl Feed {
    pub fn new() -> (Self, Body) {
        let (sender, frames) = mpsc::unbounded_channel();
        (Self(sender), Body::new(StreamBody::new(UnboundedReceiverStream::new(frames))))
    }

    /// False once the reader has gone.
    pub fn send(&self, data: impl Into<Bytes>) -> bool {
        self.0.send(Ok(Frame::data(data.into()))).is_ok()
    }

    pub fn finish_with(self, trailers: HeaderMap) {
        let _ = self.0.send(Ok(Frame::trailers(trailers)));
    }

    pub fn fail(self) {
        let _ = self.0.send(Err(io::Error::other("the body broke")));
    }
}

/// A body that gives `chunks` chunks, each after a pause.
pub fn trickle(chunks: usize, pause: std::time::Duration) -> Body {
    Body::from_stream(futures_util::stream::unfold(0, move |sent| async move {
        if sent == chunks {
            return None;
        }
        tokio::time::sleep(pause).await;
        Some((io::Result::Ok("x"), sent + 1))
    }))
}
