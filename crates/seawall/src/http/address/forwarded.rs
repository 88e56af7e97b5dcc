//! Reading forwarding headers from the right, so that nothing a client put on the left matters.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::{HeaderMap, HeaderName, header::FORWARDED};

/// The header in which trusted proxies name the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForwardingHeader {
    /// `X-Forwarded-For`.
    XForwardedFor,
    /// `Forwarded`, of RFC 7239.
    Forwarded,
}

impl ForwardingHeader {
    /// Each hop's address, or `None` where it gives none.
    pub(super) fn hops_nearest_first(
        self,
        headers: &HeaderMap,
    ) -> impl Iterator<Item = Option<IpAddr>> {
        let lines = headers.get_all(match self {
            Self::XForwardedFor => HeaderName::from_static("x-forwarded-for"),
            Self::Forwarded => FORWARDED,
        });
        let hops = lines.into_iter().rev().flat_map(|line| items_from_right(line.as_bytes(), b','));
        hops.map(move |hop| match self {
            Self::XForwardedFor => node(hop),
            Self::Forwarded => items_from_right(hop, b';').find_map(for_parameter).and_then(node),
        })
    }
}

/// The items of a list, last first, without empty ones. A separator inside quotes is text.
fn items_from_right(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut index, mut quoted) = (list.len(), false);
    let is_separator = move |byte: &u8| {
        index -= 1;
        if *byte == b'"' {
            let backslashes = list[..index].iter().rev().take_while(|byte| **byte == b'\\').count();
            quoted ^= backslashes % 2 == 0;
        }
        *byte == separator && !quoted
    };
    list.rsplit(is_separator).map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn for_parameter(pair: &[u8]) -> Option<&[u8]> {
    let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
    name.trim_ascii().eq_ignore_ascii_case(b"for").then(|| value[1..].trim_ascii())
}

/// An address, with or without quotes, brackets, a zone and a port.
fn node(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?.trim_matches('"');
    let v6 = |text: &str| text.split('%').next()?.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    if let Some(bracketed) = text.strip_prefix('[') {
        return v6(bracketed.split_once(']')?.0);
    }
    let v4 = text.split(':').next()?.parse::<Ipv4Addr>().ok().map(IpAddr::V4);
    // Some proxies put a port after an IPv6 address with no brackets. Where the whole is an
    // address too, the port only changes bits that the prefix leaves out.
    v4.or_else(|| v6(text)).or_else(|| v6(text.rsplit_once(':')?.0))
}
