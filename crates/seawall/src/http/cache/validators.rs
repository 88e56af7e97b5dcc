//! `ETag` and `Last-Modified`: asking whether a response still holds, and answering that question.

use std::time::Duration;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{
        AGE, CONNECTION, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED,
        VARY,
    },
};

use super::{fields::list, freshness::date, stored::Snapshot};

/// These describe the stored bytes, so a 304 cannot change them (RFC 9111, section 3.2).
const TIED_TO_THE_BODY: [&str; 6] = [
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "content-range",
    "etag",
];

pub(super) fn can_be_revalidated(status: StatusCode, headers: &HeaderMap) -> bool {
    matches!(status, StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION)
        && (headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED))
}

/// Makes a request conditional on the stored response having changed.
pub(super) fn ask(stored: &Snapshot, request: &mut HeaderMap) {
    for (validator, condition) in [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)] {
        request.extend(stored.headers.get(validator).map(|value| (condition, value.clone())));
    }
}

/// Whether a 304 is about the stored response (RFC 9111, section 4.3.4).
pub(super) fn renews(not_modified: &HeaderMap, stored: &HeaderMap) -> bool {
    // If it varies in a new way, the stored bytes may be another variant than this caller's.
    let is_known = |name: &[u8]| list(stored, &VARY).any(|old| old.eq_ignore_ascii_case(name));
    let varies_as_before = || list(not_modified, &VARY).all(is_known);
    match entity_tag(stored).zip(entity_tag(not_modified)) {
        Some((old, new)) if old == new && !old.starts_with(b"W/") => true,
        Some((old, new)) => match_weakly(old, new) && varies_as_before(),
        None => {
            let dates = date(stored, &LAST_MODIFIED).zip(date(not_modified, &LAST_MODIFIED));
            dates.is_none_or(|(old, new)| old == new) && varies_as_before()
        }
    }
}

/// Whether a 304 says nothing new but the time, and so nothing of its caller.
pub(super) fn only_confirms(not_modified: &HeaderMap, stored: &HeaderMap) -> bool {
    not_modified.iter().all(|(name, value)| {
        [DATE, CONNECTION].contains(name)
            || TIED_TO_THE_BODY.contains(&name.as_str())
            || stored.get_all(name).iter().any(|line| line == value)
    })
}

/// The stored headers, brought up to date by those of a 304.
pub(super) fn updated(stored: &HeaderMap, not_modified: &HeaderMap) -> HeaderMap {
    let may_change = |name: &HeaderName| !TIED_TO_THE_BODY.contains(&name.as_str());
    // A compression layer adds nothing to the `Vary` of a 304, which has no body. So `Vary` only
    // grows, or the stored bytes would go to callers that cannot read them.
    let is_replaced =
        |name: &HeaderName| name != VARY && may_change(name) && not_modified.contains_key(name);
    let is_repeat = |name: &HeaderName, value: &HeaderValue| {
        name == VARY && stored.get_all(VARY).iter().any(|line| line == value)
    };
    // The old age and date would make the renewed response as old as it was.
    let kept =
        stored.iter().filter(|(name, _)| *name != AGE && *name != DATE && !is_replaced(name));
    let new =
        not_modified.iter().filter(|(name, value)| may_change(name) && !is_repeat(name, value));
    kept.chain(new).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Whether the caller's conditions say that it has this response already.
pub(super) fn caller_has(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let current = entity_tag(response);
        return list(request, &IF_NONE_MATCH)
            .any(|tag| tag == b"*" || current.is_some_and(|current| match_weakly(tag, current)));
    }
    let changed = if response.contains_key(LAST_MODIFIED) { LAST_MODIFIED } else { DATE };
    let seen = date(request, &IF_MODIFIED_SINCE);
    seen.is_some_and(|seen| date(response, &changed).is_some_and(|changed| changed <= seen))
}

