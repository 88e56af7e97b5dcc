use super::*;

fn get(url: &str) -> Request<()> {
    Request::get(url).body(()).unwrap()
}

fn variant(request: &Request<()>) -> Option<Digest> {
    let rules = HttpRules::by_headers();
    rules.slot(request, &rules.summarise(request), request.method(), ServiceId::default()).variant
}

#[test]
fn a_plain_get_is_the_first_variant_and_another_scheme_or_method_has_its_own() {
    assert_eq!([get("/"), get("http://shop.test/")].each_ref().map(variant), [None; 2]);
    let secure = variant(&get("https://shop.test/")).unwrap();
    let head = variant(&Request::head("http://shop.test/").body(()).unwrap()).unwrap();
    assert_ne!(secure, head);
}

#[cfg(feature = "axum")]
#[test]
fn one_request_that_a_proxy_sends_to_several_places_has_a_variant_for_each() {
    let sent_to = |url| {
        let mut request = get(url);
        request.extensions_mut().insert(axum::extract::OriginalUri("/page".parse().unwrap()));
        variant(&request)
    };
    let places = ["/page", "http://a.test/1", "http://a.test/2", "http://b.test/1"];
    assert_eq!(std::collections::HashSet::from(places.map(sent_to)).len(), places.len());
}

#[test]
fn a_user_name_in_the_url_is_a_credential() {
    for (url, expected) in [("http://ada@shop.test/", true), ("http://shop.test/@ada", false)] {
        assert_eq!(
            HttpRules::by_headers().summarise(&get(url)).class.is_personal,
            expected,
            "{url}"
        );
    }
}
