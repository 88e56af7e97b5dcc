use http_body::Body as _;

use super::*;
use crate::http::testing::{fields, request, response};

const CONDITIONAL: Class = Class { is_personal: false, is_conditional: true };

#[test]
fn a_whole_response_is_cut_down_to_what_was_asked() {
    const TAG: &str = "etag: a";
    for (method, asked, status, expected, headers, length) in [
        (Method::GET, "", 200, 200, "content-length: 5", 5),
        (Method::HEAD, "range: bytes=1-2", 200, 200, "content-length: 5", 0),
        (Method::GET, "if-none-match: a", 200, 304, "", 0),
        (Method::GET, "if-none-match: a", 404, 404, "content-length: 5", 5),
        (Method::POST, "if-none-match: a", 200, 200, "content-length: 5", 5),
        (
            Method::GET,
            "range: bytes=1-2",
            200,
            206,
            "content-length: 2 | content-range: bytes 1-2/5",
            2,
        ),
        (
            Method::GET,
            "range: bytes=5-",
            200,
            416,
            "cache-control: no-store | content-range: bytes */5",
            0,
        ),
        (Method::GET, "range: bytes=1-2", 203, 203, "content-length: 5", 5),
        (Method::GET, "range: bytes=5- | if-range: \"b\"", 200, 200, "content-length: 5", 5),
    ] {
        let (mut request, whole) = (request(asked), Buffered::new("whole".into(), None));
        *request.method_mut() = method;
        let mut response = response(status, &format!("{TAG} | content-length: 5"));
        *response.body_mut() = Body::buffered(whole.clone());
        Preconditions::of(&request, CONDITIONAL).grant(&mut response, Some(&whole));
        let found =
            (response.status().as_u16(), response.headers(), response.body().size_hint().lower());
        assert_eq!(found, (expected, &fields(&format!("{TAG} |{headers}")), length), "{request:?}");
    }
}

#[test]
fn a_head_is_told_the_stored_bodys_length_if_there_is_one() {
    let preconditions = Preconditions::of(&Request::head("/").body(()).unwrap(), CONDITIONAL);
    for (body, expected) in [("whole", "content-length: 5"), ("", "")] {
        let mut response = response(200, "");
        preconditions.grant(&mut response, Some(&Buffered::new(body.into(), None)));
        assert_eq!(*response.headers(), fields(expected));
    }
}
