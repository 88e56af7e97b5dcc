use std::{iter, pin::Pin, task::Context};

use seawall_core::{
    Outcome, Rejection, admission,
    protocol::{Read, Upload, Watch},
};
use tokio::time::{Instant, Sleep};

use super::{Release, compartment_permit::CompartmentPermit};
use crate::util::{
    alarm::{TICK, poll_alarm},
    time::after,
};

/// A place in a bulkhead, given back when dropped.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    own: CompartmentPermit,
    in_total: Option<CompartmentPermit>,
    nudge: Option<Pin<Box<Option<Sleep>>>>,
}

impl Permit {
    #[inline]
    pub(super) fn new(own: CompartmentPermit, in_total: Option<CompartmentPermit>) -> Self {
        Self { own, in_total, nudge: None }
    }

    /// Gives it back, and tells an adaptive bulkhead how the call went.
    pub fn record(mut self, outcome: Outcome) {
        self.own.answered(outcome);
    }

    fn permits(&mut self) -> impl Iterator<Item = &mut CompartmentPermit> {
        iter::once(&mut self.own).chain(&mut self.in_total)
    }
}

impl admission::Permit for Permit {
    #[inline]
    fn start(&mut self, _upload: &mut dyn FnMut() -> Option<Upload>) {
        self.own.is_running = true;
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome) {
        self.own.answered(outcome);
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        self.own.answered(head);
        if self.own.compartment.release == Release::AtHead {
            return Watch::Done;
        }
        self.permits().for_each(CompartmentPermit::mark_idle);
        Watch::Body
    }

    fn outlasts_upgrade(&self) -> bool {
        self.own.compartment.release == Release::AtBodyEnd
    }

    fn before_read(&mut self) -> Result<(), Rejection> {
        if self.permits().all(CompartmentPermit::resume) {
            Ok(())
        } else {
            Err(Rejection::Overloaded)
        }
    }

    fn after_read(&mut self, read: Read, cx: &mut Context<'_>) -> Result<(), Rejection> {
        self.permits().for_each(CompartmentPermit::mark_idle);
        if read == Read::Pending {
            // A reader that is still waiting answers this by reading again, and so keeps its permit.
            let (now, idle) = (Instant::now(), self.own.compartment.reader_idle);
            let nudge = self.nudge.get_or_insert_with(|| Box::pin(None));
            let due = (**nudge).as_ref().map(Sleep::deadline).filter(|due| *due > now);
            let _ =
                poll_alarm(nudge.as_mut(), due.unwrap_or(after(now, idle / 2).max(now + TICK)), cx);
        }
        Ok(())
    }
}