/// Whether the parts that the caller has are of this very response. Only a strong validator tells.
pub(super) fn range_applies(request: &HeaderMap, response: &HeaderMap) -> bool {
    let Some(condition) = request.get(IF_RANGE) else { return true };
    if condition.as_bytes().starts_with(b"\"") {
        return entity_tag(response) == Some(condition.as_bytes());
    }
    // A response made in the second of its last change may have changed again within it.
    date(response, &LAST_MODIFIED).is_some_and(|changed| {
        date(request, &IF_RANGE) == Some(changed)
            && date(response, &DATE).is_some_and(|made| made >= changed + Duration::from_secs(1))
    })
}

fn entity_tag(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(ETAG).map(HeaderValue::as_bytes).map(<[u8]>::trim_ascii)
}

fn match_weakly(one: &[u8], other: &[u8]) -> bool {
    one.strip_prefix(b"W/").unwrap_or(one) == other.strip_prefix(b"W/").unwrap_or(other)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::http::testing::{field, fields, seeded};

    const EARLIER: &str = "Sun, 06 Nov 1994 08:49:36 GMT";
    const THEN: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    const LATER: &str = "Sun, 06 Nov 1994 08:49:38 GMT";

    #[test]
    fn a_304_renews_only_the_version_and_the_variant_that_is_stored() {
        let [then, later] = [THEN, LATER].map(|date| format!("last-modified: {date}"));
        for (stored, not_modified, expected) in [
            ("etag: a", "", true),
            ("etag: a", "etag: W/a", true),
            ("etag: a", "etag: b", false),
            ("etag: a", "etag: a | vary: cookie", true),
            ("etag: a", "vary: cookie", false),
            ("etag: W/a", "etag: W/a | vary: cookie", false),
            ("etag: W/a | vary: Cookie, accept", "etag: W/a | vary: cookie", true),
            (&then, &then, true),
            (&then, &later, false),
        ] {
            let found = renews(&fields(not_modified), &fields(stored));
            assert_eq!(found, expected, "{stored:?}, then {not_modified:?}");
        }
    }

    #[test]
    fn a_304_replaces_what_is_not_tied_to_the_body_and_only_adds_to_vary() {
        for (stored, not_modified, expected) in [
            ("a: 1 | b: 1 | b: 2", "b: 3 | c: 3", "a: 1 | b: 3 | c: 3"),
            ("etag: a", "etag: b | content-length: 0", "etag: a"),
            ("age: 9 | date: old", "", ""),
            ("vary: a | vary: b", "vary: b | vary: c", "vary: a | vary: b | vary: c"),
            ("vary: a", "other: a", "vary: a | other: a"),
        ] {
            assert_eq!(updated(&fields(stored), &fields(not_modified)), fields(expected));
        }
    }

    #[test]
    fn a_date_confirms_any_later_copy_but_a_range_only_of_a_change_a_second_old() {
        for (seen, made, has_it, range_holds) in [
            (EARLIER, LATER, false, false),
            (THEN, LATER, true, true),
            (THEN, THEN, true, false),
            (LATER, LATER, true, false),
        ] {
            let request = fields(&format!("if-modified-since: {seen} | if-range: {seen}"));
            let response = fields(&format!("last-modified: {THEN} | date: {made}"));
            let found = (caller_has(&request, &response), range_applies(&request, &response));
            assert_eq!(found, (has_it, range_holds), "seen {seen}, made {made}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_of_tags_matches_just_those_in_it(
            tags in vec("[a-c, *]{0,3}", 1..5),
            current in "[a-c, *]{0,3}",
            prefix in "(W/)?",
        ) {
            let quoted: Vec<_> = tags.iter().map(|tag| format!("{prefix}\"{tag}\"")).collect();
            let request = field(IF_NONE_MATCH, quoted.join(" ,"));
            let response = field(ETAG, format!("\"{current}\""));
            prop_assert_eq!(caller_has(&request, &response), tags.contains(&current));
        }

        #[test]
        fn junk_confirms_nothing(junk in "[ -)+-~]{0,60}") {
            let response = field(ETAG, "\"*\"");
            prop_assert!(!caller_has(&field(IF_NONE_MATCH, &junk), &response));
            prop_assert!(!caller_has(&field(IF_MODIFIED_SINCE, &junk), &response));
            prop_assert!(!range_applies(&field(IF_RANGE, &junk), &response));
        }
    }
}
