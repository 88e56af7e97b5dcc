use std::time::Duration;

use seawall::{
    Outcome, Rejection,
    breaker::{BreakerBuilder, State, Window},
    key::KeyId,
    prelude::*,
};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Service, ServiceExt, limit::ConcurrencyLimit};

trait Guarded:
    Service<Job, Response = Reply, Error = BoxError, Future: Send> + Clone + Send + 'static
{
}
impl<S: Service<Job, Response = Reply, Error = BoxError, Future: Send> + Clone + Send + 'static>
    Guarded for S
{
}

fn guard(builder: BreakerBuilder) -> (Breaker, Origin, impl Guarded) {
    let (breaker, origin) = (builder.build().unwrap(), Origin::new());
    let service = breaker.layer(origin.clone());
    (breaker, origin, service)
}

async fn repeat(service: &impl Guarded, job: Job, times: usize) {
    for _ in 0..times {
        let _ = call(service, job).await;
    }
}

async fn half_open(builder: BreakerBuilder) -> (Breaker, Origin, impl Guarded) {
    let (breaker, origin, service) = guard(builder.consecutive_failures(1));
    repeat(&service, Job::FAIL, 1).await;
    sleep(secs(5)).await;
    assert_eq!(breaker.handle().state(), State::HalfOpen);
    (breaker, origin, service)
}

