//! What an admitted call tells its circuit.

use std::sync::Arc;

use tokio::time::Instant;

use super::{circuit::Circuit, engine::Entry, window::Sample};
use crate::{
    gate::Pass,
    protocol::{Call, Guard, Outcome, Upload, UploadPhase, Watch},
};

/// A call that a breaker has admitted. Dropping it unrecorded means that the caller gave up.
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    circuit: Arc<Circuit>,
    entry: Entry,
    stage: Stage,
    upload: Option<Upload>,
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
    pub(super) fn new(circuit: Arc<Circuit>, entry: Entry) -> Self {
        Self { circuit, entry, stage: Stage::Admitted, upload: None }
    }

    /// Tells the breaker how the call went.
    pub fn record(mut self, outcome: Outcome) {
        self.settle(outcome);
    }

    /// Whether the service has kept the caller waiting for long. Time spent uploading is not its.
    fn has_been_slow(&self, start: Instant) -> bool {
        let since = match self.upload.as_ref().map(Upload::progress) {
            Some((UploadPhase::AwaitingCaller, _)) => return false,
            Some((_, progress)) => progress.max(start),
            None => start,
        };
        since.elapsed() >= self.circuit.settings.slow_call
    }

    #[inline]
    fn counts_as_slow(&self) -> bool {
        match self.stage {
            Stage::Started(start) if self.circuit.settings.slow_call_rate.is_some() => {
                self.has_been_slow(start)
            }
            Stage::Streaming { slow } => slow,
            _ => false,
        }
    }

    #[inline]
    fn sample(&self, outcome: Outcome) -> Option<Sample> {
        let caller_broke_off = || {
            self.upload.as_ref().is_some_and(|upload| upload.progress().0 == UploadPhase::Broken)
        };
        let failed = match (outcome, self.stage) {
            (Outcome::Success, _) => false,
            _ if caller_broke_off() => return None,
            (Outcome::Failure, _) => true,
            // An outer timeout looks just like an impatient caller, except that nothing succeeds.
            (Outcome::Abandoned, Stage::Started(start))
                if self.has_been_slow(start) && !self.circuit.succeeded_since(start) =>
            {
                true
            }
            // Where every call is a stream that its caller ends, probes must still close the circuit.
            (Outcome::Abandoned, Stage::Streaming { .. })
                if matches!(self.entry, Entry::Probe { .. }) =>
            {
                false
            }
            (Outcome::Abandoned | Outcome::Neutral, _) => return None,
        };
        Some(Sample { failed, slow: self.counts_as_slow() })
    }
}

impl Pass for Ticket {
    #[inline]
    fn start(&mut self, upload: impl FnOnce() -> Option<Upload>) {
        let now = Instant::now();
        self.circuit.note_start(now);
        self.stage = Stage::Started(now);
        self.upload = upload();
        if let (Entry::Probe { id }, Some(upload)) = (self.entry, &self.upload) {
            self.circuit.update(|engine| engine.probe_uploads(id, upload.clone()));
        }
    }

    #[inline]
    fn finish<Res, Err>(self, call: &impl Call<Res, Err>, result: &mut Result<Res, Err>) {
        call.watch(result, self);
    }
}

impl Guard for Ticket {
    #[inline]
    fn settle(&mut self, outcome: Outcome) {
        if outcome == Outcome::Success {
            self.circuit.note_success();
        }
        let sample = self.sample(outcome);
        self.stage = Stage::Settled;
        self.circuit.record(self.entry, sample);
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        if head != Outcome::Success {
            return Watch::Done;
        }
        self.circuit.note_success();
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
        match self.stage {
            Stage::Settled => {}
            Stage::Started(_) if std::thread::panicking() => self.settle(Outcome::Failure),
            _ => self.settle(Outcome::Abandoned),
        }
    }
}
