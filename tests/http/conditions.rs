//! Callers' own conditions, ranges and HEADs.

use http::Method;
use seawall::prelude::*;
use seawall_testkit::{Calls, call, http::Answer, secs};
use tokio::time::sleep;

use crate::{
    scripted::{FRESH, LONG_AGO, Scripted, TAG, ago},
    site::{get, site},
};

const DIGITS: &str = "0123456789";

async fn filled() -> Scripted {
    let origin = Scripted::new();
    let fields = [FRESH, TAG, ("last-modified", LONG_AGO), ("content-type", "text/plain")];
    origin.will_give(200, &fields, DIGITS).get(&[]).await;
    origin
}

#[tokio::test(start_paused = true)]
async fn conditions_are_answered_from_the_cache() {
    let (origin, recently) = (filled().await, ago(secs(60)));
    for (fields, status) in [
        (&[("if-none-match", TAG.1)][..], 304),
        (&[("if-none-match", "\"x\", W/\"a\"")], 304),
        (&[("if-none-match", "\"x\""), ("if-none-match", TAG.1)], 304),
        (&[("if-none-match", "*")], 304),
        (&[("if-none-match", TAG.1), ("range", "bytes=0-1")], 304),
        (&[("if-modified-since", LONG_AGO)], 304),
        (&[("if-modified-since", &recently)], 304),
        (&[("if-none-match", "\"x\""), ("if-modified-since", LONG_AGO)], 200),
        (&[("if-modified-since", "Sun, 06 Nov 1994 08:49:36 GMT")], 200),
        (&[("if-modified-since", "yesterday")], 200),
    ] {
        let answer = origin.get(fields).await;
        assert_eq!((answer.status.as_u16(), answer.header("etag")), (status, TAG.1), "{fields:?}");
        let content = if status == 200 { (DIGITS, "text/plain") } else { ("", "") };
        assert_eq!((&*answer.text, answer.header("content-type")), content);
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_single_range_is_cut_from_the_stored_whole() {
    let origin = filled().await;
    for (range, status, text, content_range) in [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("bytes=8-", 206, "89", "bytes 8-9/10"),
        ("bytes=-3", 206, "789", "bytes 7-9/10"),
        ("bytes=9-99999999999999999999999", 206, "9", "bytes 9-9/10"),
        ("bytes=10-", 416, "", "bytes */10"),
        ("bytes=-0", 416, "", "bytes */10"),
        ("bytes=0-1,4-5", 200, DIGITS, ""),
        ("bytes=4-2", 200, DIGITS, ""),
        ("lines=0-1", 200, DIGITS, ""),
    ] {
        let got = origin.get(&[("range", range)]).await;
        let found = (got.status.as_u16(), &*got.text, got.header("content-range"));
        assert_eq!(found, (status, text, content_range), "{range}");
        assert_eq!(got.header("content-length"), text.len().to_string());
    }
    for (condition, text) in [
        (TAG.1, "01"),
        (LONG_AGO, "01"),
        ("W/\"a\"", DIGITS),
        ("\"b\"", DIGITS),
        (&ago(secs(60)), DIGITS),
    ] {
        let answer = origin.get(&[("range", "bytes=0-1"), ("if-range", condition)]).await;
        assert_eq!(answer.text, text, "{condition}");
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_conditional_caller_fills_the_cache_for_others_and_still_gets_its_304() {
    let origin = Scripted::new();
    origin.will_give(200, &[FRESH, TAG], DIGITS);
    let (leader, waiter) =
        tokio::join!(biased; origin.get(&[("if-none-match", TAG.1)]), origin.get(&[]));
    assert_eq!((leader.status.as_u16(), &*leader.text, &*waiter.text), (304, "", DIGITS));
    assert_eq!((origin.calls(), &*origin.was_sent("if-none-match")), (1, ""));
}

#[tokio::test(start_paused = true)]
async fn what_the_cache_cannot_answer_reaches_the_origin_as_it_was_sent() {
    for (origin, fields, status) in [
        (Scripted::new(), &[("range", "bytes=0-1")][..], 206),
        (Scripted::new(), &[("if-none-match", TAG.1), ("cookie", "ada")], 304),
        (filled().await, &[("if-match", "\"b\"")], 412),
        (filled().await, &[("if-unmodified-since", LONG_AGO)], 412),
    ] {
        assert_eq!(origin.will_give(status, &[FRESH], "").get(fields).await.status, status);
        assert_eq!(origin.was_sent(fields[0].0), fields[0].1);
        assert_eq!(origin.get(&[]).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_for_a_failure_honours_the_callers_condition_and_range() {
    let origin = Scripted::behind(
        &HttpCache::builder().audience(Audience::Headers).stale_if_error(secs(60)).build().unwrap(),
    );
    origin.will_give(200, &[FRESH, TAG], DIGITS).get(&[]).await;
    sleep(secs(10)).await;
    for (field, status) in [(("if-none-match", TAG.1), 304), (("range", "bytes=0-1"), 206)] {
        assert_eq!(origin.will_give(503, &[], "").get(&[field]).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_is_answered_from_a_get_and_never_takes_its_place() {
    let origin = filled().await;
    let head = origin.ask(Method::HEAD, "/", &[("range", "bytes=0-1")]).await;
    assert_eq!(
        (head.status.as_u16(), head.header("content-length"), origin.calls()),
        (200, "10", 1)
    );

    sleep(secs(10)).await;
    origin.will_give(200, &[FRESH, TAG], "").ask(Method::HEAD, "/", &[]).await;
    assert_eq!(origin.will_give(304, &[], "").get(&[]).await.text, DIGITS);
}

#[tokio::test(start_paused = true)]
async fn a_condition_that_is_called_harmless_is_still_obeyed() {
    let cache = HttpCache::builder().public().harmless_header("range").build().unwrap();
    let app = site(&Calls::default()).layer(cache.http());
    let mut ranged = get("/?cache-control=max-age=60");
    ranged.headers_mut().insert("range", "bytes=0-0".parse().unwrap());
    for (request, status) in [(get("/?cache-control=max-age=60"), 200), (ranged, 206)] {
        assert_eq!(Answer::read(call(&app, request).await.unwrap()).await.unwrap().status, status);
    }
}