async fn wait_told(service: &impl Guarded) -> Duration {
    rejection(&call(service, Job::OK).await).unwrap().retry_after().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_long_healthy_past_does_not_delay_opening() {
    for (builder, needed) in [
        // Ten open it, and five of the rest are probes.
        (Breaker::builder(), 15),
        (Breaker::builder().failure_rate(0.5), 10),
        (Breaker::builder().consecutive_failures(None), 50),
    ] {
        let (breaker, origin, service) = guard(builder);
        repeat(&service, Job::OK, 100_000).await;
        repeat(&service, Job::FAIL, 100).await;
        assert_eq!(breaker.handle().state(), State::Open);
        assert_eq!(origin.calls.count(), 100_000 + needed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_window_needs_its_minimum_and_forgets_old_calls() {
    let builder =
        Breaker::builder().consecutive_failures(None).window(Window::Time(secs(10))).min_calls(4);
    let (breaker, _, service) = guard(builder);
    repeat(&service, Job::FAIL, 3).await;
    sleep(secs(10)).await;
    repeat(&service, Job::OK, 2).await;
    repeat(&service, Job::FAIL, 1).await;
    assert_eq!(breaker.handle().state(), State::Closed);
    repeat(&service, Job::FAIL, 1).await;
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_only_when_asked() {
    for (rate, state) in [(None, State::Closed), (Some(0.5), State::Open)] {
        let (breaker, _, service) =
            guard(Breaker::builder().slow_call_rate(rate).slow_call(ms(100)));
        repeat(&service, Job::OK.after(ms(99)), 10).await;
        repeat(&service, Job::OK.after(ms(100)), 10).await;
        assert_eq!(breaker.handle().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_set_number_of_probes_pass_a_crowd() {
    let (breaker, origin, service) = half_open(Breaker::builder()).await;
    let results = spawn_all((0..1000).map(|_| call(&service, Job::OK.after(ms(10))))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 3);
    assert_eq!(origin.calls.count(), 1 + 3);
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_frees_its_slot() {
    let (breaker, _, service) = half_open(Breaker::builder().probes(1)).await;
    timeout(ms(10), call(&service, Job::HANG)).await.unwrap_err();
    call(&service, Job::OK).await.unwrap();
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_fails_at_its_deadline_and_its_late_success_changes_nothing() {
    let (breaker, _, service) = half_open(Breaker::builder().probes(1)).await;
    let late = tokio::spawn(call(&service, Job::OK.after(secs(11))));
    sleep(ms(9_999)).await;
    assert_eq!(breaker.handle().state(), State::HalfOpen);
    late.await.unwrap().unwrap();
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_call_from_before_the_trip_changes_nothing_in_half_open() {
    for straggler in [Job::OK, Job::FAIL] {
        let (breaker, _, service) = guard(Breaker::builder().consecutive_failures(1).probes(1));
        let straggler = tokio::spawn(call(&service, straggler.after(secs(6))));
        settle().await;
        repeat(&service, Job::FAIL, 1).await;
        let _ = straggler.await.unwrap();
        assert_eq!(breaker.handle().state(), State::HalfOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn the_open_time_grows_with_jitter_up_to_its_cap_and_starts_again_after_recovery() {
    let (_, _, service) = half_open(Breaker::builder().probes(1)).await;
    let mut waits = Vec::new();
    for round in 1..=2000 {
        repeat(&service, Job::FAIL, 1).await;
        let (wait, most) = (wait_told(&service).await, secs(60.min(5 << round.min(8))));
        assert!(wait <= most && wait >= most.mul_f64(0.8), "{wait:?} in round {round}");
        waits.push(wait);
        sleep(wait).await;
    }
    assert_ne!(waits[1998], waits[1999]);

    repeat(&service, Job::OK, 1).await;
    repeat(&service, Job::FAIL, 1).await;
    assert_eq!(wait_told(&service).await, secs(5));
}

#[tokio::test(start_paused = true)]
async fn callers_that_cancel_cannot_open_it_for_others() {
    let (breaker, _, service) = guard(Breaker::builder());
    for _ in 0..200 {
        timeout(ms(1), call(&service, Job::OK.after(ms(50)))).await.unwrap_err();
    }
    assert_eq!(breaker.handle().state(), State::Closed);

    // Nor can a crowd that gives up on a long poll all at once, while other calls succeed.
    let crowd = spawn_all((0..200).map(|_| timeout(secs(3), call(&service, Job::HANG))));
    sleep(secs(1)).await;
    repeat(&service, Job::OK, 1).await;
    crowd.await;
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_outer_timeout_that_drops_every_call_to_a_hung_service_opens_it() {
    let (breaker, origin, service) = guard(Breaker::builder());
    repeat(&service, Job::OK, 500).await;
    sleep(secs(1)).await;
    repeat(&tower::timeout::Timeout::new(service, secs(2)), Job::HANG, 12).await;
    assert_eq!(breaker.handle().state(), State::Open);
    assert_eq!(origin.calls.count(), 500 + 10);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure() {
    let (breaker, _, service) = guard(Breaker::builder().consecutive_failures(1));
    tokio::spawn(call(&service, Job::PANIC)).await.unwrap_err();
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn when_open_it_refuses_at_once_though_the_service_is_never_ready() {
    let whole = Breaker::builder().build().unwrap();
    let keyed = Breaker::builder().by_key(|job: &Job| job.key).build().unwrap();
    whole.handle().force_open();
    keyed.handle().force_open();

    let start = Instant::now();
    let refused = Some(Rejection::CircuitOpen { retry_after: secs(5) });
    assert_eq!(rejection(&whole.layer(Origin::never_ready()).oneshot(Job::OK).await), refused);
    assert_eq!(rejection(&keyed.layer(Origin::never_ready()).oneshot(Job::OK).await), refused);
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_holds_no_readiness() {
    let (breaker, inner) =
        (Breaker::builder().build().unwrap(), ConcurrencyLimit::new(Origin::new(), 1));
    let mut service = breaker.layer(inner.clone());
    service.ready().await.unwrap();
    breaker.handle().force_open();
    service.call(Job::OK).await.expect("it was admitted when it was readied");
    service.ready().await.unwrap().call(Job::OK).await.unwrap_err();
    timeout(secs(1), inner.oneshot(Job::OK)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_classifier_can_be_replaced() {
    let breaker = Breaker::builder().consecutive_failures(2).build().unwrap();
    let layer = breaker.classify(|result: &Result<Reply, BoxError>| match result {
        Ok(reply) if reply.key == 13 => Outcome::Failure,
        _ => Outcome::Success,
    });
    let service = layer.layer(Origin::new());
    repeat(&service, Job::FAIL, 50).await;
    assert_eq!(breaker.handle().state(), State::Closed);
    repeat(&service, Job::OK.key(13), 2).await;
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn the_handle_forces_resets_and_reports_every_transition() {
    let (breaker, _, service) = guard(Breaker::builder().consecutive_failures(1).probes(1));
    let (handle, mut transitions) = (breaker.handle(), breaker.handle().transitions());

    handle.try_acquire().unwrap().record(Outcome::Failure);
    sleep(secs(5)).await;
    repeat(&service, Job::OK, 1).await;
    handle.force_closed();
    repeat(&service, Job::FAIL, 50).await;
    handle.force_open();
    sleep(secs(3600)).await;
    call(&service, Job::OK).await.unwrap_err();
    handle.reset();
    call(&service, Job::OK).await.unwrap();
    drop((breaker, handle, service));

    let mut states = Vec::new();
    while let Some(transition) = transitions.next().await {
        assert_eq!(transition.from, states.last().copied().unwrap_or(State::Closed));
        states.push(transition.to);
    }
    use State::*;
    assert_eq!(states, [Open, HalfOpen, Closed, ForcedClosed, ForcedOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_circuit_and_an_open_one_survives_a_flood_of_keys() {
    let builder = Breaker::builder().consecutive_failures(1).max_keys(100);
    let breaker = builder.by_key(|job: &Job| job.key).build().unwrap();
    let (service, handle) = (breaker.layer(Origin::new()), breaker.handle());
    let mut transitions = handle.key(7u32).transitions();

    repeat(&service, Job::FAIL.key(6), 1).await;
    repeat(&service, Job::FAIL.key(7), 1).await;
    for key in 8..5000 {
        call(&service, Job::OK.key(key)).await.unwrap();
    }
    assert!(handle.keys() <= 100);
    assert_eq!((handle.key(7u32).state(), handle.key(8u32).state()), (State::Open, State::Closed));
    assert_eq!(transitions.next().await.unwrap().key, Some(KeyId::of(7u32)));

    sleep(secs(601)).await;
    assert_eq!(handle.keys(), 0);
}

#[tokio::test(start_paused = true)]
async fn callers_that_allow_less_than_a_slow_service_is_known_to_take_cannot_open_it() {
    let (breaker, _, service) = guard(Breaker::builder());
    let job = Job::OK.after(ms(1200));
    repeat(&service, job, 1).await;
    spawn_all((0..50).map(|_| timeout(ms(1050), call(&service, job)))).await;
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_readied_and_never_called_is_not_a_failed_probe() {
    let (_, _, mut service) = half_open(Breaker::builder().probes(1)).await;
    service.ready().await.unwrap();
    sleep(secs(10)).await;
    call(&service, Job::OK).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn giving_up_on_readiness_counts_as_hanging_and_an_instance_that_waited_learns_of_it() {
    let breaker = Breaker::builder().build().unwrap();
    let mut waited = breaker.layer(Origin::never_ready());
    timeout(ms(10), waited.ready()).await.err().unwrap();
    for _ in 0..10 {
        timeout(secs(2), call(&waited, Job::OK)).await.unwrap_err();
    }
    assert_eq!(breaker.handle().state(), State::Open);
    timeout(ms(1), waited.oneshot(Job::OK)).await.unwrap().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_do_not_open_the_circuit_of_a_slow_service_that_is_not_ready_at_once() {
    let breaker = Breaker::builder().build().unwrap();
    let origin = ConcurrencyLimit::new(Origin::new(), 1);
    let service = breaker.layer(origin.clone());
    let behind_another = async || {
        let mut other = origin.clone().ready_oneshot().await.unwrap();
        let (_, result) =
            tokio::join!(other.call(Job::OK.after(ms(1))), call(&service, Job::OK.after(secs(3))));
        result
    };
    behind_another().await.unwrap();
    for _ in 0..12 {
        timeout(ms(1500), behind_another()).await.unwrap_err();
    }
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn by_default_it_stays_closed_while_some_calls_succeed() {
    let (breaker, origin, service) = guard(Breaker::builder());
    for failures in (1..=30).chain([30; 100]) {
        repeat(&service, Job::FAIL, failures).await;
        call(&service, Job::OK).await.unwrap();
    }
    repeat(&service, Job::FAIL, 1000).await;
    assert_eq!(breaker.handle().state(), State::Open);
    assert!(origin.calls.count() < 3600 + 450, "{}", origin.calls.count());
}

#[tokio::test(start_paused = true)]
async fn by_default_it_finds_a_recovery_within_five_seconds_after_any_outage_and_a_probe_that_hangs()
 {
    for outage in [2, 18, 3600] {
        let (breaker, origin, service) = guard(Breaker::builder());
        for _ in 0..outage * 10 {
            repeat(&service, Job::FAIL, 1).await;
            sleep(ms(100)).await;
        }
        sleep(secs(4)).await;
        let _hung = tokio::spawn(call(&service, Job::HANG));
        settle().await;
        assert_eq!((breaker.handle().state(), origin.calls.in_flight()), (State::Open, 1));
        sleep(secs(4)).await;
        call(&service, Job::OK).await.unwrap();
        assert_eq!(breaker.handle().state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_a_queue_further_in_is_not_the_services() {
    let breaker = Breaker::builder()
        .consecutive_failures(1)
        .slow_call(ms(150))
        .slow_call_rate(0.1)
        .min_calls(1);
    let (breaker, timeout) = (breaker.build().unwrap(), Timeout::after(ms(450)).build().unwrap());
    let bulkhead = Bulkhead::max_concurrent(1).queue(100).build().unwrap();
    let service = (breaker.clone(), timeout, bulkhead).layer(Origin::new());
    let results = spawn_all((0..10).map(|_| call(&service, Job::OK.after(ms(100))))).await;
    assert_eq!(
        results.iter().filter(|result| rejection(result) == Some(Rejection::TimedOut)).count(),
        6
    );
    assert_eq!(breaker.handle().state(), State::Closed);
    call(&service, Job::HANG).await.unwrap_err();
    assert_eq!(breaker.handle().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn an_outer_circuits_probe_passes_an_inner_one_once_however_far_it_fans_out() {
    let origin = Origin::new();
    let inner = Breaker::builder().build().unwrap().layer(origin.clone());
    let fan_out = tower::service_fn(move |(job, calls): (Job, usize)| {
        let all: Vec<_> = (0..calls).map(|_| call(&inner, job)).collect();
        async {
            futures_util::future::join_all(all).await.pop().unwrap().map_err(|_| "down".into())
        }
    });
    let outer = Breaker::builder().build().unwrap().layer(fan_out);
    let reached = async |calls, request| {
        let before = origin.calls.count();
        for _ in 0..calls {
            let _: Result<_, tower::BoxError> = call(&outer, request).await;
            tokio::time::sleep(ms(10)).await;
        }
        origin.calls.count() - before
    };
    reached(500, (Job::FAIL, 1)).await;
    assert!((15..=20).contains(&reached(500, (Job::FAIL, 5)).await));
    assert!(reached(100, (Job::OK, 1)).await >= 75);
}
