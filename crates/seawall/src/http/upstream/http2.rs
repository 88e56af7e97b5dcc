//! The HTTP/2 connections to one address.
//!
//! hyper-util's pool would open one for each authority that callers name, and never a second when the
//! first has as many streams as its server allows.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Request, Response, Version, header::HOST, uri::Authority};
use hyper::{
    body::Incoming,
    client::conn::http2::{Builder, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use seawall_core::admission::Permit;
use tokio::{sync::Mutex, time::timeout};
use tower::BoxError;

use super::{
    blame::NotConnected,
    client::AnyBody,
    connector::{CONNECT_WITHIN, Connector},
};

/// How long a connection with calls on it may be silent before it is pinged. It is the least that
/// gRPC servers allow by default.
const PING_AFTER: Duration = Duration::from_secs(300);
/// The most streams on one connection, and what a server is taken to allow until it has said.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;
/// With room for every stream's whole window, those that are not being read cannot starve the rest.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MAX_STREAMS as u32 + 1);
/// 64 KiB of fields, with the 32 bytes that HTTP/2 adds to each.
const MAX_HEAD: u32 = 128 << 10;

pub(super) struct Http2Pool {
    connector: Connector,
    connections: Mutex<Vec<(SendRequest<AnyBody>, Arc<AtomicUsize>)>>,
    max_streams: Arc<AtomicUsize>,
}

/// One of a connection's streams. It leaves in a response's extensions, to be kept as long as the body.
#[derive(Clone)]
pub(super) struct StreamPermit(#[expect(dead_code, reason = "it is only held")] Arc<OpenStream>);

impl Permit for StreamPermit {}

struct OpenStream(Arc<AtomicUsize>);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Http2Pool {
    pub(super) fn new(connector: Connector) -> Self {
        Self { connector, connections: Mutex::default(), max_streams: Arc::new(MAX_STREAMS.into()) }
    }

    pub(super) async fn send(
        &self,
        mut request: Request<AnyBody>,
    ) -> Result<Response<Incoming>, BoxError> {
        if let Some(host) = request.headers_mut().remove(HOST) {
            let mut uri = request.uri().clone().into_parts();
            uri.authority = Authority::try_from(host.as_bytes()).ok().or(uri.authority);
            *request.uri_mut() = uri.try_into()?;
        }
        // One limit for the wait too, or callers behind a dead address would each wait in turn.
        let opened = timeout(CONNECT_WITHIN, self.open_stream()).await;
        let (mut sender, stream) =
            opened.unwrap_or_else(|late| Err(late.into())).map_err(NotConnected)?;
        let mut response = sender.send_request(request).await?;
        response.extensions_mut().insert(StreamPermit(Arc::new(stream)));
        Ok(response)
    }

    async fn open_stream(&self) -> Result<(SendRequest<AnyBody>, OpenStream), BoxError> {
        let mut connections = self.connections.lock().await;
        connections.retain(|(sender, _)| !sender.is_closed());
        let max_streams = self.max_streams.load(Relaxed);
        let (sender, open) =
            match connections.iter().position(|(_, open)| open.load(Relaxed) < max_streams) {
                Some(index) => &connections[index],
                // Boxed so that the handshake does not enlarge the future of every call.
                None => connections.push_mut((Box::pin(self.connect()).await?, Arc::default())),
            };
        open.fetch_add(1, Relaxed);
        Ok((sender.clone(), OpenStream(open.clone())))
    }

    async fn connect(&self) -> Result<SendRequest<AnyBody>, BoxError> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .initial_max_send_streams(self.max_streams.load(Relaxed))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD);
        let (sender, mut connection) = builder
            .handshake(TokioIo::new(self.connector.clone().dial(Version::HTTP_2).await?))
            .await?;
        let max_streams = self.max_streams.clone();
        tokio::spawn(poll_fn(move |cx| {
            max_streams.store(connection.current_max_send_streams().clamp(1, MAX_STREAMS), Relaxed);
            Pin::new(&mut connection).poll(cx)
        }));
        Ok(sender)
    }
}
