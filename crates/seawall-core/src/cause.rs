//! Why a call has no good answer.

use std::fmt;

use crate::{Outcome, Rejection, protocol::Call};

/// Why a call has no good answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The service returned an error that counts as a failure.
    Error,
    /// The service returned a response that counts as a failure, such as a 500.
    FailureStatus,
    /// The call ran out of time.
    Timeout,
    /// A breaker is open.
    CircuitOpen,
    /// A bulkhead or a list of waiters is full.
    Overload,
}

impl Cause {
    /// `None` for a result that must reach the caller as it is, a rate limit's refusal included.
    #[inline]
    pub fn of<Res, Err>(call: &impl Call<Res, Err>, result: &Result<Res, Err>) -> Option<Self> {
        if let Some(rejection) = call.rejection(result) {
            return Self::of_rejection(rejection);
        }
        let failed = call.judge(result) == Outcome::Failure || call.failed_for_another(result);
        failed.then_some(if result.is_ok() { Self::FailureStatus } else { Self::Error })
    }

    fn of_rejection(rejection: &Rejection) -> Option<Self> {
        match rejection {
            Rejection::TimedOut | Rejection::DeadlineExceeded => Some(Self::Timeout),
            Rejection::CircuitOpen { .. } => Some(Self::CircuitOpen),
            Rejection::NoEndpoint | Rejection::Unreachable(_) => Some(Self::Error),
            Rejection::Overloaded => Some(Self::Overload),
            Rejection::SharedCallFailed(failure) => {
                failure.rejection().map_or(Some(Self::Error), Self::of_rejection)
            }
            Rejection::RateLimited { .. }
            | Rejection::UploadStalled
            | Rejection::UploadBroken
            | Rejection::KnownAbsent
            | Rejection::Unsendable(_)
            | Rejection::OutsideBasePath
            | Rejection::Denied => None,
        }
    }

    /// The cause in a word, as the `Seawall-Fallback` header gives it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::FailureStatus => "failure_status",
            Self::Timeout => "timeout",
            Self::CircuitOpen => "circuit_open",
            Self::Overload => "overload",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

crate::words!(Cause {
    "error" => Error,
    "failure_status" => FailureStatus,
    "timeout" => Timeout,
    "circuit_open" => CircuitOpen,
    "overload" => Overload,
});
