use std::time::Duration;

use seawall::{Rejection, prelude::*};
use seawall_testkit::{Job, Origin, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{Instant, sleep, timeout};

fn limited(retry_after: Duration) -> Option<Rejection> {
    Some(Rejection::RateLimited { retry_after })
}

fn offsets(origin: &Origin, start: Instant) -> Vec<u128> {
    origin.calls.starts().iter().map(|at| (*at - start).as_millis()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_burst_passes_and_the_rest_are_told_when_to_come_back() {
    let limit = RateLimit::per_second(5).burst(2).build().unwrap();
    let service = limit.layer(Origin::new());
    for expected in [None, None, limited(ms(200))] {
        assert_eq!(rejection(&call(&service, Job::OK).await), expected);
    }
    sleep(ms(199)).await;
    assert_eq!(rejection(&call(&service, Job::OK).await), limited(ms(1)));
    sleep(ms(1)).await;
    call(&service, Job::OK).await.unwrap();
    assert_eq!((limit.handle().remaining(), limit.handle().refused()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_request_takes_its_cost_and_a_refused_one_takes_nothing() {
    let limit = RateLimit::per_second(10).cost_by(|job: &Job| job.key).build().unwrap();
    let service = limit.layer(Origin::new());
    for (cost, expected) in
        [(11, limited(secs(1))), (7, None), (4, limited(ms(100))), (3, None), (0, None)]
    {
        assert_eq!(rejection(&call(&service, Job::OK.key(cost)).await), expected, "cost {cost}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_go_in_order_and_a_cheap_call_cannot_overtake_a_dear_one() {
    let limit = RateLimit::per_second(10)
        .burst(5)
        .cost_by(|job: &Job| job.key)
        .max_wait(secs(1))
        .build()
        .unwrap();
    let (origin, start) = (Origin::new(), Instant::now());
    let service = limit.layer(origin.clone());
    let first = spawn_all([5, 5].map(|cost| call(&service, Job::OK.key(cost))));
    sleep(ms(300)).await;
    let cheap = call(&service, Job::OK.key(1)).await.unwrap();
    first.await;
    assert_eq!((cheap.call, offsets(&origin, start)), (3, vec![0, 500, 600]));
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_turn_would_come_too_late_is_refused_at_once() {
    let limit = RateLimit::per_second(10).burst(1).max_wait(ms(250)).build().unwrap();
    let (service, start) = (limit.layer(Origin::new()), Instant::now());
    let waiting = spawn_all((0..3).map(|_| call(&service, Job::OK)));
    settle().await;
    assert_eq!(rejection(&call(&service, Job::OK).await), limited(ms(300)));
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert!(waiting.await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_lets_calls_out_evenly_and_refuses_the_overflow() {
    let (origin, start) = (Origin::new(), Instant::now());
    let service = RateLimit::per_second(1).leaky_bucket(3).build().unwrap().layer(origin.clone());
    let results = spawn_all((0..6).map(|_| call(&service, Job::OK))).await;
    assert_eq!(
        results.iter().map(rejection).collect::<Vec<_>>()[3..],
        [None, limited(secs(4)), limited(secs(4))]
    );
    assert_eq!(offsets(&origin, start), [0, 1000, 2000, 3000]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_leaves_makes_room_and_the_outflow_keeps_to_the_rate() {
    let (limit, origin) =
        (RateLimit::per_second(10).leaky_bucket(2).build().unwrap(), Origin::new());
    let (service, start) = (limit.layer(origin.clone()), Instant::now());
    call(&service, Job::OK).await.unwrap();
    let leaver = tokio::spawn(timeout(ms(50), call(&service, Job::OK)));
    let stayer = tokio::spawn(call(&service, Job::OK));
    settle().await;
    call(&service, Job::OK).await.unwrap_err();

    leaver.await.unwrap().unwrap_err();
    assert_eq!(limit.handle().queued(), 1);
    call(&service, Job::OK).await.unwrap();
    stayer.await.unwrap().unwrap();
    assert_eq!(offsets(&origin, start), [0, 100, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_reaches_a_rate_finer_than_the_timer() {
    let service =
        RateLimit::per_second(5000).leaky_bucket(1000).build().unwrap().layer(Origin::new());
    let start = Instant::now();
    assert!(spawn_all((0..1001).map(|_| call(&service, Job::OK))).await.iter().all(Result::is_ok));
    assert_eq!(start.elapsed(), ms(200));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_key_stays_throttled_through_ten_million_others() {
    let limit = RateLimit::per_hour(2).by_key(|job: &Job| job.key).build().unwrap();
    let (handle, throttled) = (limit.handle(), limit.handle().key(u32::MAX));
    throttled.try_acquire(2).unwrap();
    for key in 0..10_000_000u32 {
        handle.key(key).try_acquire(1).expect("a newcomer was refused");
    }
    assert!(handle.keys() <= 100_000, "{} keys", handle.keys());
    call(&limit.layer(Origin::new()), Job::OK.key(u32::MAX)).await.unwrap_err();

    sleep(secs(3600)).await;
    assert_eq!(handle.keys(), 0);
}

#[tokio::test(start_paused = true)]
async fn when_every_key_is_throttled_new_keys_share_a_bucket() {
    let limit = RateLimit::per_hour(1).by_key(|job: &Job| job.key).max_keys(100).build().unwrap();
    let admitted = |keys: std::ops::Range<u32>| {
        keys.filter(|key| limit.handle().key(key).try_acquire(1).is_ok()).count()
    };
    assert_eq!(admitted(0..1000), 100 + 1);
    assert_eq!(admitted(0..1000), 0);
    sleep(secs(3600)).await;
    assert_eq!(admitted(1000..1100), 100);
}
