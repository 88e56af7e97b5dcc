//! The state machine of one circuit. It is handed the time, and knows nothing of tasks or tower.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    builder::Settings,
    window::{History, Sample},
};
use crate::{
    Rejection,
    protocol::{Upload, UploadPhase},
    time::{after, doubled, jittered},
};

/// The most that jitter takes off a grown open time.
const JITTER: f64 = 0.2;
/// What callers are told to wait while the probes are out.
const WHILE_PROBING: Duration = Duration::from_secs(1);

/// The state of a circuit, from the most open to calls to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Calls pass and are not counted, until the breaker is reset.
    ForcedClosed,
    /// Calls pass.
    Closed,
    /// A few probes pass, and decide what comes next.
    HalfOpen,
    /// Calls are refused for a while.
    Open,
    /// Calls are refused until the breaker is reset.
    ForcedOpen,
}

impl State {
    /// The state in a word, as metrics and snapshots give it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ForcedClosed => "forced_closed",
            Self::Closed => "closed",
            Self::HalfOpen => "half_open",
            Self::Open => "open",
            Self::ForcedOpen => "forced_open",
        }
    }
}

/// Names one admitted call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    /// Admitted while closed. It counts only while the same spell of being closed lasts.
    Ordinary {
        spell: u64,
    },
    Probe {
        id: u64,
    },
}

#[derive(Debug)]
pub(super) struct Engine {
    pub(super) settings: Arc<Settings>,
    phase: Phase,
    /// Counts changes of phase.
    spell: u64,
    probes_sent: u64,
    /// Rounds of probes that have failed since the circuit was last closed.
    failed_rounds: u32,
    transitions: Vec<(State, State)>,
}

#[derive(Debug)]
enum Phase {
    Closed { history: History, failures_in_a_row: u32 },
    Open { until: Instant },
    HalfOpen { out: Vec<Probe>, succeeded: u32 },
    ForcedClosed,
    ForcedOpen,
}

#[derive(Debug)]
struct Probe {
    id: u64,
    deadline: Instant,
    progress: Progress,
}

#[derive(Debug)]
enum Progress {
    /// A service has been readied for it, and not called.
    Unused,
    Started(Option<Upload>),
    /// A good head has come, and the body is still streaming.
    Answered,
}

impl Probe {
    /// Whether it has failed by not ending in the time allowed. `None` if its caller is to blame.
    fn verdict(&self, allowed: Duration) -> Option<bool> {
        let held_it_up = |upload: &Upload| {
            let (phase, progress) = upload.progress();
            phase == UploadPhase::AwaitingCaller || self.deadline - progress < allowed / 2
        };
        match &self.progress {
            Progress::Unused => None,
            Progress::Started(Some(upload)) if held_it_up(upload) => None,
            Progress::Started(_) => Some(true),
            Progress::Answered => Some(false),
        }
    }
}

impl Phase {
    fn closed(settings: &Settings) -> Self {
        Self::Closed { history: History::new(settings.window), failures_in_a_row: 0 }
    }
}

