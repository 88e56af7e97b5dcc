//! One call to an endpoint, counted until its body ends.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Context,
    time::Duration,
};

use seawall_core::{
    CallContext, Outcome, Rejection,
    admission::Permit,
    context::{AttemptEnd, Blame},
    protocol::{Cardinality, Read, Upload, Watch},
};
use tokio::time::Instant;

use super::{endpoint::EndpointStats, outlier::Fault};
use crate::{
    key::Digest,
    policy::breaker::{Admitted, Ticket},
};

/// The endpoint that a call is to go to.
pub(super) struct Pick {
    pub(super) stats: Arc<EndpointStats>,
    /// How its breaker has admitted the call, unless it is a last resort.
    pub(super) entry: Option<Admitted>,
    pub(super) has_untried: bool,
    pub(super) now: Instant,
}

/// A call that an endpoint has.
pub(crate) struct EndpointPermit {
    stats: Arc<EndpointStats>,
    ticket: Ticket,
    /// Whether the endpoint was ejected when it was given the call.
    was_out: bool,
    is_unary: bool,
    /// Enough of a hashed key to tell it from the last that failed.
    key: Option<u32>,
    /// Since when the reader has waited for more of the body.
    stalled_since: Option<Instant>,
}

impl EndpointPermit {
    #[inline]
    pub(super) fn start(
        Pick { stats, entry, now, .. }: Pick,
        key: Option<Digest>,
        upload: Option<Upload>,
        cardinality: Cardinality,
    ) -> Self {
        stats.in_flight.fetch_add(1, Relaxed);
        Self {
            ticket: stats.breaker.ticket(entry, upload, now),
            was_out: !stats.breaker.is_closed(),
            is_unary: cardinality == Cardinality::Unary,
            stalled_since: None,
            stats,
            key: key.map(|key| u128::from_le_bytes(key.0) as u32),
        }
    }

    #[inline]
    fn time(&mut self, outcome: Outcome) {
        let start = match self.ticket.started() {
            // A connection that was retired is no sign of load.
            Some(_)
                if outcome == Outcome::Neutral
                    && AttemptEnd::current().blame == Some(Blame::Unsent) =>
            {
                return;
            }
            None if outcome != Outcome::Failure => return,
            start => start,
        };
        let now = Instant::now();
        let took = start.map_or(Duration::ZERO, |start| now - start);
        self.stats.load.record(took, outcome, self.stats.peers.tick(now));
    }

    #[inline]
    fn judge(&mut self, outcome: Outcome) {
        if self.ticket.is_settled() {
            return;
        }
        let is_abandoned = outcome == Outcome::Abandoned;
        let was_left = is_abandoned && CallContext::timed_out_after().is_none();
        let outcome = if is_abandoned { self.of_abandoned(was_left) } else { outcome };
        match self.ticket.finish(outcome) {
            Some(false) => self.stats.peers.succeeded(&self.stats, self.was_out),
            Some(true) => self.fail(was_left),
            None => {}
        }
    }

    /// What a call that was given up says of its endpoint.
    #[cold]
    fn of_abandoned(&self, was_left: bool) -> Outcome {
        let ticket = &self.ticket;
        if !self.is_unary {
            // A stream's head may wait for its first message.
            let is_quiet = was_left && ticket.waiting().is_some();
            return if is_quiet { Outcome::Neutral } else { Outcome::Abandoned };
        }
        let waited = ticket.waiting().or(self.stalled_since.map(|since| since.elapsed()));
        let Some(waited) = waited.filter(|waited| self.stats.peers.is_hung(&self.stats, *waited))
        else {
            return Outcome::Abandoned;
        };
        self.stats.load.record(waited, Outcome::Abandoned, self.stats.peers.tick(Instant::now()));
        Outcome::Failure
    }

    #[cold]
    fn fail(&self, was_left: bool) {
        let blame = AttemptEnd::current().blame;
        let fault = match blame {
            Some(Blame::Unsent) => Fault::Refused,
            Some(Blame::Overload) => Fault::Shed,
            Some(Blame::Target) => Fault::Answered,
            _ if was_left => Fault::Slow,
            _ => Fault::Broke,
        };
        self.stats.peers.failed(&self.stats, fault, self.key);
        if matches!(blame, None | Some(Blame::Unsent))
            && self.stats.peers.any_is_well_besides(&self.stats)
        {
            AttemptEnd::blame(Blame::Endpoint);
        }
    }
}

impl Permit for EndpointPermit {
    fn rejected(&mut self, why: &Rejection) {
        if matches!(
            why,
            Rejection::Unreachable(_) | Rejection::Unsendable(_) | Rejection::UploadBroken
        ) {
            self.stats.rejected.count(why);
        }
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome) {
        self.time(outcome);
        self.judge(outcome);
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        self.time(head);
        if !self.ticket.is_settled() && self.ticket.body_follows(head) == Watch::Done {
            self.judge(head);
        }
        Watch::Body
    }

    fn after_read(&mut self, read: Read, _: &mut Context<'_>) -> Result<(), Rejection> {
        self.stalled_since =
            (read == Read::Pending).then(|| self.stalled_since.unwrap_or_else(Instant::now));
        // A stream may never end, so as a probe it has succeeded once it has a message.
        if read == Read::Message && self.was_out {
            self.judge(Outcome::Success);
        }
        Ok(())
    }
}

impl Drop for EndpointPermit {
    #[inline]
    fn drop(&mut self) {
        if !self.ticket.is_settled() {
            let panicked = self.ticket.started().is_some() && std::thread::panicking();
            self.settle(if panicked { Outcome::Failure } else { Outcome::Abandoned });
        }
        self.stats.in_flight.fetch_sub(1, Relaxed);
    }
}
