//! The variants of a URL, and the URLs that a write invalidates.

use http::Method;
use seawall::prelude::*;

use crate::scripted::{FRESH, Fields, Scripted};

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
    let cache = HttpCache::builder().build().unwrap();
    let origin = Scripted::behind(&cache);
    let ask = async |colour: usize| origin.get(&[("colour", &colour.to_string())]).await.text;
    for colour in 0..400 {
        origin.will_give(200, &[("cache-control", "max-age=600"), ("vary", "colour")], "stored");
        ask(colour).await;
    }
    assert_eq!(cache.stats().entries, 1 + 256);
    assert_eq!(
        [ask(143).await, ask(144).await, ask(399).await],
        ["unscripted", "stored", "stored"]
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
