//! Tokens that a handle has taken.

use super::{debit::Debit, fleet::Adjustment, request::CostRule};
use crate::store::StoreError;

/// Tokens that have been taken from every limit of a [`RateLimit`](super::RateLimit). If it is
/// dropped, they stay spent.
///
/// Its methods fail if a shared store cannot be reached. The change then holds on this instance.
#[derive(Debug)]
pub struct Reservation(pub(super) Vec<Debit>);

impl Reservation {
    /// Charges the real cost in place of the estimate. What a bucket does not have becomes a debt,
    /// which later calls wait out.
    ///
    /// If some of the limits are [`metered`](super::RateLimitBuilder::metered), only those change.
    pub async fn settle(self, cost: u32) -> Result<(), StoreError> {
        let rule = CostRule::among(self.0.iter().map(|debit| &debit.buckets));
        let debits = self.0.iter().filter(|debit| rule.applies_to(&debit.buckets));
        confirmed(debits.filter_map(|debit| debit.settle(cost)).collect()).await
    }

    /// Gives the tokens back.
    pub async fn refund(self) -> Result<(), StoreError> {
        confirmed(self.0.iter().filter_map(|debit| debit.settle(0)).collect()).await
    }
}

pub(super) async fn confirmed(adjustments: Vec<Adjustment>) -> Result<(), StoreError> {
    for adjustment in adjustments {
        adjustment.confirmed().await?;
    }
    Ok(())
}
