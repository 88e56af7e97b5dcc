//! When a call is out of time.

use std::{fmt::Debug, future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

use super::{CallContext, Lent, read};
use crate::{Rejection, protocol::Upload};

/// The moment at which the call in progress will be given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    at: Instant,
    set_by: SetBy,
}

/// Whose deadline it is, which decides who is to blame when it passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SetBy {
    /// It is the time that the service is allowed.
    Service,
    /// It is the caller's own, and its passing says nothing of the service.
    Caller,
    /// It is the time for which the caller's upload may stall.
    UploadIdle,
}

/// A deadline that is not known until a request's body has arrived.
pub trait PendingDeadline: Debug + Send + Sync {
    /// The deadline, once it can no longer move.
    fn settled(&self) -> Option<Deadline>;

    /// Until then, how long after the end of `upload` it will be, if that is the body that it waits for.
    fn after_upload(&self, upload: &Upload) -> Option<Duration>;
}

impl Deadline {
    /// A deadline at this moment.
    #[inline]
    pub fn new(at: Instant, set_by: SetBy) -> Self {
        Self { at, set_by }
    }

    /// The deadline of the timeout or stack that this code runs inside: [`CallContext::deadline`].
    ///
    /// A spawned task runs inside none, unless it is given the [context](CallContext::scope).
    #[inline]
    pub fn current() -> Option<Self> {
        let has_any = read(|it| it.deadline.is_some() || it.pending_deadline.is_some())?;
        if has_any { read(CallContext::deadline)? } else { None }
    }

    /// The moment itself.
    #[inline]
    pub fn instant(self) -> Instant {
        self.at
    }

    /// The time left, as an outgoing call's timeout wants it. Zero once the deadline has passed.
    pub fn remaining(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// Whose deadline it is.
    #[inline]
    pub fn set_by(self) -> SetBy {
        self.set_by
    }

    /// What to tell the caller when it has passed.
    pub fn rejection(self) -> Rejection {
        match self.set_by {
            SetBy::Service => Rejection::TimedOut,
            SetBy::Caller => Rejection::DeadlineExceeded,
            SetBy::UploadIdle => Rejection::UploadStalled,
        }
    }

    /// Makes this the current deadline inside a future, even if the enclosing one is earlier.
    pub async fn scope<F: Future>(deadline: Option<Self>, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let _deadline = Lent::new(|current| &mut current.deadline, deadline);
            let _pending = Lent::new(|current| &mut current.pending_deadline, None);
            future.as_mut().poll(cx)
        })
        .await
    }

    /// Whether the current deadline has come.
    pub fn has_passed() -> bool {
        Self::current().is_some_and(|deadline| deadline.remaining().is_zero())
    }

    /// `until`, or the current deadline if that comes first.
    pub fn cap(until: Instant) -> Instant {
        Self::current().map_or(until, |deadline| deadline.at.min(until))
    }

    /// The earlier of two deadlines, either of which may be absent.
    #[inline]
    pub fn earlier(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) => Some(one.min(other)),
            _ => one.or(other),
        }
    }
}
