use seawall_core::SharedFailure;

use self::Left::*;
use super::*;
use crate::{
    http::{
        Buffered,
        testing::{fields, request, response},
    },
    policy::share::{LoadContext, Purpose},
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
    let (Stored(content), meta) = match capture {
        Capture::Value(value, meta) => (value, meta),
        Capture::FailedWith(value) => (value, None),
        Capture::Unshareable(..) => return NothingForAWhile,
        other => panic!("{other:?}"),
    };
    match (*content, meta.map(|meta| meta.kind)) {
        (Content::Unshareable(_), None) => NothingThisTime,
        (_, Some(_)) => ToStore,
        (_, None) => ForWaiters,
    }
}

/// Of a request that is sent to fill a cache, where a response of status `basis` has expired.
fn request_meta(headers: &str, basis: Option<u16>) -> RequestMeta {
    let mut request = request(headers);
    let class = HttpRules::by_headers().summarise(&request).class;
    let basis = basis.map(|status| Stored::of(Snapshot::of_head(&response(status, ""), false)));
    let reuse = Reuse::WhileFresh { default_ttl: None, negative_ttl: None };
    let load = LoadContext { basis: basis.as_ref(), reuse, ..LoadContext::new(Purpose::Fill) };
    RequestMeta::prepare(&mut request, class, &load)
}

#[test]
fn an_error_goes_to_waiters_unless_its_caller_sent_credentials_or_conditions() {
    for (asked, expected) in [("", ForWaiters), (USER, NothingThisTime), (RANGE, NothingThisTime)] {
        let failure = Some(Failure::Error(SharedFailure::from_error(&"down")));
        let capture = HttpRules::by_headers().capture_error(&request_meta(asked, None), failure);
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
        let (request_meta, response) =
            (&mut request_meta(asked, basis), &mut response(status, headers));
        let found = left(HttpRules::by_headers().capture_response(request_meta, response, failed));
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
        let capture = HttpRules::by_headers().capture_response(
            &mut request_meta("", None),
            &mut response,
            false,
        );
        assert_eq!(left(capture), expected, "{trailers}");
    }
}

#[test]
fn only_a_response_with_a_validator_is_kept_past_its_life_for_an_hour() {
    for (headers, seconds) in [("etag: a", 3600), ("", 0)] {
        let head = Snapshot::of_head(&response(200, headers), false);
        let (rules, request_meta) = (HttpRules::by_headers(), request_meta("", None));
        let permission = rules.verdict(&response(200, headers), request_meta.class, Duration::ZERO);
        let meta = rules.final_terms(permission.unwrap(), &request_meta, &head).1.unwrap();
        assert_eq!((meta.keep_as_basis.as_secs(), meta.renews_basis), (seconds, false));
        assert_eq!(meta.tags, ["/"]);
    }
}

#[test]
fn a_body_is_held_to_its_declared_length_and_given_longer_for_having_one() {
    for (status, headers, length, seconds) in [
        (200, "content-length: 7", Some(7), 20),
        (200, "", None, 5),
        (204, "content-length: 7", None, 5),
    ] {
        let of_unknown_size = Buffered::new(Bytes::new(), Some(HeaderMap::new()));
        let response = response(status, headers).map(|_| of_unknown_size);
        let limits = HttpRules::by_headers().limits(&request_meta("", None), &response, false);
        assert_eq!((limits.length, limits.time.as_secs()), (length, seconds), "{status} {headers}");
    }
}

#[test]
fn the_response_to_a_head_is_not_held_to_the_length_of_the_body_that_it_lacks() {
    let (rules, mut request) =
        (HttpRules::by_headers(), http::Request::head("/").body(()).unwrap());
    let class = rules.summarise(&request).class;
    let request_meta =
        &mut RequestMeta::prepare(&mut request, class, &LoadContext::new(Purpose::Fill));
    let response = &mut response(200, "content-length: 9999999 | cache-control: max-age=9");
    assert_eq!(left(rules.capture_response(request_meta, response, false)), ToStore);
}

#[test]
fn a_waiter_takes_over_from_a_grpc_call_that_its_callers_deadline_cut_short() {
    let request_meta = &mut request_meta("", None);
    (request_meta.is_grpc, request_meta.reply) = (true, Some(BodyRead::Abandoned));
    let capture =
        HttpRules::by_headers().capture_response(request_meta, &mut response(200, ""), false);
    assert!(matches!(capture, Capture::Nothing));
}
