//! The limits on a response body.

use std::{pin::Pin, sync::Arc, task::Context};

use tokio::time::{Instant, Sleep};

use super::{Deadline, Timer, alarm::poll_alarm, deadline::SetBy};
use crate::{
    Rejection,
    protocol::{Guard, Outcome, Read, Watch},
    time::{FOREVER, after},
};

#[derive(Debug)]
pub(super) struct BodyLimits {
    timer: Arc<Timer>,
    end: Option<Deadline>,
    /// Set while the reader waits for the service.
    idle: Option<Deadline>,
    alarm: Option<Pin<Box<Option<Sleep>>>>,
}

impl BodyLimits {
    /// `None` if the body may take as long as it likes.
    #[inline]
    pub(super) fn of(timer: &Arc<Timer>, callers: Option<Instant>) -> Option<Self> {
        let total = timer.settings.body_total;
        let total = total.map(|limit| Deadline::new(after(Instant::now(), limit), SetBy::Service));
        let end = Deadline::earlier(total, timer.callers_deadline(callers));
        (end.is_some() || timer.settings.body_idle.is_some()).then(|| Self {
            timer: timer.clone(),
            end,
            idle: None,
            alarm: None,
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
        Err(self.timer.expire(why))
    }

    fn after_read(&mut self, read: Read, cx: &mut Context<'_>) -> Result<(), Rejection> {
        if read == Read::Data {
            self.idle = None;
            return Ok(());
        }
        let idle = *self.idle.get_or_insert_with(|| {
            let limit = self.timer.settings.body_idle.unwrap_or(FOREVER);
            Deadline::new(after(Instant::now(), limit), SetBy::Service)
        });
        let next = self.end.map_or(idle, |end| end.min(idle));
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(None));
        if poll_alarm(alarm.as_mut(), next.instant(), cx).is_ready() {
            return Err(self.timer.expire(next.rejection()));
        }
        Ok(())
    }
}
