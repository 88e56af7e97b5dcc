use std::{iter, pin::Pin, task::Context, time::Duration};

use tokio::time::{Instant, Sleep};

use super::{Release, seat::Seat};
use crate::{
    Rejection,
    alarm::poll_alarm,
    gate::Pass,
    protocol::{Call, Guard, Outcome, Read, Watch},
    time::after,
};

const TICK: Duration = Duration::from_millis(1);

/// A place in a bulkhead, given back when dropped.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    own: Seat,
    in_total: Option<Seat>,
    nudge: Option<Pin<Box<Option<Sleep>>>>,
}

impl Permit {
    #[inline]
    pub(super) fn new(own: Seat, in_total: Option<Seat>) -> Self {
        Self { own, in_total, nudge: None }
    }

    /// Gives it back, and tells an adaptive bulkhead how the call went.
    pub fn record(mut self, outcome: Outcome) {
        self.own.answered(|| outcome);
    }

    fn seats(&mut self) -> impl Iterator<Item = &mut Seat> {
        iter::once(&mut self.own).chain(&mut self.in_total)
    }
}

impl Pass for Permit {
    #[inline]
    fn finish<Res, Err>(
        this: &mut Option<Self>,
        call: &impl Call<Res, Err>,
        result: &mut Result<Res, Err>,
    ) {
        let Some(Self { own, .. }) = this else { return };
        own.answered(|| call.judge(result));
        if own.compartment.release == Release::AtBodyEnd {
            call.watch(result, this);
        }
    }
}

impl Guard for Permit {
    #[inline]
    fn settle(&mut self, _outcome: Outcome) {}

    fn body_follows(&mut self, _head: Outcome) -> Watch {
        self.seats().for_each(Seat::park);
        Watch::Body
    }

    fn before_read(&mut self) -> Result<(), Rejection> {
        // Spelt out, since a chain of the seats is not inlined here, and this runs on every read.
        let is_seated = self.own.resume() && self.in_total.as_mut().is_none_or(Seat::resume);
        if is_seated { Ok(()) } else { Err(Rejection::Overloaded) }
    }

    fn after_read(&mut self, read: Read, cx: &mut Context<'_>) -> Result<(), Rejection> {
        self.seats().for_each(Seat::park);
        if read == Read::Pending {
            // A reader that is still waiting answers this by reading again, and so keeps its seat.
            let (now, idle) = (Instant::now(), self.own.compartment.reader_idle);
            let nudge = self.nudge.get_or_insert_with(|| Box::pin(None));
            let due = (**nudge).as_ref().map(Sleep::deadline).filter(|due| *due > now);
            let _ =
                poll_alarm(nudge.as_mut(), due.unwrap_or(after(now, idle / 2).max(now + TICK)), cx);
        }
        Ok(())
    }
}
