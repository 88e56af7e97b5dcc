//! The limits on a response body.

use std::{pin::Pin, task::Context};

use tokio::time::{Instant, Sleep};

use super::{Deadline, Timer, deadline::SetBy, limits::Limits};
use crate::{
    Rejection,
    alarm::poll_alarm,
    protocol::{Guard, Outcome, Read, Upload, UploadPhase, Watch},
    stripe::Held,
    time::{FOREVER, after},
};

#[derive(Debug)]
pub(super) struct BodyLimits {
    timer: Held<Timer>,
    end: Option<Deadline>,
    /// Set while the reader waits for the service.
    idle: Option<Deadline>,
    upload: Option<Upload>,
    alarm: Option<Pin<Box<Option<Sleep>>>>,
}

impl BodyLimits {
    /// `None` if the body may take as long as it likes.
    pub(super) fn of(timer: &Held<Timer>, callers: Option<Instant>, head: &Limits) -> Option<Self> {
        let total = timer.settings.body_total.get();
        let total = total.map(|limit| Deadline::new(after(Instant::now(), limit), SetBy::Service));
        let end = Deadline::earlier(total, timer.callers_deadline(callers));
        (end.is_some() || timer.settings.body_idle.get().is_some()).then(|| Self {
            timer: timer.clone(),
            end,
            idle: None,
            upload: head.moving.as_ref().map(|moving| moving.upload.clone()),
            alarm: None,
        })
    }

    /// In a two-way stream, a service that is waiting for its caller has nothing to say.
    fn expire(&self, why: Rejection) -> Rejection {
        let phase = self.upload.as_ref().map(|upload| upload.progress().0);
        self.timer.expire(if phase == Some(UploadPhase::AwaitingCaller) {
            Rejection::DeadlineExceeded
        } else {
            why
        })
    }
}

impl Guard for BodyLimits {
    fn settle(&mut self, _outcome: Outcome) {}

    fn body_follows(&mut self, _head: Outcome) -> Watch {
        Watch::Body
    }

    fn before_read(&mut self) -> Result<(), Rejection> {
        let Some(end) = self.end.filter(|end| end.remaining().is_zero()) else { return Ok(()) };
        // If the service was not being waited for, it is the reader that was slow.
        let why = if self.idle.is_some() { end.rejection() } else { Rejection::DeadlineExceeded };
        Err(self.expire(why))
    }

    fn after_read(&mut self, read: Read, cx: &mut Context<'_>) -> Result<(), Rejection> {
        if read == Read::Data {
            self.idle = None;
            return Ok(());
        }
        let idle = *self.idle.get_or_insert_with(|| {
            let limit = self.timer.settings.body_idle.get().unwrap_or(FOREVER);
            Deadline::new(after(Instant::now(), limit), SetBy::Service)
        });
        let next = self.end.map_or(idle, |end| end.min(idle));
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(None));
        if poll_alarm(alarm.as_mut(), next.instant(), cx).is_ready() {
            return Err(self.expire(next.rejection()));
        }
        Ok(())
    }
}
