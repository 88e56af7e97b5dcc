//! The TLS handshake with one server.

use std::{
    io::{self, ErrorKind},
    task::Context,
};

use http::Version;
use rustls::{AlertDescription, pki_types::ServerName};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::BoxError;

use super::{InvalidUrl, blame::RequestAtFault, socket::Stream};
use crate::balance::Tls;

/// Its name comes from the base URL or the settings, and never from a request.
#[derive(Clone)]
pub(super) struct Handshake {
    tls: Tls,
    name: ServerName<'static>,
}

impl Handshake {
    pub(super) fn new(tls: Option<&Tls>, host: &str) -> Result<Self, InvalidUrl> {
        let tls =
            tls.cloned().map_or_else(Tls::usual, Ok).map_err(|bad| InvalidUrl(bad.problem))?;
        let own = || ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = tls.server_name.clone().map_or_else(own, Ok);
        let name = name.map_err(|_| InvalidUrl(format!("no certificate can be for {host:?}")))?;
        Ok(Self { tls, name })
    }

    pub(super) async fn over(
        &self,
        stream: TcpStream,
        version: Version,
    ) -> Result<Box<dyn Stream>, BoxError> {
        let is_http2 = version == Version::HTTP_2;
        let config = if is_http2 { &self.tls.http2 } else { &self.tls.http1 };
        let unspoken = || RequestAtFault::Refused(format!("it does not offer {version:?}").into());
        match TlsConnector::from(config.clone()).connect(self.name.clone(), stream).await {
            Ok(stream) if is_http2 && stream.get_ref().1.alpn_protocol().is_none() => {
                Err(unspoken().into())
            }
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if has_no_common_protocol(&error) => Err(unspoken().into()),
            Err(error) => Err(error.into()),
        }
    }
}

fn has_no_common_protocol(error: &io::Error) -> bool {
    let alert = rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol);
    error.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&alert)
}

impl Stream for TlsStream<TcpStream> {
    /// A server sends `close_notify` before it closes, so what has come must be decrypted.
    fn is_closed(&mut self, cx: &mut Context<'_>) -> bool {
        let (tcp, session) = self.get_mut();
        match session.read_tls(&mut &*SockRef::from(&*tcp)) {
            Ok(0) => true,
            Ok(_) => {
                // The runtime will not report what has been read behind its back.
                cx.waker().wake_by_ref();
                session.process_new_packets().map_or(true, |state| state.peer_has_closed())
            }
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }
}
