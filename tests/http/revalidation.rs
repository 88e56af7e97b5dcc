//! Asking the origin whether a stored response still holds.

use axum::response::Response;
use futures_util::future::join_all;
use seawall::{cache::CacheTags, prelude::*};
use seawall_testkit::{ms, secs};
use tokio::time::sleep;

use crate::scripted::{FRESH, Fields, LONG_AGO, Scripted, TAG};

/// An origin whose cache has a response that has just expired.
async fn expired(fields: Fields<'_>) -> Scripted {
    let origin = Scripted::new();
    origin.will_give(200, fields, "stored").get(&[]).await;
    sleep(secs(10)).await;
    origin
}

#[tokio::test(start_paused = true)]
async fn a_304_renews_the_response_and_updates_the_headers_that_are_not_tied_to_its_body() {
    let coding = ("content-encoding", "identity");
    let old =
        [FRESH, TAG, coding, ("last-modified", LONG_AGO), ("age", "5"), ("a", "1"), ("b", "1")];
    let origin = expired(&old).await;
    let new =
        [("cache-control", "max-age=60"), ("content-length", "0"), ("content-encoding", "br")];
    origin.will_give(304, &[&new[..], &[("b", "2")]].concat(), "");

    let leader = origin.get(&[]).await;
    assert_eq!(
        ["if-none-match", "if-modified-since"].map(|name| origin.was_sent(name)),
        [TAG.1, LONG_AGO]
    );
    assert_eq!(leader.header("cache-status"), "seawall; fwd=stale; fwd-status=304");
    sleep(secs(30)).await;
    let hit = origin.get(&[]).await;
    assert_eq!((hit.header("age"), origin.calls()), ("30", 2));
    for answer in [leader, hit] {
        assert_eq!((answer.status.as_u16(), &*answer.text), (200, "stored"));
        let fields =
            ["a", "b", "content-length", "content-encoding"].map(|name| answer.header(name));
        assert_eq!(fields, ["1", "2", "6", "identity"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_no_cache_response_is_revalidated_each_time_and_never_stands_in_for_a_failure() {
    let origin = Scripted::behind(
        &HttpCache::builder().audience(Audience::Headers).stale_if_error(secs(60)).build().unwrap(),
    );
    let first =
        origin.will_give(200, &[("cache-control", "no-cache"), TAG], "stored").get(&[]).await;
    assert_eq!(first.header("cache-status"), "seawall; fwd=miss");
    for calls in 2..4 {
        assert_eq!(origin.will_give(304, &[], "").get(&[]).await.text, "stored");
        assert_eq!((origin.calls(), &*origin.was_sent("if-none-match")), (calls, TAG.1));
    }
    assert_eq!(origin.will_give(503, &[], "").get(&[]).await.status, 503);
}

#[tokio::test(start_paused = true)]
async fn a_no_cache_response_is_not_served_unchecked_for_being_kept_warm() {
    let (cache, calls) = (
        HttpCache::builder().audience(Audience::Headers).build().unwrap(),
        seawall_testkit::Calls::default(),
    );
    let path = "/?cache-control=no-cache&etag=a";
    cache.keep_warm(crate::site::site(&calls), secs(10), || crate::site::get(path)).unwrap();
    sleep(secs(1)).await;
    let answer = Scripted::behind(&cache).ask(http::Method::GET, path, &[]).await;
    assert_eq!((calls.count() > 0, &*answer.text), (true, "unscripted"));
}

#[tokio::test(start_paused = true)]
async fn a_stampede_on_an_expired_response_makes_one_conditional_request() {
    let origin = expired(&[FRESH, TAG]).await;
    origin.will_give(304, &[], "");
    let callers: [Fields<'_>; 4] = [
        &[("range", "bytes=0-1")],
        &[("if-none-match", TAG.1)],
        &[("if-none-match", "\"z\"")],
        &[],
    ];
    let answers = join_all(callers.map(|fields| origin.get(fields))).await;
    let answers: Vec<_> = answers.iter().map(|got| (got.status.as_u16(), &*got.text)).collect();
    assert_eq!(answers, [(206, "st"), (304, ""), (200, "stored"), (200, "stored")]);
    assert_eq!((origin.calls(), &*origin.was_sent("range")), (2, ""));
}

#[tokio::test(start_paused = true)]
async fn a_304_that_is_one_callers_own_reaches_nobody_else() {
    for (name, value) in [("set-cookie", "id=1"), ("cache-control", "private, max-age=60")] {
        let origin = expired(&[FRESH, TAG]).await;
        origin.will_give(304, &[(name, value)], "");
        let (leader, waiter) = tokio::join!(biased; origin.get(&[]), origin.get(&[]));
        assert_eq!((&*leader.text, leader.header(name)), ("stored", value));
        for other in [waiter, origin.get(&[]).await] {
            assert_eq!((&*other.text, other.header(name)), ("unscripted", ""));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_304_for_another_version_the_origin_is_asked_again_without_conditions() {
    let origin = expired(&[FRESH, TAG]).await;
    origin.will_give(304, &[("etag", "\"b\"")], "").will_give(200, &[FRESH], "new");
    let (leader, waiter) = tokio::join!(origin.get(&[("accept", "a")]), origin.get(&[]));
    assert_eq!((&*leader.text, &*waiter.text, origin.calls()), ("new", "new", 3));
    assert_eq!(["if-none-match", "accept"].map(|name| origin.was_sent(name)), ["", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_a_caller_may_not_be_given_is_not_revalidated_for_it() {
    for other in [("x-user", "bo"), ("authorization", "bo")] {
        let origin = expired(&[FRESH, TAG, ("vary", "x-user")]).await;
        assert_eq!(origin.get(&[other]).await.text, "unscripted");
        assert_eq!(origin.was_sent("if-none-match"), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_refresh_revalidates_the_whole_and_keeps_its_tags() {
    let cache = HttpCache::builder()
        .audience(Audience::Headers)
        .stale_while_revalidate(secs(60))
        .build()
        .unwrap();
    let origin = Scripted::behind(&cache);
    let head = Response::builder().header(FRESH.0, FRESH.1).header(TAG.0, TAG.1);
    let tagged = head.extension(CacheTags::new(["shop"])).body("stored".into()).unwrap();
    origin.will_respond(tagged).will_give(304, &[], "").get(&[]).await;
    sleep(secs(10)).await;

    assert_eq!(origin.get(&[("range", "bytes=0-1"), ("if-none-match", "\"z\"")]).await.text, "st");
    sleep(ms(50)).await;
    assert_eq!(["range", "if-none-match"].map(|name| origin.was_sent(name)), ["", TAG.1]);
    assert_eq!(origin.get(&[]).await.header("cache-status"), "seawall; hit");
    cache.invalidate_tag("shop").await.unwrap();
    assert_eq!(origin.get(&[]).await.text, "unscripted");
}

#[tokio::test(start_paused = true)]
async fn a_304_with_a_shorter_vary_does_not_widen_who_is_given_the_response() {
    let origin = expired(&[FRESH, TAG, ("vary", "origin"), ("vary", "accept-encoding")]).await;
    let renewed = origin.will_give(304, &[("vary", "origin")], "").get(&[]).await;
    assert_eq!(renewed.headers.get_all("vary").iter().count(), 2);
    assert_eq!(origin.get(&[]).await.text, "stored");
    assert_eq!(origin.get(&[("accept-encoding", "br")]).await.text, "unscripted");
}

#[tokio::test(start_paused = true)]
async fn what_a_user_is_told_neither_joins_nor_displaces_the_public_response() {
    let public = [("cache-control", "public, max-age=5, stale-if-error=600"), TAG];
    let (origin, alice) = (expired(&public).await, [("cookie", "alice")]);
    let own = origin.will_give(304, &[("x-user", "alice")], "").get(&alice).await;
    assert_eq!((&*own.text, own.header("x-user")), ("stored", "alice"));
    origin.will_give(200, &[("cache-control", "private")], "alice's").get(&alice).await;

    let other = origin.will_give(500, &[], "").get(&[]).await;
    assert_eq!((&*other.text, origin.calls()), ("stored", 4));
    assert!(!other.headers.contains_key("x-user"));
}

#[tokio::test(start_paused = true)]
async fn a_304_about_another_version_or_variant_is_stored_nowhere() {
    let (modified, older) = (("last-modified", LONG_AGO), "Mon, 01 Jan 1990 00:00:00 GMT");
    for (validator, said) in [
        (TAG, ("etag", "\"other\"")),
        (modified, ("last-modified", older)),
        (modified, ("vary", "accept-encoding")),
    ] {
        let origin = expired(&[FRESH, validator]).await;
        origin.will_give(304, &[("cache-control", "max-age=3600"), said], "");
        assert_eq!(origin.get(&[("if-none-match", TAG.1)]).await.text, "unscripted", "{said:?}");
        assert_eq!(origin.will_give(200, &[FRESH], "new").get(&[]).await.text, "new", "{said:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_odd_answer_to_one_callers_range_reaches_no_other() {
    let part = [FRESH, ("content-range", "bytes 0-1/10")];
    for (status, fields) in [(400, &part[..1]), (500, &part[..1]), (200, &part)] {
        let origin = Scripted::new();
        origin.will_give(status, fields, "01").get(&[("range", "bytes=0-1")]).await;
        assert_eq!(origin.will_give(200, &[FRESH], "whole").get(&[]).await.text, "whole");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_response_without_validators_is_not_made_a_304() {
    let (origin, ahead) = (Scripted::new(), "Fri, 01 Jan 2100 00:00:00 GMT");
    origin.will_give(200, &[("cache-control", "no-store"), ("date", LONG_AGO)], "new");
    assert_eq!(origin.get(&[("if-modified-since", ahead)]).await.text, "new");
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_body_takes_counts_towards_its_age() {
    let (origin, body) = (Scripted::new(), seawall_testkit::http::trickle(1, secs(4)));
    let head = Response::builder().header("cache-control", "max-age=2").header("content-length", 1);
    origin.will_respond(head.body(body).unwrap()).get(&[]).await;
    assert_eq!(origin.will_give(200, &[], "new").get(&[]).await.text, "new");
}

#[tokio::test(start_paused = true)]
async fn a_bare_304_renews_a_public_response_for_a_cache_with_no_audience() {
    let origin = Scripted::behind(&HttpCache::builder().build().unwrap());
    origin.will_give(200, &[("cache-control", "public, max-age=10"), TAG], "stored").get(&[]).await;
    sleep(secs(10)).await;
    origin.will_give(304, &[TAG], "").get(&[]).await;
    assert_eq!((&*origin.get(&[]).await.text, origin.calls()), ("stored", 2));
}
