//! Why a layer refused a call.

use std::{error::Error, fmt, iter, sync::Arc, time::Duration};

use ref_cast::RefCast;

use crate::{Ending, Outcome};

/// A call that a layer refused or gave up on.
///
/// A plain service returns it inside its own error type. Over HTTP it becomes a response, and
/// sits in that response's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// A rate limit was reached.
    RateLimited {
        /// How long until the same call could be admitted.
        retry_after: Duration,
    },
    /// A bulkhead, its queue, or a shared call's list of waiters was full.
    Overloaded,
    /// A circuit breaker is open.
    CircuitOpen {
        /// How long until the breaker next lets a probe through.
        retry_after: Duration,
    },
    /// The service took longer than it is allowed.
    TimedOut,
    /// The caller's own deadline passed, which says nothing of the service's health.
    DeadlineExceeded,
    /// The caller stopped sending its request body.
    UploadStalled,
    /// The caller's request body was malformed or broke off, as it was being sent to an endpoint.
    UploadBroken,
    /// A key filter knows that what was asked for does not exist.
    KnownAbsent,
    /// The caller's address is on a deny list, or there is such a list and the address is unknown.
    Denied,
    /// A load balancer has no endpoints.
    NoEndpoint,
    /// An endpoint could not be reached, or broke off before it answered.
    Unreachable(SharedFailure),
    /// The request could not be sent as it is, as in a version of HTTP that the endpoint does not
    /// speak. That says nothing of the endpoint's health.
    Unsendable(SharedFailure),
    /// The request's target could leave an endpoint's base path, or the route that it starts in.
    OutsideBasePath,
    /// This caller waited for an identical call, which failed.
    SharedCallFailed(SharedFailure),
}

impl Rejection {
    /// The rejection that an error is, or that it wraps at any depth.
    pub fn find<'a>(error: &'a (dyn Error + '_)) -> Option<&'a Self> {
        let mut sources = iter::successors(error.source(), |error| (*error).source());
        Reveal::rejection_in(error).or_else(|| sources.find_map(Reveal::rejection_in))
    }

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

    /// The reason in a word, as metrics give it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::RateLimited { .. } => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::CircuitOpen { .. } => "circuit_open",
            Self::TimedOut => "timed_out",
            Self::DeadlineExceeded => "deadline_exceeded",
            Self::UploadStalled => "upload_stalled",
            Self::UploadBroken => "upload_broken",
            Self::KnownAbsent => "known_absent",
            Self::Denied => "denied",
            Self::NoEndpoint => "no_endpoint",
            Self::Unreachable(_) => "unreachable",
            Self::Unsendable(_) => "unsendable",
            Self::OutsideBasePath => "outside_base_path",
            Self::SharedCallFailed(_) => "shared_call_failed",
        }
    }

    /// The rejection that has this [word](Self::as_str), as told by another process.
    pub fn from_word(word: &str, retry_after: Duration, failure: &str) -> Option<Self> {
        let failure = || SharedFailure::from_error(&failure);
        let all = [
            Self::RateLimited { retry_after },
            Self::Overloaded,
            Self::CircuitOpen { retry_after },
            Self::TimedOut,
            Self::DeadlineExceeded,
            Self::UploadStalled,
            Self::UploadBroken,
            Self::KnownAbsent,
            Self::Denied,
            Self::NoEndpoint,
            Self::Unreachable(failure()),
            Self::Unsendable(failure()),
            Self::OutsideBasePath,
            Self::SharedCallFailed(failure()),
        ];
        all.into_iter().find(|rejection| rejection.as_str() == word)
    }

    /// Whether the rejection is the caller's own doing, or the service's.
    pub fn ending(&self) -> Ending {
        match self {
            Self::RateLimited { .. }
            | Self::Denied
            | Self::KnownAbsent
            | Self::UploadStalled
            | Self::UploadBroken
            | Self::OutsideBasePath => Ending::Declined,
            Self::DeadlineExceeded => Ending::Abandoned,
            _ => Ending::Failed,
        }
    }

    /// How this rejection counts for a breaker further out.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::TimedOut | Self::NoEndpoint | Self::Unreachable(_) => Outcome::Failure,
            Self::DeadlineExceeded => Outcome::Abandoned,
            _ => Outcome::Neutral,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RateLimited { .. } => "rate limited",
            Self::Overloaded => "overloaded",
            Self::CircuitOpen { .. } => "circuit open",
            Self::TimedOut => "timed out",
            Self::DeadlineExceeded => "deadline exceeded",
            Self::UploadStalled => "upload stalled",
            Self::UploadBroken => "upload broken",
            Self::KnownAbsent => "not found",
            Self::Denied => "address denied",
            Self::NoEndpoint => "no endpoint",
            Self::Unreachable(_) => "endpoint unreachable",
            Self::Unsendable(_) => "request cannot be sent",
            Self::OutsideBasePath => "path not allowed",
            Self::SharedCallFailed(_) => "shared call failed",
        })
    }
}

impl Error for Rejection {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let Self::SharedCallFailed(failure)
        | Self::Unreachable(failure)
        | Self::Unsendable(failure) = self
        {
            Some(failure)
        } else {
            None
        }
    }

    fn cause(&self) -> Option<&dyn Error> {
        Some(Reveal::ref_cast(self))
    }
}

/// Finds a rejection in a boxed error of any lifetime.
///
/// Inside a spawned `async` block the compiler forgets that a boxed error is `'static`, so a layer
/// that needed that could not be awaited there. Only a `'static` error can be downcast, but
/// `source` always returns one. So a rejection's `cause`, which nothing else uses any more, leads to
/// an error whose `source` is the rejection itself.
#[derive(Debug, RefCast)]
#[repr(transparent)]
struct Reveal(Rejection);

impl Reveal {
    fn rejection_in<'a>(error: &'a (dyn Error + '_)) -> Option<&'a Rejection> {
        #[expect(deprecated)]
        error.cause()?.source()?.downcast_ref()
    }
}

impl fmt::Display for Reveal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for Reveal {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }

    fn cause(&self) -> Option<&dyn Error> {
        self.0.source()
    }
}

/// The failure behind a [`Rejection`]. Errors are seldom `Clone`, so it is the error's text, or
/// the rejection if it was one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFailure(Arc<Reason>);

#[derive(Debug, PartialEq, Eq)]
enum Reason {
    Error(String),
    Rejected(Rejection),
}

impl SharedFailure {
    /// Keeps the text of an error.
    pub fn from_error(error: &impl fmt::Display) -> Self {
        Self(Arc::new(Reason::Error(error.to_string())))
    }

    /// The rejection, if the failure was one.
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

impl Error for SharedFailure {}
