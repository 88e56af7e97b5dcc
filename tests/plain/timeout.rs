use std::time::Duration;

use seawall::{Deadline, Rejection, breaker::State, prelude::*};
use seawall_testkit::{Job, Origin, call, ms, rejection, secs, settle};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Service, limit::ConcurrencyLimit, service_fn};

const TIMED_OUT: Option<Rejection> = Some(Rejection::TimedOut);

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_given_up_and_dropped_even_if_its_future_is_kept() {
    let (origin, start) = (Origin::new(), Instant::now());
    let mut service = Timeout::after(secs(2)).build().unwrap().layer(origin.clone());
    call(&service, Job::OK.after(secs(2))).await.unwrap();

    let mut future = Box::pin(service.ready().await.unwrap().call(Job::HANG));
    assert_eq!(rejection(&future.as_mut().await), TIMED_OUT);
    assert_eq!((start.elapsed(), origin.calls.in_flight()), (secs(4), 0));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_stays_unready_times_out() {
    let (mut service, start) =
        (Timeout::after(secs(2)).build().unwrap().layer(Origin::never_ready()), Instant::now());
    for round in 1..=2 {
        assert_eq!(rejection(&service.ready().await.unwrap().call(Job::OK).await), TIMED_OUT);
        assert_eq!(start.elapsed(), secs(2) * round);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_readiness_counts_against_the_call() {
    let service =
        Timeout::after(secs(2)).build().unwrap().layer(ConcurrencyLimit::new(Origin::new(), 1));
    let (ahead, start) = (tokio::spawn(call(&service, Job::OK.after(ms(1500)))), Instant::now());
    settle().await;
    assert_eq!(rejection(&call(&service, Job::OK.after(secs(1))).await), TIMED_OUT);
    assert_eq!(start.elapsed(), secs(2));
    ahead.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_readiness_that_was_given_up_long_ago_is_not_charged_to_the_next_call() {
    let mut service =
        Timeout::after(secs(2)).build().unwrap().layer(ConcurrencyLimit::new(Origin::new(), 1));
    tokio::spawn(call(&service, Job::OK.after(secs(1))));
    settle().await;
    timeout(ms(10), service.ready()).await.unwrap_err();
    sleep(secs(60)).await;
    service.ready().await.unwrap().call(Job::OK.after(secs(1))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_request_can_have_its_own_time_within_the_overall_one() {
    let own = |job: &Job| (job.key > 0).then(|| secs(job.key.into()));
    let service = Timeout::after(secs(2))
        .response_by(own)
        .overall(secs(5))
        .build()
        .unwrap()
        .layer(Origin::new());
    for (key, expected) in [(0, 2), (1, 1), (4, 4), (9, 5)] {
        let start = Instant::now();
        assert_eq!(rejection(&call(&service, Job::HANG.key(key)).await), TIMED_OUT);
        assert_eq!(start.elapsed(), secs(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_reads_the_deadline_and_nothing_outside_it_does() {
    let handler = service_fn(async |()| {
        sleep(ms(500)).await;
        let in_task = tokio::spawn(async { Deadline::current() }).await?;
        Ok::<_, BoxError>((Deadline::current().map(Deadline::remaining), in_task))
    });
    let service = Timeout::after(secs(2)).build().unwrap().layer(handler);
    assert_eq!(service.oneshot(()).await.unwrap(), (Some(ms(1500)), None));
    assert_eq!(Deadline::current(), None);
}

#[tokio::test(start_paused = true)]
async fn an_outgoing_call_obeys_the_handlers_deadline_and_is_not_blamed_for_it() {
    let outgoing = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(secs(30))
        .build()
        .unwrap();
    let dependency = outgoing.layer(Origin::new());
    let handler = service_fn(async |()| {
        sleep(ms(1900)).await;
        call(&dependency, Job::OK.after(ms(200))).await
    });
    let service = Timeout::after(secs(2)).build().unwrap().layer(handler);

    assert_eq!(rejection(&service.oneshot(()).await), TIMED_OUT);
    assert_eq!(
        (outgoing.timeout().expired(), outgoing.breaker().unwrap().state()),
        (1, State::Closed)
    );
}

#[tokio::test]
async fn a_call_that_spends_the_tasks_whole_budget_still_times_out() {
    let greedy = service_fn(async |()| -> Result<(), BoxError> {
        loop {
            tokio::task::consume_budget().await;
        }
    });
    let service = Timeout::after(Duration::from_millis(5)).build().unwrap().layer(greedy);
    assert_eq!(rejection(&service.oneshot(()).await), TIMED_OUT);
}

#[tokio::test(start_paused = true)]
async fn an_outgoing_call_that_had_nearly_all_its_time_is_blamed() {
    let outgoing = Stack::builder()
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(ms(800))
        .build()
        .unwrap();
    let dependency = outgoing.layer(Origin::new());
    let handler = service_fn(async |()| {
        sleep(ms(2)).await;
        call(&dependency, Job::HANG).await
    });
    Timeout::after(ms(800)).build().unwrap().layer(handler).oneshot(()).await.unwrap_err();
    assert_eq!(outgoing.breaker().unwrap().state(), State::Open);
}
