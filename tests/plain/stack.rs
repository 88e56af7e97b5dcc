use std::{io, task::Poll};

use futures_util::FutureExt;
use seawall::{Deadline, Error, Rejectable, Rejection, breaker::State, prelude::*};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service, ServiceBuilder, service_fn};

fn key(job: &Job) -> u32 {
    job.key
}

#[tokio::test(start_paused = true)]
async fn a_user_over_their_own_limit_does_not_drain_the_origins() {
    let stack: Stack<Job> = Stack::builder()
        .origin_limit(RateLimit::per_hour(10))
        .client_limit(RateLimit::per_hour(2).by_key(key))
        .build()
        .unwrap();
    let service = stack.layer(Origin::new());
    spawn_all((0..1000).map(|_| call(&service, Job::OK.key(1)))).await;
    assert_eq!(stack.origin_limit().unwrap().remaining(), 8);
}

#[tokio::test(start_paused = true)]
async fn hits_and_an_open_circuit_spend_no_tokens_and_a_fallback_is_not_cached() {
    let stack = Stack::builder()
        .origin_limit(RateLimit::per_hour(10))
        .breaker(Breaker::builder().consecutive_failures(1))
        .cache(Cache::builder().build().unwrap().by_key(key))
        .fallback(Fallback::value(Reply::default()))
        .build()
        .unwrap();
    let service = stack.layer(Origin::new());
    for (job, made_by) in
        [(Job::OK, 1), (Job::OK, 1), (Job::FAIL.key(1), 0), (Job::OK.key(1), 0), (Job::OK, 1)]
    {
        assert_eq!(call(&service, job).await.unwrap().call, made_by);
    }
    assert_eq!(stack.origin_limit().unwrap().remaining(), 8);
    stack.breaker().unwrap().reset();
    assert_eq!(call(&service, Job::OK.key(1)).await.unwrap().call, 3);
}

#[tokio::test(start_paused = true)]
async fn a_call_has_its_whole_response_time_after_the_bulkheads_queue_and_the_breaker_sees_only_that()
 {
    let stack = Stack::builder()
        .bulkhead(Bulkhead::max_concurrent(1).queue(9).max_wait(secs(60)))
        .timeout(secs(2))
        .breaker(Breaker::builder().consecutive_failures(1))
        .build()
        .unwrap();
    let service = stack.layer(Origin::new());
    let results =
        seawall_testkit::spawn_all((0..9).map(|_| call(&service, Job::OK.after(secs(1))))).await;
    assert!(results.iter().all(Result::is_ok));
    let result = call(&service, Job::HANG).await;
    assert_eq!(
        (rejection(&result), stack.breaker().unwrap().state()),
        (Some(Rejection::TimedOut), State::Open)
    );
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_every_wait_and_the_fallback_answers_for_it() {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_second(1).burst(1).max_wait(secs(60)))
        .fallback(Fallback::value(Reply::default()))
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(Timeout::after(secs(10)).overall(ms(1500)))
        .build()
        .unwrap();
    let (service, start) = (stack.layer(Origin::new()), Instant::now());
    let results = spawn_all((0..3).map(|_| call(&service, Job::HANG))).await;

    assert_eq!(start.elapsed(), ms(1500));
    assert!(results[..2].iter().all(|result| *result.as_ref().unwrap() == Reply::default()));
    assert!(matches!(rejection(&results[2]), Some(Rejection::RateLimited { .. })));
    assert_eq!((stack.breaker().unwrap().state(), stack.timeout().expired()), (State::Open, 2));
}

