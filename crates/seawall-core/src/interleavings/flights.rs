use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use shuttle::future::block_on;

use super::{explore, give_up, together};
use crate::share::{Flights, Lead, Turn, Waiting};

type Numbers = Flights<(), u8>;

fn lead(flights: &Numbers) -> Lead<(), u8> {
    flights.try_lead(()).unwrap()
}

/// Lands `own` if it is made leader, and gives what landed.
fn take_part(flights: &Numbers, own: u8, has_leader: &AtomicBool) -> u8 {
    match block_on(flights.join((), &mut None)) {
        Turn::Lead(lead) => {
            assert!(!has_leader.swap(true, SeqCst), "two leaders at once");
            shuttle::thread::yield_now();
            has_leader.store(false, SeqCst);
            lead.land(|| own);
            own
        }
        Turn::Landed(value) => value,
        Turn::Refused(why) => panic!("{why}"),
    }
}

#[test]
fn when_the_leader_leaves_one_waiter_takes_over_even_if_the_next_leaves_too() {
    explore(|_| {
        let (flights, has_leader) = (Numbers::new(Waiting::DEFAULT), AtomicBool::new(false));
        let first = lead(&flights);
        let landed = shuttle::thread::scope(|scope| {
            scope.spawn(|| drop(first));
            scope.spawn(|| drop(give_up(flights.join((), &mut None))));
            let part = |own| take_part(&flights, own, &has_leader);
            together([&|| part(1), &|| part(2)])
        });
        assert_ne!(landed, [2, 1]);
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
            first.land(|| 1);
            flights.try_lead(())
        });
        let leaders = usize::from(next.is_some());
        assert_eq!(flights.count(), (leaders, leaders));
    });
}
