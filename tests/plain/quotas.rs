use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use seawall::{
    Error, Rejection,
    key::PerRequest,
    limit::{Cost, Ending, Plan, PlanLookup, RateLimitBuilder},
    prelude::*,
};
use seawall_testkit::{Calls, Job, Origin, call, ms, rejection, secs, spawn_all};
use tokio::time::{Instant, sleep, timeout};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

type JobLimit = RateLimit<PerRequest<Job>>;

fn by_key(limit: RateLimitBuilder) -> RateLimitBuilder<PerRequest<Job>> {
    limit.by_key(|job: &Job| job.key)
}

async fn admitted(limit: &JobLimit, job: Job, calls: usize) -> usize {
    let origin = Origin::new();
    spawn_all((0..calls).map(|_| call(&limit.layer(origin.clone()), job))).await;
    origin.calls.count()
}

async fn retry_after(limit: &JobLimit, job: Job) -> Option<Duration> {
    rejection(&call(&limit.layer(Origin::new()), job).await)?.retry_after()
}

#[tokio::test(start_paused = true)]
async fn refused_calls_spend_nothing_and_are_told_the_longest_wait() {
    let limit = by_key(RateLimit::per_second(10).and(RateLimit::per_day(20))).build().unwrap();
    assert_eq!(admitted(&limit, Job::OK, 100).await, 10);
    assert_eq!(retry_after(&limit, Job::OK).await, Some(ms(100)));
    sleep(secs(1)).await;
    assert_eq!(admitted(&limit, Job::OK, 100).await, 10);
    assert_eq!(retry_after(&limit, Job::OK).await, Some(DAY - secs(1)));
    assert_eq!(admitted(&limit, Job::OK.key(1), 100).await, 10, "the key is for both limits");
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_with_different_keys_are_exact_on_many_threads() {
    let each = || by_key(RateLimit::per_hour(5));
    for limit in [each().and(RateLimit::per_hour(12)), RateLimit::per_hour(12).and(each())] {
        let (limit, origin) = (limit.build().unwrap(), Origin::new());
        let calls =
            (0..3000).map(|index| call(&limit.layer(origin.clone()), Job::OK.key(index / 1000)));
        let replies: Vec<_> = spawn_all(calls).await.into_iter().flatten().collect();
        assert_eq!(replies.len(), 12);
        assert!((0..3).all(|key| replies.iter().filter(|reply| reply.key == key).count() <= 5));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_several_limits_keep_to_them_all() {
    let limit = RateLimit::per(1, ms(100)).and(RateLimit::per(3, secs(1)).fixed_window());
    let (limit, origin, start) =
        (limit.max_wait(secs(5)).build().unwrap(), Origin::new(), Instant::now());
    let results =
        spawn_all((0..7).map(|key| call(&limit.layer(origin.clone()), Job::OK.key(key)))).await;
    assert_eq!(results.iter().flatten().count(), 7);
    let starts: Vec<_> = origin.calls.starts().iter().map(|at| *at - start).collect();
    assert_eq!(starts, [0, 100, 200, 1000, 1100, 1200, 2000].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_limit_in_shadow_holds_back_neither_the_call_nor_the_other_limits() {
    let limit = by_key(RateLimit::per_hour(1).shadow().name("trial").and(RateLimit::per_hour(3)));
    let limit = limit.build().unwrap();
    assert_eq!(admitted(&limit, Job::OK, 3).await, 3);
    assert_eq!(limit.handle().limit("trial").unwrap().refused(), 2);
    assert_eq!(admitted(&limit, Job::OK, 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_rate_for_a_day_admits_its_count_and_no_more_unless_it_names_a_burst() {
    let on_plan = RateLimit::per_second(1).plan_by(|_: &Job| Some(Plan::per_day(48)));
    for (limit, expected) in [
        (by_key(RateLimit::per_day(48)), 48),
        (on_plan, 48),
        (by_key(RateLimit::per_day(48).burst(48)), 94),
    ] {
        let (limit, mut total) = (limit.build().unwrap(), 0);
        for _ in 0..24 {
            total += admitted(&limit, Job::OK, 50).await;
            sleep(HOUR).await;
        }
        assert_eq!(total, expected);
        assert!(admitted(&limit, Job::OK, 1).await > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_calendar_window_ends_at_midnight_or_on_monday_in_utc() {
    let (wall, start) = (SystemTime::UNIX_EPOCH.elapsed().unwrap(), Instant::now());
    // The epoch was on a Thursday.
    for (period, offset) in [(DAY, Duration::ZERO), (DAY * 7, DAY * 3)] {
        let limit = by_key(RateLimit::per(2, period).calendar_window()).build().unwrap();
        for _ in 0..2 {
            assert_eq!(admitted(&limit, Job::OK, 5).await, 2);
            let wait = retry_after(&limit, Job::OK).await.unwrap();
            let end = (wall + start.elapsed() + wait + offset + secs(5)).as_secs();
            assert!(
                end % period.as_secs() <= 10,
                "it ends {} s into a period",
                end % period.as_secs()
            );
            sleep(wait).await;
        }
    }
    let month = RateLimit::per(1, DAY * 30).calendar_window().build();
    assert_eq!(month.unwrap_err().setting(), "calendar_window");
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_what_it_has_spent_between_a_bucket_and_a_window() {
    let plan = |job: &Job| (job.key == 1).then_some(Plan::per_day(20));
    let limit = RateLimit::per_minute(10).plan_by(plan).build().unwrap();
    assert_eq!(admitted(&limit, Job::OK, 6).await, 6);
    assert_eq!(admitted(&limit, Job::OK.key(1), 2).await, 2);
    assert_eq!(admitted(&limit, Job::OK, 9).await, 2);
    assert_eq!(admitted(&limit, Job::OK.key(1), 20).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_smaller_plan_makes_no_debt_of_what_a_larger_one_allowed() {
    let plan = |job: &Job| (job.key == 1).then_some(Plan::per_day(100));
    let limit = RateLimit::per_day(2).plan_by(plan).build().unwrap();
    assert_eq!(
        [admitted(&limit, Job::OK.key(1), 90).await, admitted(&limit, Job::OK, 5).await],
        [90, 0]
    );
    assert_eq!(retry_after(&limit, Job::OK).await, Some(DAY));
    sleep(DAY).await;
    assert_eq!(admitted(&limit, Job::OK, 5).await, 2);
}

async fn spend(
    limit: &RateLimit<PerRequest<u32>>,
    estimate: u32,
    real: u32,
) -> Result<(), Error<io::Error>> {
    let work = async || {
        Cost::current().add(real);
        Ok(())
    };
    limit.run_with(estimate, work).await
}

#[tokio::test(start_paused = true)]
async fn the_real_cost_replaces_the_estimate_and_a_debt_is_carried() {
    for (limit, wait) in
        [(RateLimit::per_day(100), DAY * 2), (RateLimit::per_day(100).burst(100), DAY * 151 / 100)]
    {
        let tokens = limit.name("tokens").cost_by(|estimate: &u32| *estimate).metered();
        let limit = tokens.and(RateLimit::per_day(9).name("calls")).build().unwrap();
        let left = |name| limit.handle().limit(name).unwrap().remaining();
        spend(&limit, 50, 10).await.unwrap();
        assert_eq!([left("tokens"), left("calls")], [90, 8]);
        limit.run_with(5, async || io::Result::Ok(())).await.unwrap();
        assert_eq!(left("tokens"), 85, "the estimate stands");
        spend(&limit, 1, 235).await.unwrap();
        let Err(Error::Rejected(why)) = spend(&limit, 0, 0).await else {
            panic!("it was admitted")
        };
        assert_eq!(why.retry_after(), Some(wait));
        sleep(wait).await;
        spend(&limit, 1, 1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_is_settled_when_its_last_holder_lets_go_and_reaches_every_metered_layer() {
    let [outer, inner] = [(); 2].map(|()| RateLimit::per_day(100).metered().build().unwrap());
    let hand_out = async || inner.run(async || io::Result::Ok(Cost::current())).await;
    let cost = outer.run(hand_out).await.unwrap();
    cost.add(30);
    cost.add(12);
    assert_eq!(outer.handle().remaining(), 99);
    drop(cost);
    assert_eq!([&outer, &inner].map(|limit| limit.handle().remaining()), [58, 58]);
}

#[tokio::test(start_paused = true)]
async fn tokens_of_a_window_that_has_ended_are_not_refunded_to_the_next() {
    for limit in [RateLimit::per_hour(10), RateLimit::per_hour(10).sliding_window()] {
        let handle = limit.build().unwrap().handle();
        let early = handle.acquire(8).await.unwrap();
        sleep(HOUR).await;
        handle.acquire(6).await.unwrap();
        early.refund().await.unwrap();
        assert_eq!(handle.available().await, Ok(4));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_endings_that_are_named_are_refunded() {
    let limit = by_key(RateLimit::per_hour(10)).refund_if(Ending::Failed).build().unwrap();
    assert_eq!(admitted(&limit, Job::FAIL, 1).await, 1);
    assert_eq!(limit.handle().key(0).remaining(), 10);
    admitted(&limit, Job::OK, 1).await;
    timeout(secs(1), call(&limit.layer(Origin::new()), Job::HANG)).await.unwrap_err();
    assert_eq!(limit.handle().key(0).remaining(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_handle_waits_for_its_turn_and_holds_nothing_if_it_leaves() {
    let (handle, start) = (RateLimit::per(1, secs(1)).build().unwrap().handle(), Instant::now());
    handle.acquire(1).await.unwrap();
    let refused = handle.acquire_within(1, ms(900)).await.unwrap_err();
    assert_eq!(
        (refused, start.elapsed()),
        (Rejection::RateLimited { retry_after: secs(1) }, Duration::ZERO)
    );
    timeout(ms(500), handle.acquire_within(1, secs(9))).await.unwrap_err();
    for turn in 1..=3 {
        handle.acquire_within(1, Duration::MAX).await.unwrap();
        assert_eq!(start.elapsed(), secs(turn));
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_is_looked_up_once_and_a_failed_lookup_leaves_a_key_on_its_latest() {
    let (lookups, is_down) = (Calls::default(), Arc::new(AtomicBool::new(false)));
    let (counted, down) = (lookups.clone(), is_down.clone());
    let load = move |_tenant: u32| {
        let (_lookup, is_down) = (counted.enter(), down.load(Relaxed));
        async move {
            sleep(ms(50)).await;
            if is_down { Err(io::Error::other("down")) } else { Ok(30u32) }
        }
    };
    let lookup =
        PlanLookup::new(Cache::builder().build().unwrap(), |job: &Job| Some(job.key), load);
    let each_second =
        RateLimit::per_second(99).plan_from(&lookup, |count| Some(Plan::per_second(count * 9)));
    let daily = RateLimit::per_day(2).plan_from(&lookup, |count| Some(Plan::per_day(*count)));
    let limit = each_second.and(daily).by_key(|job: &Job| job.key).build().unwrap();
    assert_eq!(
        [admitted(&limit, Job::OK, 10).await, admitted(&limit, Job::OK, 10).await],
        [10, 10]
    );
    assert_eq!(lookups.count(), 1);
    assert_eq!(limit.handle_for(&Job::OK.key(5)).available().await, Ok(30));

    is_down.store(true, Relaxed);
    sleep(HOUR).await;
    assert_eq!(
        [admitted(&limit, Job::OK, 20).await, admitted(&limit, Job::OK.key(1), 20).await],
        [10, 2]
    );
    let before = lookups.count();
    admitted(&limit, Job::OK, 1).await;
    assert_eq!(lookups.count(), before, "a key that has just failed is left alone");
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_bucket_has_refilled_keeps_its_plan_while_lookups_fail() {
    let start = Instant::now();
    let load = move |_tenant: u32| async move {
        if start.elapsed() < secs(1) { Ok(50u32) } else { Err(io::Error::other("down")) }
    };
    let lookup =
        PlanLookup::new(Cache::builder().build().unwrap(), |job: &Job| Some(job.key), load);
    let limit = RateLimit::per_second(1).plan_from(&lookup, |count| Some(Plan::per_second(*count)));
    let limit = limit.by_key(|job: &Job| job.key).max_keys(4).build().unwrap();
    assert_eq!(admitted(&limit, Job::OK, 60).await, 50);

    // Other keys take the place of its bucket, which is full and so is forgotten.
    for key in 1..200 {
        sleep(secs(2)).await;
        assert_eq!(admitted(&limit, Job::OK.key(key), 5).await, 1);
    }
    sleep(secs(2)).await;
    assert_eq!(admitted(&limit, Job::OK, 60).await, 50);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_hangs_costs_a_call_one_second() {
    let (plans, start) = (Cache::<u32, Option<Plan>>::builder().build().unwrap(), Instant::now());
    let hang = |_: u32| std::future::pending::<io::Result<_>>();
    let limit = RateLimit::per_day(2)
        .plan_from(&PlanLookup::new(plans, |job: &Job| Some(job.key), hang), |plan| *plan);
    assert_eq!(
        (admitted(&limit.build().unwrap(), Job::OK, 5).await, start.elapsed()),
        (2, secs(1))
    );
}

#[test]
fn settings_that_cannot_hold_are_refused_by_name() {
    let (one, two) =
        (|| RateLimit::per_hour(1), || RateLimit::per_hour(1).and(RateLimit::per_day(1)));
    let faults = [
        by_key(one().name("a").and(one().name("a"))),
        two().plan_by(|_: &Job| None),
        by_key(one().sliding_window().metered()),
        by_key(one().fixed_window().burst(3)),
        by_key(one().fixed_window().leaky_bucket(3)),
    ];
    assert_eq!(
        faults.map(|limit| limit.build().unwrap_err().setting()),
        ["name", "plan_by", "metered", "burst", "fixed_window"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_daily_plan_is_a_window_even_where_the_limiters_own_rate_has_a_burst() {
    let limit = RateLimit::per_second(10).burst(20).plan_by(|_: &Job| Some(Plan::per_day(48)));
    let limit = limit.build().unwrap();
    assert_eq!(admitted(&limit, Job::OK, 50).await, 48);
    assert_eq!(retry_after(&limit, Job::OK).await, Some(DAY));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_becomes_a_smaller_window_is_spent_for_that_window_only() {
    let plan = |job: &Job| (job.key == 1).then_some(Plan::per_minute(1000));
    let limit = RateLimit::per_day(100).plan_by(plan).build().unwrap();
    limit.handle_for(&Job::OK.key(1)).acquire(900).await.unwrap();
    assert_eq!(retry_after(&limit, Job::OK).await, Some(DAY));
}

#[tokio::test(start_paused = true)]
async fn a_handle_changes_only_the_limits_that_it_is_about() {
    let limit =
        by_key(RateLimit::per_day(5)).and(RateLimit::per_day(5).name("all")).build().unwrap();
    assert_eq!(admitted(&limit, Job::OK, 9).await, 5);
    limit.handle().key(0).reset().await.unwrap();
    assert_eq!(limit.handle().limit("all").unwrap().remaining(), 0);

    let limit =
        RateLimit::per_day(9).name("calls").and(RateLimit::per_day(999).name("words").metered());
    let handle = limit.build().unwrap().handle();
    handle.acquire(0).await.unwrap().settle(500).await.unwrap();
    handle.refund(400).await.unwrap();
    assert_eq!(["calls", "words"].map(|name| handle.limit(name).unwrap().remaining()), [8, 899]);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_allows_nothing_is_remembered_as_the_latest() {
    let plan = |job: &Job| Some(Plan::per_day(job.key));
    let limit = RateLimit::per_day(5).plan_by(plan).build().unwrap();
    assert_eq!(
        [admitted(&limit, Job::OK.key(9), 1).await, admitted(&limit, Job::OK, 1).await],
        [1, 0]
    );
    limit.handle().try_acquire(1).unwrap_err();
}
