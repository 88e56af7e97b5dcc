//! Who the client is, behind whatever proxies can be trusted.

mod forwarded;
#[cfg(test)]
mod tests;

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::{Arc, Once},
};

use http::{Extensions, HeaderMap, request::Parts};
use ipnet::{IpNet, Ipv4Net};
use seawall_core::{
    ConfigError,
    check::{BadSetting, Check},
};

pub use self::forwarded::ForwardingHeader;
use crate::key::{Access, PerRequest};

const NO_PEER: &str = "no peer address is known, so all clients share one key, and a deny list \
    refuses them all. On axum, turn on seawall's `axum` feature and serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()`. On tonic, turn on the `tonic` \
    feature. Elsewhere, put the peer's `SocketAddr` in the request's extensions";

/// How to find a client's address, and which networks to let through or turn away.
///
/// Networks are written as `"10.0.0.0/8"`, `"2001:db8::/32"` or a single address.
///
/// | Setting | Default |
/// |---|---|
/// | `trusted_proxies`, `allow`, `deny` | none |
/// | `forwarding_header` | `X-Forwarded-For` |
/// | `ipv6_prefix` | 64 |
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientAddress {
    trusted_proxies: Vec<IpNet>,
    header: ForwardingHeader,
    ipv6_prefix: u8,
    allow: Vec<IpNet>,
    deny: Vec<IpNet>,
    pub(super) fault: Option<BadSetting>,
    no_peer_warning: Arc<Once>,
}

/// In the extensions of a request whose client has been found.
#[derive(Clone, Copy)]
struct Client(Option<IpAddr>);

impl Default for ClientAddress {
    fn default() -> Self {
        Self {
            trusted_proxies: Vec::new(),
            header: ForwardingHeader::XForwardedFor,
            ipv6_prefix: Self::IPV6_PREFIX,
            allow: Vec::new(),
            deny: Vec::new(),
            fault: None,
            no_peer_warning: Arc::new(Once::new()),
        }
    }
}

impl ClientAddress {
    pub(super) const IPV6_PREFIX: u8 = 64;

