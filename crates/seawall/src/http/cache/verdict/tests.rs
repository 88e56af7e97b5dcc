use super::*;
use crate::http::testing::response;

fn verdict<B>(response: &Response<B>) -> Verdict {
    let class = Class { is_personal: false, is_conditional: false };
    HttpRules::default().verdict(response, class, Duration::ZERO)
}

fn meta<B>(response: &Response<B>) -> CacheMeta {
    verdict(response).unwrap().meta
}

#[test]
fn a_responses_stale_windows_hold_unless_it_may_never_be_served_stale() {
    for (status, directive, expected) in [
        (200, "max-age=9", [1, 2]),
        (503, "max-age=9", [0, 0]),
        (200, "must-revalidate", [0, 0]),
        (200, "proxy-revalidate", [0, 0]),
        (200, "no-cache", [0, 0]),
        (200, "s-maxage=9", [0, 0]),
    ] {
        let line =
            format!("cache-control: stale-while-revalidate=1, stale-if-error=2, {directive}");
        let meta = meta(&response(status, &line));
        let expected = expected.map(|seconds| Some(Duration::from_secs(seconds)));
        assert_eq!(
            [meta.stale_while_revalidate, meta.stale_if_error],
            expected,
            "{status} {directive}"
        );
    }
}

#[test]
fn tags_come_from_the_header_and_the_extension() {
    let mut response = response(200, "cache-tag: a, b");
    response.extensions_mut().insert(CacheTags::new(["c"]));
    assert_eq!(meta(&response).tags, ["a", "b", "c"]);
}

#[test]
fn chunking_is_the_only_transfer_coding_that_can_be_shared() {
    for (coding, is_shared) in [("Chunked", true), ("gzip", false), ("gzip, chunked", false)] {
        let verdict = verdict(&response(200, &format!("transfer-encoding: {coding}")));
        assert_eq!(verdict.is_ok(), is_shared, "{coding}");
    }
}
