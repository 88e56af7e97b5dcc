//! When a call is out of time, and how the code inside it finds that out.

use std::{cell::RefCell, future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

use crate::{
    Rejection,
    protocol::{Upload, UploadPhase},
    time::after,
};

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
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Limits::published)
    }

    /// The moment itself.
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

    /// The enclosing deadline, for a layer that allows `own` time. Passing it is the service's
    /// failure only if the service still has nearly all that time.
    #[inline]
    pub(super) fn inherited(own: Option<Duration>) -> Option<Self> {
        let outer = Self::current()?;
        let is_fair =
            outer.is_the_services() && own.is_some_and(|own| outer.remaining() >= own - own / 10);
        Some(if is_fair { outer } else { Self::new(outer.at, SetBy::Caller) })
    }

    /// Whether a call that has `waited` this long is being dropped for a limit that it had nearly
    /// all of to itself.
    pub(crate) fn was_missed_after(waited: Duration) -> bool {
        let allowed = CURRENT.with_borrow(|limits| limits.expired_after);
        allowed.is_some_and(|allowed| waited >= allowed - allowed / 10)
    }

    /// Makes this the current deadline inside a future, as on another thread.
    pub(crate) async fn scope<T>(deadline: Option<Self>, future: impl Future<Output = T>) -> T {
        let (mut limits, mut future) = (Limits { fixed: deadline, ..Limits::NONE }, pin!(future));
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

thread_local! {
    static CURRENT: RefCell<Limits> = const { RefCell::new(Limits::NONE) };
}

/// The time limits of one call, up to the head of its response.
#[derive(Debug)]
pub(super) struct Limits {
    pub(super) fixed: Option<Deadline>,
    pub(super) moving: Option<Box<UploadLimits>>,
    /// The time that the service had, while it is being dropped for taking too long.
    pub(super) expired_after: Option<Duration>,
}

/// The limits that move with a request body.
#[derive(Debug)]
pub(super) struct UploadLimits {
    pub(super) upload: Upload,
    pub(super) start: Instant,
    pub(super) response: Duration,
    pub(super) idle: Duration,
}

impl Limits {
    pub(super) const NONE: Self = Self { fixed: None, moving: None, expired_after: None };

    /// The deadline as things stand.
    #[inline]
    pub(super) fn deadline(&self) -> Option<Deadline> {
        Deadline::earlier(self.fixed, self.moving.as_ref().map(|moving| moving.deadline().0))
    }

    /// What to tell the caller when `deadline` has passed. If its upload took up most of the
    /// time, it was not the service that ran out of it.
    pub(super) fn rejection(&self, deadline: Deadline) -> Rejection {
        let upload_was_slow = |moving: &UploadLimits| {
            let (phase, progress) = moving.upload.progress();
            matches!(phase, UploadPhase::AwaitingCaller | UploadPhase::Unseen)
                || progress - moving.start > deadline.at - progress
        };
        if Some(deadline) == self.fixed && self.moving.as_deref().is_some_and(upload_was_slow) {
            return Rejection::DeadlineExceeded;
        }
        deadline.rejection()
    }

    /// When to look at the deadline again. An upload can end in another task without waking
    /// this one, and the deadline that follows is at least the response time away.
    #[inline]
    pub(super) fn next_look(&self, deadline: Deadline) -> Instant {
        match &self.moving {
            Some(moving) => {
                deadline.at.min(after(Instant::now(), moving.response.min(moving.idle)))
            }
            None => deadline.at,
        }
    }

    /// Makes these the current limits while `work` runs.
    #[inline]
    pub(super) fn scope<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Swapped<'a>(&'a mut Limits);

        impl Swapped<'_> {
            #[inline]
            fn swap(&mut self) {
                CURRENT.with_borrow_mut(|current| std::mem::swap(current, self.0));
            }
        }

        impl Drop for Swapped<'_> {
            #[inline]
            fn drop(&mut self) {
                self.swap();
            }
        }

        let mut swapped = Swapped(self);
        swapped.swap();
        work()
    }

    /// The deadline, leaving out one that an upload may still move.
    #[inline]
    fn published(&self) -> Option<Deadline> {
        let settled =
            self.moving.as_ref().map(|moving| moving.deadline()).and_then(|(at, phase)| {
                matches!(phase, UploadPhase::Ended | UploadPhase::Broken | UploadPhase::Unseen)
                    .then_some(at)
            });
        Deadline::earlier(self.fixed, settled)
    }
}

impl UploadLimits {
    fn deadline(&self) -> (Deadline, UploadPhase) {
        let (phase, progress) = self.upload.progress();
        let (since, limit, set_by) = match phase {
            UploadPhase::Unread => (self.start, self.response, SetBy::Service),
            UploadPhase::Unseen => (self.start, self.response, SetBy::Caller),
            UploadPhase::AwaitingCaller => (progress, self.idle, SetBy::UploadIdle),
            UploadPhase::AwaitingService => {
                (progress, self.idle.max(self.response), SetBy::Service)
            }
            UploadPhase::Ended | UploadPhase::Broken => (progress, self.response, SetBy::Service),
        };
        (Deadline::new(after(since.max(self.start), limit), set_by), phase)
    }
}
