//! What takes the place of TLS in a build without it.

use http::Version;
use tokio::net::TcpStream;
use tower::BoxError;

use super::{InvalidUrl, socket::Stream};
use crate::balance::Tls;

#[derive(Clone)]
pub(super) enum Handshake {}

impl Handshake {
    pub(super) fn new(_: Option<&Tls>, _host: &str) -> Result<Self, InvalidUrl> {
        Err(InvalidUrl("https needs seawall's `client-tls` feature".into()))
    }

    pub(super) async fn over(&self, _: TcpStream, _: Version) -> Result<Box<dyn Stream>, BoxError> {
        match *self {}
    }
}
