//! The state machine of one circuit. It is handed the time, and knows nothing of tasks or tower.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    Rejection,
    protocol::{Subject, Upload, UploadPhase},
};
use tokio::time::Instant;

use super::{
    adaptive::Adaptive,
    pacer::Pacer,
    settings::Settings,
    window::{History, Sample},
};
use crate::util::time::{after, doubled, jittered};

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
pub(crate) enum Admitted {
    /// Admitted while closed. It counts only if the circuit has not changed state since.
    Ordinary {
        generation: u64,
    },
    /// Let through by a pacer, as a probe that nothing waits for. It counts in the same way.
    Paced {
        generation: u64,
    },
    Probe {
        id: u64,
    },
}

#[derive(Debug)]
pub(super) struct StateMachine {
    pub(super) settings: Arc<Settings>,
    phase: Phase,
    pub(super) adaptive: Adaptive,
    /// Counts changes of phase.
    generation: u64,
    probes_sent: u64,
    /// Rounds of probes that have failed since the circuit was last closed.
    failed_rounds: u32,
    transitions: Vec<(State, State)>,
}

#[derive(Debug)]
enum Phase {
    Closed {
        history: History,
        failures_in_a_row: u32,
    },
    Open {
        until: Instant,
    },
    /// Open, but for the calls that the pacer lets through. The first success closes it.
    Paced(Pacer),
    HalfOpen {
        out: Vec<Probe>,
        succeeded: u32,
    },
    ForcedClosed,
    ForcedOpen,
}

#[derive(Debug)]
struct Probe {
    id: u64,
    deadline: Instant,
    progress: ProbeProgress,
}

#[derive(Debug)]
enum ProbeProgress {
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
            ProbeProgress::Unused => None,
            ProbeProgress::Started(Some(upload)) if held_it_up(upload) => None,
            ProbeProgress::Started(_) => Some(true),
            ProbeProgress::Answered => Some(false),
        }
    }
}

impl Phase {
    fn closed(settings: &Settings) -> Self {
        Self::Closed { history: History::new(settings.window()), failures_in_a_row: 0 }
    }
}

