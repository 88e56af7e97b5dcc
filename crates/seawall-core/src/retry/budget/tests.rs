use super::*;
use crate::telemetry::RETRIES;

/// How many of 100 extra calls are allowed.
fn spend_all(budget: &Budget, allowance: Allowance) -> usize {
    (0..100).filter(|_| budget.try_spend(allowance)).count()
}

#[test]
fn the_reserve_is_spent_and_then_earned_back_by_the_share_of_each_call() {
    let allowance = Allowance { share: Some(0.25), reserve: 5 };
    let budget = Budget::new(RETRIES, &"retry".into());
    for (calls, extra) in [(40, 5), (0, 0), (3, 0), (1, 1), (8, 2), (1000, 5)] {
        (0..calls).for_each(|_| budget.earn(|| allowance));
        assert_eq!(spend_all(&budget, allowance), extra, "after {calls} calls");
    }
    assert_eq!((budget.spent.get(), budget.denied.get()), (13, 600 - 13));
}

#[test]
fn without_a_share_there_is_no_limit() {
    let budget = Budget::new(RETRIES, &"retry".into());
    assert_eq!(spend_all(&budget, Allowance { share: None, reserve: 5 }), 100);
}
