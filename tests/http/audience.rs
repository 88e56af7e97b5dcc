//! Who a cache's responses are for, and which differences between requests cost it hits.

use std::sync::Arc;

use axum::{Extension, Router, extract::Request, middleware::map_request, routing::get};
use http::{HeaderMap, Method};
use seawall::{cache::HttpCacheBuilder, http::NotShared, prelude::*};
use seawall_testkit::{Calls, Logs, call, http::Answer, ms, secs, spawn_all};
use tracing::Level;

use crate::{
    scripted::{Fields, Scripted},
    site::{self, site},
};

#[derive(Clone, Hash)]
struct User(String);

/// A login layer outside the cache takes `Authorization` off the request, and names the user in an
/// extension. Gives what Alice, Bob and Alice again get for a page that says `cache_control`.
async fn pages(cache: HttpCacheBuilder, cache_control: &'static str) -> [String; 3] {
    let calls = Calls::default();
    let me = get(async move |Extension(user): Extension<Arc<User>>| {
        ([("cache-control", cache_control)], format!("{} {}", user.0, calls.enter().number))
    });
    let login = map_request(async |mut request: Request| {
        let name = request.headers_mut().remove("authorization").unwrap();
        request.extensions_mut().insert(Arc::new(User(name.to_str().unwrap().into())));
        request
    });
    let app = Router::new().route("/me", me).layer(cache.build().unwrap().http()).layer(login);
    let ask = async |user: &str| {
        let mut request = site::get("/me");
        request.headers_mut().insert("authorization", user.parse().unwrap());
        Answer::read(call(&app, request).await.unwrap()).await.unwrap().text
    };
    [ask("alice").await, ask("bob").await, ask("alice").await]
}

#[tokio::test]
async fn with_no_audience_only_a_public_response_is_shared_and_one_warning_names_the_choices() {
    let logs = Logs::capture(Level::WARN);
    assert_eq!(pages(HttpCache::builder(), "max-age=60").await, ["alice 1", "bob 2", "alice 3"]);
    for said in ["public, max-age=60", "s-maxage=60"] {
        assert_eq!(pages(HttpCache::builder(), said).await, ["alice 1"; 3]);
    }
    assert_eq!(logs.text().lines().count(), 1);
    assert!(logs.text().contains("`.public()`"));
}

