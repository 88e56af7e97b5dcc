//! Endpoints that fail, hang or fail their health checks.

use super::*;

#[tokio::test(start_paused = true)]
async fn with_one_hung_and_one_failing_endpoint_nearly_every_call_succeeds() {
    let strategies =
        [Balancer::round_robin(), Balancer::weighted_round_robin(), Balancer::least_loaded()];
    for (builder, callers) in
        strategies.into_iter().flat_map(|builder| [(builder.clone(), 1), (builder, 20)])
    {
        let replicas = Replicas::new([Job::HANG, Job::FAIL, Job::OK.after(ms(5))]);
        let stack = Stack::builder().retry(retry()).timeout(ms(100)).build().unwrap();
        let service = stack.layer(replicas.under(builder).service());
        let results =
            stream::iter(0..1000).map(|_| call(&service, Job::OK)).buffer_unordered(callers);
        let succeeded = results.filter(|result| std::future::ready(result.is_ok())).count().await;
        assert!(
            succeeded >= 980 && replicas.calls()[0].max(replicas.calls()[1]) <= 50,
            "{succeeded} {:?}",
            replicas.calls()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_is_ejected_and_probed_back_and_the_last_is_never_ejected() {
    let replicas = Replicas::new([Job::FAIL, Job::OK]);
    let balancer = replicas.under(Balancer::round_robin());
    let states =
        || balancer.endpoints().into_iter().map(|endpoint| endpoint.state).collect::<Vec<_>>();
    assert_eq!(
        (answers(&balancer, 14).await, states()),
        ("-1-1-1-1-11111".into(), vec![Ejected, Active])
    );

    replicas.set(1, Job::FAIL);
    answers(&balancer, 22).await;
    assert_eq!((replicas.calls(), states()), (vec![6, 30], vec![LastResort; 2]));
    replicas.set(1, Job::OK);
    answers(&balancer, 2).await;
    assert_eq!((&*answers(&balancer, 4).await, states()), ("1111", vec![Ejected, Active]));

    replicas.set(0, Job::OK);
    sleep(secs(5)).await;
    answers(&balancer, 3).await;
    assert_eq!(states(), [Active, Active]);
}

#[tokio::test(start_paused = true)]
async fn health_checks_take_an_endpoint_out_and_bring_it_back_and_end_with_the_balancer() {
    let replicas = Replicas::new([Job::HANG, Job::OK]);
    let balancer = replicas.under(Balancer::round_robin());
    balancer
        .check_health(secs(1), async |endpoint: Endpoint| endpoint.oneshot(Job::OK).await.is_ok())
        .unwrap();
    sleep(ms(500)).await;
    assert_eq!(answers(&balancer, 4).await, "1111", "the other has passed no check yet");
    sleep(secs(1)).await;
    assert_eq!((balancer.endpoints()[0].state, &*answers(&balancer, 4).await), (Unhealthy, "1111"));

    replicas.set(0, Job::OK);
    sleep(secs(12)).await;
    assert_eq!(answers(&balancer, 4).await, "0101");

    replicas.set(0, Job::FAIL);
    for state in [Active, Unhealthy] {
        sleep(secs(1)).await;
        assert_eq!(balancer.endpoints()[0].state, state, "it must now fail two");
    }
    drop(balancer);
    let calls = replicas.calls();
    sleep(secs(10)).await;
    assert_eq!(replicas.calls(), calls);
}

#[tokio::test(start_paused = true)]
async fn when_all_are_ejected_calls_are_spread_over_those_that_pass_their_health_checks() {
    let replicas = Replicas::new([Job::FAIL; 3]);
    let balancer =
        replicas.under(Balancer::round_robin().ejection(|breaker| breaker.consecutive_failures(5)));
    answers(&balancer, 15).await;
    (0..3).for_each(|index| replicas.set(index, Job::OK));
    assert_eq!(answers(&balancer, 6).await, "012012");

    replicas.set(1, Job::FAIL);
    balancer
        .check_health(secs(1), async |endpoint: Endpoint| endpoint.oneshot(Job::OK).await.is_ok())
        .unwrap();
    sleep(ms(1500)).await;
    let states: Vec<_> = balancer.endpoints().iter().map(|endpoint| endpoint.state).collect();
    assert_eq!(states, [LastResort, Unhealthy, LastResort]);
    assert_eq!(answers(&balancer, 4).await, "2020");
}

#[tokio::test(start_paused = true)]
async fn failures_that_all_endpoints_share_eject_none() {
    let replicas = Replicas::new([Job::FAIL; 3]);
    let balancer = replicas.under(Balancer::round_robin());
    answers(&balancer, 300).await;
    assert!(balancer.endpoints().iter().all(|endpoint| endpoint.state == Active));
}

#[tokio::test(start_paused = true)]
async fn a_hung_endpoint_is_ejected_however_soon_its_callers_leave() {
    let replicas = Replicas::new([Job::HANG, Job::OK.after(ms(1)), Job::OK.after(ms(1))]);
    let service = replicas.under(Balancer::round_robin()).service();
    for _ in 0..300 {
        _ = tokio::time::timeout(ms(10), call(&service, Job::OK)).await;
    }
    assert!(replicas.calls()[0] <= 6, "{:?}", replicas.calls());
}

#[tokio::test(start_paused = true)]
async fn among_many_endpoints_those_that_fail_are_ejected_unless_all_do() {
    for (broken, ejected) in [(0..1, 1), (40..100, 60), (0..200, 0)] {
        let job = |index| if broken.contains(&index) { Job::FAIL } else { Job::OK };
        let replicas = Replicas::new([Job::OK; 200]);
        let balancer = replicas.under(Balancer::round_robin());
        answers(&balancer, 200).await;
        (0..200).for_each(|index| replicas.set(index, job(index)));
        answers(&balancer, 200 * 30).await;
        let out = balancer.endpoints().into_iter().filter(|endpoint| endpoint.state != Active);
        let out: Vec<usize> = out.map(|endpoint| endpoint.name.parse().unwrap()).collect();
        assert_eq!(out.len(), ejected, "{broken:?}");
        assert!(out.iter().all(|index| broken.contains(index)));
    }
}
