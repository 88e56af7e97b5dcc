//! Connecting to one address.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::Uri;
use hyper_util::rt::TokioIo;
use seawall_core::BoxFuture;
use tokio::{net::TcpStream, time::timeout};
use tower::Service;

use super::socket::Socket;

pub(super) const CONNECT_WITHIN: Duration = Duration::from_secs(2);

/// Connects to its own address, whatever a request's URI says.
#[derive(Clone)]
pub(super) struct Connector(pub(super) Arc<str>);

impl Connector {
    pub(super) async fn dial(self) -> io::Result<TcpStream> {
        let stream = timeout(CONNECT_WITHIN, TcpStream::connect(&*self.0)).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = io::Error;
    type Future = BoxFuture<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let dialing = self.clone().dial();
        Box::pin(async { Ok(TokioIo::new(Socket::new(dialing.await?))) })
    }
}
