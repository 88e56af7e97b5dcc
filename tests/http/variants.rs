//! The variants of a URL, and the URLs that a write invalidates.

use http::Method;
use seawall::prelude::*;
use seawall_testkit::{Calls, call, secs};

use crate::{
    scripted::{FRESH, Fields, Scripted},
    site::{get, site},
};

#[tokio::test(start_paused = true)]
async fn vary_ignores_only_differences_that_have_no_meaning() {
    let cases: [(Fields<'_>, Fields<'_>, bool); 6] = [
        (&[("accept", "a, b")], &[("accept", "a"), ("accept", "b")], true),
        (&[("accept", "a,b")], &[("accept", "a ,  b")], true),
        (&[("accept-language", "en-GB")], &[("accept-language", "EN-gb")], true),
        (&[("accept", "a, b")], &[("accept", "b, a")], false),
        (&[("accept", "a")], &[("accept", "A")], false),
        (&[("cookie", "a=1,2")], &[("cookie", "a=1, 2")], false),
    ];
    for (first, second, is_shared) in cases {
        let origin = Scripted::new();
        let fields = [("cache-control", "public, max-age=10"), ("vary", first[0].0)];
        origin.will_give(200, &fields, "first").get(first).await;
        assert_eq!(origin.get(second).await.text == "first", is_shared, "{second:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_oldest_variants_make_way_and_an_invalidation_drops_the_rest() {
    let cache = HttpCache::builder().audience(Audience::Headers).build().unwrap();
    let origin = Scripted::behind(&cache);
    let ask = async |colour: usize| origin.get(&[("colour", &colour.to_string())]).await.text;
    for colour in 0..400 {
        origin.will_give(200, &[("cache-control", "max-age=600"), ("vary", "colour")], "stored");
        ask(colour).await;
    }
    assert_eq!(cache.stats().entries, 1 + 256);
    assert_eq!(
        [ask(144).await, ask(399).await, ask(143).await],
        ["stored", "stored", "unscripted"]
    );
    cache.invalidate("/").await.unwrap();
    assert_eq!([ask(0).await, ask(399).await], ["unscripted"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_the_urls_that_its_response_names_on_its_own_host() {
    const SHOP: Fields<'_> = &[("host", "shop.test")];
    for (writer, status, field, is_dropped) in [
        (SHOP, 201, ("location", "/items/7?full"), true),
        (SHOP, 303, ("location", "https://SHOP.test/items/7?full#top"), true),
        (SHOP, 200, ("content-location", "../items/./7?full"), true),
        (SHOP, 201, ("location", "/items/7"), false),
        (SHOP, 201, ("location", "//shop.test:81/items/7?full"), false),
        (SHOP, 409, ("location", "/items/7?full"), false),
        (&[("host", "other.test")], 201, ("location", "http://shop.test/items/7?full"), false),
    ] {
        let origin = Scripted::new();
        origin.will_give(200, &[FRESH], "old").ask(Method::GET, "/items/7?full", SHOP).await;
        origin.will_give(status, &[field], "").ask(Method::POST, "/forms/item", writer).await;
        let after = origin.ask(Method::GET, "/items/7?full", SHOP).await;
        assert_eq!(after.text != "old", is_dropped, "{field:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_or_a_purge_reaches_a_page_under_any_spelling_of_its_url() {
    let spellings = [
        ("shop.test", "/~f%C3%A9"),
        ("SHOP.test:80", "/~f%c3%a9"),
        ("shop.test:443", "/%7Ef%C3%A9"),
        ("shop.test:", "/x/../~fé"),
    ];
    for (stored, changed) in
        spellings.into_iter().flat_map(|one| spellings.map(|other| (one, other)))
    {
        let cache = HttpCache::builder().public().default_ttl(secs(60)).build().unwrap();
        let origin = Scripted::behind(&cache);
        let ask = async |method, (host, path)| origin.ask(method, path, &[("host", host)]).await;
        for how in ["write", "path", "url"] {
            ask(Method::GET, stored).await;
            assert_eq!(ask(Method::GET, stored).await.header("cache-status"), "seawall; hit");
            match how {
                "write" => drop(ask(Method::PUT, changed).await),
                "path" => cache.invalidate(changed.1).await.unwrap(),
                _ => {
                    cache.invalidate(&format!("https://{}{}", changed.0, changed.1)).await.unwrap()
                }
            }
            let status = ask(Method::GET, stored).await.headers["cache-status"].clone();
            assert_eq!(status, "seawall; fwd=miss", "{stored:?}, then a {how} of {changed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_router_makes_of_a_rare_spelling_does_not_answer_the_usual_one() {
    for (rare, status, is_shared) in
        [("/a%c3%a9", 200, true), ("/a%c3%a9", 404, false), ("/%61%C3%A9", 200, false)]
    {
        let origin = Scripted::new();
        origin.will_give(status, &[FRESH], "rare").ask(Method::GET, rare, &[]).await;
        let usual = origin.ask(Method::GET, "/a%C3%A9", &[]).await;
        assert_eq!(usual.text == "rare", is_shared, "{rare} {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_takes_the_url_that_the_caller_asked_a_proxy_for() {
    let cases: [(Fields<'_>, _); 3] = [
        (&[("x-forwarded-host", "shop.test, edge.test")], "https://shop.test/a"),
        (&[("forwarded", "for=192.0.2.1;Host=\"shop.test:443\"")], "https://shop.test/a"),
        (&[("x-forwarded-prefix", "/shop/")], "http://inner.test/shop/a"),
    ];
    for (reported, url) in cases {
        let cache = HttpCache::builder().public().default_ttl(secs(60)).build().unwrap();
        let (origin, fields) =
            (Scripted::behind(&cache), [reported, &[("host", "inner.test")]].concat());
        for (purged, calls) in [(url, 1), ("https://other.test/a", 1), (url, 2)] {
            cache.invalidate(purged).await.unwrap();
            origin.ask(Method::GET, "/a", &fields).await;
            assert_eq!(origin.calls(), calls, "{reported:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_balancers_behind_one_cache_or_coalescer_never_answer_for_each_other() {
    let cache = HttpCache::builder().public().default_ttl(secs(60)).build().unwrap();
    let coalesce = HttpCoalesce::builder().public().build().unwrap();
    let calls = Calls::default();
    let region =
        || Balancer::round_robin().over([("only", site(&calls))]).unwrap().http().service();
    let ask = || get("/?delay=10");
    let (us, eu) = (cache.http().layer(region()), cache.http().layer(region()));
    let _ = tokio::join!(call(&us, ask()), call(&eu, ask()), call(&us, ask()), call(&eu, ask()));
    assert_eq!(calls.count(), 2);
    let (us, eu) = (coalesce.http().layer(region()), coalesce.http().layer(region()));
    let _ = tokio::join!(call(&us, ask()), call(&eu, ask()), call(&us, ask()), call(&eu, ask()));
    assert_eq!(calls.count(), 4);
}
