use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tower::{Layer, service_fn};

use super::*;
use crate::policy::timeout::Timeout;

type Joining<'a> = Pin<Box<dyn Future<Output = Joined<u32, &'static str>> + 'a>>;

fn poll(joining: &mut Joining<'_>) -> Poll<Joined<u32, &'static str>> {
    joining.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

fn waiter<'a>(flights: &'a Flights<u32, &'static str>, key: u32) -> Joining<'a> {
    let mut joining: Joining<'a> = Box::pin(async move { flights.join(key, &mut None).await });
    assert!(poll(&mut joining).is_pending());
    joining
}

async fn deadline_in(time: Duration) -> Option<Deadline> {
    let read = service_fn(async |()| Ok::<_, Rejection>(Deadline::current()));
    Timeout::after(time).build().unwrap().layer(read).oneshot(()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn flights_and_their_callers_are_counted_until_they_leave() {
    let flights = Flights::new(Waiting::DEFAULT);
    let leads: Vec<_> = (0..100).map(|key| flights.try_lead(key).unwrap()).collect();
    let waiters = [0, 0, 1].map(|key| waiter(&flights, key));
    assert!(flights.try_lead(2).is_none());
    assert_eq!(flights.count(), (100, 103));
    drop(leads);
    assert_eq!(flights.count(), (2, 3));
    drop(waiters);
    assert_eq!(flights.count(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_over_when_the_leader_leaves_and_not_when_another_waiter_does() {
    let flights = Flights::new(Waiting::DEFAULT);
    let lead = flights.try_lead(0).unwrap();
    let [leaver, mut heir, mut last] = [0; 3].map(|key| waiter(&flights, key));
    drop(leaver);
    assert!(poll(&mut heir).is_pending());
    drop(lead);
    let Poll::Ready(Joined::Leadership(lead)) = poll(&mut heir) else { panic!("nobody took over") };
    assert!(poll(&mut last).is_pending());
    lead.complete(|| "value");
    assert!(matches!(poll(&mut last), Poll::Ready(Joined::Completed("value"))));
}

#[tokio::test(start_paused = true)]
async fn a_late_waiter_of_a_flight_that_has_landed_leaves_the_next_one_alone() {
    let flights = Flights::new(Waiting::DEFAULT);
    let (first, late) = (flights.try_lead(0).unwrap(), waiter(&flights, 0));
    first.complete(|| "value");
    let _second = flights.try_lead(0).unwrap();
    drop(late);
    assert_eq!(flights.count(), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_max_wait_or_the_callers_deadline_and_says_which() {
    let secs = Duration::from_secs;
    let flights = Flights::<u32, ()>::new(Waiting { max_waiters: 1, max_wait: secs(10) });
    let _lead = flights.try_lead(0).unwrap();
    for (allowed, waits, expected) in
        [(20, 10, Rejection::TimedOut), (3, 3, Rejection::DeadlineExceeded)]
    {
        let (start, deadline) = (Instant::now(), deadline_in(secs(allowed)).await);
        let turn = Deadline::scope(deadline, flights.join(0, &mut None)).await;
        let Joined::Refused(why) = turn else { panic!("it was not refused") };
        assert_eq!((start.elapsed(), why), (secs(waits), expected));
    }
}
