//! When a call is out of time, and how the code inside it finds that out.

use std::{future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

use super::limits::Limits;
use crate::Rejection;

/// The moment at which the call in progress will be given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    at: Instant,
    set_by: SetBy,
}

/// Whose deadline it is decides who is to blame when it passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SetBy {
    Service,
    Caller,
    UploadIdle,
}

impl Deadline {
    /// The deadline of the timeout or stack that this code runs inside.
    ///
    /// A spawned task runs inside none: read the deadline first and move it in. While a request
    /// body is still arriving, only an overall or caller's deadline is known.
    #[inline]
    pub fn current() -> Option<Self> {
        Limits::published()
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

    #[inline]
    pub(super) fn new(at: Instant, set_by: SetBy) -> Self {
        Self { at, set_by }
    }

    /// This enclosing deadline, for a layer that allows `own` time. Passing it is the service's
    /// failure only if the service still has nearly all that time.
    pub(super) fn inherited(self, own: Option<Duration>) -> Self {
        let is_fair =
            self.is_the_services() && own.is_some_and(|own| self.remaining() >= own - own / 10);
        if is_fair { self } else { Self::new(self.at, SetBy::Caller) }
    }

    /// Whether a call that has `waited` this long is being dropped for a limit that it had nearly
    /// all of to itself.
    pub(crate) fn was_missed_after(waited: Duration) -> bool {
        Limits::expired_after().is_some_and(|allowed| waited >= allowed - allowed / 10)
    }

    /// Makes this the current deadline inside a future, as on another thread.
    pub(crate) async fn scope<T>(deadline: Option<Self>, future: impl Future<Output = T>) -> T {
        let (limits, mut future) = (Limits { fixed: deadline, moving: None }, pin!(future));
        poll_fn(|cx| limits.scope(|| future.as_mut().poll(cx))).await
    }

    /// Whether the enclosing deadline has come.
    pub(crate) fn has_passed() -> bool {
        Self::current().is_some_and(|deadline| deadline.remaining().is_zero())
    }

    /// `until`, or the enclosing deadline if that comes first.
    pub(crate) fn cap(until: Instant) -> Instant {
        Self::current().map_or(until, |deadline| deadline.at.min(until))
    }

    #[inline]
    pub(super) fn is_the_services(self) -> bool {
        self.set_by == SetBy::Service
    }

    pub(super) fn rejection(self) -> Rejection {
        match self.set_by {
            SetBy::Service => Rejection::TimedOut,
            SetBy::Caller => Rejection::DeadlineExceeded,
            SetBy::UploadIdle => Rejection::UploadStalled,
        }
    }

    #[inline]
    pub(super) fn earlier(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) => Some(one.min(other)),
            _ => one.or(other),
        }
    }
}
