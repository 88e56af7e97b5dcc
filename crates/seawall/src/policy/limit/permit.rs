//! What a call that a limiter has admitted holds, and how its charge is settled.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall_core::{
    Ending, Outcome, QuotaUsage,
    admission::{Permit, Watch},
    context::{Cost, CostSink},
};

use super::{debit::Debit, transaction::usage};

/// It is empty unless the caller is told of its quotas, or its charge may yet change.
#[derive(Debug, Default)]
pub struct LimitPermit(Option<Box<Held>>);

#[derive(Debug)]
struct Held {
    usage: Box<[QuotaUsage]>,
    settlement: Option<Arc<Settlement>>,
}

/// Settles a call's charges when it is dropped, which the permit and each [`Cost`] put off.
#[derive(Debug)]
struct Settlement {
    debits: Vec<Debit>,
    /// `None` until a cost is reported.
    cost: Mutex<Option<u32>>,
    ending: Mutex<Ending>,
    /// That of a metered limit further out, which is told the same.
    outer: Cost,
}

impl LimitPermit {
    pub(super) fn new(debits: Vec<Debit>) -> Self {
        let usage = usage(&debits);
        let settlement = debits.iter().any(|debit| debit.limits.settles).then(|| {
            let (ending, outer) = (Mutex::new(Ending::Abandoned), Cost::current());
            Arc::new(Settlement { debits, cost: Mutex::default(), ending, outer })
        });
        Self(
            (settlement.is_some() || !usage.is_empty())
                .then(|| Box::new(Held { usage, settlement })),
        )
    }

    #[inline]
    fn settlement(&self) -> Option<&Arc<Settlement>> {
        self.0.as_ref()?.settlement.as_ref()
    }
}

impl Permit for LimitPermit {
    #[inline]
    fn quotas(&self) -> &[QuotaUsage] {
        self.0.as_ref().map_or(&[], |held| &held.usage)
    }

    #[inline]
    fn cost_sink(&self) -> Option<Weak<dyn CostSink>> {
        Some(Arc::<Settlement>::downgrade(self.settlement()?))
    }

    #[inline]
    fn ended(&mut self, ending: &dyn Fn() -> Ending) {
        if let Some(settlement) = self.settlement() {
            *settlement.ending.lock() = ending();
        }
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome) {
        // A body can fail or be cut short after its head was served.
        if let Some(settlement) = self.0.as_mut().and_then(|held| held.settlement.take()) {
            let mut ending = settlement.ending.lock();
            if outcome == Outcome::Failure
                || (*ending == Ending::Served && outcome != Outcome::Success)
            {
                *ending = outcome.into();
            }
        }
    }

    #[inline]
    fn body_follows(&mut self, _head: Outcome) -> Watch {
        if self.settlement().is_some() { Watch::Body } else { Watch::Done }
    }
}

impl CostSink for Settlement {
    fn add(&self, tokens: u32) {
        let mut cost = self.cost.lock();
        *cost = Some(cost.unwrap_or(0).saturating_add(tokens));
        self.outer.add(tokens);
    }
}

impl Drop for Settlement {
    fn drop(&mut self) {
        let (cost, ending) = (*self.cost.get_mut(), *self.ending.get_mut());
        for debit in &self.debits {
            let (settings, _) = &**debit.buckets.latest.load();
            if settings.reset_if.contains(&ending) {
                debit.reset();
            } else if settings.refund_if.contains(&ending) {
                debit.settle(0);
            } else if let Some(cost) = cost.filter(|_| settings.metered) {
                debit.settle(cost);
            }
        }
    }
}
