//! The time limits of the call that this thread is working on.

use std::{
    cell::Cell,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep};

use super::{Deadline, deadline::SetBy};
use crate::{
    Rejection,
    alarm::poll_alarm,
    protocol::{Upload, UploadPhase},
    scope::Scope,
    time::after,
};

thread_local! {
    static FIXED: Cell<Option<Deadline>> = const { Cell::new(None) };
    static MOVING: Cell<Option<Arc<UploadLimits>>> = const { Cell::new(None) };
    static EXPIRED_AFTER: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// The time limits of one call, up to the head of its response.
#[derive(Debug)]
pub(super) struct Limits {
    pub(super) fixed: Option<Deadline>,
    pub(super) moving: Option<Arc<UploadLimits>>,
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
    /// As [`Deadline::earlier`], but in place: that one's copy is a cost that every call would pay.
    #[inline]
    pub(super) fn tighten(&mut self, deadline: Deadline) {
        if self.fixed.is_none_or(|fixed| deadline < fixed) {
            self.fixed = Some(deadline);
        }
    }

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
                || progress - moving.start > deadline.instant() - progress
        };
        if Some(deadline) == self.fixed && self.moving.as_deref().is_some_and(upload_was_slow) {
            return Rejection::DeadlineExceeded;
        }
        deadline.rejection()
    }

    /// Ready, with what to tell the caller, once the deadline has passed.
    #[inline(always)]
    pub(super) fn poll_expiry(
        &self,
        mut alarm: Pin<&mut Option<Sleep>>,
        cx: &mut Context<'_>,
    ) -> Poll<Rejection> {
        loop {
            let Some(deadline) = self.deadline() else { return Poll::Pending };
            let look_at = self.next_look(deadline);
            ready!(poll_alarm(alarm.as_mut(), look_at, cx));
            if look_at == deadline.instant() {
                return Poll::Ready(self.rejection(deadline));
            }
        }
    }

    /// When to look at the deadline again. An upload can end in another task without waking
    /// this one, and the deadline that follows is at least the response time away.
    #[inline]
    fn next_look(&self, deadline: Deadline) -> Instant {
        match &self.moving {
            Some(moving) => {
                deadline.instant().min(after(Instant::now(), moving.response.min(moving.idle)))
            }
            None => deadline.instant(),
        }
    }

    /// Makes these the current limits while `work` runs.
    #[inline(always)]
    pub(super) fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _fixed = Scope::enter(&FIXED, self.fixed);
        let _moving = self.moving.clone().map(|moving| Scope::enter(&MOVING, Some(moving)));
        work()
    }

    /// Drops a call that has taken too long, and lets its guards see how long it was `allowed`.
    pub(super) fn expire(&self, allowed: Option<Duration>, drop_call: impl FnOnce()) {
        let _expired = Scope::enter(&EXPIRED_AFTER, allowed);
        self.scope(drop_call);
    }

    /// The time that the service had, while it is being dropped for taking too long.
    pub(super) fn expired_after() -> Option<Duration> {
        EXPIRED_AFTER.get()
    }

    /// The current deadline, leaving out one that an upload may still move.
    #[inline]
    pub(super) fn published() -> Option<Deadline> {
        let Some(moving) = MOVING.take() else { return FIXED.get() };
        let settled = moving.settled();
        MOVING.set(Some(moving));
        Deadline::earlier(FIXED.get(), settled)
    }
}

impl UploadLimits {
    fn settled(&self) -> Option<Deadline> {
        let (at, phase) = self.deadline();
        matches!(phase, UploadPhase::Ended | UploadPhase::Broken | UploadPhase::Unseen)
            .then_some(at)
    }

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
