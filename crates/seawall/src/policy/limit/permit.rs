//! What a call that a limiter has admitted holds.

use seawall_core::{
    Outcome, QuotaUsage,
    admission::{Permit, Watch},
};

/// Tokens are never given back, so it has only the state of the quota, if callers are told that.
#[derive(Debug, Default)]
pub struct LimitPermit(pub(super) Option<Box<QuotaUsage>>);

impl Permit for LimitPermit {
    fn quota(&self) -> Option<&QuotaUsage> {
        self.0.as_deref()
    }

    fn body_follows(&mut self, _head: Outcome) -> Watch {
        Watch::Done
    }
}
