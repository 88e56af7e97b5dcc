use std::{iter, task::Context};

use super::{Release, compartment::Seat};
use crate::{
    Rejection,
    gate::Pass,
    protocol::{Call, Guard, Outcome, Read, Watch},
};

/// A place in a bulkhead, given back when dropped.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    pub(super) own: Seat,
    pub(super) in_total: Option<Seat>,
}

impl Permit {
    fn seats(&mut self) -> impl Iterator<Item = &mut Seat> {
        iter::once(&mut self.own).chain(&mut self.in_total)
    }
}

impl Pass for Permit {
    #[inline]
    fn finish<Res, Err>(self, call: &impl Call<Res, Err>, result: &mut Result<Res, Err>) {
        if self.own.compartment.release == Release::AtBodyEnd {
            call.watch(result, self);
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
        if self.seats().all(Seat::resume) { Ok(()) } else { Err(Rejection::Overloaded) }
    }

    fn after_read(&mut self, read: Read, _: &mut Context<'_>) -> Result<(), Rejection> {
        if read == Read::Data {
            self.seats().for_each(Seat::park);
        }
        Ok(())
    }
}
