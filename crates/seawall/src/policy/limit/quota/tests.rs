use super::*;

fn tokens(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap()
}

#[test]
fn a_call_is_affordable_if_its_cost_fits_the_burst_and_is_gained_in_finite_time() {
    for (plan, shape, cost, expected) in [
        (Plan::per_second(5), Shape::TokenBucket, 5, true),
        (Plan::per_second(5), Shape::TokenBucket, 6, false),
        (Plan::per_second(5).burst(9), Shape::TokenBucket, 9, true),
        (Plan::per_second(5).burst(9), Shape::SlidingWindow, 6, false),
        (Plan::per_second(5), Shape::LeakyBucket, 6, true),
        (Plan::per_second(0).burst(9), Shape::TokenBucket, 1, false),
        (Plan::per_second(0), Shape::LeakyBucket, 1, false),
        (Plan::per(1, Duration::MAX), Shape::LeakyBucket, 1, true),
        (Plan::per(1, Duration::MAX), Shape::LeakyBucket, 2, false),
    ] {
        let found = Quota::new(plan, shape).can_afford(tokens(cost));
        assert_eq!(found, expected, "{plan:?}, {shape:?}, cost {cost}");
    }
}

#[test]
fn a_burst_or_a_debt_that_would_overflow_the_clock_is_cut_to_twice_forever() {
    let slowest = Quota::new(Plan::per(1, Duration::MAX).burst(u32::MAX), Shape::TokenBucket);
    let fastest = Quota::new(Plan::per(1, Duration::ZERO), Shape::TokenBucket);
    assert_eq!(slowest.burst_for(tokens(1)), 2);
    assert_eq!(slowest.convert(u64::MAX, &fastest), 2 * nanos(FOREVER));
}

#[test]
fn a_store_is_given_a_window_only_for_a_sliding_window() {
    let minute = Duration::from_mins(1);
    for (shape, window, burst) in [
        (Shape::TokenBucket, None, 6),
        (Shape::LeakyBucket, None, 2),
        (Shape::SlidingWindow, Some(minute), 6),
    ] {
        let charge = Quota::new(Plan::per_minute(6), shape).for_store(tokens(2), minute, false);
        assert_eq!((charge.interval, charge.window, charge.burst), (minute / 6, window, burst));
    }
}
