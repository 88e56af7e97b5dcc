use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use shuttle::future::block_on;

use super::{explore, give_up, together};
use crate::policy::share::{Flights, Joined, Leadership, Waiting};

type Numbers = Flights<(), u8>;

fn lead(flights: &Numbers) -> Leadership<(), u8> {
    flights.try_lead(()).unwrap()
}

/// Completes the flight with `own` if it leads, and gives the flight's result.
fn take_part(flights: &Numbers, own: u8, has_leader: &AtomicBool) -> u8 {
    match block_on(flights.join((), &mut None)) {
        Joined::Leadership(lead) => {
            assert!(!has_leader.swap(true, SeqCst), "two leaders at once");
            shuttle::thread::yield_now();
            has_leader.store(false, SeqCst);
            lead.complete(|| own);
            own
        }
        Joined::Completed(value) => value,
        Joined::Refused(why) => panic!("{why}"),
    }
}

#[test]
fn when_the_leader_leaves_one_waiter_takes_over_even_if_the_next_leaves_too() {
    explore(|_| {
        let (flights, has_leader) = (Numbers::new(Waiting::DEFAULT), AtomicBool::new(false));
        let first = lead(&flights);
        let completed = shuttle::thread::scope(|scope| {
            scope.spawn(|| drop(first));
            scope.spawn(|| drop(give_up(flights.join((), &mut None))));
            let part = |own| take_part(&flights, own, &has_leader);
            together([&|| part(1), &|| part(2)])
        });
        assert_ne!(completed, [2, 1]);
        assert_eq!(flights.count(), (0, 0));
    });
}

#[test]
fn a_waiter_that_leaves_a_landed_flight_does_not_touch_the_next() {
    explore(|_| {
        let flights = Numbers::new(Waiting::DEFAULT);
        let first = lead(&flights);
        let next = shuttle::thread::scope(|scope| {
            scope.spawn(|| drop(give_up(flights.join((), &mut None))));
            first.complete(|| 1);
            flights.try_lead(())
        });
        let leaders = usize::from(next.is_some());
        assert_eq!(flights.count(), (leaders, leaders));
    });
}
