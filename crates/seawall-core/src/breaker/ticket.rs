//! What an admitted call tells its circuit.

use std::time::Duration;

use tokio::time::Instant;

use super::{circuit::Circuit, engine::Entry, window::Sample};
use crate::{
    gate::Pass,
    protocol::{Call, Guard, Outcome, Upload, UploadPhase, Watch},
    stripe::Held,
    time::arrival,
    timeout::Deadline,
};

/// A call that a breaker has admitted. Dropping it unrecorded means that the caller gave up.
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    circuit: Held<Circuit>,
    entry: Entry,
    stage: Stage,
    upload: Option<Upload>,
    /// Whether this is one of the few calls from which the circuit learns how long successes take.
    is_timed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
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
    pub(super) fn new(circuit: Held<Circuit>, entry: Entry) -> Self {
        Self { circuit, entry, stage: Stage::Admitted, upload: None, is_timed: false }
    }

    /// Tells the breaker how the call went.
    pub fn record(mut self, outcome: Outcome) {
        self.settle(outcome);
    }

    /// Notes that the service is not ready, so that giving up on it counts as on a hung call.
    /// False if the circuit has changed since it gave this ticket.
    pub(super) fn wait_for_readiness(&mut self) -> bool {
        if matches!(self.stage, Stage::Admitted) {
            self.start(|| None);
        }
        self.circuit.update(|engine| engine.honours(self.entry, Instant::now()))
    }

    /// The service is ready, and it is the caller's turn.
    #[inline]
    pub(super) fn wait_for_call(&mut self) {
        self.stage = Stage::Admitted;
    }

    #[cold]
    fn abandon(&mut self) {
        let panicked = matches!(self.stage, Stage::Started(_)) && std::thread::panicking();
        self.settle(if panicked { Outcome::Failure } else { Outcome::Abandoned });
    }

    /// How long the service has kept the caller waiting. Time spent uploading is not its.
    fn waited(&self, start: Instant) -> Duration {
        match self.upload.as_ref().map(Upload::progress) {
            Some((UploadPhase::AwaitingCaller, _)) => Duration::ZERO,
            Some((_, progress)) => progress.max(start).elapsed(),
            None => start.elapsed(),
        }
    }

    #[inline]
    fn note_success(&self) {
        let start = if let Stage::Started(start) = self.stage { Some(start) } else { None };
        self.circuit.note_success(start.filter(|_| self.is_timed).map(|start| self.waited(start)));
    }

    #[inline]
    fn counts_as_slow(&self) -> bool {
        match self.stage {
            Stage::Started(start) => {
                self.circuit.slow_from.get().is_some_and(|slow| self.waited(start) >= slow)
            }
            Stage::Streaming { slow } => slow,
            _ => false,
        }
    }

    #[cold]
    fn sample_of_no_success(&self, outcome: Outcome) -> Option<Sample> {
        let caller_broke_off = || {
            self.upload.as_ref().is_some_and(|upload| upload.progress().0 == UploadPhase::Broken)
        };
        let failed = match (outcome, self.stage) {
            _ if caller_broke_off() => return None,
            (Outcome::Failure, _) => true,
            // Another library's timeout looks just like an impatient caller, except that nothing succeeds.
            (Outcome::Abandoned, Stage::Started(start))
                if self.circuit.looks_hung(start, self.waited(start))
                    || Deadline::was_missed_after(self.waited(start)) =>
            {
                true
            }
            // Where every call is a stream that its caller ends, probes must still close the circuit.
            (Outcome::Abandoned, Stage::Streaming { .. })
                if matches!(self.entry, Entry::Probe { .. }) =>
            {
                false
            }
            _ => return None,
        };
        Some(Sample { failed, slow: self.counts_as_slow() })
    }
}

impl Pass for Ticket {
    #[inline]
    fn start(&mut self, upload: impl FnOnce() -> Option<Upload>) {
        let now = arrival();
        self.is_timed |= self.circuit.note_start(now);
        self.stage = Stage::Started(now);
        self.upload = upload();
        if let Entry::Probe { id } = self.entry {
            self.circuit.update(|engine| engine.probe_started(id, self.upload.clone()));
        }
    }

    #[inline]
    fn finish<Res, Err>(
        this: &mut Option<Self>,
        call: &impl Call<Res, Err>,
        result: &mut Result<Res, Err>,
    ) {
        call.watch(result, this);
    }
}

impl Guard for Ticket {
    #[inline]
    fn settle(&mut self, outcome: Outcome) {
        let sample = if outcome == Outcome::Success {
            self.note_success();
            Some(Sample { failed: false, slow: self.counts_as_slow() })
        } else {
            self.sample_of_no_success(outcome)
        };
        self.stage = Stage::Settled;
        self.circuit.record(self.entry, sample);
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        if head != Outcome::Success {
            return Watch::Done;
        }
        self.note_success();
        self.stage = Stage::Streaming { slow: self.counts_as_slow() };
        if let Entry::Probe { id } = self.entry {
            self.circuit.update(|engine| engine.probe_answered(id));
        }
        Watch::Body
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Settled) {
            self.abandon();
        }
    }
}