impl StateMachine {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let phase = Phase::closed(&settings);
        Self {
            settings,
            phase,
            adaptive: Adaptive::default(),
            generation: 0,
            probes_sent: 0,
            failed_rounds: 0,
            transitions: Vec::new(),
        }
    }

    pub(super) fn state(&self) -> State {
        match self.phase {
            Phase::Closed { .. } => State::Closed,
            Phase::Open { .. } | Phase::Paced(_) => State::Open,
            Phase::HalfOpen { .. } => State::HalfOpen,
            Phase::ForcedClosed => State::ForcedClosed,
            Phase::ForcedOpen => State::ForcedOpen,
        }
    }

    pub(super) fn take_settings(&mut self, settings: Arc<Settings>) {
        if let Phase::Closed { history, .. } = &mut self.phase
            && settings.window() != self.settings.window()
        {
            *history = History::new(settings.window());
        }
        self.settings = settings;
        if !self.settings.is_adaptive() {
            self.adaptive = Adaptive::default();
        }
        if matches!(self.phase, Phase::Paced(_)) && !self.settings.is_paced() {
            self.open(Instant::now());
        }
        if matches!(self.phase, Phase::HalfOpen { succeeded, .. } if succeeded >= self.settings.probes())
        {
            self.set(State::Closed);
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether recording a quick success would change nothing.
    pub(super) fn is_spotless(&self) -> bool {
        match &self.phase {
            Phase::Closed { history, .. } => history.is_spotless() && self.adaptive.is_spotless(),
            Phase::ForcedClosed => true,
            _ => false,
        }
    }

    pub(super) fn passes_all(&self) -> bool {
        self.state() <= State::Closed && self.adaptive.open_targets() == 0
    }

    /// Whether it may pass some calls while it refuses others.
    pub(super) fn is_selective(&self) -> bool {
        self.settings.is_adaptive() && self.state() != State::ForcedOpen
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
            self.end_probe(probe.id, probe.verdict(self.settings.probe_timeout()), probe.deadline);
        }
        if matches!(self.phase, Phase::Open { until } if until <= now) {
            self.enter(Phase::HalfOpen { out: Vec::new(), succeeded: 0 });
        }
    }

    pub(super) fn admit(
        &mut self,
        subject: Option<Subject>,
        now: Instant,
    ) -> Result<Admitted, Rejection> {
        let has_room = self.would_admit(now);
        let generation = self.generation;
        let ordinary = Admitted::Ordinary { generation };
        let is_bystander = self.is_bystander(subject);
        let pace = |pacer: &mut Pacer| {
            pacer.admit(now).map_err(|retry_after| Rejection::CircuitOpen { retry_after })?;
            Ok(Admitted::Paced { generation })
        };
        let retry_after = match &mut self.phase {
            Phase::ForcedClosed => return Ok(ordinary),
            Phase::Closed { .. } => {
                return self.adaptive.pacer_for(subject).map_or(Ok(ordinary), pace);
            }
            _ if is_bystander => return Ok(ordinary),
            Phase::Paced(pacer) => return pace(pacer),
            Phase::HalfOpen { out, .. } if has_room => {
                self.probes_sent += 1;
                let (id, deadline) = (self.probes_sent, after(now, self.settings.probe_timeout()));
                out.push(Probe { id, deadline, progress: ProbeProgress::Unused });
                return Ok(Admitted::Probe { id });
            }
            Phase::HalfOpen { .. } => WHILE_PROBING.min(self.settings.open_for()),
            Phase::Open { until } => *until - now,
            Phase::ForcedOpen => self.settings.open_for(),
        };
        Err(Rejection::CircuitOpen { retry_after })
    }

    pub(super) fn would_admit(&mut self, now: Instant) -> bool {
        self.advance(now);
        match &self.phase {
            Phase::HalfOpen { out, succeeded } => {
                out.len() as u32 + *succeeded < self.settings.probes()
            }
            _ => self.state() <= State::Closed,
        }
    }

    /// How long it expects to refuse such a call.
    pub(super) fn refuses_for(&mut self, subject: Option<Subject>, now: Instant) -> Duration {
        match &self.phase {
            Phase::Closed { .. } => {
                self.adaptive.pacer_for(subject).map_or(Duration::ZERO, |pacer| pacer.wait(now))
            }
            _ if self.is_bystander(subject) => Duration::ZERO,
            Phase::Paced(pacer) => pacer.wait(now),
            Phase::Open { until } => *until - now,
            Phase::ForcedOpen => Duration::MAX,
            Phase::ForcedClosed | Phase::HalfOpen { .. } => Duration::ZERO,
        }
    }

    /// When its probes start, if it is open for a set time.
    pub(super) fn open_until(&self) -> Option<Instant> {
        if let Phase::Open { until } = self.phase { Some(until) } else { None }
    }

    /// Whether an admitted call's result would still count.
    pub(super) fn honours(&mut self, entry: Admitted, now: Instant) -> bool {
        self.advance(now);
        match entry {
            Admitted::Ordinary { generation } | Admitted::Paced { generation } => {
                generation == self.generation
            }
            Admitted::Probe { id } => self.probe(id).is_some(),
        }
    }

    /// Ends a call. `None` is a call that taught nothing.
    pub(super) fn record(
        &mut self,
        entry: Admitted,
        subject: Option<Subject>,
        sample: Option<Sample>,
        now: Instant,
    ) {
        self.advance(now);
        let (generation, sample) = match (entry, sample) {
            (Admitted::Probe { id }, _) => {
                return self.end_probe(id, sample.map(|s| s.failed || s.slow), now);
            }
            (Admitted::Ordinary { generation } | Admitted::Paced { generation }, Some(sample)) => {
                (generation, sample)
            }
            (_, None) => return,
        };
        let is_current = generation == self.generation;
        match self.phase {
            Phase::ForcedClosed | Phase::ForcedOpen => {}
            Phase::Closed { .. } if is_current => {
                if self.trips_on(subject, sample, now) {
                    self.open(now);
                }
            }
            // Even a success from before it opened shows that the service was not down.
            Phase::Paced(_) if !sample.failed => self.recover(subject, now),
            _ if !is_current => {}
            _ if sample.failed => _ = self.adaptive.fail(subject, now),
            _ => self.recover(subject, now),
        }
    }

    /// Notes that a call failed without reaching the service.
    pub(super) fn was_unsent(&mut self) {
        if let Phase::Paced(pacer) = &mut self.phase {
            pacer.refund();
        }
    }

    /// Opens it, unless it is open or forced.
    pub(super) fn trip(&mut self, now: Instant) {
        if self.state() == State::Closed {
            self.open(now);
        }
    }

    /// Notes that a probe has a good head, so that an endless body cannot fail it.
    pub(super) fn probe_answered(&mut self, id: u64) {
        if let Some(probe) = self.probe(id) {
            probe.progress = ProbeProgress::Answered;
        }
    }

    pub(super) fn probe_started(&mut self, id: u64, upload: Option<Upload>) {
        if let Some(probe) = self.probe(id) {
            probe.progress = ProbeProgress::Started(upload);
        }
    }

    /// Forces a state, or with any other closes the circuit and forgets its history.
    pub(super) fn set(&mut self, state: State) {
        (self.failed_rounds, self.adaptive) = (0, Adaptive::default());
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

    /// Whether a call has nothing to do with the failures that opened the circuit.
    fn is_bystander(&self, subject: Option<Subject>) -> bool {
        self.is_selective() && !self.adaptive.suspects(subject)
    }

    fn open(&mut self, now: Instant) {
        self.enter(if self.settings.is_paced() {
            Phase::Paced(self.adaptive.pacer(now))
        } else {
            Phase::Open { until: after(now, self.settings.open_for()) }
        });
    }

    /// Closes it, and keeps what it has learnt of how often calls fail.
    fn recover(&mut self, subject: Option<Subject>, now: Instant) {
        self.adaptive.succeed(subject, now);
        self.failed_rounds = 0;
        self.enter(Phase::closed(&self.settings));
    }

    fn trips_on(&mut self, subject: Option<Subject>, sample: Sample, now: Instant) -> bool {
        let Phase::Closed { history, failures_in_a_row } = &mut self.phase else { return false };
        *failures_in_a_row = if sample.failed { failures_in_a_row.saturating_add(1) } else { 0 };
        let tally = history.record(sample, now);
        let reaches = |count: u64, rate: Option<f64>| {
            tally.calls >= self.settings.min_calls().into()
                && rate.is_some_and(|rate| count as f64 / tally.calls as f64 >= rate)
        };
        if reaches(tally.slow, self.settings.slow_call_rate) {
            // Slowness is everyone's, so no call is a bystander.
            self.adaptive = Adaptive::default();
            return true;
        }
        if !self.settings.has_no_thresholds() {
            return self
                .settings
                .consecutive_failures()
                .is_some_and(|limit| *failures_in_a_row >= limit)
                || reaches(tally.failed, self.settings.failure_rate());
        }
        if !sample.failed {
            self.adaptive.succeed(subject, now);
        }
        sample.failed && self.settings.is_adaptive() && self.adaptive.fail(subject, now)
    }

    fn end_probe(&mut self, id: u64, failed: Option<bool>, now: Instant) {
        let Phase::HalfOpen { out, succeeded } = &mut self.phase else { return };
        let Some(index) = out.iter().position(|probe| probe.id == id) else { return };
        out.remove(index);
        match failed {
            None => {}
            Some(false) if *succeeded + 1 < self.settings.probes() => *succeeded += 1,
            Some(false) => self.set(State::Closed),
            Some(true) => {
                self.failed_rounds = self.failed_rounds.saturating_add(1);
                self.enter(Phase::Open { until: after(now, self.grown_open_time()) });
            }
        }
    }

    fn grown_open_time(&self) -> Duration {
        let grown = doubled(self.settings.open_for(), self.failed_rounds);
        jittered(grown.min(self.settings.max_open_for()), JITTER).max(self.settings.open_for())
    }

    fn enter(&mut self, phase: Phase) {
        let from = self.state();
        self.phase = phase;
        self.generation += 1;
        if from != self.state() {
            self.transitions.push((from, self.state()));
        }
    }
}

#[cfg(test)]
mod tests;
