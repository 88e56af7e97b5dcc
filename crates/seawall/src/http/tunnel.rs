//! Joining a caller's WebSocket to a server's.

use std::{pin::pin, time::Duration};

use futures_util::future::select;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Version,
    header::{CONNECTION, UPGRADE},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::watch,
    time::timeout,
};

use super::{UpgradePermit, cache::list};

/// How long one side has to close after the other has, so that it cannot keep the tunnel for ever.
const LINGER: Duration = Duration::from_secs(5);
/// While one side does not read, the other's close cannot be seen. So it may stop for only this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER_SIZE: usize = 8 << 10;

/// A caller's request for a WebSocket, until the server has answered.
#[derive(Debug)]
pub(super) struct Tunnel {
    caller: OnUpgrade,
    /// Counts it among its proxy's open tunnels.
    open: watch::Receiver<()>,
}

impl Tunnel {
    /// No other protocol is tunnelled: over `h2c`, a caller could send requests past every layer.
    pub(super) fn asked_for<B>(request: &mut Request<B>, open: &watch::Sender<()>) -> Option<Self> {
        let is_handshake = request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && names_websocket(request.headers())
            && list(request.headers(), &CONNECTION).any(|it| it.eq_ignore_ascii_case(b"upgrade"));
        let caller = is_handshake.then(|| request.extensions_mut().remove()).flatten()?;
        Some(Self { caller, open: open.subscribe() })
    }

    /// Starts it, unless the 101 is for another protocol or comes with no connection.
    pub(super) fn start<B>(self, response: &mut Response<B>) -> bool {
        let server = response.extensions_mut().remove::<OnUpgrade>();
        let Some(server) = server.filter(|_| names_websocket(response.headers())) else {
            return false;
        };
        let (Self { caller, open }, permit) =
            (self, response.extensions_mut().remove::<UpgradePermit>());
        tokio::spawn(async move {
            let _held = (permit, open);
            match tokio::try_join!(caller, server) {
                Ok((caller, server)) => join(TokioIo::new(caller), TokioIo::new(server)).await,
                Err(error) => tracing::debug!(%error, "a connection could not be upgraded"),
            }
        });
        true
    }
}

/// Puts back the hop-by-hop headers of a handshake.
pub(super) fn announce(headers: &mut HeaderMap) {
    headers.append(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

fn names_websocket(headers: &HeaderMap) -> bool {
    list(headers, &UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

async fn join(caller: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    let ((from_caller, to_caller), (from_server, to_server)) =
        (io::split(caller), io::split(server));
    let (up, down) = (pin!(pass(from_caller, to_server)), pin!(pass(from_server, to_caller)));
    let ((), other) = select(up, down).await.factor_first();
    _ = timeout(LINGER, other).await;
}

async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut buffer = vec![0; BUFFER_SIZE];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let write = async { to.write_all(&buffer[..length]).await.and(to.flush().await) };
        if !matches!(timeout(WRITE_TIMEOUT, write).await, Ok(Ok(()))) {
            break;
        }
    }
    _ = timeout(LINGER, to.shutdown()).await;
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_ends_when_a_side_stops_reading() {
        let ((_caller, near), (mut server, far)) = (io::duplex(16), io::duplex(64));
        server.write_all(&[0; 64]).await.unwrap();
        let start = Instant::now();
        join(near, far).await;
        assert_eq!(start.elapsed(), WRITE_TIMEOUT + LINGER);
    }
}
