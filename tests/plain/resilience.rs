//! The cache on one instance, against breakdown, penetration and avalanche.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use seawall::{Rejection, prelude::*};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{Instant, sleep};
use tower::{ServiceExt, service_fn};

use crate::cache::{SLOW, builder, get};

/// Which of the origin's calls answered, whether that was stale, and how long it took.
async fn timed(
    cache: &Cache<u32, Reply>,
    origin: &Origin,
    job: Job,
) -> Option<(usize, bool, Duration)> {
    let start = Instant::now();
    get(cache, origin, job).await.ok().map(|reply| (reply.call, reply.is_stale(), start.elapsed()))
}

async fn expired(cache: &Cache<u32, Reply>) -> Origin {
    let origin = Origin::new();
    get(cache, &origin, Job::OK).await.unwrap();
    sleep(secs(10)).await;
    origin
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_is_served_at_once_while_one_refresh_runs() {
    let cache = builder().stale_while_revalidate(secs(60)).build().unwrap();
    let origin = expired(&cache).await;
    for _ in 0..100 {
        assert_eq!(timed(&cache, &origin, Job::OK.after(secs(5))).await, Some((1, true, ms(0))));
        sleep(ms(49)).await;
    }
    sleep(secs(1)).await;
    assert_eq!(
        (timed(&cache, &origin, SLOW).await, origin.calls.count()),
        (Some((2, false, ms(0))), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn hard_expiry_holds_while_a_refresh_hangs() {
    let cache = builder().stale_while_revalidate(secs(5)).build().unwrap();
    let origin = expired(&cache).await;
    get(&cache, &origin, Job::HANG).await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(timed(&cache, &origin, Job::OK).await, Some((3, false, secs(5))));
    assert_eq!(origin.calls.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn refreshes_are_bounded_in_number_and_pace_and_end_with_the_cache() {
    let (cache, origin) = (
        builder().stale_while_revalidate(secs(600)).max_refreshes(3).build().unwrap(),
        Origin::new(),
    );
    spawn_all((0..10).map(|key| get(&cache, &origin, Job::OK.key(key)))).await;
    sleep(secs(10)).await;
    for _ in 0..500 {
        get(&cache, &origin, Job::FAIL).await.unwrap();
        sleep(ms(10)).await;
    }
    // At 0, 1, 2 and 4 s: the pause is at least a second, and doubles from half of that.
    assert_eq!(origin.calls.count(), 10 + 4);
    sleep(secs(4)).await;

    spawn_all((0..10).map(|key| get(&cache, &origin, Job::HANG.key(key)))).await;
    settle().await;
    assert_eq!(origin.calls.in_flight(), 3);
    drop(cache);
    settle().await;
    assert_eq!(origin.calls.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_in_use_is_refreshed_ahead_of_expiry_and_an_idle_one_is_not() {
    let (cache, origin) = (builder().refresh_ahead(0.8).build().unwrap(), Origin::new());
    spawn_all([0, 1].map(|key| get(&cache, &origin, Job::OK.key(key)))).await;
    for _ in 0..100 {
        sleep(ms(500)).await;
        assert!(matches!(timed(&cache, &origin, SLOW).await, Some((_, false, Duration::ZERO))));
    }
    assert_eq!((origin.calls.count(), cache.peek(1)), (2 + 5, None));
}

#[tokio::test(start_paused = true)]
async fn while_the_origin_is_down_every_known_key_is_answered_until_its_window_ends() {
    let (cache, origin) = (builder().stale_if_error(secs(60)).build().unwrap(), Origin::new());
    spawn_all((0..100).map(|key| get(&cache, &origin, Job::OK.key(key)))).await;
    sleep(secs(68)).await;
    let ask_all = || {
        spawn_all(
            (0..1000).map(|index| get(&cache, &origin, Job::FAIL.key(index % 100).after(secs(1)))),
        )
    };

    assert!(ask_all().await.into_iter().all(|reply| reply.unwrap().is_stale()));
    assert_eq!((origin.calls.count(), cache.stats().stale), (200, 1000));
    sleep(secs(1)).await;
    assert!(ask_all().await.iter().all(Result::is_err));
}

#[tokio::test(start_paused = true)]
async fn stale_answers_for_a_timeout_an_open_circuit_overload_and_a_rate_limit_and_is_marked() {
    let cache = builder().stale_if_error(secs(60)).build().unwrap();
    expired(&cache).await;
    let layer = cache.by_key(|_: &Rejection| 0).mark_stale(|reply| reply.key = 99);
    let service = layer.layer(service_fn(async |why: Rejection| Err::<Reply, _>(why)));
    let retry_after = secs(1);
    for why in [
        Rejection::TimedOut,
        Rejection::CircuitOpen { retry_after },
        Rejection::Overloaded,
        Rejection::RateLimited { retry_after },
    ] {
        assert_eq!(call(&service, why).await, Ok(Reply { key: 99, call: 1 }));
        sleep(secs(1)).await;
    }
    assert_eq!(call(&service, Rejection::Denied).await, Err(Rejection::Denied));
}

#[tokio::test(start_paused = true)]
async fn while_stale_answers_the_reloads_pause_for_longer_each_time_and_only_one_caller_waits() {
    let cache = builder().stale_if_error(secs(600)).build().unwrap();
    let origin = expired(&cache).await;
    for _ in 0..160 {
        assert!(get(&cache, &origin, Job::FAIL).await.unwrap().is_stale());
        sleep(ms(100)).await;
    }
    let pauses =
        origin.calls.starts()[1..].windows(2).map(|two| two[1] - two[0]).collect::<Vec<_>>();
    assert_eq!(pauses, [500, 1000, 2000, 4000, 4000, 4000].map(ms));

    sleep(secs(4)).await;
    let probe = tokio::spawn(get(&cache, &origin, Job::OK.after(secs(1))));
    settle().await;
    assert_eq!(timed(&cache, &origin, Job::OK).await, Some((1, true, Duration::ZERO)));
    assert!(!probe.await.unwrap().unwrap().is_stale());
}

#[tokio::test(start_paused = true)]
async fn a_load_outlives_callers_that_leave_or_run_out_of_time_but_only_for_so_long() {
    let (cache, origin) = (builder().build().unwrap(), Origin::new());
    let slow = Job::OK.after(ms(1500));
    tokio::time::timeout(secs(1), get(&cache, &origin, slow)).await.unwrap_err();
    assert_eq!(timed(&cache, &origin, slow).await, Some((1, false, ms(500))));

    let timeout = Timeout::after(secs(1)).build().unwrap();
    let client = Timeout::builder().build().unwrap().layer(origin.clone());
    let handler = timeout.layer(service_fn(async |job: Job| {
        let client = client.clone();
        let found = cache.get_or_load(job.key, move || client.oneshot(job)).await;
        found.map_err(seawall::Error::into_boxed)
    }));
    assert_eq!(rejection(&call(&handler, slow.key(1)).await), Some(Rejection::TimedOut));
    assert_eq!(call(&handler, slow.key(1)).await.unwrap().call, 2);

    tokio::time::timeout(secs(1), get(&cache, &origin, Job::HANG.key(2))).await.unwrap_err();
    sleep(secs(29)).await;
    assert_eq!(origin.calls.in_flight(), 1);
    sleep(ms(1001)).await;
    assert_eq!((origin.calls.in_flight(), cache.stats().loading), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn once_three_callers_have_given_up_on_a_reload_the_rest_get_stale_until_one_is_answered() {
    let cache = builder().stale_if_error(secs(600)).build().unwrap();
    let (origin, slow) = (expired(&cache).await, Job::OK.after(ms(1500)));
    let impatient =
        async |millis| tokio::time::timeout(ms(millis), get(&cache, &origin, slow)).await.is_err();
    let results =
        tokio::join!(impatient(100), impatient(200), impatient(300), timed(&cache, &origin, slow));
    assert_eq!(results, (true, true, true, Some((1, true, ms(300)))));
    assert_eq!(timed(&cache, &origin, slow).await, Some((1, true, ms(0))));

    sleep(secs(20)).await;
    let results = tokio::join!(impatient(100), impatient(200), timed(&cache, &origin, slow));
    assert_eq!(results, (true, true, Some((3, false, ms(1500)))));
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_never_served_stale() {
    let cache = builder().stale_if_error(secs(60)).build().unwrap();
    let origin = expired(&cache).await;
    let loading = tokio::spawn(get(&cache, &origin, Job::FAIL.after(secs(1))));
    settle().await;
    cache.invalidate(0).await.unwrap();
    loading.await.unwrap().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_serves_stale_while_the_load_finishes_behind_it() {
    let cache = builder().stale_if_error(secs(60)).soft_timeout(ms(100)).build().unwrap();
    let origin = expired(&cache).await;
    let both = tokio::join!(timed(&cache, &origin, SLOW), timed(&cache, &origin, SLOW));
    assert_eq!(both, (Some((1, true, ms(100))), Some((1, true, ms(100)))));
    sleep(secs(1)).await;
    assert_eq!(timed(&cache, &origin, SLOW).await, Some((2, false, ms(0))));
    assert_eq!(timed(&cache, &origin, SLOW.key(1)).await, Some((3, false, secs(1))));
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_loaded_on_schedule_and_keeps_its_last_value_through_failure_and_eviction() {
    let (cache, origin) = (builder().max_size(10_000).build().unwrap(), Origin::new());
    let job = Arc::new(Mutex::new(SLOW));
    let (source, script) = (origin.clone(), job.clone());
    let hot = cache.keep_warm(0, secs(4), move || source.clone().oneshot(*script.lock())).unwrap();
    hot.loaded().await;
    sleep(ms(20_500)).await;
    assert_eq!(cache.peek(0).unwrap().call, 5);

    *job.lock() = Job::FAIL;
    for key in (1..500).chain(1..500) {
        cache.set(key, Reply::default()).await.unwrap();
    }
    sleep(secs(3600)).await;
    assert_eq!(timed(&cache, &Origin::new(), Job::HANG).await, Some((5, true, ms(0))));
    assert!((900..920).contains(&origin.calls.count()), "{} calls", origin.calls.count());

    hot.stop();
    settle().await;
    assert_eq!(timed(&cache, &Origin::new(), Job::FAIL).await, None);
}

#[tokio::test(start_paused = true)]
async fn not_found_has_its_own_short_ttl_and_cannot_evict_real_entries() {
    let cache = Cache::builder()
        .max_size(1 << 20)
        .ttl_by(|_, _| Some(secs(600)))
        .jitter(0.0)
        .build()
        .unwrap();
    let get = |key: u32| {
        cache.get_or_load(key, async move || Ok::<_, Rejection>((key < 1000).then_some(key)))
    };
    for key in 0..100_000 {
        get(key).await.unwrap();
    }
    assert!((0..1000).all(|key| cache.peek(key) == Some(Some(key))));
    assert!(cache.stats().size <= 1 << 20);

    sleep(ms(4_999)).await;
    assert_eq!(cache.peek(99_999), Some(None));
    sleep(ms(1)).await;
    assert_eq!((cache.peek(99_999), cache.peek(1)), (None, Some(Some(1))));
}

#[tokio::test(start_paused = true)]
async fn keys_stored_together_expire_evenly_over_the_last_tenth_of_their_ttl() {
    let cache = Cache::builder().default_ttl(secs(100)).build().unwrap();
    for key in 0..10_000u32 {
        cache.set(key, key).await.unwrap();
    }
    let fresh = || (0..10_000).filter(|key| cache.peek(*key).is_some()).count();
    sleep(ms(89_999)).await;
    let mut left = fresh();
    assert_eq!(left, 10_000);
    sleep(ms(1)).await;
    for _ in 0..10 {
        sleep(secs(1)).await;
        // 1,000 are expected, with a standard deviation of 30.
        let expired = std::mem::replace(&mut left, fresh()) - left;
        assert!((800..1200).contains(&expired), "{expired} expired in one second");
    }
    assert_eq!(left, 0);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_outlives_a_panic_but_not_the_thing_itself() {
    let (cache, calls) = (
        Cache::builder().negative_ttl(Duration::ZERO).build().unwrap(),
        seawall_testkit::Calls::default(),
    );
    let load = move || {
        let call = calls.enter().number;
        async move {
            if call == 2 {
                std::panic::resume_unwind(Box::new("scripted panic"));
            }
            Ok::<_, Rejection>((call < 4).then_some(call))
        }
    };
    cache.keep_warm(0u8, secs(10), load).unwrap();
    sleep(secs(15)).await;
    assert_eq!(cache.peek(0), Some(Some(3)));
    sleep(secs(10)).await;
    assert_eq!(cache.peek(0), None);
}
