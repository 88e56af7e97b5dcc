//! The time limits of one call.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use seawall_core::{
    CallContext, Rejection,
    context::{Hints, Inherited, PendingDeadline, SetBy},
    protocol::{Upload, UploadPhase},
};
use tokio::time::{Instant, Sleep};

use super::Deadline;
use crate::util::{
    alarm::{TICK, poll_alarm},
    time::{FOREVER, after},
};

/// The time limits of one call, up to the head of its response.
#[derive(Debug)]
pub(super) struct TimeLimits {
    pub(super) fixed: Option<Deadline>,
    pub(super) moving: Option<Arc<UploadLimits>>,
    /// What the caller has said, where the call has entered a stack.
    pub(super) hints: Inherited,
}

/// The limits that move with a request body.
#[derive(Debug)]
pub(super) struct UploadLimits {
    pub(super) upload: Upload,
    pub(super) start: Instant,
    pub(super) response: Duration,
    pub(super) idle: Duration,
    /// Whose time `response` is.
    pub(super) set_by: SetBy,
    /// These take the place of the limits further out, and so must tell of those too.
    pub(super) outer: Option<Arc<dyn PendingDeadline>>,
}

impl TimeLimits {
    #[inline]
    pub(super) fn tighten(&mut self, deadline: Deadline) {
        self.fixed = Deadline::earlier(self.fixed, Some(deadline));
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
    #[inline]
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
            Some(moving) => deadline
                .instant()
                .min(after(Instant::now(), moving.response.min(moving.idle).max(TICK))),
            None => deadline.instant(),
        }
    }

    /// What to tell the next service, from inside [`scope`](Self::scope).
    pub(super) fn outgoing(&self) -> Hints {
        let after_upload =
            self.moving.as_ref().and_then(|moving| moving.after_upload(&moving.upload));
        Hints { after_upload, ..CallContext::outgoing() }
    }

    /// Makes these the current limits while `work` runs.
    #[inline]
    pub(super) fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let moving = self.moving.as_ref().map(|moving| moving.clone() as _);
        CallContext::limited(self.fixed, moving, || CallContext::hinted(self.hints, work))
    }
}

impl PendingDeadline for UploadLimits {
    fn settled(&self) -> Option<Deadline> {
        let (at, phase) = self.deadline();
        let outer = self.outer.as_ref().and_then(|outer| outer.settled());
        Deadline::earlier(is_settled(phase).then_some(at), outer)
    }

    fn after_upload(&self, upload: &Upload) -> Option<Duration> {
        let is_known =
            self.response < FOREVER && self.upload.is(upload) && !is_settled(upload.progress().0);
        let outer = self.outer.as_ref().and_then(|outer| outer.after_upload(upload));
        is_known.then_some(self.response).into_iter().chain(outer).min()
    }
}

fn is_settled(phase: UploadPhase) -> bool {
    matches!(phase, UploadPhase::Ended | UploadPhase::Broken | UploadPhase::Unseen)
}

impl UploadLimits {
    fn deadline(&self) -> (Deadline, UploadPhase) {
        let (phase, progress) = self.upload.progress();
        let (since, limit, set_by) = match phase {
            // The caller may still be sending.
            UploadPhase::Unread | UploadPhase::Unseen if self.set_by == SetBy::Caller => {
                (self.start, FOREVER, SetBy::Caller)
            }
            UploadPhase::Unread => (self.start, self.response, self.set_by),
            UploadPhase::Unseen => (self.start, self.response, SetBy::Caller),
            UploadPhase::AwaitingCaller => (progress, self.idle, SetBy::UploadIdle),
            UploadPhase::AwaitingService => (progress, self.idle.max(self.response), self.set_by),
            UploadPhase::Ended | UploadPhase::Broken => (progress, self.response, self.set_by),
        };
        (Deadline::new(after(since.max(self.start), limit), set_by), phase)
    }
}
