use super::*;
use crate::testing::{fields, request, response};

const ANONYMOUS: Class = Class { has_credentials: false, is_conditional: true };
const USER: Class = Class { has_credentials: true, is_conditional: true };

fn stored(status: u16, headers: &str) -> Snapshot {
    Snapshot::of_head(&response(status, headers), false)
}

#[test]
fn a_callers_conditions_are_taken_off_only_where_the_whole_is_likely_to_be_stored() {
    const OWN: &str = "if-none-match: own";
    const PART: &str = "range: bytes=0-0";
    for (class, purpose, basis, asked, sent) in [
        (ANONYMOUS, Purpose::Fill, None, OWN, ""),
        (ANONYMOUS, Purpose::Fill, None, PART, PART),
        (ANONYMOUS, Purpose::Answer, None, OWN, OWN),
        (USER, Purpose::Fill, None, OWN, OWN),
        (USER, Purpose::Fill, Some(404), OWN, OWN),
        (USER, Purpose::Fill, Some(204), PART, ""),
        (USER, Purpose::Fill, Some(200), PART, "if-none-match: stored"),
        (USER, Purpose::Refresh, None, PART, ""),
    ] {
        let (mut request, basis) =
            (request(asked), basis.map(|status| stored(status, "etag: stored")));
        let memo = Memo::prepare(&mut request, class, purpose, basis.as_ref());
        assert_eq!(*request.headers(), fields(sent), "{class:?} {purpose:?} {basis:?}");
        assert_eq!(memo.sent_conditions(), asked == sent, "{class:?} {purpose:?} {basis:?}");
    }
}

#[test]
fn only_a_refresh_is_free_of_its_callers_deadline() {
    for (purpose, is_kept) in [(Purpose::Fill, true), (Purpose::Refresh, false)] {
        let mut request = request("grpc-timeout: 1S");
        Memo::prepare(&mut request, ANONYMOUS, purpose, None);
        assert_eq!(request.headers().contains_key("grpc-timeout"), is_kept, "{purpose:?}");
    }
}

#[test]
fn a_304_renews_for_everyone_unless_it_is_one_users_or_about_something_else() {
    for (class, status, headers, expected) in [
        (ANONYMOUS, 304, "", Validation::Confirmed),
        (ANONYMOUS, 304, "etag: other", Validation::Doubtful),
        (ANONYMOUS, 200, "", Validation::Asked),
        (USER, 304, "cache-control: max-age=1", Validation::Personal),
        (USER, 304, "cache-control: public", Validation::Confirmed),
        (USER, 304, "cache-control: s-maxage=1", Validation::Confirmed),
    ] {
        let (basis, mut response) = (stored(200, "etag: a"), response(status, headers));
        let mut memo = Memo::prepare(&mut request(""), class, Purpose::Fill, Some(&basis));
        memo.restore(&mut response);
        assert_eq!((memo.validation, response.status()), (expected, StatusCode::OK), "{headers}");
        memo.finish(&mut response);
        let detail = if status == 304 { "; fwd-status=304" } else { "" };
        assert_eq!(response.headers()[CACHE_STATUS], format!("seawall; fwd=stale{detail}"));
    }
}

#[test]
fn a_response_that_304s_have_grown_past_a_thousand_headers_is_loaded_afresh() {
    for (total, expected) in [(1000, Validation::Confirmed), (1001, Validation::Doubtful)] {
        let basis = stored(200, "etag: a");
        let mut memo = Memo::prepare(&mut request(""), ANONYMOUS, Purpose::Fill, Some(&basis));
        memo.restore(&mut response(304, &"link: a|".repeat(total - 1)));
        assert_eq!(memo.validation, expected, "{total} headers");
    }
}
