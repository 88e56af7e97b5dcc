use super::*;
use crate::util::metrics::RETRIES;

/// How many of 100 extra calls are allowed.
fn spend_all(budget: &Budget, counts: &BudgetHandle) -> usize {
    (0..100).filter(|_| budget.try_spend(None, counts)).count()
}

#[test]
fn the_reserve_is_spent_and_then_earned_back_by_the_share_of_each_call() {
    let budget = Budget::new(BudgetSettings { share: Some(0.25), reserve: 5 });
    let counts = BudgetHandle::new(RETRIES, &"retry".into());
    for (calls, extra) in [(40, 5), (0, 0), (3, 0), (1, 1), (8, 2), (1000, 5)] {
        (0..calls).for_each(|_| budget.earn(None));
        assert_eq!(spend_all(&budget, &counts), extra, "after {calls} calls");
    }
    assert_eq!((counts.extra_calls(), counts.over_budget()), (13, 600 - 13));
}

#[test]
fn without_a_share_there_is_no_limit() {
    let budget = Budget::new(BudgetSettings { share: None, reserve: 5 });
    assert_eq!(spend_all(&budget, &BudgetHandle::new(RETRIES, &"retry".into())), 100);
}
