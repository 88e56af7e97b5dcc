use std::{collections::HashSet, time::Duration};

use seawall::{
    CallContext, Rejection,
    prelude::*,
    retry::{RetryBuilder, SafeIf},
};
use seawall_testkit::{Calls, Job, Origin, call, ms, rejection, secs, spawn_all};
use tokio::time::{Instant, sleep};
use tower::service_fn;

pub(crate) fn retry() -> RetryBuilder<SafeIf<Job>> {
    Retry::builder().safe_if(|job: &Job| job.key != 13)
}

fn pauses(origin: &Origin) -> Vec<Duration> {
    origin.calls.starts().array_windows().map(|[earlier, later]| *later - *earlier).collect()
}

#[tokio::test(start_paused = true)]
async fn only_failures_that_the_predicate_allows_are_retried_and_the_last_one_stands() {
    for (job, calls) in [(Job::OK, 1), (Job::FAIL, 3), (Job::FAIL.key(13), 1)] {
        let origin = Origin::new();
        let result = call(&retry().build().unwrap().layer(origin.clone()), job).await;
        assert_eq!(
            result.err().map(|error| error.to_string()),
            (job != Job::OK).then(|| "origin failed".into())
        );
        assert_eq!(origin.calls.count(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_up_to_its_cap_for_two_thousand_attempts() {
    let origin = Origin::new();
    call(&retry().attempts(2001).budget(None).build().unwrap().layer(origin.clone()), Job::FAIL)
        .await
        .unwrap_err();
    assert_eq!(origin.calls.count(), 2001);
    for (retry, pause) in pauses(&origin).into_iter().enumerate() {
        let most = ms(5000.min(50 << retry.min(10)));
        assert!(pause >= most / 2 && pause <= most, "{pause:?} before retry {retry}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_fail_together_do_not_retry_together() {
    let origin = Origin::new();
    let service = retry().attempts(2).backoff(secs(2)).build().unwrap().layer(origin.clone());
    spawn_all((0..50).map(|_| call(&service, Job::FAIL))).await;
    assert!(origin.calls.starts().into_iter().collect::<HashSet<_>>().len() > 35);
}

#[tokio::test(start_paused = true)]
async fn in_a_total_outage_the_origin_gets_little_more_than_the_callers_send() {
    for pause in [ms(1), secs(10)] {
        let (layer, origin) = (retry().build().unwrap(), Origin::new());
        for _ in 0..1000 {
            tokio::spawn(call(&layer.layer(origin.clone()), Job::FAIL));
            sleep(pause).await;
        }
        sleep(secs(1)).await;
        assert!((1140..=1150).contains(&origin.calls.count()), "{} calls", origin.calls.count());
        assert_eq!(layer.handle().extra_calls() as usize, origin.calls.count() - 1000);
        assert!(layer.handle().over_budget() > 900);
    }
}

#[tokio::test(start_paused = true)]
async fn our_own_refusals_are_not_retried_but_a_timed_out_attempt_is() {
    let retry_after = ms(1);
    for (why, expected) in [
        (Rejection::CircuitOpen { retry_after }, 1),
        (Rejection::RateLimited { retry_after }, 1),
        (Rejection::Overloaded, 1),
        (Rejection::DeadlineExceeded, 1),
        (Rejection::TimedOut, 3),
    ] {
        let calls = Calls::default();
        let refuse = service_fn(async |_: Job| Err::<(), _>((calls.enter(), why.clone()).1));
        assert_eq!(call(&retry().build().unwrap().layer(refuse), Job::OK).await, Err(why.clone()));
        assert_eq!(calls.count(), expected, "{why}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_its_own_time_and_all_obey_the_deadline() {
    let timeout = Timeout::after(secs(1)).overall(ms(2500));
    let (stack, origin, start) = (
        Stack::builder().timeout(timeout).retry(retry().attempts(9)),
        Origin::new(),
        Instant::now(),
    );
    let result = call(&stack.build().unwrap().layer(origin.clone()), Job::HANG).await;
    assert_eq!(
        (rejection(&result), start.elapsed(), origin.calls.count()),
        (Some(Rejection::TimedOut), ms(2500), 3)
    );

    // A pause that would pass the deadline is not begun, so the caller hears the real failure.
    let stack = Stack::builder()
        .timeout(Timeout::builder().overall(secs(1)))
        .retry(retry().backoff(secs(2)));
    let error = call(&stack.build().unwrap().layer(Origin::new()), Job::FAIL).await.unwrap_err();
    assert_eq!((&*error.to_string(), start.elapsed()), ("origin failed", ms(2500)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_opens_the_circuit_stands_unless_the_backoff_outlasts_that() {
    for (open_for, calls) in [(secs(5), 1), (ms(1), 3)] {
        let origin = Origin::new();
        let breaker = Breaker::builder().consecutive_failures(1).open_for(open_for);
        let stack = Stack::builder().retry(retry()).breaker(breaker).build().unwrap();
        let error = call(&stack.layer(origin.clone()), Job::FAIL).await.unwrap_err();
        assert_eq!((error.to_string(), origin.calls.count()), ("origin failed".into(), calls));
    }
}

#[tokio::test(start_paused = true)]
async fn another_circuit_than_its_own_stacks_does_not_stop_a_retry() {
    let breaker = || Breaker::builder().consecutive_failures(1);
    let alone = breaker().build().unwrap();
    let in_a_stack = Stack::builder().breaker(breaker()).build().unwrap();
    let fail = async || Err::<(), _>("down");
    let retrying = Stack::builder().retry(Retry::builder()).build().unwrap();
    let result = retrying.run_idempotent(async || match CallContext::current().attempt() {
        1 => alone.run(fail).await,
        2 => in_a_stack.run(fail).await,
        _ => Ok(()),
    });
    result.await.unwrap();
}
