use futures_util::future::join_all;
use seawall::{Rejection, bulkhead::Priority, prelude::*};
use seawall_testkit::{Job, Origin, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{Instant, sleep, timeout};

#[tokio::test(start_paused = true)]
async fn without_a_queue_it_refuses_at_once() {
    let (bulkhead, origin) = (Bulkhead::max_concurrent(3).build().unwrap(), Origin::new());
    let service = bulkhead.layer(origin.clone());
    let results = spawn_all((0..10).map(|_| call(&service, Job::OK.after(secs(1))))).await;
    let refused = results.iter().filter(|result| rejection(result) == Some(Rejection::Overloaded));
    assert_eq!((refused.count(), origin.calls.count(), bulkhead.handle().refused()), (7, 3, 7));
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_fair_and_bounded_in_length_and_wait() {
    let bulkhead = Bulkhead::max_concurrent(1).queue(4).max_wait(ms(350)).build().unwrap();
    let (service, start) = (bulkhead.layer(Origin::new()), Instant::now());
    let timed = (0..6).map(|_| {
        let call = call(&service, Job::OK.after(ms(100)));
        async move { (call.await.ok().map(|reply| reply.call), start.elapsed().as_millis()) }
    });
    let expected =
        [(Some(1), 100), (Some(2), 200), (Some(3), 300), (Some(4), 400), (None, 350), (None, 0)];
    assert_eq!(spawn_all(timed).await, expected);
}

#[tokio::test(start_paused = true)]
async fn all_capacity_returns_when_waiters_time_out_just_as_permits_free() {
    let bulkhead = Bulkhead::max_concurrent(4).queue(8).max_wait(ms(100)).build().unwrap();
    let service = bulkhead.layer(Origin::new());
    for takes in [99, 100, 101] {
        spawn_all((0..12).map(|_| call(&service, Job::OK.after(ms(takes))))).await;
        let permits: Vec<_> = (0..5).filter_map(|_| bulkhead.handle().try_acquire().ok()).collect();
        assert_eq!((permits.len(), bulkhead.handle().queued()), (4, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_key_cannot_take_all_the_capacity_and_all_keys_keep_within_the_total() {
    let bulkhead =
        Bulkhead::max_concurrent(2).by_key(|job: &Job| job.key).max_total(3).build().unwrap();
    let (origin, handle) = (Origin::new(), bulkhead.handle());
    let service = bulkhead.layer(origin.clone());
    let calls =
        spawn_all([1, 1, 1, 1, 2, 2, 3].map(|key| call(&service, Job::OK.key(key).after(secs(1)))));
    settle().await;
    assert_eq!([1u32, 2, 3].map(|key| handle.key(key).in_flight()), [2, 1, 0]);
    calls.await;
    assert_eq!((origin.calls.peak(), handle.in_flight()), (3, 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_limit_holds_and_no_waiter_is_forgotten_across_threads() {
    let bulkhead = Bulkhead::max_concurrent(2).queue(16).max_wait(secs(60)).build().unwrap();
    let calls = seawall_testkit::Calls::default();
    let counted = calls.clone();
    let service = bulkhead.layer(tower::service_fn(move |()| {
        let in_flight = counted.enter();
        async move {
            tokio::task::yield_now().await;
            drop(in_flight);
            Ok::<_, Rejection>(())
        }
    }));
    let caller = |_| {
        let service = service.clone();
        async move {
            for _ in 0..1000 {
                call(&service, ()).await.unwrap();
            }
        }
    };
    spawn_all((0..16).map(caller)).await;
    assert_eq!((calls.count(), calls.peak(), bulkhead.handle().in_flight()), (16_000, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_queued_high_priority_call_does_not_wait_behind_normal_ones() {
    let priority = |job: &Job| if job.key == 1 { Priority::High } else { Priority::Normal };
    let bulkhead = Bulkhead::max_concurrent(20).queue(10).priority_by(priority).build().unwrap();
    let service = bulkhead.layer(Origin::new());
    for job in [&[Job::HANG; 18][..], &[Job::OK.key(1).after(ms(10)); 3]].concat() {
        tokio::spawn(call(&service, job));
        settle().await;
    }
    assert_eq!((bulkhead.handle().in_flight(), bulkhead.handle().queued()), (20, 1));
    let start = Instant::now();
    call(&service, Job::OK.key(1)).await.unwrap();
    assert!(start.elapsed() <= ms(10), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_burst_waits_whole_while_the_queue_moves_and_gives_up_if_it_stands_still() {
    let service = Bulkhead::max_concurrent(8).queue(1000).build().unwrap().layer(Origin::new());
    let results = spawn_all((0..1000).map(|_| call(&service, Job::OK.after(ms(40))))).await;
    assert!(results.iter().all(Result::is_ok));

    let _hung = spawn_all((0..8).map(|_| call(&service, Job::HANG)));
    settle().await;
    let start = Instant::now();
    assert_eq!(rejection(&call(&service, Job::OK).await), Some(Rejection::Overloaded));
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_call_with_too_little_of_its_deadline_left_is_not_started() {
    let (bulkhead, origin) =
        (Bulkhead::max_concurrent(1).queue(99).build().unwrap(), Origin::new());
    let service = bulkhead.layer(origin.clone());
    let within = |time| Timeout::after(time).build().unwrap().layer(service.clone());
    let job = Job::OK.after(ms(100));
    let calls =
        (0..40).map(|number| call(&within(ms(if number == 20 { 2050 } else { 60_000 })), job));
    let results = spawn_all(calls).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), origin.calls.count());
}

#[tokio::test(start_paused = true)]
async fn with_no_numbers_it_has_a_limit_only_during_an_overload() {
    let bulkhead = Bulkhead::builder().build().unwrap();
    let service = bulkhead.layer(tower::limit::ConcurrencyLimit::new(Origin::new(), 4));
    for (gap, calls, limits) in
        [(20, 500, usize::MAX..=usize::MAX), (3, 3000, 3..=8), (20, 2000, usize::MAX..=usize::MAX)]
    {
        for _ in 0..calls {
            tokio::spawn(call(&service, Job::OK.after(ms(40))));
            sleep(ms(gap)).await;
        }
        assert!(
            limits.contains(&bulkhead.handle().limit()),
            "{} at a gap of {gap}",
            bulkhead.handle().limit()
        );
    }
    sleep(secs(1)).await;
    assert_eq!((bulkhead.handle().in_flight(), bulkhead.handle().queued()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn at_twice_its_capacity_a_long_queue_keeps_the_capacity_and_a_short_wait() {
    let service = Bulkhead::max_concurrent(10).queue(128).build().unwrap().layer(Origin::new());
    let mut calls = Vec::new();
    for number in 0..4000 {
        let (start, call) =
            (Instant::now(), timeout(ms(500), call(&service, Job::OK.after(ms(50)))));
        calls.push(tokio::spawn(async move { call.await.ok()?.ok().map(|_| start.elapsed()) }));
        sleep(ms(2 + number % 2)).await;
    }
    let mut times: Vec<_> = join_all(calls).await.into_iter().flatten().flatten().collect();
    times.sort();
    assert!(times.len() >= 1900, "{} in 10 s", times.len());
    assert!(times[times.len() / 2] < ms(100), "{:?}", times[times.len() / 2]);
}

#[tokio::test(start_paused = true)]
async fn one_tenants_flood_leaves_the_others_their_share() {
    let bulkhead = Bulkhead::builder().fair_share_by(|job: &Job| job.key).build().unwrap();
    let service = bulkhead.layer(tower::limit::ConcurrencyLimit::new(Origin::new(), 4));
    let mut others = Vec::new();
    for number in 0..10_000 {
        let tenant = if number % 25 == 0 { 1 + number / 25 % 4 } else { 0 };
        let job = Job::OK.after(ms(40)).key(tenant);
        let call = tokio::spawn(timeout(secs(1), call(&service, job)));
        others.extend((tenant > 0 && number >= 2500).then_some(call));
        sleep(ms(2)).await;
    }
    let results = join_all(others).await;
    assert!(results.iter().all(|result| matches!(result, Ok(Ok(Ok(_))))));
}