#[tokio::test(start_paused = true)]
async fn one_callers_short_deadline_does_not_fail_the_others_in_its_flight() {
    let (stack, origin) =
        (Stack::builder().coalesce(Coalesce::by_key(key)).build().unwrap(), Origin::new());
    let (service, job) = (stack.layer(origin.clone()), Job::OK.after(secs(1)));
    let impatient = Timeout::after(ms(10)).build().unwrap().layer(service.clone());

    let hasty = spawn_all([call(&impatient, job), call(&impatient, job)]);
    settle().await;
    sleep(ms(1)).await;
    let patient = spawn_all((0..10).map(|_| call(&service, job))).await;
    assert!(hasty.await.iter().all(|result| rejection(result) == Some(Rejection::TimedOut)));
    assert!(patient.iter().all(Result::is_ok));
    assert!(origin.calls.peak() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_users_own_error_enum_carries_rejections() {
    #[derive(Debug, PartialEq)]
    enum Own {
        Missing,
        Refused(Rejection),
    }

    impl Rejectable for Own {
        fn from_rejection(why: Rejection) -> Self {
            Self::Refused(why)
        }

        fn rejection(&self) -> Option<&Rejection> {
            if let Self::Refused(why) = self { Some(why) } else { None }
        }
    }

    let stack =
        Stack::builder().client_limit(RateLimit::per_second(1)).timeout(secs(1)).build().unwrap();
    let service = stack.layer(service_fn(async |()| Err::<(), _>(Own::Missing)));
    assert_eq!(call(&service, ()).await, Err(Own::Missing));
    assert_eq!(
        call(&service, ()).await,
        Err(Own::Refused(Rejection::RateLimited { retry_after: secs(1) }))
    );
}

#[tokio::test(start_paused = true)]
async fn a_foreign_error_stays_flat_and_breaker_and_timeout_take_a_service_that_is_not_clone() {
    struct Disk;

    impl Service<&str> for Disk {
        type Response = ();
        type Error = io::Error;
        type Future = std::future::Ready<io::Result<()>>;

        fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, _path: &str) -> Self::Future {
            std::future::ready(Err(io::ErrorKind::NotFound.into()))
        }
    }

    let mut service = ServiceBuilder::new()
        .layer(Timeout::after(secs(1)).build().unwrap())
        .concurrency_limit(1)
        .layer(Breaker::builder().consecutive_failures(1).build().unwrap())
        .layer(Error::layer())
        .service(Disk);
    let path = String::from("borrowed");
    let first = service.ready().await.unwrap().call(&path).await;
    assert!(matches!(first, Err(Error::Inner(error)) if error.kind() == io::ErrorKind::NotFound));
    let second = service.ready().await.unwrap().call(&path).await;
    assert!(matches!(second, Err(Error::Rejected(Rejection::CircuitOpen { .. }))));
}

#[tokio::test(start_paused = true)]
async fn time_spent_in_a_clients_own_queue_is_not_the_origins_failure() {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_second(20).burst(1).max_wait(secs(1)))
        .breaker(Breaker::builder().consecutive_failures(1))
        .timeout(Timeout::builder().overall(secs(1)))
        .build()
        .unwrap();
    let service = stack.layer(Origin::new());
    let results = spawn_all((0..20).map(|_| call(&service, Job::OK.after(ms(200))))).await;
    assert_eq!(
        (rejection(&results[19]), stack.timeout().expired()),
        (Some(Rejection::TimedOut), 3)
    );
    assert_eq!(stack.breaker().unwrap().state(), State::Closed);
}

/// Bounds that mention a boxed error are apt to fail inside a spawned async block.
#[tokio::test]
async fn a_service_with_a_boxed_error_can_be_awaited_in_a_spawned_task() {
    let stack = Stack::builder()
        .client_limit(RateLimit::per_hour(1))
        .coalesce(Coalesce::by_key(key))
        .build()
        .unwrap();
    let inner = service_fn(async |_: Job| Ok::<_, tower::BoxError>(()));
    let mut service = Breaker::builder().build().unwrap().layer(stack.layer(inner));
    let task = tokio::spawn(async move {
        service.ready().await?.call(Job::OK).await?;
        service.oneshot(Job::OK).await
    });
    let error = task.await.unwrap().unwrap_err();
    assert!(matches!(error.rejection(), Some(Rejection::RateLimited { .. })));
    assert_eq!((error.downcast_ref(), error.source().is_none()), (error.rejection(), true));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_the_service_reaches_late_does_not_count_from_the_stacks_entry() {
    let time_left =
        service_fn(async |()| Ok::<_, BoxError>(Deadline::current().unwrap().remaining()));
    let mut inside = Timeout::after(secs(2)).build().unwrap().layer(time_left);
    let blocking = service_fn(move |()| {
        tokio::time::advance(secs(1)).now_or_never();
        inside.call(())
    });
    let stack = Stack::builder().breaker(Breaker::builder()).build().unwrap();
    assert_eq!(stack.layer(blocking).oneshot(()).await.unwrap(), secs(2));
}