impl Engine {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let phase = Phase::closed(&settings);
        Self {
            settings,
            phase,
            spell: 0,
            probes_sent: 0,
            failed_rounds: 0,
            transitions: Vec::new(),
        }
    }

    pub(super) fn state(&self) -> State {
        match self.phase {
            Phase::Closed { .. } => State::Closed,
            Phase::Open { .. } => State::Open,
            Phase::HalfOpen { .. } => State::HalfOpen,
            Phase::ForcedClosed => State::ForcedClosed,
            Phase::ForcedOpen => State::ForcedOpen,
        }
    }

    pub(super) fn retune(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
        if matches!(self.phase, Phase::HalfOpen { succeeded, .. } if succeeded >= self.settings.probes)
        {
            self.set(State::Closed);
        }
    }

    pub(super) fn spell(&self) -> u64 {
        self.spell
    }

    /// Whether recording a quick success would change nothing.
    pub(super) fn is_spotless(&self) -> bool {
        match &self.phase {
            Phase::Closed { history, .. } => history.is_spotless(),
            Phase::ForcedClosed => true,
            _ => false,
        }
    }

    /// The changes of state since this was last called.
    pub(super) fn take_transitions(&mut self) -> Vec<(State, State)> {
        std::mem::take(&mut self.transitions)
    }

    /// Applies what the passing of time has decided.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Phase::HalfOpen { out, .. } = &self.phase
            && let Some(probe) = out.first().filter(|probe| probe.deadline <= now)
        {
            self.end_probe(probe.id, probe.verdict(self.settings.probe_timeout), probe.deadline);
        }
        if matches!(self.phase, Phase::Open { until } if until <= now) {
            self.enter(Phase::HalfOpen { out: Vec::new(), succeeded: 0 });
        }
    }

    pub(super) fn admit(&mut self, now: Instant) -> Result<Entry, Rejection> {
        let has_room = self.would_admit(now);
        let retry_after = match &mut self.phase {
            Phase::Closed { .. } | Phase::ForcedClosed => {
                return Ok(Entry::Ordinary { spell: self.spell });
            }
            Phase::HalfOpen { out, .. } if has_room => {
                self.probes_sent += 1;
                let (id, deadline) = (self.probes_sent, after(now, self.settings.probe_timeout));
                out.push(Probe { id, deadline, progress: Progress::Unused });
                return Ok(Entry::Probe { id });
            }
            Phase::HalfOpen { .. } => WHILE_PROBING.min(self.settings.open_for),
            Phase::Open { until } => *until - now,
            Phase::ForcedOpen => self.settings.open_for,
        };
        Err(Rejection::CircuitOpen { retry_after })
    }

    pub(super) fn would_admit(&mut self, now: Instant) -> bool {
        self.advance(now);
        match &self.phase {
            Phase::HalfOpen { out, succeeded } => {
                out.len() as u32 + *succeeded < self.settings.probes
            }
            _ => self.state() <= State::Closed,
        }
    }

    /// Whether an admitted call's result would still count.
    pub(super) fn honours(&mut self, entry: Entry, now: Instant) -> bool {
        self.advance(now);
        match entry {
            Entry::Ordinary { spell } => spell == self.spell,
            Entry::Probe { id } => self.probe(id).is_some(),
        }
    }

    /// Ends a call. `None` is a call that taught nothing.
    pub(super) fn record(&mut self, entry: Entry, sample: Option<Sample>, now: Instant) {
        self.advance(now);
        match (entry, sample) {
            (Entry::Probe { id }, _) => self.end_probe(id, sample.map(|s| s.failed || s.slow), now),
            (Entry::Ordinary { spell }, Some(sample)) if spell == self.spell => {
                if self.trips_on(sample, now) {
                    self.enter(Phase::Open { until: after(now, self.settings.open_for) });
                }
            }
            (Entry::Ordinary { .. }, _) => {}
        }
    }

    /// Notes that a probe has a good head, so that an endless body cannot fail it.
    pub(super) fn probe_answered(&mut self, id: u64) {
        if let Some(probe) = self.probe(id) {
            probe.progress = Progress::Answered;
        }
    }

    pub(super) fn probe_started(&mut self, id: u64, upload: Option<Upload>) {
        if let Some(probe) = self.probe(id) {
            probe.progress = Progress::Started(upload);
        }
    }

    /// Forces a state, or with any other closes the circuit and forgets its history.
    pub(super) fn set(&mut self, state: State) {
        self.failed_rounds = 0;
        self.enter(match state {
            State::ForcedOpen => Phase::ForcedOpen,
            State::ForcedClosed => Phase::ForcedClosed,
            _ => Phase::closed(&self.settings),
        });
    }

    fn probe(&mut self, id: u64) -> Option<&mut Probe> {
        let Phase::HalfOpen { out, .. } = &mut self.phase else { return None };
        out.iter_mut().find(|probe| probe.id == id)
    }

    fn trips_on(&mut self, sample: Sample, now: Instant) -> bool {
        let Phase::Closed { history, failures_in_a_row } = &mut self.phase else { return false };
        *failures_in_a_row = if sample.failed { failures_in_a_row.saturating_add(1) } else { 0 };
        let tally = history.record(sample, now);
        let reaches = |count: u64, rate: Option<f64>| {
            tally.calls >= self.settings.min_calls().into()
                && rate.is_some_and(|rate| count as f64 / tally.calls as f64 >= rate)
        };
        self.settings.consecutive_failures.is_some_and(|limit| *failures_in_a_row >= limit)
            || reaches(tally.failed, self.settings.failure_rate)
            || reaches(tally.slow, self.settings.slow_call_rate)
    }

    fn end_probe(&mut self, id: u64, failed: Option<bool>, now: Instant) {
        let Phase::HalfOpen { out, succeeded } = &mut self.phase else { return };
        let Some(index) = out.iter().position(|probe| probe.id == id) else { return };
        out.remove(index);
        match failed {
            None => {}
            Some(false) if *succeeded + 1 < self.settings.probes => *succeeded += 1,
            Some(false) => self.set(State::Closed),
            Some(true) => {
                self.failed_rounds = self.failed_rounds.saturating_add(1);
                self.enter(Phase::Open { until: after(now, self.grown_open_time()) });
            }
        }
    }

    fn grown_open_time(&self) -> Duration {
        let grown = doubled(self.settings.open_for, self.failed_rounds);
        jittered(grown.min(self.settings.max_open_for()), JITTER).max(self.settings.open_for)
    }

    fn enter(&mut self, phase: Phase) {
        let from = self.state();
        self.phase = phase;
        self.spell += 1;
        if from != self.state() {
            self.transitions.push((from, self.state()));
        }
    }
}

#[cfg(test)]
mod tests;
