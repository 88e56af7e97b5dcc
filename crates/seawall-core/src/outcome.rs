//! What became of a call.

use std::{sync::Arc, time::Duration};

/// What a call says of the health of the service that it reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The service did its job, even if the answer was "no".
    Success,
    /// The service failed.
    Failure,
    /// Nothing was learnt, as when another layer refused the call.
    Neutral,
    /// The caller gave up first.
    Abandoned,
}

/// How much of a quota is left, as told to callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaUsage {
    /// The limiter's name, in printable ASCII.
    pub name: Arc<str>,
    /// How many tokens come in each period.
    pub count: u32,
    /// The period.
    pub period: Duration,
    /// How many tokens are there now.
    pub remaining: u32,
    /// How long until there are more, or for a refused call until it could pass.
    pub reset: Duration,
}
