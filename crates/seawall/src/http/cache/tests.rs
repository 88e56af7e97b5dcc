//! Every parser, against input that is arbitrary or built to be slow.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use proptest::{collection::vec, prelude::*};
use tokio::time::Instant;

use super::{
    HttpRules,
    audience::Class,
    budget::ByteBudget,
    codec::HttpCodec,
    fields::{Roles, for_others},
    freshness::{Sources, corrected_age},
    location, negotiation, proxied,
    range::Selection,
    validators,
    variance::{Comparison, Variance},
};
use crate::{http::testing::seeded, policy::cache::Codec};

const PARSED: [&str; 22] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "age",
    "cache-control",
    "cache-tag",
    "cdn-cache-control",
    "connection",
    "content-encoding",
    "content-type",
    "date",
    "etag",
    "expires",
    "forwarded",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "last-modified",
    "location",
    "range",
    "vary",
    "x-forwarded-prefix",
];

/// Reads headers as those of a request and of a response.
fn parse(headers: &HeaderMap) {
    let targeted = Some(HeaderName::from_static("cdn-cache-control"));
    let mut response = Response::new(());
    response.headers_mut().clone_from(headers);
    let class = Class { is_personal: false, is_conditional: false };
    let rules =
        HttpRules { freshness: Sources { heuristic: true, targeted }, ..Default::default() };
    let _ = rules.verdict(&response, class, Duration::ZERO);
    negotiation::can_decode(headers, headers);
    headers.keys().for_each(|name| drop(negotiation::usual_wording(headers, name)));
    proxied::reports(headers, &Default::default());
    rules.keys.tags(&Uri::from_static("/a"), headers);
    corrected_age(headers, Duration::MAX);
    for_others(headers);
    let mut request = Request::new(());
    request.headers_mut().clone_from(headers);
    rules.summarise(&request);
    let names = headers.keys().cloned().collect();
    Variance::new(false, Comparison::Vary, names, headers, &Roles::default());
    validators::caller_has(headers, headers);
    validators::range_applies(headers, headers);
    Selection::of(headers, 10);
    location::named_in(headers, &Uri::from_static("http://shop.test/a/b"), headers);
}

/// The least of a few runs, for a busy machine only adds time.
fn time_to_parse(name: &'static str, pieces: &[&str], length: usize) -> Duration {
    let times = length / pieces.concat().len();
    let value = pieces.iter().map(|piece| piece.repeat(times)).collect::<String>().parse().unwrap();
    let headers = HeaderMap::from_iter([(HeaderName::from_static(name), value)]);
    let run = |_| {
        let start = Instant::now();
        parse(&headers);
        start.elapsed()
    };
    (0..3).map(run).min().unwrap()
}

#[test]
fn time_is_linear_in_the_size_of_a_header() {
    const GROWTH: u32 = 32;
    const SLACK: Duration = Duration::from_millis(50);
    for name in PARSED {
        for pieces in [
            &[","][..],
            &["a,"],
            &["9"],
            &["\""],
            &["\"\\"],
            &["a=\"b\";"],
            &["a/../"],
            &["a/", "../"],
        ] {
            let short = time_to_parse(name, pieces, 1000);
            let long = time_to_parse(name, pieces, 1000 * GROWTH as usize);
            assert!(long < short * GROWTH * 4 + SLACK, "{name}: {pieces:?}: {short:?}, {long:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_header_makes_a_parser_panic(
        lines in vec((0..PARSED.len(), "(bytes=|max-age=|W/|Sun, |/)?([-,;=\"\\\\ 09a./é]|[ -~]){0,30}"), 0..12),
    ) {
        let line = |(name, value): (usize, String)| {
            (HeaderName::from_static(PARSED[name]), HeaderValue::from_bytes(value.as_bytes()).unwrap())
        };
        parse(&lines.into_iter().map(line).collect());
    }

    #[test]
    fn junk_is_no_record(junk in vec(prop_oneof![Just(0), any::<u8>()], 0..80)) {
        let record = [&13u64.to_be_bytes()[..], b"http-response", &junk].concat();
        prop_assert_eq!(HttpCodec(ByteBudget::unlimited()).decode(&record), None);
    }
}
