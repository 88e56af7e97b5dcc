//! Connecting to one address.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Uri, Version};
use hyper_util::rt::TokioIo;
use seawall_core::BoxFuture;
use tokio::{net::TcpStream, time::timeout};
use tower::{BoxError, Service};

use super::{
    socket::{Socket, Stream},
    tls::Handshake,
};

pub(super) const CONNECT_WITHIN: Duration = Duration::from_secs(2);

/// Connects to its own address, whatever a request's URI says.
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) address: Arc<str>,
    pub(super) handshake: Option<Handshake>,
}

impl Connector {
    pub(super) async fn dial(self, version: Version) -> Result<Box<dyn Stream>, BoxError> {
        let dialing = async {
            let stream = TcpStream::connect(&*self.address).await?;
            stream.set_nodelay(true)?;
            match &self.handshake {
                Some(handshake) => handshake.over(stream, version).await,
                None => Ok(Box::new(stream) as Box<dyn Stream>),
            }
        };
        timeout(CONNECT_WITHIN, dialing).await?
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = BoxError;
    type Future = BoxFuture<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let dialing = self.clone().dial(Version::HTTP_11);
        Box::pin(async { Ok(TokioIo::new(Socket::new(dialing.await?))) })
    }
}
