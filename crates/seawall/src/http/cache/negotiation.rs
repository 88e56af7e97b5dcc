//! What a caller's `Accept` headers ask for, apart from how its browser words that.

use http::{
    HeaderMap, HeaderName,
    header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, CONTENT_TYPE},
};
use smallvec::SmallVec;

use super::fields::list;

/// How every browser starts when it asks for a page. The rest names the images that it can show.
const PAGE_START: &[u8] = b"text/html,application/xhtml+xml,application/xml;q=0.9,";
const PAGE: &[u8] = b"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";

/// There is room on the stack for what browsers usually send.
type Wording = SmallVec<[u8; 64]>;

/// One wording for all that ask for the same, or `None` if the header must match as it is.
pub(super) fn usual_wording(request: &HeaderMap, name: &HeaderName) -> Option<Wording> {
    match *name {
        ACCEPT => {
            let mut lines = request.get_all(ACCEPT).iter();
            lines
                .all(|line| line.as_bytes().starts_with(PAGE_START))
                .then(|| Wording::from_slice(PAGE))
        }
        // A stored response's own coding is checked for each caller.
        ACCEPT_ENCODING => accepts(request, b"gzip").then(|| Wording::from_slice(b"gzip")),
        ACCEPT_LANGUAGE => languages_in_order(request),
        _ => None,
    }
}

/// Whether the caller can read a body with these headers.
#[inline]
pub(super) fn can_decode(request: &HeaderMap, response: &HeaderMap) -> bool {
    if !response.contains_key(CONTENT_ENCODING) {
        // Only a weight can rule out a body with no coding.
        let mut lines = request.get_all(ACCEPT_ENCODING).iter();
        return !lines.any(|line| line.as_bytes().contains(&b';')) || accepts(request, b"identity");
    }
    list(response, &CONTENT_ENCODING).all(|coding| accepts(request, coding))
}

/// The headers that must match exactly for this response, whether or not its `Vary` says so.
pub(super) fn implied_vary(
    request: &HeaderMap,
    response: &HeaderMap,
) -> impl Iterator<Item = HeaderName> {
    let is_image =
        response.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"image/"));
    let is_for_a_page =
        || request.contains_key(ACCEPT) && usual_wording(request, &ACCEPT).is_some();
    // An origin that pays no heed to one caller's codings gives the same to all that list those.
    let is_unasked = !can_decode(request, response);
    [(is_image && is_for_a_page()).then_some(ACCEPT), is_unasked.then_some(ACCEPT_ENCODING)]
        .into_iter()
        .flatten()
}

/// A caller that lists no codings may take any, but many such callers cannot decode one.
fn accepts(request: &HeaderMap, coding: &[u8]) -> bool {
    let mut weight_of_others = None;
    for (name, weight) in weighted(request, &ACCEPT_ENCODING) {
        if name.eq_ignore_ascii_case(coding) {
            return weight > 0.0;
        }
        weight_of_others = weight_of_others.or((name == b"*").then_some(weight));
    }
    weight_of_others.map_or_else(|| coding.eq_ignore_ascii_case(b"identity"), |weight| weight > 0.0)
}

/// Browsers give the same languages different weights, which say no more than their order does.
fn languages_in_order(request: &HeaderMap) -> Option<Wording> {
    let (mut languages, mut last_weight) = (Wording::new(), f32::INFINITY);
    for (language, weight) in weighted(request, &ACCEPT_LANGUAGE) {
        if !(weight > 0.0 && weight < last_weight) {
            return None;
        }
        if !languages.is_empty() {
            languages.push(b',');
        }
        languages.extend_from_slice(language);
        last_weight = weight;
    }
    Some(languages)
}

/// Each item and its `q`. One that cannot be read is zero.
fn weighted<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = (&'a [u8], f32)> + use<'a> {
    list(headers, name).map(|item| {
        let mut parts = item.splitn(2, |byte| *byte == b';').map(<[u8]>::trim_ascii);
        let weight = |parameter: &[u8]| match parameter {
            [b'q' | b'Q', b'=', number @ ..] => str::from_utf8(number).ok()?.parse().ok(),
            _ => None,
        };
        (parts.next().unwrap_or_default(), parts.next().map_or(1.0, |q| weight(q).unwrap_or(0.0)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::testing::fields;

    #[test]
    fn a_coding_is_accepted_if_it_is_listed_with_some_weight() {
        for (asked, coding, expected) in [
            ("", "", true),
            ("", "content-encoding: gzip", false),
            ("accept-encoding: br, GZIP ; q=0.1", "content-encoding: gzip", true),
            ("accept-encoding: *", "content-encoding: gzip, br", true),
            ("accept-encoding: gzip", "content-encoding: gzip, br", false),
            ("accept-encoding: *, gzip;q=0", "content-encoding: gzip", false),
            ("accept-encoding: gzip;q=x", "content-encoding: gzip", false),
            ("accept-encoding: gzip, identity;q=0", "", false),
            ("accept-encoding: gzip, *;q=0.0", "", false),
        ] {
            assert_eq!(can_decode(&fields(asked), &fields(coding)), expected, "{asked}, {coding}");
        }
    }

    #[test]
    fn weights_are_left_out_only_where_the_order_says_the_same() {
        for (asked, expected) in [
            ("en-US,en;q=0.9", Some("en-US,en")),
            ("en-US, en;q=0.5", Some("en-US,en")),
            ("en;q=0.5, de", None),
            ("en, de", None),
            ("en, de;q=0", None),
        ] {
            let found = languages_in_order(&fields(&format!("accept-language: {asked}")));
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{asked}");
        }
    }
}
