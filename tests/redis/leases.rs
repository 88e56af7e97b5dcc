use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use seawall::{limit::RateLimitBuilder, prelude::*};
use seawall_testkit::{Job, Origin, call, eventually, ms, redis::RedisServer, secs};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::{limit::shared, quotas::trips};

async fn fleet(server: &RedisServer, limit: RateLimitBuilder) -> Vec<RateLimit> {
    join_all((0..4).map(|_| shared(server, limit.clone()))).await
}

/// Has each instance offered 2,000 calls a second, and gives how many were made.
async fn offer(fleet: &[RateLimit], origin: &Origin, time: Duration) -> usize {
    let (end, mut ticks, mut calls) = (Instant::now() + time, interval(ms(2)), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while ticks.tick().await < end {
        let services =
            fleet.iter().cycle().take(4 * fleet.len()).map(|it| it.layer(origin.clone()));
        calls += join_all(services.map(|service| call(&service, Job::OK))).await.len();
    }
    calls
}

#[tokio::test]
async fn a_busy_bucket_is_never_exceeded_and_nearly_reached_on_few_trips() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet = fleet(&server, RateLimit::per_second(1000).burst(400)).await;
    offer(&fleet, &origin, ms(500)).await;
    let (before, admitted_before, start) =
        (trips(&server).await, origin.calls.count(), Instant::now());
    let calls = offer(&fleet, &origin, secs(3)).await;
    let (seconds, admitted) =
        (start.elapsed().as_secs_f64(), origin.calls.count() - admitted_before);
    let trips = trips(&server).await - before;
    assert!(
        admitted as f64 >= 0.95 * (1000.0 * seconds).min(calls as f64),
        "{admitted} in {seconds} s"
    );
    assert!(trips * 10 <= calls, "{trips} trips for {calls} calls");
    let first = origin.calls.starts()[0];
    assert!(
        origin.calls.count() as f64 <= 400.0 + 1000.0 * (first.elapsed() + ms(50)).as_secs_f64()
    );
}

#[tokio::test]
async fn a_busy_limit_that_is_far_from_spent_refuses_nothing_on_few_trips() {
    for limit in [RateLimit::per_second(1_000_000), RateLimit::per_day(1_000_000)] {
        let (server, origin) = (RedisServer::start().await, Origin::new());
        let fleet = fleet(&server, limit).await;
        let warming = offer(&fleet, &origin, ms(300)).await;
        let before = trips(&server).await;
        let calls = offer(&fleet, &origin, secs(1)).await;
        let trips = trips(&server).await - before;
        assert_eq!(origin.calls.count(), warming + calls);
        assert!(trips * 10 <= calls, "{trips} trips for {calls} calls");
    }
}

#[tokio::test]
async fn a_window_gets_back_what_was_leased_and_not_used_and_ends_exactly() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet = fleet(&server, RateLimit::per_day(6000)).await;
    offer(&fleet, &origin, ms(300)).await;
    let (onlooker, left) = (
        shared(&server, RateLimit::per_day(6000)).await.handle(),
        6000 - origin.calls.count() as u32,
    );
    eventually("the leases are returned", async || onlooker.available().await == Ok(left)).await;
    while offer(&fleet, &origin, ms(100)).await > 0
        && fleet.iter().any(|it| it.handle().refused() == 0)
    {}
    assert_eq!(origin.calls.count(), 6000);
}

#[tokio::test]
async fn leased_tokens_lapse_before_they_could_add_to_a_full_bucket() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let fleet = fleet(&server, RateLimit::per_second(20_000).burst(4000)).await;
    offer(&fleet, &origin, ms(300)).await;
    tokio::time::sleep(ms(300)).await;
    for instance in &fleet {
        assert_eq!(instance.handle().available().await, Ok(4000));
    }
}

#[tokio::test]
async fn a_small_limit_is_never_leased() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let (busy, mut ticks) = (shared(&server, RateLimit::per_day(100)).await, interval(ms(1)));
    for _ in 0..90 {
        ticks.tick().await;
        call(&busy.layer(origin.clone()), Job::OK).await.unwrap();
    }
    assert_eq!(shared(&server, RateLimit::per_day(100)).await.handle().available().await, Ok(10));
}

#[tokio::test]
async fn a_lease_arrives_even_if_the_call_that_asked_for_it_has_left() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let limit = shared(&server, RateLimit::per_day(1_000_000)).await;
    let (mut ticks, mut left) = (interval(ms(1)), 0);
    for _ in 0..400 {
        ticks.tick().await;
        left += u32::from(call(&limit.layer(origin.clone()), Job::OK).now_or_never().is_none());
    }
    let onlooker = shared(&server, RateLimit::per_day(1_000_000)).await.handle();
    // A call that left may have been charged its own token, and no more.
    let most = origin.calls.count() as u32 + left;
    eventually("the rest is returned", async || {
        1_000_000 - onlooker.available().await.unwrap() <= most
    })
    .await;
}
