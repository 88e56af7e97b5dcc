//! Serving a tower service over HTTP/1.1 and cleartext HTTP/2.

use std::{
    cell::RefCell,
    convert::Infallible,
    task::{Context, Waker},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{io::BufWriter, net::TcpListener, time::sleep};
use tower::{BoxError, Service};

/// Accepting fails when the process is out of files, and would fail again at once.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
/// Up to this size, joining a head and a body costs less than the kernel's vectored write.
const SMALL_RESPONSE: usize = 4096;

/// A tunnel has no timeout, so only the kernel's probes find a caller that has vanished.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

const MAX_FIELDS: usize = 1024;
/// 64 KiB of fields, with the 32 bytes that HTTP/2 adds to each.
const MAX_HTTP2_HEAD: u32 = 128 << 10;

pub(crate) type RequestBody = BoxBody<Bytes, hyper::Error>;

/// Accepts connections until it is dropped. Those that are open then go on until `drain` ends them.
///
/// The service must always be ready, as a stack is.
pub(crate) async fn serve<S, B>(
    listener: TcpListener,
    service: S,
    idle: Duration,
    drain: &GracefulShutdown,
) -> !
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // hyper's time for reading a head starts when the connection falls idle.
    builder.http1().timer(TokioTimer::new()).header_read_timeout(idle).max_headers(MAX_FIELDS);
    builder.http2().max_header_list_size(MAX_HTTP2_HEAD);
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(AFTER_FAILED_ACCEPT).await;
                continue;
            }
        };
        _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let (_, service) = (stream.set_nodelay(true), RefCell::new(service.clone()));
        let handler = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            call_in_place(&mut *service.borrow_mut(), request.map(BodyExt::boxed))
        });
        let stream = TokioIo::new(BufWriter::with_capacity(SMALL_RESPONSE, stream));
        let connection = builder.serve_connection_with_upgrades(stream, handler);
        tokio::spawn(drain.watch(connection.into_owned()));
    }
}

/// A clone for each request would have all the cores write to the same reference counts.
fn call_in_place<S: Service<Req, Error = Infallible>, Req>(
    service: &mut S,
    request: Req,
) -> S::Future {
    let readiness = service.poll_ready(&mut Context::from_waker(Waker::noop()));
    assert!(readiness.is_ready(), "the service is not always ready");
    service.call(request)
}