    /// The connected peer is the client, and forwarding headers are ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// The proxies whose word is taken for who called them.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let networks = self.parse("trusted_proxies", networks);
        self.trusted_proxies.extend(networks);
        self
    }

    /// The header that those proxies write. The other is ignored, since a client could forge it.
    pub fn forwarding_header(mut self, header: ForwardingHeader) -> Self {
        self.header = header;
        self
    }

    /// How many leading bits of an IPv6 address name a client, which usually has a whole /64.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        if (1..=128).contains(&bits) {
            self.ipv6_prefix = bits;
        } else {
            let problem = format!("must be 1 to 128 bits, not {bits}");
            self.fault.get_or_insert(BadSetting { setting: "ipv6_prefix", problem });
        }
        self
    }

    /// Clients in these networks pass uncounted.
    pub fn allow(mut self, networks: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let networks = self.parse("allow", networks);
        self.allow.extend(networks);
        self
    }

    /// Clients in these networks are refused, even if they are also allowed. So is a client whose
    /// address is unknown.
    pub fn deny(mut self, networks: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let networks = self.parse("deny", networks);
        self.deny.extend(networks);
        self
    }

    #[inline]
    pub(crate) fn client_of(&self, head: &Parts) -> Option<IpAddr> {
        match head.extensions.get() {
            Some(Client(address)) if self.trusted_proxies.is_empty() => *address,
            _ => self.find_client(head),
        }
    }

    /// Finds the client once for all the layers inside a stack.
    pub(super) fn note_client(&self, head: &mut Parts) {
        if head.extensions.get::<Client>().is_none() {
            let client = Client(self.find_client(head));
            head.extensions.insert(client);
        }
    }

    /// Checks one that is for a whole layer, where nothing would act on lists of networks.
    pub(crate) fn check_for_layer(&self) -> Result<(), ConfigError> {
        let check = Check::layer("client_address")?;
        check.earlier(self.fault.as_ref())?;
        let is_plain =
            self.allow.is_empty() && self.deny.is_empty() && self.ipv6_prefix == Self::IPV6_PREFIX;
        check.that(
            "",
            is_plain,
            "takes only proxies. Give lists and prefixes to a policy's `by_client`",
        )
    }

    fn find_client(&self, head: &Parts) -> Option<IpAddr> {
        let Some(peer) = peer(&head.extensions) else {
            self.no_peer_warning.call_once(|| tracing::warn!("{NO_PEER}"));
            return None;
        };
        self.client(peer, &head.headers)
    }

    /// The nearest address that is not a trusted proxy's. Anything before it is hearsay. `None`
    /// if a proxy did not know, or would not say.
    #[inline]
    fn client(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        let mut client = peer.to_canonical();
        if contains(&self.trusted_proxies, client) {
            for hop in self.header.hops_nearest_first(headers) {
                client = hop?.to_canonical();
                if !contains(&self.trusted_proxies, client) {
                    break;
                }
            }
        }
        Some(client)
    }

    /// The address that stands for all those of one client.
    #[inline]
    pub(crate) fn group(&self, client: IpAddr) -> IpAddr {
        network_of(client, self.ipv6_prefix)
    }

    pub(crate) fn screen(self: &Arc<Self>, extractor: &mut PerRequest<Parts>) {
        if let Some(fault) = &self.fault {
            extractor.set_fault(fault.clone());
        }
        if !self.allow.is_empty() || !self.deny.is_empty() {
            let this = self.clone();
            extractor.add_access(move |head| this.access(head));
        }
    }

    fn access(&self, head: &Parts) -> Access {
        match self.client_of(head) {
            Some(client) if contains(&self.deny, client) => Access::Denied,
            Some(client) if contains(&self.allow, client) => Access::Exempt,
            None if !self.deny.is_empty() => Access::Denied,
            _ => Access::Limited,
        }
    }

    fn parse(
        &mut self,
        setting: &'static str,
        networks: impl IntoIterator<Item: AsRef<str>>,
    ) -> Vec<IpNet> {
        self::networks(setting, networks).unwrap_or_else(|fault| {
            self.fault.get_or_insert(fault);
            Vec::new()
        })
    }
}

pub(crate) fn networks(
    setting: &'static str,
    texts: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<IpNet>, BadSetting> {
    let parse = |text: &str| {
        let problem = || format!("{text:?} is not an address, or a network such as \"10.0.0.0/8\"");
        network(text.trim()).ok_or_else(|| BadSetting { setting, problem: problem() })
    };
    texts.into_iter().map(|text| parse(text.as_ref())).collect()
}

/// Clients' IPv4-mapped addresses are compared as IPv4, so networks must be too.
fn network(text: &str) -> Option<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    match (network, network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (IpNet::V6(_), IpAddr::V4(address), Some(bits)) => {
            Ipv4Net::new(address, bits).ok().map(IpNet::V4)
        }
        _ => Some(network),
    }
}

#[inline]
fn contains(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&address))
}

#[inline]
fn network_of(client: IpAddr, ipv6_prefix: u8) -> IpAddr {
    let IpAddr::V6(address) = client else { return client };
    Ipv6Addr::from_bits(address.to_bits() & u128::MAX << (128 - ipv6_prefix)).into()
}

/// The client that the stack has found, or else the peer.
#[inline]
pub(super) fn caller(extensions: &Extensions) -> Option<IpAddr> {
    let client = extensions.get().map_or_else(|| peer(extensions), |Client(address)| *address)?;
    Some(network_of(client.to_canonical(), ClientAddress::IPV6_PREFIX))
}

/// The other end of the connection.
#[inline]
pub(crate) fn peer(extensions: &Extensions) -> Option<IpAddr> {
    let peer = None;
    #[cfg(feature = "axum")]
    let peer = peer.or_else(|| {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
        real.or_else(|| extensions.get::<MockConnectInfo<SocketAddr>>().map(|info| info.0))
    });
    // tonic adds this under TLS too.
    #[cfg(feature = "tonic")]
    let peer = peer
        .or_else(|| extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr());
    peer.or_else(|| extensions.get::<SocketAddr>().copied()).map(|peer| peer.ip())
}
