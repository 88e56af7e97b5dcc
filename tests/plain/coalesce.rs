use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use seawall::{
    Rejection,
    breaker::State,
    coalesce::{ByKey, CoalesceBuilder},
    prelude::*,
};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{sleep, timeout};

const SLOW: Job = Job::OK.after(secs(2));

fn by_key() -> CoalesceBuilder<ByKey<Job, u32, Reply>> {
    Coalesce::by_key(|job: &Job| job.key)
}

#[tokio::test(start_paused = true)]
async fn overlapping_calls_share_one_call_for_each_key_and_nothing_is_kept() {
    let origin = Origin::new();
    let service = by_key().build().unwrap().layer(origin.clone());
    let replies = spawn_all((0..1000).map(|index| call(&service, SLOW.key(index % 2)))).await;
    for (index, reply) in (0..).zip(replies) {
        assert_eq!(reply.unwrap(), Reply { key: index % 2, call: index as usize % 2 + 1 });
    }
    assert_eq!(call(&service, SLOW).await.unwrap().call, 3);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_not_woken_until_the_call_ends() {
    let (service, polls) =
        (by_key().build().unwrap().layer(Origin::new()), Arc::new(AtomicUsize::new(0)));
    let counted = (0..1001).map(|_| {
        let (mut call, polls) = (Box::pin(call(&service, SLOW)), polls.clone());
        poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            call.as_mut().poll(cx)
        })
    });
    spawn_all(counted).await;
    assert_eq!(polls.load(Relaxed), 1001 * 2);
}

#[tokio::test(start_paused = true)]
async fn exactly_one_waiter_takes_over_from_a_leader_that_is_cancelled_or_panics() {
    for doomed in [Job::HANG, Job::PANIC.after(ms(500))] {
        let origin = Origin::new();
        let service = by_key().build().unwrap().layer(origin.clone());
        tokio::spawn(timeout(secs(1), call(&service, doomed)));
        let replies = spawn_all((0..1000).map(|_| call(&service, SLOW))).await;
        assert!(replies.into_iter().all(|reply| reply.unwrap().call == 2));
        assert_eq!(origin.calls.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_share_a_failure_with_its_cause_and_a_breaker_counts_it_once() {
    let (origin, breaker) =
        (Origin::new(), Breaker::builder().consecutive_failures(2).build().unwrap());
    let service = breaker.layer(by_key().build().unwrap().layer(origin.clone()));
    let results = spawn_all((0..1000).map(|_| call(&service, Job::FAIL.after(secs(1))))).await;

    assert_eq!(results[0].as_ref().unwrap_err().to_string(), "origin failed");
    for result in &results[1..] {
        assert!(matches!(rejection(result), Some(Rejection::SharedCallFailed(_))));
        assert_eq!(result.as_ref().unwrap_err().source().unwrap().to_string(), "origin failed");
    }
    assert_eq!((origin.calls.count(), breaker.handle().state()), (1, State::Closed));
}

#[tokio::test(start_paused = true)]
async fn an_old_flight_that_ends_late_leaves_the_new_one_alone() {
    for old_job in [SLOW, Job::PANIC.after(secs(2))] {
        let (coalesce, origin) = (by_key().build().unwrap(), Origin::new());
        let service = coalesce.layer(origin.clone());
        let old = tokio::spawn(call(&service, old_job));
        sleep(secs(1)).await;
        coalesce.handle().forget(&0);
        tokio::spawn(call(&service, SLOW));
        let _ = old.await;
        assert_eq!((call(&service, SLOW).await.unwrap().call, origin.calls.count()), (2, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_and_their_wait_are_bounded() {
    let coalesce = by_key().max_waiters(2).max_wait(secs(1)).build().unwrap();
    let service = coalesce.layer(Origin::new());
    let calls = spawn_all((0..4).map(|_| call(&service, SLOW)));
    settle().await;
    assert_eq!(coalesce.handle().stats().queued, 2);
    let expected =
        [None, Some(Rejection::TimedOut), Some(Rejection::TimedOut), Some(Rejection::Overloaded)];
    assert_eq!(calls.await.iter().map(rejection).collect::<Vec<_>>(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_leaders_own_refusal_is_not_shared() {
    let limit = RateLimit::per_hour(1)
        .cost_by(|job: &Job| if *job == Job::OK { 2 } else { 1 })
        .build()
        .unwrap();
    let slow_to_refuse = tower::service_fn(move |job: Job| {
        let limited = limit.layer(Origin::new());
        async move {
            sleep(ms(10)).await;
            call(&limited, job).await
        }
    });
    let service = by_key().build().unwrap().layer(slow_to_refuse);
    let results = spawn_all([Job::OK, SLOW, SLOW].map(|job| call(&service, job))).await;
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn requests_without_a_key_pass_through() {
    let origin = Origin::new();
    let service =
        Coalesce::by_optional_key(|_: &Job| None::<u32>).build().unwrap().layer(origin.clone());
    spawn_all((0..3).map(|_| call(&service, SLOW))).await;
    assert_eq!(origin.calls.peak(), 3);
}
