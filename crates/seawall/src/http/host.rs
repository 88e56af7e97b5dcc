//! Whether a host can be someone else's.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;

/// RFC 6598. Clusters and overlay networks use it too.
const SHARED_SPACE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

/// The last labels that are reserved for private use, or are usual there and not in the public DNS.
const PRIVATE_DOMAINS: [&str; 10] =
    ["arpa", "consul", "corp", "home", "internal", "lan", "local", "localhost", "svc", "test"];

/// Takes a host as a URL has it, without its port.
pub(super) fn is_public_host(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse().map(|address: IpAddr| address.to_canonical()) {
        Ok(IpAddr::V4(it)) => {
            !(SHARED_SPACE.contains(&it)
                || it.is_private()
                || it.is_loopback()
                || it.is_link_local())
        }
        Ok(IpAddr::V6(it)) => {
            !(it.is_unique_local() || it.is_loopback() || it.is_unicast_link_local())
        }
        Err(_) => host.trim_end_matches('.').rsplit_once('.').is_some_and(|(_, last)| {
            !PRIVATE_DOMAINS.iter().any(|domain| domain.eq_ignore_ascii_case(last))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hosts_that_the_internet_can_reach_are_public() {
        for host in [
            "api.example.com",
            "local.example.com.",
            "8.8.8.8",
            "[2001:db8::1]",
            "[::ffff:8.8.8.8]",
        ] {
            assert!(is_public_host(host), "{host}");
        }
        for host in [
            "items",
            "localhost",
            "items.shop.svc.cluster.local.",
            "db.INTERNAL",
            "10.1.2.3",
            "100.100.0.1",
            "127.0.0.1",
            "[::1]",
            "[fd00::7]",
        ] {
            assert!(!is_public_host(host), "{host}");
        }
    }
}
