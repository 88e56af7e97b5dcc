//! Warm-up, the sliding window, plans and shadow.

use seawall::{Rejection, limit::Plan, prelude::*};
use seawall_testkit::{Job, Origin, call, ms, rejection, secs, spawn_all};
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_warm_up_follows_guavas_curve_and_idleness_cools_it() {
    let service = RateLimit::per_second(2)
        .warm_up(secs(4))
        .cold_factor(3.0)
        .build()
        .unwrap()
        .layer(Origin::new());
    let waits = async |calls| {
        let mut waits = Vec::new();
        for _ in 0..calls {
            let start = Instant::now();
            call(&service, Job::OK).await.unwrap();
            waits.push(start.elapsed().as_millis());
        }
        waits
    };
    assert_eq!(waits(7).await, [0, 1375, 1125, 875, 625, 500, 500]);
    sleep(ms(500 + 2500)).await;
    assert_eq!(waits(4).await, [0, 875, 625, 500]);
    sleep(ms(500 + 4000)).await;
    assert_eq!(waits(3).await, [0, 1375, 1125]);
}

#[tokio::test(start_paused = true)]
async fn a_sliding_window_frees_each_call_one_period_after_it() {
    let limit = RateLimit::per_second(3).sliding_window().build().unwrap();
    let service = limit.layer(Origin::new());
    for (pause, retry_after) in
        [(0, None), (300, None), (300, None), (300, Some(100)), (100, None), (0, Some(300))]
    {
        sleep(ms(pause)).await;
        let expected = retry_after.map(|millis| Rejection::RateLimited { retry_after: ms(millis) });
        assert_eq!(rejection(&call(&service, Job::OK).await), expected);
    }
    sleep(ms(600)).await;
    assert_eq!(limit.handle().remaining(), 2);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_plans_rate_and_a_change_of_plan_refills_nothing() {
    type Caller = (&'static str, Option<Plan>);
    for limit in [RateLimit::per_hour(2), RateLimit::per_hour(2).sliding_window()] {
        let limit =
            limit.by_key(|caller: &Caller| caller.0).plan_by(|caller| caller.1).build().unwrap();
        let service = limit.layer(tower::service_fn(async |_: Caller| Ok::<_, Rejection>(())));
        for (caller, expected) in [
            (("free", None), 2),
            (("paid", Some(Plan::per_hour(10))), 10),
            (("free", Some(Plan::per_hour(10))), 8),
            (("paid", None), 0),
            (("banned", Some(Plan::per_hour(0))), 0),
            (("odd", Some(Plan::per(1, std::time::Duration::MAX).burst(1))), 1),
        ] {
            let results = spawn_all((0..20).map(|_| call(&service, caller))).await;
            assert_eq!(
                results.iter().filter(|result| result.is_ok()).count(),
                expected,
                "{caller:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_refuses_and_delays_nothing_and_counts_what_the_real_thing_would_refuse() {
    let rate = || RateLimit::per_second(5);
    for builder in
        [rate(), rate().leaky_bucket(3), rate().sliding_window(), rate().max_wait(ms(500))]
    {
        let (real, shadow) = (builder.clone().build().unwrap(), builder.shadow().build().unwrap());
        spawn_all((0..20).map(|_| call(&real.layer(Origin::new()), Job::OK))).await;
        let start = Instant::now();
        assert!(
            spawn_all((0..20).map(|_| call(&shadow.layer(Origin::new()), Job::OK)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert_eq!((start.elapsed(), shadow.handle().refused()), (ms(0), real.handle().refused()));
        assert!(real.handle().refused() > 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_on_a_smaller_plan_between_bursts_refills_nothing() {
    for (limit, small) in [
        (RateLimit::per_hour(100), Plan::per_hour(1)),
        (RateLimit::per_hour(100).sliding_window(), Plan::per_second(1)),
    ] {
        let limit = limit.plan_by(move |job: &Job| (job.key == 1).then_some(small));
        let (service, mut admitted) = (limit.build().unwrap().layer(Origin::new()), 0);
        for _ in 0..10 {
            admitted +=
                spawn_all((0..100).map(|_| call(&service, Job::OK))).await.iter().flatten().count();
            sleep(secs(2)).await;
            _ = call(&service, Job::OK.key(1)).await;
        }
        assert_eq!(admitted, 100, "{small:?}");
    }
}
