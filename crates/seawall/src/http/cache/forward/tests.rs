use super::*;
use crate::http::testing::{fields, request, response};

const ANONYMOUS: Class = Class { is_personal: false, is_conditional: true };
const USER: Class = Class { is_personal: true, is_conditional: true };

fn stored(status: u16, headers: &str) -> Stored {
    Stored::of(Snapshot::of_head(&response(status, headers), false))
}

fn load(purpose: Purpose, basis: Option<&Stored>) -> LoadContext<'_, Stored> {
    LoadContext { basis, ..LoadContext::new(purpose) }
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
        let request_meta =
            RequestMeta::prepare(&mut request, class, &load(purpose, basis.as_ref()));
        assert_eq!(*request.headers(), fields(sent), "{class:?} {purpose:?} {basis:?}");
        assert_eq!(
            request_meta.sent_conditions(),
            asked == sent,
            "{class:?} {purpose:?} {basis:?}"
        );
    }
}

#[test]
fn only_a_refresh_is_free_of_its_callers_deadline() {
    for (purpose, is_kept) in [(Purpose::Fill, true), (Purpose::Refresh, false)] {
        let mut request = request("grpc-timeout: 1S");
        RequestMeta::prepare(&mut request, ANONYMOUS, &load(purpose, None));
        assert_eq!(request.headers().contains_key("grpc-timeout"), is_kept, "{purpose:?}");
    }
}

#[test]
fn a_304_renews_for_everyone_unless_it_is_one_users() {
    for (class, status, headers, expected) in [
        (ANONYMOUS, 304, "", Validation::Confirmed),
        (ANONYMOUS, 200, "", Validation::Asked),
        (USER, 304, "cache-control: max-age=1", Validation::Personal),
        (USER, 304, "cache-control: public", Validation::Confirmed),
        (USER, 304, "cache-control: s-maxage=1", Validation::Confirmed),
    ] {
        let (basis, mut response) = (stored(200, "etag: a"), response(status, headers));
        let mut request_meta =
            RequestMeta::prepare(&mut request(""), class, &load(Purpose::Fill, Some(&basis)));
        request_meta.restore(&mut response);
        assert_eq!(
            (request_meta.validation, response.status()),
            (expected, StatusCode::OK),
            "{headers}"
        );
        request_meta.finish(&mut response);
        let detail = if status == 304 { "; fwd-status=304" } else { "" };
        assert_eq!(response.headers()[CACHE_STATUS], format!("seawall; fwd=stale{detail}"));
    }
}

#[test]
fn a_response_that_304s_have_grown_past_a_thousand_headers_is_loaded_afresh() {
    for (total, expected) in [(1000, false), (1001, true)] {
        let basis = stored(200, "etag: a");
        let mut request_meta =
            RequestMeta::prepare(&mut request(""), ANONYMOUS, &load(Purpose::Fill, Some(&basis)));
        let again = request_meta.ask_again(&response(304, &"link: a|".repeat(total - 1)));
        assert_eq!(again.is_some(), expected, "{total} headers");
    }
}
