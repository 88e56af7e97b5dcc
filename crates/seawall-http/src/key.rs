//! Keys taken from an HTTP request.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use http::{HeaderName, header::HOST, request::Parts};
use seawall_core::{config::BadSetting, key::Keyed};

use crate::ClientAddress;

/// Adds HTTP's keys to the builders of the breaker, the limiter, the bulkhead and the balancer.
///
/// Requests that lack the key share one between them.
pub trait HttpKeyExt: Keyed<Parts> {
    /// Keys by the address of the connected peer. Behind a proxy, use [`by_client`](Self::by_client).
    fn by_client_ip(self) -> Self::Output {
        self.by_client(ClientAddress::new())
    }

    /// Keys by the client's address, and applies its lists of allowed and denied networks.
    fn by_client(self, address: ClientAddress) -> Self::Output {
        let address = Arc::new(address);
        self.reading(|reader| {
            address.screen(reader);
            reader.set_key(move |head, mut hasher| {
                address.group(address.client_of(head)?).hash(&mut hasher);
                Some(())
            });
        })
    }

    /// Applies lists of allowed and denied networks, whatever the key.
    fn screen_clients(self, address: ClientAddress) -> Self::Output {
        self.reading(|reader| Arc::new(address).screen(reader))
    }

    /// Keys by the first value of a header. A caller can send any value, so this suits a header
    /// that has been authenticated.
    fn by_header(self, name: impl AsRef<str>) -> Self::Output {
        self.reading(|reader| match header_name("by_header", name.as_ref()) {
            Ok(name) => reader.set_key(move |head, hasher| {
                write_text(&String::from_utf8_lossy(head.headers.get(&name)?.as_bytes()), hasher)
            }),
            Err(fault) => reader.set_fault(fault),
        })
    }

    /// Keys by the host that is called, in lower case and with its port if one is given.
    fn by_host(self) -> Self::Output {
        self.reading(|reader| {
            reader.set_key(|head, hasher| {
                let host = match head.uri.authority() {
                    Some(authority) => authority.as_str(),
                    None => head.headers.get(HOST)?.to_str().ok()?,
                };
                write_text(&host.to_ascii_lowercase(), hasher)
            });
        })
    }

    /// Keys by axum's route, such as `/items/{id}`. Elsewhere it keys by the path, which for gRPC
    /// is the method.
    fn by_route(self) -> Self::Output {
        self.reading(|reader| reader.set_key(|head, hasher| write_text(route(head), hasher)))
    }
}

impl<T: Keyed<Parts>> HttpKeyExt for T {}

pub(crate) fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, BadSetting> {
    name.parse()
        .map_err(|_| BadSetting { setting, problem: format!("{name:?} is not a header name") })
}

fn write_text(text: &str, mut hasher: &mut dyn Hasher) -> Option<()> {
    text.hash(&mut hasher);
    Some(())
}

fn route(head: &Parts) -> &str {
    // tonic gives all the methods of a service one route, of this shape. The content type alone
    // would not do: a caller could forge it to get a key for each path.
    #[cfg(feature = "axum")]
    if let Some(route) = head.extensions.get::<axum::extract::MatchedPath>()
        && !(route.as_str().ends_with("/{*rest}") && crate::grpc::is_content(&head.headers))
    {
        return route.as_str();
    }
    head.uri.path()
}
