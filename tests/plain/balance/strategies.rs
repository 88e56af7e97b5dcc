//! Which endpoint each strategy chooses.

use super::*;

#[tokio::test(start_paused = true)]
async fn round_robin_takes_turns_and_weights_are_smoothly_interleaved() {
    let replicas = Replicas::new([Job::OK; 3]);
    for (builder, expected) in [
        (Balancer::round_robin(), "01201201201201"),
        (Balancer::weighted_round_robin(), "00102000010200"),
    ] {
        let (balancer, (name, heavy)) = (replicas.under(builder), replicas.endpoint(0));
        balancer.insert_weighted(name, NonZeroU32::new(5).unwrap(), heavy);
        assert_eq!(answers(&balancer, 14).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn among_many_endpoints_weights_are_exact_in_each_cycle_and_evenly_spread() {
    let replicas = Replicas::new([Job::OK; 30]);
    let balancer = replicas.under(Balancer::weighted_round_robin());
    let weights: Vec<_> =
        (0..30).map(|index| if index == 7 { 30 } else { 1 + index % 3 }).collect();
    for ((name, endpoint), weight) in replicas.all().into_iter().zip(&weights) {
        balancer.insert_weighted(name, NonZeroU32::new(*weight as u32).unwrap(), endpoint);
    }
    let mut answers = Vec::new();
    for _ in 0..weights.iter().sum() {
        answers.push(balancer.service().oneshot(Job::OK).await.unwrap().key);
    }
    assert_eq!(replicas.calls(), weights);
    assert!(answers.windows(5).all(|turns| turns.contains(&7)), "{answers:?}");
    assert!(answers.windows(2).all(|turns| turns[0] != turns[1]), "{answers:?}");
}

#[tokio::test(start_paused = true)]
async fn least_loaded_shuns_the_slow_and_is_not_drawn_to_fast_failures() {
    let replicas = Replicas::new([
        Job::OK.after(ms(10)),
        Job::OK.after(ms(10)),
        Job::OK.after(ms(200)),
        Job::FAIL,
    ]);
    let never_ejecting = Balancer::least_loaded()
        .ejection(|breaker| breaker.consecutive_failures(None).failure_rate(None));
    let service = replicas.under(never_ejecting).service();
    for _ in 0..2000 {
        tokio::spawn(call(&service, Job::OK));
        sleep(ms(2)).await;
    }
    // Those two are both drawn one time in six, and then the slow one wins.
    let [one, other, slow, failing] = replicas.calls().try_into().unwrap();
    assert!(one.min(other) > 700 && slow < 400 && failing < 150, "{:?}", replicas.calls());
}

#[tokio::test(start_paused = true)]
async fn removing_one_of_ten_hashed_endpoints_moves_only_its_keys() {
    let replicas = Replicas::new([Job::OK; 10]);
    let hashed =
        || Balancer::consistent_hash().by_key(|job: &Job| job.key).over(replicas.all()).unwrap();
    let owners = async |balancer: &Balancer<_, _>| {
        let replies =
            spawn_all((0..5000).map(|key| balancer.service().oneshot(Job::OK.key(key)))).await;
        replies.into_iter().map(|reply: Result<Reply, _>| reply.unwrap().key).collect::<Vec<_>>()
    };
    let before = owners(&hashed()).await;
    assert!(
        replicas.calls().iter().all(|calls| (400..600).contains(calls)),
        "{:?}",
        replicas.calls()
    );

    let other_instance = hashed();
    other_instance.remove("3");
    for (before, after) in before.into_iter().zip(owners(&other_instance).await) {
        assert_eq!(before == after, before != 3);
    }
}

#[tokio::test(start_paused = true)]
async fn one_failure_does_not_starve_a_least_loaded_endpoint() {
    let replicas = Replicas::new([Job::OK.after(ms(5)), Job::FAIL.after(ms(5))]);
    let balancer = replicas.under(Balancer::least_loaded());
    for _ in 0..500 {
        tokio::spawn(call(&balancer.service(), Job::OK));
        sleep(ms(2)).await;
        if replicas.calls()[1] > 0 {
            replicas.set(1, Job::OK.after(ms(5)));
        }
    }
    assert!(replicas.calls()[1] > 150, "{:?}", replicas.calls());
}

#[tokio::test(start_paused = true)]
async fn among_many_endpoints_those_that_are_out_get_nothing_and_the_rest_share_evenly() {
    for (builder, even) in
        [(Balancer::round_robin(), 100..=100), (Balancer::least_loaded(), 60..=140)]
    {
        for well in [90, 2] {
            let origins: Vec<_> = (0..100).map(|_| Origin::new()).collect();
            let named =
                origins.iter().enumerate().map(|(at, origin)| (format!("{at:03}"), origin.clone()));
            let balancer = builder.clone().over(named).unwrap();
            let passing: Vec<_> =
                origins[..well].iter().map(|origin| origin.calls.clone()).collect();
            // Each origin is told from the others by its count, which starts at one for those that are well.
            passing.iter().for_each(|calls| drop(calls.enter()));
            balancer
                .check_health(secs(1), async |origin: Origin| origin.calls.count() > 0)
                .unwrap();
            sleep(secs(20)).await;

            fastrand::seed(1);
            for _ in 0..100 * well {
                call(&balancer.service(), Job::OK).await.unwrap();
            }
            assert!(
                passing.iter().all(|calls| even.contains(&(calls.count() - 1))),
                "{well} are well"
            );
            assert!(origins[well..].iter().all(|origin| origin.calls.count() == 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn among_many_hashed_endpoints_a_key_moves_only_while_its_own_is_out_or_gone() {
    let replicas = Replicas::new([Job::OK; 300]);
    let builder = Balancer::consistent_hash().slow_start(Duration::ZERO);
    let builder = builder.ejection(|breaker| breaker.consecutive_failures(1));
    let balancer = builder.by_key(|job: &Job| job.key).over(replicas.all()).unwrap();
    let owners = async || {
        let owner = async |key| Some(call(&balancer.service(), Job::OK.key(key)).await.ok()?.key);
        stream::iter(0..1000).then(owner).collect::<Vec<_>>().await
    };
    let before = owners().await;
    assert_eq!(owners().await, before);

    let first = before[0].unwrap();
    replicas.set(first as usize, Job::FAIL);
    call(&balancer.service(), Job::OK.key(0)).await.unwrap_err();
    let while_out = owners().await;
    for (before, now) in before.iter().zip(&while_out) {
        assert_eq!((now.is_some(), before == now), (true, *before != Some(first)));
    }
    balancer.remove(&first.to_string());
    assert_eq!(owners().await, while_out);
}
