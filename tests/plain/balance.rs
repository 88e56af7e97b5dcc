use std::{convert::Infallible, num::NonZeroU32, sync::Arc};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use seawall::{
    Rejection,
    balance::{BalancerBuilder, EndpointState::*},
    prelude::*,
};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower::{BoxError, ServiceExt, discover::Change, util::BoxCloneService};

use crate::retry::retry;

type Endpoint = BoxCloneService<Job, Reply, BoxError>;

/// Replicas that do what the test says, whatever they are asked. A reply's key is the replica's.
struct Replicas(Vec<(Origin, Arc<Mutex<Job>>)>);

impl Replicas {
    fn new(jobs: impl IntoIterator<Item = Job>) -> Self {
        Self(jobs.into_iter().map(|job| (Origin::new(), Arc::new(Mutex::new(job)))).collect())
    }

    fn endpoint(&self, index: usize) -> (String, Endpoint) {
        let (origin, job) = self.0[index].clone();
        (
            index.to_string(),
            Endpoint::new(origin.map_request(move |_: Job| job.lock().key(index as u32))),
        )
    }

    fn all(&self) -> Vec<(String, Endpoint)> {
        (0..self.0.len()).map(|index| self.endpoint(index)).collect()
    }

    fn under(&self, builder: BalancerBuilder) -> Balancer<Endpoint> {
        builder.over(self.all()).unwrap()
    }

    fn set(&self, index: usize, job: Job) {
        *self.0[index].1.lock() = job;
    }

    fn calls(&self) -> Vec<usize> {
        self.0.iter().map(|(origin, _)| origin.calls.count()).collect()
    }
}

/// Who answered each of so many calls in turn, where `-` is a failure.
async fn answers(balancer: &Balancer<Endpoint>, calls: usize) -> String {
    let answer = async |_| {
        balancer.service().oneshot(Job::OK).await.map_or("-".into(), |reply| reply.key.to_string())
    };
    stream::iter(0..calls).then(answer).collect().await
}

fn names(balancer: &Balancer<Endpoint>) -> String {
    balancer.endpoints().into_iter().map(|endpoint| endpoint.name).collect()
}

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
async fn an_endpoint_that_leaves_finishes_its_calls_and_with_none_a_call_is_refused() {
    let balancer = Replicas::new([Job::OK.after(secs(1))]).under(Balancer::round_robin());
    let in_flight = tokio::spawn(balancer.service().oneshot(Job::OK));
    settle().await;
    assert_eq!(balancer.endpoints()[0].in_flight, 1);
    assert!(balancer.remove("0") && !balancer.remove("0"));
    assert_eq!(rejection(&balancer.service().oneshot(Job::OK).await), Some(Rejection::NoEndpoint));
    in_flight.await.unwrap().unwrap();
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
async fn endpoints_follow_a_discover_stream() {
    let (replicas, (changes, stream)) = (Replicas::new([Job::OK; 2]), mpsc::unbounded_channel());
    let balancer = Balancer::round_robin().build().unwrap();
    balancer.discover(UnboundedReceiverStream::new(stream).map(Ok::<_, Infallible>)).unwrap();
    for change in [
        Change::Insert(0, replicas.endpoint(0).1),
        Change::Insert(1, replicas.endpoint(1).1),
        Change::Remove(0),
    ] {
        changes.send(change).ok().unwrap();
    }
    drop(changes);
    settle().await;
    assert_eq!(answers(&balancer, 2).await, "11");
}

#[tokio::test(start_paused = true)]
async fn endpoints_follow_a_lookup_and_survive_one_that_fails_or_finds_none() {
    let (replicas, found) =
        (Replicas::new([Job::FAIL, Job::OK, Job::OK]), Arc::new(Mutex::new(Ok(vec![0, 1]))));
    let (balancer, answer) = (Balancer::round_robin().build().unwrap(), found.clone());
    let look_up = move || {
        let indexes: Result<Vec<usize>, &str> = answer.lock().clone();
        std::future::ready(
            indexes
                .map(|indexes| indexes.into_iter().map(|index| replicas.endpoint(index)).collect()),
        )
    };
    balancer.follow(secs(2), look_up).await.unwrap();
    answers(&balancer, 10).await;

    for (answer, expected) in
        [(Err("no such host"), "01"), (Ok(vec![]), "01"), (Ok(vec![2, 0]), "02")]
    {
        *found.lock() = answer;
        sleep(ms(if expected == "01" { 1100 } else { 1000 })).await;
        assert_eq!(names(&balancer), expected);
    }
    assert_eq!(answers(&balancer, 4).await, "2222", "the endpoint that stayed is still ejected");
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
async fn a_new_endpoint_ramps_up_unless_that_is_turned_off() {
    for (time, shares) in
        [(secs(10), [15..90, 330..470, 490..510]), (secs(0), [490..510, 490..510, 490..510])]
    {
        let replicas = Replicas::new([Job::OK; 2]);
        let balancer =
            Balancer::round_robin().slow_start(time).over([replicas.endpoint(0)]).unwrap();
        sleep(secs(60)).await;
        balancer.insert("1", replicas.endpoint(1).1);
        for (share, wait) in shares.into_iter().zip([8, 2, 0]) {
            let count = answers(&balancer, 1000).await.matches('1').count();
            assert!(share.contains(&count), "{count} of 1,000, and not {share:?}");
            sleep(secs(wait)).await;
        }
    }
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
async fn among_many_endpoints_new_ones_start_slowly() {
    let (old, new) = (Origin::new(), Origin::new());
    let balancer = Balancer::least_loaded()
        .over((0..50).map(|at| (format!("old {at}"), old.clone())))
        .unwrap();
    sleep(secs(20)).await;
    call(&balancer.service(), Job::OK).await.unwrap();
    (0..50).for_each(|at| balancer.insert(format!("new {at}"), new.clone()));
    fastrand::seed(1);
    for (pause, expected) in [(0, 20..100), (10, 400..600)] {
        sleep(secs(pause)).await;
        let before = new.calls.count();
        for _ in 0..1000 {
            call(&balancer.service(), Job::OK).await.unwrap();
        }
        assert!(expected.contains(&(new.calls.count() - before)), "{}", new.calls.count() - before);
    }
}
