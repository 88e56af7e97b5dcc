use std::{iter, time::Duration};

use seawall_core::{Outcome, Rejection};
use shuttle::future::block_on;
use tokio::runtime::Runtime;
use tower::{BoxError, service_fn};
use tower_layer::Layer;

use super::{explore, give_up, together};
use crate::policy::breaker::{Breaker, BreakerHandle, State, Window};

const OPEN_FOR: Duration = Duration::from_secs(5);

fn breaker(probes: u32) -> BreakerHandle {
    let builder = Breaker::builder().window(Window::Calls(1)).consecutive_failures(1);
    let breaker = builder.open_for(OPEN_FOR).probes(probes).build().unwrap().handle();
    // Fills the window, after which successes take no lock.
    breaker.try_acquire().unwrap().record(Outcome::Success);
    breaker
}

fn trip_and_wait(breaker: &BreakerHandle, runtime: &Runtime) {
    breaker.try_acquire().unwrap().record(Outcome::Failure);
    runtime.block_on(tokio::time::advance(OPEN_FOR));
}

#[test]
fn failures_open_the_circuit_once_and_no_later_call_passes() {
    explore(|_| {
        let breaker = breaker(1);
        let mut transitions = breaker.transitions();
        let call = |outcome| breaker.try_acquire().map(|ticket| ticket.record(outcome)).is_ok();
        let fail = || {
            call(Outcome::Failure);
            assert!(!call(Outcome::Success));
        };
        together([&fail, &fail, &|| _ = call(Outcome::Success), &|| _ = breaker.state()]);

        let heard = iter::from_fn(|| give_up(transitions.next())?);
        let heard: Vec<_> = heard.map(|change| (change.from, change.to)).collect();
        assert_eq!(heard, [(State::Closed, State::Open)]);
    });
}

#[test]
fn only_the_set_number_of_probes_pass_and_their_success_closes_the_circuit() {
    explore(|runtime| {
        let breaker = breaker(2);
        trip_and_wait(&breaker, runtime);
        let enter = || breaker.try_acquire().ok();
        let probes: Vec<_> = together([&enter; 4]).into_iter().flatten().collect();
        assert_eq!(probes.len(), 2);

        shuttle::thread::scope(|scope| {
            for probe in probes {
                scope.spawn(|| probe.record(Outcome::Success));
            }
        });
        assert_eq!(breaker.state(), State::Closed);
    });
}

#[test]
fn a_call_from_before_the_trip_changes_nothing_however_it_races_the_probes() {
    explore(|runtime| {
        let breaker = breaker(1);
        let early = breaker.try_acquire().unwrap();
        trip_and_wait(&breaker, runtime);
        shuttle::thread::scope(|scope| {
            scope.spawn(|| early.record(Outcome::Failure));
            scope.spawn(|| drop(breaker.try_acquire()));
            scope.spawn(|| breaker.try_acquire().map(|probe| probe.record(Outcome::Success)));
        });
        breaker.try_acquire().unwrap().record(Outcome::Success);
        assert_eq!(breaker.state(), State::Closed);
    });
}

#[test]
fn a_circuit_forced_open_stays_so_whatever_calls_are_ending() {
    explore(|_| {
        let breaker = breaker(1);
        let call = |outcome| drop(breaker.try_acquire().map(|ticket| ticket.record(outcome)));
        let force = || {
            breaker.force_open();
            assert!(breaker.try_acquire().is_err());
        };
        let look = || _ = breaker.state();
        together([&|| call(Outcome::Success), &|| call(Outcome::Failure), &look, &force]);
        assert_eq!(breaker.state(), State::ForcedOpen);
    });
}

#[test]
fn a_caller_that_has_seen_its_own_failure_or_a_refusal_is_refused_next() {
    explore(|_| {
        let layer = Breaker::builder().consecutive_failures(1).build().unwrap();
        let service = layer.layer(service_fn(async |()| Err::<(), _>(BoxError::from("down"))));
        let is_refused = || block_on(service.clone().oneshot(())).unwrap_err().is::<Rejection>();
        let twice = || [is_refused(), is_refused()];
        let calls = together([&twice; 3]);
        assert!(calls.iter().any(|[first, _]| !first) && calls.iter().all(|[_, second]| *second));
    });
}
