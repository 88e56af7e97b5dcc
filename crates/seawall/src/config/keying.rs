//! The keys by which a table tells HTTP requests apart.

use http::{HeaderName, request::Parts};
use seawall_core::key::Keyed;

use super::units::{Parse, words};
use crate::key::{ClientAddress, ForwardingHeader, HttpKeyExt};

#[derive(Clone, PartialEq)]
pub(super) enum Key {
    Global,
    ClientIp,
    Route,
    Host,
    Header(HeaderName),
}

impl Parse for Key {
    const EXPECTED: &str = r#"one of "global", "client_ip", "route", "host", "header:<name>""#;

    fn parse(text: &str) -> Option<Self> {
        Some(match text.to_ascii_lowercase().as_str() {
            "global" => Self::Global,
            "client_ip" => Self::ClientIp,
            "route" => Self::Route,
            "host" => Self::Host,
            other => Self::Header(HeaderName::parse(other.strip_prefix("header:")?.trim())?),
        })
    }
}

words!(ForwardingHeader { "x_forwarded_for" => XForwardedFor, "forwarded" => Forwarded });

/// What a table says of keys.
pub(super) struct Keying {
    pub(super) key: Option<Key>,
    pub(super) address: ClientAddress,
    /// A key of the table that only HTTP can honour, if any is present.
    pub(super) http_only: Option<&'static str>,
}

impl Keying {
    pub(super) fn apply<B, Out>(self, builder: B, usual: Key) -> Out
    where
        B: Keyed<Parts, Output = Out>,
        Out: Keyed<Parts, Output = Out>,
    {
        let builder = builder.screen_clients(self.address.clone());
        match self.key.unwrap_or(usual) {
            Key::Global => builder,
            Key::ClientIp => builder.by_client(self.address),
            Key::Route => builder.by_route(),
            Key::Host => builder.by_host(),
            Key::Header(name) => builder.by_header(name),
        }
    }
}

/// Declares a table as `table!` does, with the keys that make a [`Keying`] as well.
macro_rules! keyed_table {
    ($name:ident live { $($live:tt)* } fixed { $($fixed:tt)* }) => {
        $crate::config::table::table! {
            $name
            live { $($live)* }
            fixed {
                $($fixed)*
                key: $crate::config::units::Text<$crate::config::keying::Key>,
                trusted_proxies: Vec<String>,
                forwarding_header: $crate::config::units::Text<$crate::key::ForwardingHeader>,
                ipv6_prefix: $crate::config::numbers::Number<u8>,
                allow: Vec<String>,
                deny: Vec<String>,
            }
        }

        impl $name {
            pub(super) fn keying(&self) -> $crate::config::keying::Keying {
                use $crate::config::{keying::{Key, Keying}, table::set};
                let address = set!($crate::key::ClientAddress::new(), self => forwarding_header);
                let key = self.key.clone().map(|key| key.0);
                let present = [
                    ("key", key.as_ref().is_some_and(|key| *key != Key::Global)),
                    ("trusted_proxies", self.trusted_proxies.is_some()),
                    ("allow", self.allow.is_some()),
                    ("deny", self.deny.is_some()),
                ];
                Keying {
                    key,
                    address: set!(address, self => trusted_proxies, ipv6_prefix, allow, deny),
                    http_only: present.into_iter().find_map(|(key, is)| is.then_some(key)),
                }
            }
        }
    };
}
pub(super) use keyed_table;
