//! The limits on a response body.

use std::{pin::Pin, sync::Arc, task::Context, time::Duration};

use seawall_core::{
    Outcome, Rejection,
    admission::Permit,
    context::SetBy,
    protocol::{Cardinality, Read, Upload, UploadPhase, Watch},
};
use tokio::time::{Instant, Sleep};

use super::{Deadline, Timer, limits::TimeLimits, timer::Times};
use crate::util::{
    alarm::poll_alarm,
    time::{FOREVER, after},
};

/// A lost packet can hold a body up for longer than a quick service takes to answer.
const LEAST_DEFAULT_IDLE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct BodyLimits {
    timer: Arc<Timer>,
    end: Option<Deadline>,
    max_idle: Option<Duration>,
    /// Set while the reader waits for the service.
    idle: Option<Deadline>,
    upload: Option<Upload>,
    alarm: Option<Pin<Box<Option<Sleep>>>>,
}

impl BodyLimits {
    /// `None` if the body may take as long as it likes. One whose length is known has no reason
    /// to pause for longer than its head may take.
    #[inline]
    pub(super) fn of(
        timer: &Arc<Timer>,
        times: Times<'_>,
        callers: Option<Deadline>,
        head: &TimeLimits,
        is_sized: bool,
        cardinality: Cardinality,
    ) -> Option<Self> {
        let usual = times.shortest().filter(|_| is_sized);
        let max_idle = times.body_idle().or(usual.map(|time| time.max(LEAST_DEFAULT_IDLE)));
        let total = times.body_total();
        let total = total.map(|limit| Deadline::new(after(Instant::now(), limit), SetBy::Service));
        let end = Deadline::earlier(total, callers);
        (end.is_some() || max_idle.is_some() || times.must_learn(cardinality)).then(|| Self {
            timer: timer.clone(),
            end,
            max_idle,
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

impl Permit for BodyLimits {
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
        if read != Read::Pending {
            self.idle = None;
            return Ok(());
        }
        let idle = *self.idle.get_or_insert_with(|| {
            let limit = self.max_idle.unwrap_or(FOREVER);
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