#[tokio::test]
async fn a_request_that_lacks_its_partition_shares_nothing_private() {
    let (logs, cache) = (Logs::capture(Level::WARN), || HttpCache::builder().default_ttl(secs(60)));
    let right = || cache().partition_by_extension(|user: &Arc<User>| user.clone());
    assert_eq!(pages(right(), "").await, ["alice 1", "bob 2", "alice 1"]);
    assert_eq!(logs.text(), "");
    for wrong in [
        cache().partition_by_extension(|user: &User| user.clone()),
        cache().partition_by_header("authorization"),
        right().partition_by_header("x-tenant"),
    ] {
        assert_eq!(pages(wrong, "max-age=60").await, ["alice 1", "bob 2", "alice 3"]);
    }
    assert_eq!(logs.text().matches("lacks a partition").count(), 3);
    assert!(logs.text().contains("audience::User"), "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn two_partitions_both_apply() {
    let cache = HttpCache::builder().partition_by_header("a").partition_by_header("b");
    let origin = Scripted::behind(&cache.default_ttl(secs(60)).build().unwrap());
    for (a, b, calls) in [("1", "1", 1), ("2", "1", 2), ("1", "2", 3), ("1", "1", 3)] {
        origin
            .will_give(200, &[("cache-control", "max-age=9")], "")
            .get(&[("a", a), ("b", b)])
            .await;
        assert_eq!(origin.calls(), calls);
    }
}

#[test]
fn a_setting_that_shares_more_needs_an_audience_and_two_audiences_must_agree() {
    let cache = HttpCache::builder;
    for built in [
        cache().default_ttl(secs(1)).build().map(drop),
        cache().heuristic_freshness().build().map(drop),
        cache().unary_methods(["/shop.Items/Get"]).build().map(drop),
        HttpCoalesce::builder().build().map(drop),
    ] {
        let message = built.unwrap_err().to_string();
        for choice in [".audience`", "`.public()`", "`partition_by_extension`", "Audience::Headers"]
        {
            assert!(message.contains(choice), "{message}");
        }
    }
    for (contradictory, setting) in [
        (cache().public().audience(Audience::Headers), "audience"),
        (cache().public().partition_by_header("x-user"), "audience"),
        (cache().audience(Audience::Headers).partition_by_extension(User::clone), "audience"),
        (cache().targeted_header("a").targeted_header("b"), "targeted_header"),
        (cache().public().unary_methods(["/shop.Items/*"]), "unary_methods"),
        (cache().public().unary_methods(["Get"]), "unary_methods"),
    ] {
        assert_eq!(contradictory.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn a_public_audience_still_obeys_the_response_and_each_refusal_has_its_reason() {
    let (plain, large): (Fields<'_>, _) = (&[], "a body that is too large");
    let cases: [(Fields<'_>, u16, Fields<'_>, _, _); 11] = [
        (plain, 200, &[("cache-control", "private")], "", "miss; detail=private"),
        (plain, 200, &[("cache-control", "no-store")], "", "miss; detail=no_store"),
        (plain, 200, &[("set-cookie", "id=1")], "", "miss; detail=set_cookie"),
        (plain, 200, &[("vary", "*")], "", "miss; detail=vary_all"),
        (plain, 200, &[("cache-control", "no-cache")], "", "miss; detail=no_lifetime"),
        (plain, 200, plain, large, "miss; detail=too_large"),
        (plain, 401, plain, "", "miss; detail=status"),
        (plain, 500, plain, "", "miss; detail=failure"),
        (&[("cache-control", "no-store")], 200, plain, "", "miss; detail=request_no_store"),
        (&[("upgrade", "websocket")], 200, plain, "", "bypass; detail=stream"),
        (&[("if-match", "*")], 200, plain, "", "bypass; detail=request"),
    ];
    for (asked, status, fields, text, expected) in cases {
        let logs = Logs::capture(Level::DEBUG);
        let cache = HttpCache::builder().public().default_ttl(secs(60)).max_body_size(9);
        let origin = Scripted::behind(&cache.build().unwrap());
        let answer = origin.will_give(status, fields, text).get(asked).await;
        assert_eq!(answer.header("cache-status"), format!("seawall; fwd={expected}"));
        let reason = expected.rsplit('=').next().unwrap();
        assert!(logs.text().contains(&format!("reason={reason}")), "{}", logs.text());
        assert_eq!(origin.get(&[]).await.text, "unscripted", "{expected}");
    }

    let app = site(&Calls::default()).layer(HttpCache::builder().build().unwrap().http());
    let response = call(&app, site::get("/")).await.unwrap();
    assert_eq!(response.extensions().get(), Some(&NotShared::NoAudience));
}

#[tokio::test(start_paused = true)]
async fn with_no_ttl_each_caller_gets_its_own_response_and_later_ones_wait_for_nobody() {
    for query in ["", "status=302", "status=404", "cache-control=no-cache&etag=a"] {
        let (calls, cache) = (Calls::default(), HttpCache::builder().public().build().unwrap());
        let app = site(&calls).layer(cache.http());
        for (total, took) in [(10, 200), (20, 100)] {
            let start = tokio::time::Instant::now();
            spawn_all((0..10).map(|_| call(&app, site::get(&format!("/?delay=100&{query}")))))
                .await;
            assert_eq!((calls.count(), start.elapsed()), (total, ms(took)), "{query}");
        }
    }
}

/// What three browsers send for a page, with what CDNs, load balancers and tracers add.
fn visitor(random: &mut fastrand::Rng) -> HeaderMap {
    const PAGE: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,";
    let browsers: [Fields<'_>; 3] = [
        &[
            ("accept", &format!("{PAGE}image/avif,image/webp,image/apng,*/*;q=0.8")),
            ("accept-encoding", "gzip, deflate, br, zstd"),
            ("accept-language", "en-US,en;q=0.9"),
            ("sec-ch-ua", &format!("\"Chromium\";v=\"{}\"", random.u8(..))),
            ("sec-ch-ua-platform", ["\"Windows\"", "\"Android\""][random.usize(..2)]),
            ("upgrade-insecure-requests", "1"),
        ],
        &[
            ("accept", &format!("{PAGE}*/*;q=0.8")),
            ("accept-encoding", "gzip, deflate, br, zstd"),
            ("accept-language", "en-US,en;q=0.5"),
            ("dnt", "1"),
            ("sec-gpc", "1"),
            ("te", "trailers"),
        ],
        &[
            ("accept", &format!("{PAGE}*/*;q=0.8")),
            ("accept-encoding", "gzip, deflate, br"),
            ("accept-language", "en-US,en;q=0.9"),
        ],
    ];
    let id = random.u64(..).to_string();
    let ids = "cf-ray cf-connecting-ip x-amz-cf-id x-real-ip x-envoy-external-address via baggage \
        traceparent x-request-start user-agent";
    let ids = ids.split(' ').map(|name| (name, &*id));
    let fields = browsers[random.usize(..3)].iter().copied().chain(ids);
    let fields = fields.chain([("x-forwarded-proto", "https")]);
    fields.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn real_traffic_loads_each_url_once() {
    let cache = || HttpCache::builder().default_ttl(secs(60)).ignore_query(["utm_*"]);
    for (cache, extra) in [
        (cache().public(), &["cookie", "x-unheard-of", "accept-language", "authorization"][..]),
        (cache().audience(Audience::Headers), &[]),
        (cache().audience(Audience::Headers).ignore_cookies(["_ga*"]), &["cookie"]),
        (cache().partition_by_extension(User::clone), &[]),
    ] {
        let (calls, mut random) = (Calls::default(), fastrand::Rng::with_seed(1));
        let app = site(&calls).layer(cache.build().unwrap().http());
        for index in 0..3000 {
            let mut request = site::get(&format!("/{}?utm_source={index}", index % 10));
            *request.headers_mut() = visitor(&mut random);
            for name in extra {
                request.headers_mut().insert(*name, format!("_ga_1={index}").parse().unwrap());
            }
            request.extensions_mut().insert(User("ada".into()));
            call(&app, request).await.unwrap();
        }
        assert_eq!(calls.count(), 10, "{extra:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_says_nothing_of_caching_is_not_shared_between_countries() {
    let (calls, cache) = (Calls::default(), HttpCache::builder().default_ttl(secs(60)));
    let app = site(&calls).layer(cache.audience(Audience::Headers).build().unwrap().http());
    for country in ["DE", "US", "DE"] {
        let mut request = site::get("/1");
        request.headers_mut().insert("cf-ipcountry", country.parse().unwrap());
        call(&app, request).await.unwrap();
    }
    assert_eq!(calls.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn only_the_named_cookies_are_ignored_even_where_a_response_varies_by_cookie() {
    let cache = HttpCache::builder().ignore_cookies(["_ga*"]).build().unwrap();
    let (origin, page) =
        (Scripted::behind(&cache), [("cache-control", "s-maxage=9"), ("vary", "cookie")]);
    for (cookie, calls) in [
        ("_ga=1", 1),
        ("_ga=2; _gat=3", 1),
        ("_ga=1; id=ada", 2),
        ("id=ada;_ga=2", 2),
        ("_ga=1; id=bo", 3),
        ("_ga=1 id=eve", 4),
    ] {
        origin.will_give(200, &page, "").get(&[("cookie", cookie)]).await;
        assert_eq!(origin.calls(), calls, "{cookie}");
    }
    assert_eq!(origin.get(&[]).await.header("cache-status"), "seawall; hit");
}

#[tokio::test(start_paused = true)]
async fn a_write_or_a_purge_reaches_a_page_whatever_the_ignored_parameters_and_varied_headers() {
    let cache = HttpCache::builder().public().default_ttl(secs(60));
    let cache = cache.ignore_query(["utm_*"]).vary_on(["accept-language"]).build().unwrap();
    let origin = Scripted::behind(&cache);
    let read = async || {
        for language in ["de", "en", "DE"] {
            origin.ask(Method::GET, "/a?utm_id=1", &[("accept-language", language)]).await;
        }
        origin.calls()
    };
    assert_eq!(read().await, 2);
    origin.ask(Method::PUT, "/a?utm_id=2", &[]).await;
    assert_eq!(read().await, 5);
    cache.invalidate("/a?utm_id=3").await.unwrap();
    assert_eq!(read().await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_lacks_one_partition_keeps_the_others() {
    let cache = HttpCache::builder().partition_by_header("x-tenant").partition_by_header("x-user");
    let origin = Scripted::behind(&cache.build().unwrap());
    for (header, value, text) in
        [("x-tenant", "a", "1"), ("x-tenant", "b", "2"), ("x-user", "a", "3")]
    {
        origin.will_give(200, &[("cache-control", "public, max-age=60")], text);
        assert_eq!(origin.get(&[(header, value)]).await.text, text);
    }
    assert_eq!(origin.get(&[("x-tenant", "a")]).await.text, "1");
}

#[tokio::test(start_paused = true)]
async fn what_a_proxy_says_of_the_url_is_read_in_any_order_and_without_ignored_parameters() {
    let cache = HttpCache::builder().audience(Audience::Headers).default_ttl(secs(60));
    let origin = Scripted::behind(&cache.ignore_query(["utm_*"]).build().unwrap());
    let (scheme, target) = (("x-forwarded-proto", "https"), |path| ("x-envoy-original-path", path));
    origin.get(&[scheme, target("/a?utm_a=1")]).await;
    origin.get(&[target("/a?utm_a=2"), scheme]).await;
    assert_eq!(origin.calls(), 1);
    origin.get(&[scheme, target("/b")]).await;
    assert_eq!(origin.calls(), 2);
}
