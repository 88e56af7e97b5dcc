use seawall_core::{SharedFailure, share::Purpose};

use self::Left::*;
use super::*;
use crate::{
    Buffered,
    testing::{fields, request, response},
};

const FRESH: &str = "cache-control: max-age=9";
const PRIVATE: &str = "cache-control: private";
const RANGE: &str = "range: bytes=0-0";
const USER: &str = "cookie: a";

/// What a result leaves for others.
#[derive(Debug, PartialEq)]
enum Left {
    ToStore,
    ForWaiters,
    /// The waiters go on alone.
    NothingThisTime,
    /// So do later callers.
    NothingForAWhile,
}

fn left(capture: Capture<Stored>) -> Left {
    let (Stored(content), terms) = match capture {
        Capture::Value(value, terms) => (value, terms),
        Capture::FailedWith(value) => (value, None),
        other => panic!("{other:?}"),
    };
    match (content, terms.map(|terms| terms.kind)) {
        (Content::Unshareable(_), Some(Kind::Unshareable)) => NothingForAWhile,
        (Content::Unshareable(_), None) => NothingThisTime,
        (_, Some(_)) => ToStore,
        (_, None) => ForWaiters,
    }
}

/// Of a request that is sent to fill a cache, where a response of status `basis` has expired.
fn memo(headers: &str, basis: Option<u16>) -> Memo {
    let mut request = request(headers);
    let class = HttpRules::default().class(&request);
    let basis = basis.map(|status| Snapshot::of_head(&response(status, ""), false));
    Memo::prepare(&mut request, class, Purpose::Fill, basis.as_ref())
}

#[test]
fn an_error_goes_to_waiters_unless_its_caller_sent_credentials_or_conditions() {
    for (asked, expected) in [("", ForWaiters), (USER, NothingThisTime), (RANGE, NothingThisTime)] {
        let failure = Some(Failure::Error(SharedFailure::from_error(&"down")));
        let capture = HttpRules::default().capture_error(&memo(asked, None), failure);
        assert_eq!(left(capture), expected, "{asked}");
    }
}

#[test]
fn what_a_response_leaves_depends_on_who_asked_and_on_what_was_stored() {
    for (asked, basis, status, headers, failed, expected) in [
        ("", None, 200, FRESH, false, ToStore),
        ("cache-control: no-store", None, 200, FRESH, false, ForWaiters),
        ("", Some(200), 200, PRIVATE, false, NothingForAWhile),
        (USER, None, 200, PRIVATE, false, NothingForAWhile),
        (USER, Some(200), 200, PRIVATE, false, NothingThisTime),
        (RANGE, None, 200, FRESH, false, ToStore),
        (RANGE, None, 200, "content-range: bytes 0-0/9", false, NothingThisTime),
        (RANGE, None, 400, FRESH, false, NothingThisTime),
        ("", None, 503, FRESH, true, ToStore),
        ("", Some(500), 503, FRESH, true, ToStore),
        ("", Some(200), 503, FRESH, true, ForWaiters),
        ("", None, 503, "", true, ForWaiters),
        ("", None, 200, FRESH, true, ForWaiters),
    ] {
        let (memo, response) = (&mut memo(asked, basis), &mut response(status, headers));
        let found = left(HttpRules::default().capture_response(memo, response, failed));
        assert_eq!(found, expected, "{asked:?}, {basis:?}, {status} {headers:?}");
    }
}

#[tokio::test]
async fn a_trailer_can_ban_sharing() {
    for (trailers, expected) in [
        (FRESH, ToStore),
        (PRIVATE, NothingForAWhile),
        ("set-cookie: a", NothingForAWhile),
        ("cache-control: no-cache", NothingForAWhile),
        ("cache-control: max-age=0", NothingForAWhile),
    ] {
        let mut response = response(200, FRESH);
        *response.body_mut() = Body::buffered(Buffered::new("a".into(), Some(fields(trailers))));
        let capture =
            HttpRules::default().capture_response(&mut memo("", None), &mut response, false);
        assert_eq!(left(capture), expected, "{trailers}");
    }
}

#[test]
fn only_a_response_with_a_validator_is_kept_past_its_life_for_an_hour() {
    for (headers, seconds) in [("etag: a", 3600), ("", 0)] {
        let head = Snapshot::of_head(&response(200, headers), false);
        let terms = final_terms(Terms::default(), &memo("", None), &head).unwrap();
        assert_eq!((terms.keep_as_basis.as_secs(), terms.renews_basis), (seconds, false));
        assert_eq!(terms.tags, ["/"]);
    }
}

#[test]
fn a_body_is_held_to_its_declared_length_and_given_longer_for_having_one() {
    for (status, headers, length, seconds) in [
        (200, "content-length: 7", Some(7), 20),
        (200, "", None, 1),
        (204, "content-length: 7", None, 1),
    ] {
        let of_unknown_size = Buffered::new(Bytes::new(), Some(HeaderMap::new()));
        let response = response(status, headers).map(|_| of_unknown_size);
        let limits = HttpRules::default().limits(&memo("", None), &response);
        assert_eq!((limits.length, limits.time.as_secs()), (length, seconds), "{status} {headers}");
    }
}

#[test]
fn the_response_to_a_head_is_not_held_to_the_length_of_the_body_that_it_lacks() {
    let (rules, mut request) = (HttpRules::default(), http::Request::head("/").body(()).unwrap());
    let class = rules.class(&request);
    let memo = &mut Memo::prepare(&mut request, class, Purpose::Fill, None);
    let response = &mut response(200, "content-length: 9999999 | cache-control: max-age=9");
    assert_eq!(left(rules.capture_response(memo, response, false)), ToStore);
}

#[test]
fn a_waiter_takes_over_from_a_grpc_call_that_its_callers_deadline_cut_short() {
    let memo = &mut Memo { is_grpc: true, reply: Some(Read::Abandoned), ..memo("", None) };
    let capture = HttpRules::default().capture_response(memo, &mut response(200, ""), false);
    assert!(matches!(capture, Capture::Nothing));
}
