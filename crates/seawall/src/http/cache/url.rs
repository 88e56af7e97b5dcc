//! The normal form of a URL, which all its spellings have in common (RFC 9110, section 4.2.3).

use std::borrow::Cow;

use http::Uri;
use percent_encoding::{percent_decode, percent_encode_byte};

use super::fields::lower_case;
use crate::http::names::Names;

/// A path and query, without the parameters that are ignored.
#[derive(Debug)]
pub(super) struct RequestTarget<'a> {
    spelled: Cow<'a, str>,
    /// `None` if it is spelled so.
    normal: Option<String>,
}

impl<'a> RequestTarget<'a> {
    #[inline]
    pub(super) fn of(uri: &'a Uri, ignored: &Names) -> Self {
        Self::new(uri.path_and_query().map_or("/", |target| target.as_str()), ignored)
    }

    #[inline]
    pub(super) fn new(target: &'a str, ignored: &Names) -> Self {
        let spelled = without_parameters(target, ignored);
        let is_plain = spelled.starts_with('/')
            && spelled.as_bytes().array_windows().all(|&[before, byte]| {
                NEEDS_NO_ESCAPE[usize::from(byte)] && [before, byte] != *b"/."
            });
        let normal = (!is_plain).then(|| normalised(&spelled)).filter(|normal| *normal != spelled);
        Self { spelled, normal }
    }

    pub(super) fn normal(&self) -> &str {
        self.normal.as_deref().unwrap_or(&self.spelled)
    }

    pub(super) fn as_spelled(&self) -> &str {
        &self.spelled
    }

    pub(super) fn is_normal(&self) -> bool {
        self.normal.is_none()
    }

    /// Whether it differs from its normal form by more than the case of its hex digits.
    pub(super) fn is_respelled(&self) -> bool {
        self.normal.as_ref().is_some_and(|normal| !normal.eq_ignore_ascii_case(&self.spelled))
    }
}

/// A host in lower case, without either default port: behind a proxy that ends TLS, a server does
/// not know its scheme.
#[inline]
pub(super) fn normal_host(host: &[u8]) -> Cow<'_, [u8]> {
    lower_case(split_default_port(host).0)
}

/// The host, and its port with the colon if that is empty or the default of either scheme.
#[inline]
pub(super) fn split_default_port(host: &[u8]) -> (&[u8], &[u8]) {
    let port = [":80", ":443", ":"].into_iter().find(|port| host.ends_with(port.as_bytes()));
    host.split_at(host.len() - port.map_or(0, str::len))
}

#[inline]
fn without_parameters<'a>(target: &'a str, ignored: &Names) -> Cow<'a, str> {
    let parts = (!ignored.is_empty()).then(|| target.split_once('?')).flatten();
    let Some((path, query)) = parts else { return target.into() };
    // Some servers split at `;` too, and would find another parameter behind an ignored one.
    let matters = |pair: &&str| {
        pair.contains(';') || !ignored.contains(pair.split('=').next().unwrap_or_default())
    };
    match query.split('&').filter(matters).collect::<Vec<_>>() {
        kept if kept.is_empty() => path.into(),
        kept => format!("{path}?{}", kept.join("&")).into(),
    }
}

fn normalised(target: &str) -> String {
    let (mut escaped, mut rest) = (String::with_capacity(target.len()), target.as_bytes());
    while let [first, ..] = *rest {
        let decoded =
            rest.get(..3).filter(|_| first == b'%').map(|escape| Cow::from(percent_decode(escape)));
        let (byte, length, is_plain) = match decoded.as_deref() {
            Some(&[byte]) => (byte, 3, is_unreserved(byte)),
            // A `%` that starts no escape is escaped too, or it could start one with what follows.
            _ => (first, 1, NEEDS_NO_ESCAPE[usize::from(first)]),
        };
        match is_plain {
            true => escaped.push(byte.into()),
            false => escaped.push_str(percent_encode_byte(byte)),
        }
        rest = &rest[length..];
    }
    let (path, query) = escaped.split_at(escaped.find('?').unwrap_or(escaped.len()));
    without_dot_segments(path) + query
}

/// RFC 3986, section 5.2.4.
fn without_dot_segments(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.strip_prefix('/').unwrap_or(path).split('/') {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
    format!("/{}", kept.join("/"))
}

const NEEDS_NO_ESCAPE: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < u8::MAX {
        table[byte as usize] = is_unreserved(byte) || is_reserved(byte);
        byte += 1;
    }
    table
};

const fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// These differ from their escapes (RFC 3986, section 2.2).
const fn is_reserved(byte: u8) -> bool {
    matches!(
        byte,
        b'!' | b'#' | b'$' | b'&'..=b',' | b'/' | b':' | b';' | b'=' | b'?' | b'@' | b'[' | b']'
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::testing::seeded;

    fn normal(target: &str) -> String {
        RequestTarget::new(target, &Names::default()).normal().into()
    }

    #[test]
    fn equivalent_spellings_have_one_normal_form() {
        for (spelled, expected) in [
            ("", "/"),
            ("?a", "/?a"),
            ("/%7esmith/%41", "/~smith/A"),
            ("/f%c3%a9?q=é", "/f%C3%A9?q=%C3%A9"),
            ("/a b|", "/a%20b%7C"),
            ("/a/./b/../%2E%2e/c/..", "/"),
            ("/a/b/..?c/../d", "/a/?c/../d"),
            ("/100%", "/100%25"),
        ] {
            assert_eq!(normal(spelled), expected);
        }
    }

    #[test]
    fn what_may_mean_something_else_is_left_alone() {
        for target in
            ["/a%2Fb", "/a//b/", "/A", "/a?", "/?b=1&a=2", "/?a=%26+%2B", "/.well-known/..a"]
        {
            assert_eq!(normal(target), target);
        }
    }

    #[test]
    fn only_whole_parameters_are_ignored() {
        let mut ignored = Names::default();
        ["utm_*", "ref"].iter().for_each(|name| ignored.add("", name).unwrap());
        for (spelled, expected) in [
            ("/?utm_a=1&id=7&ref", "/?id=7"),
            ("/?utm_a=1", "/"),
            ("/utm_a?refs=1&a=ref", "/utm_a?refs=1&a=ref"),
            ("/?utm_a=1;id=8", "/?utm_a=1;id=8"),
        ] {
            assert_eq!(RequestTarget::new(spelled, &ignored).normal(), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_normal_form_is_its_own(target in "(/|\\.|%|2|5|e|E|%2e|é|\\?| |a){0,14}") {
            let once = normal(&target);
            prop_assert_eq!(normal(&once), once);
        }
    }
}
