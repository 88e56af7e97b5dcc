//! What an admitted call tells its circuit.

use std::{sync::Arc, task::Context, time::Duration};

use seawall_core::{
    CallContext, Outcome, Rejection,
    admission::Permit,
    context::{AttemptEnd, Blame},
    protocol::{Read, Subject, Upload, UploadPhase, Watch},
};
use tokio::time::Instant;

use super::{
    circuit::Circuit,
    engine::{Admitted, StateMachine},
    window::Sample,
};

/// A call that a breaker has admitted. Dropping it unrecorded means that the caller gave up.
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    circuit: Arc<Circuit>,
    entry: Admitted,
    subject: Option<Subject>,
    stage: TicketStage,
    upload: Option<Upload>,
    /// Whether this is one of the few calls from which the circuit learns how long successes take.
    is_timed: bool,
    /// Whether a layer settles it, so that the context speaks of its own attempt.
    is_in_layer: bool,
    /// Whether a retry round it is sure to meet the same circuit.
    is_in_stack: bool,
}

#[derive(Clone, Copy, Debug)]
enum TicketStage {
    Admitted,
    Started(Instant),
    /// A good head has come.
    Streaming {
        slow: bool,
    },
    Settled,
}

impl Ticket {
    #[inline]
    pub(super) fn new(circuit: Arc<Circuit>, entry: Admitted, subject: Option<Subject>) -> Self {
        Self {
            circuit,
            entry,
            subject,
            stage: TicketStage::Admitted,
            upload: None,
            is_timed: false,
            is_in_layer: false,
            is_in_stack: false,
        }
    }

    #[inline]
    pub(super) fn in_stack(mut self, is_in_stack: bool) -> Self {
        self.is_in_stack = is_in_stack;
        self
    }

    pub(super) fn about(mut self, subject: Option<Subject>) -> Self {
        self.subject = subject;
        self
    }

    /// Starts a call of which the layers further in have nothing to say.
    #[inline]
    pub(super) fn start_alone(&mut self, upload: Option<Upload>, now: Instant) {
        self.is_timed |= self.circuit.note_start(now);
        (self.stage, self.upload) = (TicketStage::Started(now), upload);
        if let Admitted::Probe { id } = self.entry {
            self.circuit.update(|engine| engine.probe_started(id, self.upload.clone()));
        }
    }

