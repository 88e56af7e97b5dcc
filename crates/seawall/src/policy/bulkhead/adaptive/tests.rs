//! The controller's rules, a window at a time. Latencies are in seconds, so that sums are exact.

use super::*;

const BASELINE: u64 = 120;
/// As a number of calls in flight: more than the limit, so that some are turned away.
const FULL: usize = usize::MAX;

/// Ends calls until the window does, and counts them. The first are `failures`.
fn run(controller: &mut Controller, in_flight: usize, latency: u64, failures: &[u64]) -> usize {
    let number = controller.admitted(in_flight.min(controller.limit()));
    if in_flight == FULL {
        controller.turned_away();
    }
    let ends_it = |call: &usize| {
        let (took, outcome) = match failures.get(*call) {
            Some(took) => (*took, Outcome::Failure),
            None => (latency, Outcome::Success),
        };
        controller.ended(number, Duration::from_secs(took), outcome);
        controller.admitted(0) != number
    };
    1 + (0..10_000).find(ends_it).unwrap()
}

/// One that has seen the baseline under a light load.
fn controller(limit: usize) -> Controller {
    let mut controller = Controller::new(Range { min: 1, max: 1000 }, limit);
    run(&mut controller, 1, BASELINE, &[]);
    controller
}

/// The limit after each window of overload.
fn limits<const N: usize>(controller: &mut Controller, latencies: [u64; N]) -> [usize; N] {
    latencies.map(|latency| {
        run(controller, FULL, latency, &[]);
        controller.limit()
    })
}

#[test]
fn a_window_has_twice_the_limits_calls_and_at_least_twenty() {
    for (limit, calls) in [(4, 20), (30, 60)] {
        assert_eq!(run(&mut controller(limit), 1, BASELINE, &[]), calls);
    }
}

#[test]
fn quick_failures_and_calls_from_an_earlier_window_do_not_count() {
    for (took, calls) in [(1, 20 + 5), (180, 20 + 5), (181, 20)] {
        assert_eq!(run(&mut controller(4), 1, BASELINE, &[took; 5]), calls, "{took} s");
    }
    let mut controller = controller(4);
    let earlier = controller.admitted(1);
    run(&mut controller, 1, BASELINE, &[]);
    controller.ended(earlier, Duration::from_secs(BASELINE), Outcome::Success);
    assert_eq!(run(&mut controller, 1, BASELINE, &[]), 20);
}

#[test]
fn a_limit_that_is_half_used_is_scaled_towards_half_as_much_latency_again() {
    for (in_flight, latency, expected) in [
        (100, 60, 150),
        (100, 150, 120),
        (100, 180, 100),
        (100, 240, 75),
        (100, 1000, 50),
        (50, 150, 120),
        (49, 150, 100),
        (49, 1000, 100),
        (FULL, 150, 120),
    ] {
        let mut controller = controller(100);
        run(&mut controller, in_flight, latency, &[]);
        assert_eq!(controller.limit(), expected, "{in_flight} in flight, {latency} s");
    }
}

#[test]
fn one_lucky_window_lowers_the_baseline_only_halfway() {
    let mut controller = controller(100);
    run(&mut controller, 1, 40, &[]);
    run(&mut controller, 100, 120, &[]);
    assert_eq!(controller.limit(), 100);
}

#[test]
fn a_full_limit_halves_when_over_a_tenth_of_its_calls_are_slow_failures() {
    for (in_flight, lost, halves) in
        [(FULL, 20, false), (FULL, 21, true), (FULL, 60, true), (100, 21, false)]
    {
        let mut controller = controller(100);
        run(&mut controller, in_flight, BASELINE, &vec![190; lost]);
        let limit = controller.limit();
        assert!(if halves { limit == 50 } else { limit > 100 }, "{lost} of 200 lost: {limit}");
    }
}

#[test]
fn a_window_goes_on_while_its_calls_differ_too_much_to_say_which_way_to_move() {
    for (mean, calls) in [(180, 99..=101), (900, 20..=20)] {
        let mut controller = controller(4);
        let number = controller.admitted(1);
        let ends_it = |call: &u64| {
            controller.ended(number, Duration::from_secs(call % 2 * 2 * mean), Outcome::Success);
            controller.admitted(0) != number
        };
        let count = (1..10_000).find(ends_it).unwrap();
        assert!(calls.contains(&count), "{count} calls of {mean} s");
    }
}

#[test]
fn under_overload_it_halves_while_that_helps_and_again_forty_windows_later() {
    let mut controller = controller(160);
    // The last window is no quicker than the one before, so that is the baseline.
    assert_eq!(limits(&mut controller, [180, 90, 60, 60]), [80, 40, 20, 80]);
    assert_eq!(limits(&mut controller, [90; 38]), [80; 38]);
    // This time the first halving finds the baseline as it was.
    assert_eq!(limits(&mut controller, [90, 60]), [40, 80]);
}

/// One at a limit of 300, whose probe has just measured the baseline.
fn just_probed() -> Controller {
    let mut controller = controller(300);
    assert_eq!(limits(&mut controller, [180, BASELINE, BASELINE]), [150, 75, 300]);
    controller
}

#[test]
fn it_is_saturated_from_a_limit_that_leaves_a_queue_until_a_higher_one_leaves_none() {
    let mut controller = just_probed();
    let steps = [225, BASELINE, BASELINE].map(|latency| {
        let [limit] = limits(&mut controller, [latency]);
        (limit, controller.is_saturated())
    });
    assert_eq!(steps, [(240, true), (360, true), (540, false)]);
}

#[test]
fn it_measures_the_baseline_again_at_once_if_halving_the_limit_brought_no_relief() {
    // Each of these windows takes a fifth off, until the limit is under 150.
    assert_eq!(limits(&mut just_probed(), [225; 6]), [240, 192, 154, 124, 62, 186]);
    assert_eq!(limits(&mut just_probed(), [450, 225]), [150, 120]);
}
