use http::header::ACCEPT;
use http_body_util::{BodyExt, Full, combinators::BoxBody};

use super::*;
use crate::http::{
    Buffered,
    cache::{
        audience::Class,
        stored::Snapshot,
        variance::{Comparison, Variance},
    },
    testing::{fields, request, response},
};

type Reply = Response<Body<String>>;

fn route<B: RequestBody>(request: &Request<B>) -> Route<Resource> {
    let rules = HttpRules::by_headers();
    Rules::<_, Reply, ()>::route(&rules, request, &rules.summarise(request), ServiceId::default())
}

#[test]
fn a_get_is_shared_only_if_its_body_is_known_to_be_empty() {
    let with = |body: BoxBody<Bytes, _>| matches!(route(&Request::new(body)), Route::Read(_));
    assert!(with(Full::default().boxed()));
    assert!(!with(Full::from("text").boxed()));
    // It has ended, and does not tell its size.
    assert!(with(Full::default().map_frame(|frame| frame).boxed()));
}

#[test]
fn a_whole_url_names_the_resource_that_a_request_for_it_reads() {
    let Route::Read(slot) = route(&request("host: shop.test")) else { panic!("not a read") };
    for url in ["https://SHOP.test/", "http://shop.test:80", " https://shop.test:443/a/..#top"] {
        assert_eq!(HttpRules::by_headers().named(url).key, Some(slot.key), "{url}");
    }
}

#[test]
fn word_that_a_response_was_not_shared_holds_only_for_requests_of_its_class() {
    let class = Class { is_personal: true, is_conditional: false };
    let (rules, marker) = (HttpRules::by_headers(), Stored::new(Content::Unshareable(class)));
    for (headers, is_alone) in [("cookie: a", true), ("", false), ("cookie: a | range: a", false)] {
        let request = request(headers);
        let matching =
            Rules::<_, Reply, ()>::matching(&rules, &request, &rules.summarise(&request), &marker);
        assert!(
            matching != Match::Yes && (matching == Match::Alone) == is_alone,
            "{headers}: {matching:?}"
        );
    }
}

#[test]
fn only_a_caller_with_credentials_goes_on_alone_when_it_cannot_wait() {
    for (headers, expected) in [("cookie: a", true), ("", false)] {
        let rules = HttpRules::by_headers();
        let summary = rules.summarise(&request(headers));
        let found = Rules::<Request<String>, Reply, ()>::waits_on_chance(&rules, &summary);
        assert_eq!(found, expected, "{headers}");
    }
}

fn weight(body: &str, headers: &str, trailers: &str, varies_by: usize) -> usize {
    let vary = vec![ACCEPT; varies_by].into();
    let variance = Variance::new(false, Comparison::Vary, vary, &fields(""), &Roles::default());
    let body = Buffered::new(body.to_owned().into(), Some(fields(trailers)));
    let snapshot = Snapshot { body, ..Snapshot::of_head(&response(200, headers), false) };
    let stored = Stored::new(Content::Response(variance, snapshot));
    HttpRules::heap_size(&Resource(Default::default()), &stored)
}

#[test]
fn a_response_weighs_its_bytes_and_a_little_more_for_each_name_that_it_keeps() {
    let (bare, long) = (weight("", "", "", 0), "a".repeat(1000));
    let field = format!("{long}: {long}");
    let per_name = size_of::<http::HeaderName>();
    for (found, bytes, names) in [
        (weight(&long, "", "", 0), 1000, 0),
        (weight("", &field, "", 0), 2000, 1),
        (weight("", "", &field, 0), 2000, 1),
        (weight("", "", "", 100), 0, 100),
    ] {
        let overhead = found - bare - bytes;
        assert!((names * per_name..=names * 256).contains(&overhead), "{overhead} for {names}");
    }
}
