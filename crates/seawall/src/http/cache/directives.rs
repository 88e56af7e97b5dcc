//! `Cache-Control`, and the fields that target one cache (RFC 9213).

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header::CACHE_CONTROL};
use sfv::{BareItem, Dictionary, ListEntry, Parser};

use super::fields::{list, lower_case};

/// RFC 9111, section 1.2.2, has any larger number of seconds read as this one.
const MAX_SECONDS: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Directives {
    pub(super) public: bool,
    pub(super) private: bool,
    pub(super) no_store: bool,
    pub(super) no_cache: bool,
    pub(super) must_revalidate: bool,
    pub(super) must_understand: bool,
    pub(super) max_age: Option<Duration>,
    pub(super) s_maxage: Option<Duration>,
    pub(super) stale_while_revalidate: Option<Duration>,
    pub(super) stale_if_error: Option<Duration>,
}

impl Directives {
    pub(super) fn parse(headers: &HeaderMap) -> Self {
        Self::parse_field(headers, &CACHE_CONTROL)
    }

    /// The directives of a targeted field, if it has any that replace `Cache-Control`'s.
    pub(super) fn targeted(headers: &HeaderMap, name: &HeaderName) -> Option<Self> {
        let lines: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        let members = match Parser::new(&lines.join(&b',')).parse::<Dictionary>() {
            Ok(members) if members.is_empty() => return None,
            Ok(members) => members,
            // A malformed field is ignored, unless it may be meant as a ban.
            Err(_) => return Some(Self::parse_field(headers, name)).filter(Self::bans_sharing),
        };
        let mut found = Self::default();
        for (name, member) in &members {
            let argument = match member {
                ListEntry::Item(item) => Some(&item.bare_item),
                ListEntry::InnerList(_) => None,
            };
            let number = argument.and_then(BareItem::as_integer);
            let time = number.and_then(|number| u64::try_from(i64::from(number)).ok());
            if argument.and_then(BareItem::as_boolean) != Some(false) {
                let time = time.map(|time| Duration::from_secs(time.min(MAX_SECONDS)));
                found.note(name.as_str().as_bytes(), time);
            }
        }
        Some(found)
    }

    pub(super) fn bans_sharing(&self) -> bool {
        self.private || self.no_store
    }

    fn parse_field(headers: &HeaderMap, name: &HeaderName) -> Self {
        let mut found = Self::default();
        for item in list(headers, name) {
            let mut parts = item.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
            let (name, argument) =
                (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            found.note(&lower_case(name), seconds(argument));
            // A line such as `private; max-age=60` may hide a ban, so it is taken as one.
            found.private |= !is_token(name) || !(is_token(argument) || is_quoted(argument));
        }
        found
    }

    /// A time that cannot be read is zero, and of two times the shorter holds.
    fn note(&mut self, name: &[u8], time: Option<Duration>) {
        let time = time.unwrap_or_default();
        let shorten = |slot: &mut Option<Duration>| {
            *slot = Some(slot.map_or(time, |earlier| earlier.min(time)));
        };
        match name {
            b"public" => self.public = true,
            b"private" => self.private = true,
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            _ => {}
        }
    }
}

/// A whole number of seconds, quoted or not.
pub(super) fn seconds(text: &[u8]) -> Option<Duration> {
    let digits = if is_quoted(text) { &text[1..text.len() - 1] } else { text };
    let add = |total: u64, digit: &u8| {
        digit.is_ascii_digit().then(|| (total * 10 + u64::from(digit - b'0')).min(MAX_SECONDS))
    };
    digits.first()?;
    digits.iter().try_fold(0, add).map(Duration::from_secs)
}

fn is_token(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte))
}

fn is_quoted(text: &[u8]) -> bool {
    matches!(text, [b'"', .., b'"'])
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use proptest::prelude::*;

    use super::*;
    use crate::http::testing::{field, seeded};

    fn parse(lines: &[&str]) -> Directives {
        Directives::parse(
            &lines.iter().map(|line| (CACHE_CONTROL, line.parse().unwrap())).collect(),
        )
    }

    #[test]
    fn lines_as_servers_write_them_read_as_clean_ones() {
        let clean = parse(&["public, max-age=60"]);
        assert_eq!((clean.public, clean.max_age), (true, Some(Duration::from_secs(60))));
        for lines in [
            &["PUBLIC,Max-Age=60"][..],
            &["public", "max-age=\"60\""],
            &[" , public ,, max-age = 060,"],
            &["public, other=\"no-store, \\\"private\", max-age=60"],
            &["public, max-age=60", "max-age=600"],
        ] {
            assert_eq!(parse(lines), clean, "{lines:?}");
        }
    }

    #[test]
    fn a_time_that_cannot_be_read_is_not_fresh() {
        for line in
            ["max-age", "max-age=", "max-age=-1", "max-age=1.5", "max-age=1m", "max-age='1'"]
        {
            assert_eq!(parse(&[line]).max_age, Some(Duration::ZERO), "{line}");
        }
        let huge = parse(&["max-age=99999999999999999999999"]);
        assert_eq!(huge.max_age, Some(Duration::from_secs(MAX_SECONDS)));
    }

    #[test]
    fn a_malformed_line_that_may_hide_a_ban_is_private() {
        for line in
            ["private; max-age=60", "no-store no-cache", "max-age=60; private", "a=\"b, private"]
        {
            assert!(parse(&[line]).private, "{line}");
        }
    }

    #[test]
    fn each_stale_window_has_its_own_time() {
        let found = parse(&["stale-while-revalidate=1, stale-if-error=2"]);
        let expected = [1, 2].map(|seconds| Some(Duration::from_secs(seconds)));
        assert_eq!([found.stale_while_revalidate, found.stale_if_error], expected);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_targeted_ban_survives_anything_before_it(junk in "[ -~]{0,60}") {
            let name = HeaderName::from_static("cdn-cache-control");
            let mut headers = field(name.clone(), junk);
            headers.append(&name, HeaderValue::from_static("no-store"));
            prop_assert!(Directives::targeted(&headers, &name).unwrap().bans_sharing());
        }

        #[test]
        fn a_targeted_time_is_a_whole_number_or_else_zero(time in -99..99i64, fraction in "(\\.5)?") {
            let name = HeaderName::from_static("cdn-cache-control");
            let headers = field(name.clone(), format!("other=(a b), max-age={time}{fraction}"));
            let expected = if fraction.is_empty() { time.max(0) as u64 } else { 0 };
            let found = Directives::targeted(&headers, &name).unwrap();
            prop_assert_eq!(found.max_age, Some(Duration::from_secs(expected)));
        }

        #[test]
        fn a_ban_on_one_line_survives_anything_on_another(junk in "[ -~]{0,60}") {
            let lines = [HeaderValue::try_from(junk).unwrap(), HeaderValue::from_static("no-store")];
            let headers = lines.into_iter().map(|line| (CACHE_CONTROL, line)).collect();
            prop_assert!(Directives::parse(&headers).no_store);
        }
    }
}