    /// Settles it, and says whether the call failed. `None` is a call that taught nothing.
    #[inline]
    pub(crate) fn finish(&mut self, outcome: Outcome) -> Option<bool> {
        let sample = match outcome {
            _ if self.is_settled() => return None,
            Outcome::Success => {
                self.note_success();
                Some(Sample { failed: false, slow: self.counts_as_slow() })
            }
            _ => self.sample_of_no_success(outcome),
        };
        self.stage = TicketStage::Settled;
        self.circuit.record(self.entry, self.subject, sample);
        sample.map(|sample| sample.failed)
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.stage, TicketStage::Settled)
    }

    /// When the call began, until its head has come.
    #[inline]
    pub(crate) fn started(&self) -> Option<Instant> {
        if let TicketStage::Started(start) = self.stage { Some(start) } else { None }
    }

    /// How long the service has kept the caller waiting for a head.
    pub(crate) fn waiting(&self) -> Option<Duration> {
        self.started().map(|start| self.waited(start))
    }

    /// Whether an open circuit waits to hear how it goes.
    fn is_awaited(&self) -> bool {
        matches!(self.entry, Admitted::Probe { .. }) || self.circuit.awaits_any_success()
    }

    fn end(&self) -> AttemptEnd {
        if self.is_in_layer { AttemptEnd::current() } else { AttemptEnd::default() }
    }

    /// Tells the breaker how the call went.
    pub fn record(mut self, outcome: Outcome) {
        self.settle(outcome);
    }

    /// Notes that the service is not ready, so that giving up on it counts as on a hung call.
    /// False if the circuit has changed since it gave this ticket.
    pub(super) fn wait_for_readiness(&mut self) -> bool {
        if matches!(self.stage, TicketStage::Admitted) {
            self.start_alone(None, Instant::now());
        }
        self.circuit.update(|engine| engine.honours(self.entry, Instant::now()))
    }

    /// The service is ready, and it is the caller's turn.
    #[inline]
    pub(super) fn wait_for_call(&mut self) {
        self.stage = TicketStage::Admitted;
    }

    /// Tells its stack's retry, whose caller would rather have this failure than a refusal.
    #[cold]
    fn report_refusal(&self) {
        if self.circuit.passing_generation().is_none() {
            let time = |engine: &mut StateMachine| engine.refuses_for(self.subject, Instant::now());
            AttemptEnd::refuse_for(self.circuit.update(time));
        }
    }

    #[cold]
    fn abandon(&mut self) {
        let panicked = self.started().is_some() && std::thread::panicking();
        self.finish(if panicked { Outcome::Failure } else { Outcome::Abandoned });
    }

    /// How long the service has kept the caller waiting. Time spent uploading or in our queues is not its.
    fn waited(&self, start: Instant) -> Duration {
        let start = start + self.end().queued;
        match self.upload.as_ref().map(Upload::progress) {
            Some((UploadPhase::AwaitingCaller, _)) => Duration::ZERO,
            Some((_, progress)) => progress.max(start).elapsed(),
            None => start.elapsed(),
        }
    }

    #[inline]
    fn note_success(&self) {
        let start = self.started().filter(|_| self.is_timed);
        self.circuit.note_success(start.map(|start| self.waited(start)));
    }

    #[inline]
    fn counts_as_slow(&self) -> bool {
        match self.stage {
            TicketStage::Started(start) => {
                self.circuit.slow_from().is_some_and(|slow| self.waited(start) >= slow)
            }
            TicketStage::Streaming { slow } => slow,
            _ => false,
        }
    }

    #[cold]
    fn sample_of_no_success(&self, outcome: Outcome) -> Option<Sample> {
        let caller_broke_off = || {
            self.upload.as_ref().is_some_and(|upload| upload.progress().0 == UploadPhase::Broken)
        };
        if self.end().blame == Some(Blame::Unsent) {
            self.circuit.update(StateMachine::was_unsent);
        }
        let is_anothers = matches!(self.end().blame, Some(Blame::Endpoint | Blame::Queue));
        let may_be_quiet = self.subject.is_some_and(|subject| subject.may_be_quiet);
        let failed = match (outcome, self.stage) {
            _ if is_anothers || caller_broke_off() => return None,
            (Outcome::Failure, _) => true,
            // Another library's timeout looks just like an impatient caller, except that nothing succeeds.
            (Outcome::Abandoned, TicketStage::Started(start))
                if (!may_be_quiet && self.circuit.looks_hung(start, self.waited(start)))
                    || has_timed_out(self.waited(start)) =>
            {
                true
            }
            // Where every call is a stream that its caller ends, probes must still close the circuit.
            (Outcome::Abandoned, TicketStage::Streaming { .. })
                if matches!(self.entry, Admitted::Probe { .. }) =>
            {
                false
            }
            _ => return None,
        };
        Some(Sample { failed, slow: self.counts_as_slow() })
    }
}

impl Permit for Ticket {
    #[inline]
    fn start(&mut self, upload: &mut dyn FnMut() -> Option<Upload>) {
        self.start_alone(upload(), Instant::now());
        self.is_in_layer = true;
    }

    #[inline]
    fn is_probe(&self) -> bool {
        !matches!(self.entry, Admitted::Ordinary { .. })
    }

    #[inline]
    fn settle(&mut self, outcome: Outcome) {
        if self.finish(outcome) == Some(true) && self.is_in_stack {
            self.report_refusal();
        }
    }

    /// A stream may never end, so as a probe it has succeeded once it has a message.
    fn after_read(&mut self, read: Read, _: &mut Context<'_>) -> Result<(), Rejection> {
        if read == Read::Message && self.is_awaited() {
            self.finish(Outcome::Success);
        }
        Ok(())
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        if head != Outcome::Success {
            return Watch::Done;
        }
        self.note_success();
        self.stage = TicketStage::Streaming { slow: self.counts_as_slow() };
        if let Admitted::Probe { id } = self.entry {
            self.circuit.update(|engine| engine.probe_answered(id));
        }
        Watch::Body
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if !self.is_settled() {
            self.abandon();
        }
    }
}

/// Whether a call that has `waited` this long is being dropped for a limit that it had nearly all
/// of to itself.
fn has_timed_out(waited: Duration) -> bool {
    CallContext::timed_out_after().is_some_and(|allowed| waited >= allowed - allowed / 10)
}
