//! Where a retry or a hedge goes.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_retry_or_a_hedge_goes_to_another_endpoint_than_its_keys_own() {
    let replicas = Replicas::new([Job::FAIL.after(secs(1)); 3]);
    let hashed = || {
        Balancer::consistent_hash()
            .by_key(|job: &Job| job.key)
            .over(replicas.all())
            .unwrap()
            .service()
    };
    let stack = Stack::builder()
        .retry(retry())
        .origin_limit(RateLimit::per_second(1).leaky_bucket(9))
        .build()
        .unwrap();
    call(&stack.layer(hashed()), Job::OK).await.unwrap_err();
    assert_eq!(replicas.calls(), [1, 1, 1]);

    let hedge = Hedge::after(ms(10)).safe_if(|_: &Job| true).build().unwrap();
    call(&hedge.layer(hashed()), Job::OK).await.unwrap_err();
    assert_eq!(replicas.calls().iter().filter(|calls| **calls == 2).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_use_up_a_turn() {
    let replicas = Replicas::new([Job::FAIL, Job::OK]);
    let never_ejecting = Balancer::round_robin()
        .ejection(|breaker| breaker.consecutive_failures(None).failure_rate(None));
    let service = retry().build().unwrap().layer(replicas.under(never_ejecting).service());
    for _ in 0..40 {
        call(&service, Job::OK).await.unwrap();
    }
    assert_eq!(replicas.calls(), [20, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_hedge_in_either_order_know_where_the_other_has_been() {
    let hedge = Hedge::after(ms(10)).safe_if(|_: &Job| true).build().unwrap();
    let retry = retry().attempts(2).build().unwrap();
    let hashed = |replicas: &Replicas| {
        let builder = Balancer::consistent_hash().by_key(|job: &Job| job.key);
        builder.over(replicas.all()).unwrap().service()
    };
    for (job, attempts) in [(Job::FAIL, 2), (Job::FAIL.after(secs(1)), 4)] {
        let replicas = Replicas::new(vec![job; attempts]);
        call(&retry.layer(hedge.layer(hashed(&replicas))), Job::OK).await.unwrap_err();
        assert_eq!(replicas.calls(), vec![1; attempts]);
    }
    let replicas = Replicas::new([Job::FAIL.after(secs(1)), Job::FAIL.after(secs(1))]);
    call(&hedge.layer(retry.layer(hashed(&replicas))), Job::OK).await.unwrap_err();
    let [one, other] = [0, 1].map(|index| replicas.0[index].0.calls.starts()[0]);
    assert_eq!(one.max(other) - one.min(other), ms(10));
}

#[tokio::test]
async fn a_lookup_of_many_endpoints_is_taken_in_without_quadratic_work() {
    let (balancer, start) = (Balancer::round_robin().build().unwrap(), Instant::now());
    let look_up =
        async || Ok::<_, Infallible>((0..30_000).map(|name| (name.to_string(), ())).collect());
    balancer.follow(secs(60), look_up).await.unwrap();
    println!("30,000 endpoints in {:?}", start.elapsed());
    assert!(start.elapsed() < secs(10));
    let endpoints = balancer.endpoints();
    assert!(endpoints.len() == 30_000 && endpoints.is_sorted_by_key(|endpoint| &endpoint.name));
}

#[tokio::test(start_paused = true)]
async fn among_many_endpoints_no_retry_goes_where_its_call_has_been() {
    let replicas = Replicas::new([Job::FAIL; 20]);
    let never_ejecting = |builder: BalancerBuilder| {
        builder.ejection(|breaker| breaker.consecutive_failures(None).failure_rate(None))
    };
    let unkeyed = |builder| Endpoint::new(replicas.under(never_ejecting(builder)).service());
    let hashed = never_ejecting(Balancer::consistent_hash()).by_key(|job: &Job| job.key);
    for balanced in [
        unkeyed(Balancer::round_robin()),
        unkeyed(Balancer::weighted_round_robin()),
        unkeyed(Balancer::least_loaded()),
        Endpoint::new(hashed.over(replicas.all()).unwrap().service()),
    ] {
        let service = retry().attempts(7).budget(None).build().unwrap().layer(balanced);
        for key in 100..200 {
            let before = replicas.calls();
            call(&service, Job::OK.key(key)).await.unwrap_err();
            let tried =
                replicas.calls().into_iter().zip(before).filter(|(now, before)| now > before);
            assert_eq!(tried.count(), 7);
        }
    }
}
