//! The pool's threads are real, so time is too.

use std::sync::{Arc, Barrier};

use seawall::{Deadline, Rejection, prelude::*};
use seawall_testkit::{Job, Origin, call, eventually, ms, rejection, secs};
use tower::service_fn;

#[tokio::test]
async fn a_call_runs_on_a_named_thread_with_its_deadline_and_timers() {
    let handler = service_fn(async |()| {
        tokio::time::sleep(ms(1)).await;
        Ok::<_, Rejection>((
            std::thread::current().name().map(str::to_owned),
            Deadline::current().is_some(),
        ))
    });
    let layers = (
        Timeout::after(secs(20)).build().unwrap(),
        IsolatedPool::threads(1).name("heavy").build().unwrap(),
    );
    assert_eq!(layers.layer(handler).oneshot(()).await, Ok((Some("heavy-0".into()), true)));
}

#[tokio::test]
async fn a_thread_that_is_blocked_stays_taken_after_its_caller_has_left() {
    let (pool, barrier) =
        (IsolatedPool::threads(1).queue(0).build().unwrap(), Arc::new(Barrier::new(2)));
    let inside = barrier.clone();
    let service = pool.layer(service_fn(move |()| {
        inside.wait();
        inside.wait();
        async { Ok::<_, Rejection>(()) }
    }));
    let mut caller = Box::pin(call(&service, ()));
    assert!(futures_util::poll!(caller.as_mut()).is_pending());
    barrier.wait();
    drop(caller);

    assert_eq!(rejection(&call(&service, ()).await), Some(Rejection::Overloaded));
    barrier.wait();
    eventually("the thread is free", async || pool.handle().in_flight() == 0).await;
}

#[tokio::test]
async fn a_call_that_is_given_up_at_an_await_frees_its_thread() {
    let (pool, origin) =
        (IsolatedPool::threads(1).max_wait(secs(20)).build().unwrap(), Origin::new());
    let service = pool.layer(origin.clone());
    let hung = tokio::spawn(call(&service, Job::HANG));
    eventually("it starts", async || origin.calls.in_flight() == 1).await;
    hung.abort();
    assert_eq!(call(&service, Job::OK).await.unwrap().call, 2);
}
