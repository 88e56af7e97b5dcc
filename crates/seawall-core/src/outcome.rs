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

/// How a call ended for its caller. Unlike an [`Outcome`], it tells a "no" from a "yes".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It got what it asked for: an `Ok`, a status below 400, or gRPC's OK.
    Served,
    /// It was told no: a 4xx, or a gRPC status such as UNAUTHENTICATED.
    Declined,
    /// The service failed it: an `Err`, a 5xx, a broken body, an HTTP fallback's answer, or a layer
    /// further in that was overloaded or timed out.
    Failed,
    /// Its caller left, or ran out of time.
    Abandoned,
}

crate::words!(Ending {
    "served" => Served,
    "declined" => Declined,
    "failed" => Failed,
    "abandoned" => Abandoned,
});

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Served,
            Outcome::Neutral => Self::Declined,
            Outcome::Failure => Self::Failed,
            Outcome::Abandoned => Self::Abandoned,
        }
    }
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
