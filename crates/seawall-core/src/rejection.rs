//! Why a layer refused a call.

use std::{fmt, sync::Arc, time::Duration};

use crate::protocol::Outcome;

/// A call that a layer refused or gave up on.
///
/// A plain service returns it inside its own error type. Over HTTP it becomes a response, and
/// sits in that response's extensions.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// A rate limit was reached.
    #[error("rate limited")]
    RateLimited {
        /// How long until the same call could be admitted.
        retry_after: Duration,
    },
    /// A bulkhead, its queue, or a shared call's list of waiters was full.
    #[error("overloaded")]
    Overloaded,
    /// A circuit breaker is open.
    #[error("circuit open")]
    CircuitOpen {
        /// How long until the breaker next lets a probe through.
        retry_after: Duration,
    },
    /// The service took longer than it is allowed.
    #[error("timed out")]
    TimedOut,
    /// The caller's own deadline passed, which says nothing of the service's health.
    #[error("deadline exceeded")]
    DeadlineExceeded,
    /// The caller stopped sending its request body.
    #[error("upload stalled")]
    UploadStalled,
    /// A key filter knows that what was asked for does not exist.
    #[error("not found")]
    KnownAbsent,
    /// The caller's address is on a deny list.
    #[error("address denied")]
    Denied,
    /// This caller waited for an identical call, which failed.
    #[error("shared call failed")]
    SharedCallFailed(#[source] SharedFailure),
}

impl Rejection {
    /// How long the caller should wait before it tries again, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::RateLimited { retry_after } | Self::CircuitOpen { retry_after } => {
                Some(*retry_after)
            }
            Self::SharedCallFailed(failure) => failure.rejection()?.retry_after(),
            _ => None,
        }
    }

    /// How this rejection counts for a breaker further out.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::TimedOut => Outcome::Failure,
            Self::DeadlineExceeded => Outcome::Abandoned,
            _ => Outcome::Neutral,
        }
    }
}

/// What the leader of a shared call failed with. Errors are seldom `Clone`, so waiters get its
/// text, or the rejection if it was one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFailure(Arc<Reason>);

#[derive(Debug, PartialEq, Eq)]
enum Reason {
    Error(String),
    Rejected(Rejection),
}

impl SharedFailure {
    /// Keeps the text of the leader's error.
    pub fn from_error(error: &impl fmt::Display) -> Self {
        Self(Arc::new(Reason::Error(error.to_string())))
    }

    /// The rejection that the leader met, if its failure was one.
    pub fn rejection(&self) -> Option<&Rejection> {
        match &*self.0 {
            Reason::Rejected(rejection) => Some(rejection),
            Reason::Error(_) => None,
        }
    }
}

impl From<Rejection> for SharedFailure {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::SharedCallFailed(failure) => failure,
            other => Self(Arc::new(Reason::Rejected(other))),
        }
    }
}

impl fmt::Display for SharedFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Reason::Error(text) => f.write_str(text),
            Reason::Rejected(rejection) => rejection.fmt(f),
        }
    }
}

impl std::error::Error for SharedFailure {}
