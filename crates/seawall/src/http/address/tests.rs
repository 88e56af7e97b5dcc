use http::HeaderValue;
use proptest::{collection::vec, prelude::*};

use super::{ForwardingHeader::*, *};
use crate::http::testing::seeded;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn client(header: ForwardingHeader, peer: &str, lines: &[&[u8]]) -> Option<IpAddr> {
    let name = if header == Forwarded { "forwarded" } else { "x-forwarded-for" };
    let line = |line: &&[u8]| (name.parse().unwrap(), HeaderValue::from_bytes(line).unwrap());
    let address =
        ClientAddress::new().trusted_proxies(["10.0.0.0/8", " ::ffff:172.16.0.0/108", "fd00::1"]);
    address.forwarding_header(header).client(ip(peer), &lines.iter().map(line).collect())
}

#[test]
fn x_forwarded_for_is_read_as_proxies_write_it() {
    for (line, expected) in [
        ("203.0.113.7", "203.0.113.7"),
        ("198.51.100.1, 203.0.113.7,10.1.1.1 ,\t172.16.0.9,, fd00::1", "203.0.113.7"),
        ("203.0.113.7:51234", "203.0.113.7"),
        ("\"203.0.113.7\"", "203.0.113.7"),
        ("::ffff:203.0.113.7", "203.0.113.7"),
        ("2001:DB8::7", "2001:db8::7"),
        ("[2001:db8::7]", "2001:db8::7"),
        ("[2001:db8::7]:443", "2001:db8::7"),
        ("2001:db8::7:51234", "2001:db8::7"),
        ("fe80::7%eth0", "fe80::7"),
        ("10.2.2.2, 10.1.1.1", "10.2.2.2"),
        ("", "10.0.0.1"),
    ] {
        assert_eq!(
            client(XForwardedFor, "::ffff:10.0.0.1", &[line.as_bytes()]),
            Some(ip(expected)),
            "{line}"
        );
    }
    let lines: [&[u8]; 3] = [b"198.51.100.1", b"203.0.113.7", b"10.1.1.1"];
    assert_eq!(client(XForwardedFor, "10.0.0.1", &lines), Some(ip("203.0.113.7")));
}

#[test]
fn forwarded_is_read_as_proxies_write_it() {
    for (line, expected) in [
        ("for=203.0.113.7", "203.0.113.7"),
        ("by=10.0.0.1; For=\"203.0.113.7:80\" ;proto=https", "203.0.113.7"),
        ("for=198.51.100.1, for=\"[2001:db8::7]:_hidden\", for=10.1.1.1", "2001:db8::7"),
        ("for=203.0.113.7;host=\"x,for=198.51.100.1\"", "203.0.113.7"),
        ("for=203.0.113.7;host=\"x\\\";for=198.51.100.1\"", "203.0.113.7"),
    ] {
        assert_eq!(client(Forwarded, "10.0.0.1", &[line.as_bytes()]), Some(ip(expected)), "{line}");
    }
}

#[test]
fn a_hop_without_an_address_hides_everything_before_it() {
    assert_eq!(client(XForwardedFor, "10.0.0.1", &[b"198.51.100.1, unknown"]), None);
    assert_eq!(client(Forwarded, "10.0.0.1", &[b"for=198.51.100.1, for=_secret"]), None);
    assert_eq!(client(Forwarded, "10.0.0.1", &[b"for=198.51.100.1, proto=https"]), None);
}

#[test]
fn ipv6_clients_are_grouped_by_prefix() {
    let client = ip("2001:db8:1:2ff:3::4");
    assert_eq!(ClientAddress::new().group(client), ip("2001:db8:1:2ff::"));
    assert_eq!(ClientAddress::new().ipv6_prefix(56).group(client), ip("2001:db8:1:200::"));
    assert_eq!(ClientAddress::new().ipv6_prefix(128).group(client), client);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_that_a_client_sends_changes_what_its_proxy_says(
        junk in vec(prop_oneof![0x20..0x7fu8, 0x80..=0xffu8, Just(b'"'), Just(b'\\'), Just(b',')], 0..40),
    ) {
        for (header, appended) in [(XForwardedFor, ", 203.0.113.7"), (Forwarded, ", for=\"203.0.113.7\"")] {
            let line = [&junk, appended.as_bytes()].concat();
            prop_assert_eq!(client(header, "10.0.0.1", &[&line]), Some(ip("203.0.113.7")));
            prop_assert_eq!(client(header, "192.0.2.1", &[&line]), Some(ip("192.0.2.1")));
            client(header, "10.0.0.1", &[&junk]);
        }
    }
}
