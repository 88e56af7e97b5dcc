//! Keys taken from an HTTP request.

use std::{hash::Hasher, net::IpAddr, sync::Arc};

use http::{Extensions, HeaderMap, HeaderName, Method, Uri, header::HOST, request::Parts};
use seawall_core::check::BadSetting;

use crate::{
    http::{
        ClientAddress,
        address::{caller, peer},
        grpc,
        route::{route, shortened, without_ids},
    },
    key::Keyed,
};

/// Adds HTTP's keys to the builders of the breaker, the limiter, the bulkhead and the balancer.
///
/// Requests that lack the key share one between them, but a rate limiter goes by their address. Keys add up: after `by_client_ip` and
/// `by_route`, each client has state of its own for each route.
pub trait HttpKeyExt: Keyed<Parts> {
    /// Keys by the address of the connected peer. Behind a proxy, use [`by_client`](Self::by_client).
    fn by_client_ip(self) -> Self::Output {
        self.by_client(ClientAddress::new())
    }

    /// Keys by the client's address, and applies its lists of allowed and denied networks.
    fn by_client(self, address: ClientAddress) -> Self::Output {
        let address = Arc::new(address);
        self.reading(|extractor| {
            address.screen(extractor);
            extractor.add_key(move |head, hasher| {
                write_address(address.group(address.client_of(head)?), hasher);
                Some(())
            });
        })
    }

    /// Applies lists of allowed and denied networks, whatever the key.
    fn screen_clients(self, address: ClientAddress) -> Self::Output {
        let address = Arc::new(address);
        self.reading(|extractor| {
            address.screen(extractor);
            extractor.stand_in = Some(Arc::new(move |head, hasher| {
                // A client's requests have no peer, and need no warning of that.
                peer(&head.extensions)?;
                write_address(address.group(address.client_of(head)?), hasher);
                Some(())
            }));
        })
    }

    /// Keys by the first value of a header. A caller can send any value, so this suits a header
    /// that has been authenticated.
    fn by_header(self, name: impl AsRef<str>) -> Self::Output {
        self.reading(|extractor| match header_name("by_header", name.as_ref()) {
            Ok(name) => {
                extractor.usual_stand_in = Some(write_caller);
                extractor.add_key(move |head, hasher| {
                    write_text(
                        &String::from_utf8_lossy(head.headers.get(&name)?.as_bytes()),
                        hasher,
                    )
                });
            }
            Err(fault) => extractor.set_fault(fault),
        })
    }

    /// Keys by the host that is called, in lower case and with its port if one is given.
    ///
    /// A client's requests may name no host, as on a tonic channel. Each service that the layer
    /// wraps then counts as one.
    fn by_host(self) -> Self::Output {
        self.reading(|extractor| {
            extractor.add_key(|head, hasher| write_text(&host(head)?.to_ascii_lowercase(), hasher));
            // What comes before an `@` is a user and a password.
            extractor.descriptions.push(|head| host(head)?.rsplit('@').next().map(shortened));
            extractor.key_by_service_if(|head| {
                is_unaddressed(&head.method, &head.uri, &head.headers, &head.extensions)
            });
        })
    }

    /// Keys by axum's route, such as `/items/{id}`. A service under `nest_service` is one route,
    /// named by its prefix, and so is the fallback, as `/`. Outside axum it keys by the path, which
    /// for gRPC is the method.
    fn by_route(self) -> Self::Output {
        self.reading(|extractor| {
            extractor.add_key(|head, hasher| write_text(&route(head), hasher));
            extractor.descriptions.push(|head| {
                Some(without_ids(&route(head), grpc::is_call_to(&head.method, &head.headers)))
            });
        })
    }
}

impl<T: Keyed<Parts>> HttpKeyExt for T {}

pub(crate) fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, BadSetting> {
    name.parse()
        .map_err(|_| BadSetting { setting, problem: format!("{name:?} is not a header name") })
}

fn host(head: &Parts) -> Option<&str> {
    match head.uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => head.headers.get(HOST)?.to_str().ok(),
    }
}

/// Keys in a shared store are made of these writes, so they must never change.
fn write_text(text: &str, hasher: &mut dyn Hasher) -> Option<()> {
    hasher.write(text.as_bytes());
    hasher.write_u8(0xff);
    Some(())
}

fn write_caller(head: &Parts, hasher: &mut dyn Hasher) -> Option<()> {
    write_address(caller(&head.extensions)?, hasher);
    Some(())
}

/// As [`write_text`].
#[inline]
fn write_address(address: IpAddr, hasher: &mut dyn Hasher) {
    hasher.write_u64(address.is_ipv6().into());
    match address {
        IpAddr::V4(address) => hasher.write_u32(u32::from_le_bytes(address.octets())),
        IpAddr::V6(address) => hasher.write_u128(u128::from_le_bytes(address.octets())),
    }
}

/// Whether it is a client's request that leaves its host to the service that sends it.
pub(crate) fn is_unaddressed(
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    extensions: &Extensions,
) -> bool {
    // A gRPC call names its host on the wire. One that has a peer and no host has been given to a client.
    let is_passed_on = || grpc::is_call_to(method, headers) && peer(extensions).is_some();
    uri.authority().is_none()
        && !headers.contains_key(HOST)
        && (!is_incoming(extensions) || is_passed_on())
}

/// Whether a server has received the request.
pub(super) fn is_incoming(extensions: &Extensions) -> bool {
    #[cfg(feature = "axum")]
    if extensions.get::<axum::extract::OriginalUri>().is_some() {
        return true;
    }
    peer(extensions).is_some()
}
