//! Serving a tower service over HTTP/1.1 and cleartext HTTP/2.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
};
use tokio::{net::TcpListener, time::sleep};
use tower::{BoxError, Service, ServiceExt};

/// Accepting fails when the process is out of files, and would fail again at once.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub(crate) type RequestBody = BoxBody<Bytes, hyper::Error>;

/// Accepts connections until it is dropped. Those that are open then go on until `drain` ends them.
pub(crate) async fn serve<S, B>(listener: TcpListener, service: S, drain: &GracefulShutdown) -> !
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut builder = auto::Builder::new(TokioExecutor::new());
    // With a timer, hyper gives a caller 30 s to send a request's head.
    builder.http1().timer(TokioTimer::new());
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(AFTER_FAILED_ACCEPT).await;
                continue;
            }
        };
        let (_, service) = (stream.set_nodelay(true), service.clone());
        let handler = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            service.clone().oneshot(request.map(BodyExt::boxed))
        });
        let connection = builder.serve_connection(TokioIo::new(stream), handler);
        tokio::spawn(drain.watch(connection.into_owned()));
    }
}
