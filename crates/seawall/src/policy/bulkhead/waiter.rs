//! One call's wait for a compartment's permit.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    compartment::Compartment,
    compartment_permit::CompartmentPermit,
    queue::{Applicant, Place},
};
use crate::util::time::after;

/// The bounds of a bulkhead's queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) length: usize,
    pub(super) max_wait: Duration,
    /// A call gives up sooner if the queue has stood still for this long.
    pub(super) max_standstill: Duration,
    pub(super) is_managed: bool,
}

/// A place in a queue, given up when dropped.
pub(super) struct Waiter {
    compartment: Arc<Compartment>,
    place: Place,
    granted: oneshot::Receiver<()>,
}

impl Waiter {
    pub(super) fn join(
        compartment: Arc<Compartment>,
        applicant: Applicant,
        length: usize,
    ) -> Option<Self> {
        let (place, granted) = compartment.queue.join(applicant, length, compartment.limit())?;
        // A permit may have come back since the call found none.
        compartment.serve_queue();
        Some(Self { compartment, place, granted })
    }

    /// `start` is when the call first began to wait.
    pub(super) async fn permit(
        mut self,
        patience: Patience,
        start: Instant,
    ) -> Option<CompartmentPermit> {
        let until = after(start, patience.max_wait);
        let mut look_at_queue = after(start, patience.max_standstill);
        loop {
            // An idle permit has no timer of its own, so whoever waits for it reclaims it.
            let wake = self.compartment.reclaim().min(look_at_queue).min(until);
            if let Ok(granted) = timeout_at(wake, &mut self.granted).await {
                return granted.ok().map(|()| self.compartment.clone().permit());
            }
            if wake == until {
                return None;
            }
            if wake == look_at_queue {
                let limit = self.compartment.limit();
                if !self.compartment.queue.has_moved_within(patience.max_standstill, limit) {
                    return None;
                }
                look_at_queue = after(wake, patience.max_standstill);
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.compartment.queue.leave(self.place);
        if self.granted.try_recv().is_ok() {
            self.compartment.give_back();
        }
    }
}
