use proptest::{collection::vec, prelude::*};

use super::*;
use crate::{policy::limit::Plan, util::testing::seeded};

const ONE: NonZeroU32 = NonZeroU32::MIN;
const WARM_UP: Shape = Shape::WarmUp { period: ns(1000), cold_factor: 1.0 };

const fn ns(nanos: u64) -> Duration {
    Duration::from_nanos(nanos)
}

fn tokens(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap()
}

fn quota(shape: Shape, count: u32, period: u64) -> Quota {
    Quota::new(Plan::per(count, ns(period)), shape)
}

/// A meter of 4 tokens in 100 ns, after calls `(time, cost)`.
fn after(shape: Shape, calls: &[(u64, u32)]) -> Meter {
    let mut meter = Meter::new(quota(shape, 4, 100));
    for &(at, cost) in calls {
        meter.charge(tokens(cost), at).unwrap();
    }
    meter
}

/// Tries a call at each instant from this one, and gives that at which it passed.
fn passes_at(meter: &mut Meter, cost: NonZeroU32, from: u64) -> u64 {
    (from..from + 1000).find(|at| meter.charge(cost, *at).is_ok()).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_wait_that_is_foretold_is_the_wait_behind_those_ahead(
        shape in prop_oneof![Just(Shape::TokenBucket), Just(Shape::LeakyBucket), Just(Shape::SlidingWindow), Just(Shape::FixedWindow)],
        earlier in vec((0..8u64, 1..4u32), 0..8),
        ahead in 0..12u64,
        cost in 1..4u32,
    ) {
        let (mut meter, mut now) = (Meter::new(quota(shape, 4, 20)), 0);
        for (pause, cost) in earlier {
            now = passes_at(&mut meter, tokens(cost), now) + pause;
        }
        let foretold = meter.wait(ahead, tokens(cost), now);
        let turn = (0..ahead).fold(now, |at, _| passes_at(&mut meter, ONE, at));
        prop_assert_eq!(foretold, ns(passes_at(&mut meter, tokens(cost), turn) - now));
    }
}

#[test]
fn a_window_tells_what_is_left_and_when_its_last_call_leaves() {
    let meter = after(Shape::SlidingWindow, &[(10, 1), (50, 2)]);
    for (now, left, reset) in [(50, 1, 100), (109, 1, 41), (110, 2, 40), (150, 4, 0)] {
        assert_eq!(meter.standing(now), (left, ns(reset)), "at {now}");
    }
}

#[test]
fn a_bucket_keeps_what_it_has_spent_under_another_plan() {
    let mut meter = after(Shape::TokenBucket, &[(1000, 3)]);
    meter.follow(&quota(Shape::TokenBucket, 10, 100), 1000);
    assert_eq!(meter.standing(1000), (7, ns(30)));
    meter.follow(&quota(Shape::TokenBucket, 1, 100), 1000);
    assert_eq!(meter.standing(1000), (0, ns(300)));
}

#[test]
fn a_bucket_whose_limit_is_lowered_for_good_owes_no_more_than_it_holds() {
    for (count, expected) in [(10, (7, ns(30))), (2, (0, ns(100)))] {
        let mut meter = after(Shape::TokenBucket, &[(1000, 3)]);
        meter.retune(&quota(Shape::TokenBucket, count, 100), 1000);
        assert_eq!(meter.standing(1000), expected, "{count} tokens");
    }
}

#[test]
fn calls_that_queue_at_a_lowered_window_do_not_wait_for_what_the_old_count_allowed() {
    let mut meter = Meter::new(quota(Shape::FixedWindow, 50, 100));
    meter.charge(tokens(41), 1000).unwrap();
    meter.retune(&quota(Shape::FixedWindow, 5, 100), 1000);
    assert_eq!([4, 5].map(|ahead| meter.wait(ahead, ONE, 1000)), [ns(100), ns(200)]);
}

#[test]
fn a_key_is_kept_while_it_is_throttled_and_lapses_once_a_new_one_would_be_the_same() {
    for (shape, cost, throttled_until, lapses_at) in [
        (Shape::TokenBucket, 4, 35, 110),
        (Shape::LeakyBucket, 2, 60, 60),
        (Shape::SlidingWindow, 4, 110, 110),
        (Shape::SlidingWindow, 1, 10, 110),
        (WARM_UP, 1, 35, 1035),
    ] {
        let meter = after(shape, &[(10, cost)]);
        for now in 10..1100 {
            let claim = meter.claim(now);
            assert_eq!(claim == Claim::Firm, now < throttled_until, "{shape:?} at {now}");
            assert_eq!(claim == Claim::Lapsed, now >= lapses_at, "{shape:?} at {now}");
        }
    }
}

#[test]
fn a_key_whose_plan_allows_nothing_is_not_worth_keeping() {
    assert_eq!(Meter::new(quota(Shape::TokenBucket, 0, 100)).claim(10), Claim::Lapsed);
}

#[test]
fn a_window_is_kept_for_as_long_as_an_earlier_plan_would_count_its_calls() {
    let mut meter = after(Shape::SlidingWindow, &[(10, 1)]);
    meter.follow(&quota(Shape::SlidingWindow, 4, 20), 10);
    assert_eq!(meter.claim(50), Claim::Weak { rank: 60 });
    assert_eq!(meter.claim(110), Claim::Lapsed);
}

#[test]
fn a_window_holds_only_the_calls_that_can_still_matter() {
    // The last 4 fill it. At one call in 50 ns, only 2 are within its period.
    for (pause, held) in [(1, 4 + 1), (50, 2)] {
        let mut meter = after(Shape::SlidingWindow, &[]);
        (0..20).for_each(|call| meter.adjust(Operation::Spend, ONE, call * pause));
        let Detail::Log(log) = &meter.detail else { panic!("no log") };
        assert_eq!(log.calls.len(), held, "every {pause} ns");
    }
}

#[test]
fn a_stores_refusal_holds_back_calls_that_cost_as_much_until_its_wait_is_over() {
    let mut meter = after(Shape::SlidingWindow, &[]);
    meter.mirror(2, Balance { wait: ns(30), debt: ns(75), ..Balance::default() }, 10);
    assert_eq!([1, 2, 3].map(|cost| meter.wait(0, tokens(cost), 15)), [0, 25, 25].map(ns));
    assert_eq!([15, 40].map(|now| meter.standing(now)), [(0, ns(25)), (4, ns(0))]);
}

#[test]
fn a_mirror_takes_on_a_stores_debt_even_if_that_has_fallen() {
    for shape in [Shape::TokenBucket, Shape::FixedWindow] {
        let mut meter = after(shape, &[]);
        for (debt, left) in [(75, 1), (50, 2)] {
            meter.mirror(
                1,
                Balance { debt: ns(debt), window_left: ns(debt), ..Balance::default() },
                20,
            );
            assert_eq!(meter.standing(20), (left, ns(debt)), "{shape:?}");
        }
    }
}

#[test]
fn a_fixed_window_that_has_spent_more_is_forgotten_later() {
    let claims = [1, 3].map(|cost| after(Shape::FixedWindow, &[(10, cost)]).claim(50));
    assert_eq!(claims, [Claim::Weak { rank: 25 }, Claim::Weak { rank: 75 }]);
    assert_eq!(after(Shape::FixedWindow, &[(10, 4)]).claim(109), Claim::Firm);
    assert_eq!(after(Shape::FixedWindow, &[(10, 4)]).claim(110), Claim::Lapsed);
}
