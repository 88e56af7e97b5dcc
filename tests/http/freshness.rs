//! How long a response is fresh, and how old it is.

use seawall::prelude::*;
use seawall_testkit::{Calls, call, http::Answer, secs};
use tokio::time::sleep;

use crate::{
    scripted::{FRESH, Fields, LONG_AGO, Scripted, TAG, ago},
    site::{get, site},
};

/// A date that is still to come adds nothing to an age.
const MADE: (&str, &str) = ("date", "Fri, 01 Jan 2100 01:00:00 GMT");
const HOUR_OLD: (&str, &str) = ("last-modified", "Fri, 01 Jan 2100 00:00:00 GMT");

async fn assert_lifetime(cache: HttpCache, status: u16, fields: Fields<'_>, seconds: u64) {
    let origin = Scripted::behind(&cache);
    origin.will_give(status, fields, "first").get(&[]).await;
    if seconds > 0 {
        sleep(secs(seconds - 1)).await;
        assert_eq!(origin.get(&[]).await.text, "first", "{status} {fields:?}");
        sleep(secs(1)).await;
    }
    assert_eq!(origin.get(&[]).await.text, "unscripted", "{status} {fields:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_is_guessed_only_when_that_is_switched_on_and_the_status_allows() {
    let cache = || HttpCache::builder().audience(Audience::Headers).jitter(0.0);
    assert_lifetime(cache().build().unwrap(), 200, &[MADE, HOUR_OLD], 0).await;
    for (status, fields, seconds) in [
        (200, &[MADE, HOUR_OLD][..], 360),
        (301, &[MADE, HOUR_OLD], 360),
        (302, &[MADE, HOUR_OLD], 0),
        (302, &[MADE, HOUR_OLD, ("cache-control", "public")], 360),
        (200, &[MADE, ("last-modified", LONG_AGO)], 86_400),
        (200, &[MADE, HOUR_OLD, FRESH], 10),
        (200, &[MADE, HOUR_OLD, ("expires", "0")], 0),
        (200, &[MADE], 0),
    ] {
        let cache = cache().heuristic_freshness().build().unwrap();
        assert_lifetime(cache, status, fields, seconds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_targeted_field_replaces_cache_control_but_lifts_no_ban() {
    const CDN: &str = "cdn-cache-control";
    let cache = || HttpCache::builder().audience(Audience::Headers).jitter(0.0);
    assert_lifetime(cache().build().unwrap(), 200, &[FRESH, (CDN, "max-age=60")], 10).await;
    for (general, targeted, seconds) in [
        ("max-age=10", "max-age=60", 60),
        ("no-cache", "max-age=60", 60),
        ("max-age=10", "no-store", 0),
        ("max-age=10", "Private", 0),
        ("max-age=10", "max-age=\"60\"", 0),
        ("max-age=10", "Max-Age=60", 10),
        ("max-age=10", "", 10),
        ("private", "max-age=60", 0),
        ("no-store", "max-age=60", 0),
    ] {
        let cache = cache().targeted_header("CDN-Cache-Control").build().unwrap();
        assert_lifetime(cache, 200, &[("cache-control", general), (CDN, targeted)], seconds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn any_status_that_declares_its_freshness_is_stored_unless_it_must_be_understood() {
    for (status, directives, seconds) in [
        (299, "max-age=10", 10),
        (307, "max-age=10", 10),
        (400, "max-age=10", 10),
        (503, "max-age=10", 10),
        (200, "max-age=10, must-understand", 10),
        (299, "max-age=10, must-understand", 0),
    ] {
        let cache = HttpCache::builder().audience(Audience::Headers).jitter(0.0).build().unwrap();
        assert_lifetime(cache, status, &[MADE, ("cache-control", directives)], seconds).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_declares_its_freshness_does_not_replace_the_last_good_response() {
    let origin = Scripted::behind(
        &HttpCache::builder().audience(Audience::Headers).stale_if_error(secs(60)).build().unwrap(),
    );
    origin.will_give(200, &[FRESH], "good").get(&[]).await;
    sleep(secs(10)).await;
    for _ in 0..2 {
        assert_eq!(origin.will_give(503, &[FRESH], "bad").get(&[]).await.text, "good");
    }
}

#[tokio::test(start_paused = true)]
async fn age_counts_the_time_since_the_date_and_the_time_in_transit() {
    let origin = Scripted::new();
    let date = ago(secs(100));
    origin.will_give(200, &[("cache-control", "max-age=600"), ("date", &date)], "").get(&[]).await;
    let hit = origin.get(&[]).await;
    assert!((100..110).contains(&hit.header("age").parse::<u32>().unwrap()), "{hit:?}");
    assert_eq!(hit.header("date"), date);

    let app = site(&Calls::default())
        .layer(HttpCache::builder().audience(Audience::Headers).build().unwrap().http());
    for (stated, age) in [("5", "8"), ("5,50", "8"), ("old", "3"), ("-5", "3")] {
        let path = format!("/?cache-control=max-age=60&delay=3000&age={stated}");
        call(&app, get(&path)).await.unwrap();
        let hit = Answer::read(call(&app, get(&path)).await.unwrap()).await.unwrap();
        assert_eq!(hit.header("age"), age, "{stated}");
        httpdate::parse_http_date(hit.header("date")).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_directives_count_only_when_the_user_says_so() {
    for (asked, reloads) in [
        (("cache-control", "no-cache"), true),
        (("cache-control", "max-age=0"), true),
        (("cache-control", "max-age=4"), true),
        (("pragma", "no-cache"), true),
        (("cache-control", "max-age=8"), false),
    ] {
        let obedient = HttpCache::builder()
            .audience(Audience::Headers)
            .obey_request_cache_control()
            .build()
            .unwrap();
        for (origin, reloads) in [(Scripted::new(), false), (Scripted::behind(&obedient), reloads)]
        {
            origin.will_give(200, &[FRESH, TAG], "old").will_give(200, &[FRESH], "new");
            origin.get(&[]).await;
            sleep(secs(5)).await;
            let expected = if reloads { "new" } else { "old" };
            let texts = [origin.get(&[asked]).await.text, origin.get(&[]).await.text];
            assert_eq!(texts, [expected; 2], "{asked:?}");
        }
    }
}
