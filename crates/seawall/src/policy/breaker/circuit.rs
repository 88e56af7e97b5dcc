//! One circuit shared between threads. While it is healthy, calls only read it.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Duration,
};

use seawall_core::{
    Rejection,
    admission::Refusal,
    protocol::Subject,
    telemetry::{Gauge, Presence},
};
use tokio::{sync::broadcast, time::Instant};

use super::{
    State, Ticket, Transition,
    engine::{Admitted, StateMachine},
    settings::Settings,
    window::Sample,
};
use crate::{
    key::{Claim, KeyId},
    util::{
        metrics::CIRCUITS,
        sync::{AtomicU64, Mutex},
        time::{AtomicDuration, Epoch, nanos},
    },
};

/// How long a key's circuit is kept after its last call.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// How many times as long as the slowest success a call must wait to count as hung before `slow_call`.
const HUNG_FACTOR: u32 = 10;

const PASSING: u64 = 0b01;
const SPOTLESS: u64 = 0b10;
const SELECTIVE: u64 = 0b100;
const FLAG_BITS: u32 = 3;

#[derive(Debug)]
pub(super) struct Circuit {
    /// From when a call counts as slow, if any does.
    slow_from: AtomicDuration,
    presence: Mutex<Presence>,
    engine: Mutex<StateMachine>,
    /// The engine's generation and the flags above, written whenever its lock is let go.
    summary: AtomicU64,
    /// Written with it, so that a balancer can pass over an ejected endpoint without the lock.
    open_until: AtomicU64,
    epoch: Epoch,
    /// When the latest call started, to within `grain`, so that it is seldom written.
    latest_start: AtomicU64,
    /// One more than `latest_start` as it stood at the latest success, which so needs no clock.
    latest_success: AtomicU64,
    /// The longest that a sampled success has taken, fading with each later sample.
    slowest_success: AtomicU64,
    grain: u64,
    key: Option<KeyId>,
    /// The route or the host that its key is made of, if it is.
    name: OnceLock<String>,
    /// Whether it has opened and has not yet refused a call.
    has_just_opened: AtomicBool,
    events: broadcast::Sender<Transition>,
}

impl Circuit {
    pub(super) fn new(
        settings: Arc<Settings>,
        key: Option<KeyId>,
        events: broadcast::Sender<Transition>,
    ) -> Arc<Self> {
        Arc::new(Self {
            engine: Mutex::new(StateMachine::new(settings.clone())),
            summary: AtomicU64::new(PASSING),
            open_until: AtomicU64::new(0),
            epoch: Epoch::now(),
            latest_start: AtomicU64::new(0),
            latest_success: AtomicU64::new(0),
            slowest_success: AtomicU64::new(0),
            grain: nanos((settings.slow_call / 16).min(Duration::from_secs(1))),
            slow_from: AtomicDuration::new(settings.slow_from()),
            presence: Mutex::new(presence(&settings, State::Closed)),
            key,
            name: OnceLock::new(),
            has_just_opened: AtomicBool::new(false),
            events,
        })
    }

    #[inline]
    pub(super) fn admit(this: &Arc<Self>, subject: Option<Subject>) -> Result<Ticket, Rejection> {
        Ok(Ticket::new(this.clone(), this.enter(subject)?, subject))
    }

    #[inline]
    pub(super) fn enter(&self, subject: Option<Subject>) -> Result<Admitted, Rejection> {
        match self.passing_generation() {
            Some(generation) => Ok(Admitted::Ordinary { generation }),
            None => self.update(|engine| engine.admit(subject, Instant::now())),
        }
    }

    /// Has the first call that an opening refuses logged, since only a call can name its route.
    #[cold]
    pub(super) fn refusal(&self, why: Rejection, subject: Option<Subject>) -> Refusal {
        let is_first = self.has_just_opened.swap(false, Relaxed)
            || subject.is_some_and(|subject| self.engine.lock().adaptive.is_first_refusal(subject));
        if is_first { Refusal::from(why).first_of_many() } else { why.into() }
    }

    /// Gives it a name for logs, unless it has one or is for calls without a key.
    #[inline]
    pub(super) fn or_name(&self, name: impl FnOnce() -> String) {
        if self.key.is_some() {
            self.name.get_or_init(name);
        }
    }

    /// `None` unless every call passes.
    #[inline]
    pub(super) fn passing_generation(&self) -> Option<u64> {
        let summary = self.summary.load(Acquire);
        (summary & PASSING != 0).then_some(summary >> FLAG_BITS)
    }

    pub(super) fn is_selective(&self) -> bool {
        self.summary.load(Acquire) & SELECTIVE != 0
    }

    /// Whether it refuses some calls, and could stop at any call's success.
    pub(super) fn awaits_any_success(&self) -> bool {
        self.summary.load(Acquire) & (SELECTIVE | PASSING) == SELECTIVE
    }

    #[inline]
    pub(super) fn would_admit(&self, now: Instant) -> bool {
        self.passing_generation().is_some()
            || (self.epoch.nanos_at(now) >= self.open_until.load(Relaxed)
                && self.update(|engine| engine.would_admit(now)))
    }

    #[inline]
    pub(super) fn record(&self, entry: Admitted, subject: Option<Subject>, sample: Option<Sample>) {
        let changes_nothing = match (entry, sample) {
            (Admitted::Probe { .. }, _) => false,
            (_, None) => true,
            (_, Some(Sample { failed, slow })) => {
                !failed && !slow && self.summary.load(Acquire) & SPOTLESS != 0
            }
        };
        if !changes_nothing {
            self.update(|engine| engine.record(entry, subject, sample, Instant::now()));
        }
    }

    #[inline]
    pub(super) fn slow_from(&self) -> Option<Duration> {
        self.slow_from.get()
    }

    pub(super) fn take_settings(&self, settings: &Arc<Settings>) {
        self.slow_from.set(settings.slow_from());
        self.update(|engine| engine.take_settings(settings.clone()));
    }

    pub(super) fn state(&self) -> State {
        self.update(|engine| {
            engine.advance(Instant::now());
            engine.state()
        })
    }

    /// Changes the engine and tells watchers, under the lock so that they hear in order.
    #[cold]
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut StateMachine) -> T) -> T {
        let mut engine = self.engine.lock();
        let before = engine.state();
        let result = change(&mut engine);
        if engine.state() != before {
            *self.presence.lock() = presence(&engine.settings, engine.state());
        }
        let open_until = engine.open_until().map_or(0, |until| self.epoch.nanos_at(until));
        self.open_until.store(open_until, Relaxed);
        let passing = if engine.passes_all() { PASSING } else { 0 };
        let spotless = if engine.is_spotless() { SPOTLESS } else { 0 };
        let selective = if engine.is_selective() { SELECTIVE } else { 0 };
        self.summary
            .store(engine.generation() << FLAG_BITS | passing | spotless | selective, Release);

        for (from, to) in engine.take_transitions() {
            let (layer, key) = (&*engine.settings.name, self.key);
            let circuit = match self.name.get().filter(|name| !name.is_empty()) {
                Some(name) => Some(name.clone()),
                None => key.map(|key| format!("{key:?}")),
            };
            match to {
                State::Open => tracing::warn!(layer, circuit, ?from, "circuit opened"),
                _ => tracing::info!(layer, circuit, ?from, ?to, "circuit changed state"),
            }
            if (from, to) == (State::Closed, State::Open) {
                self.has_just_opened.store(true, Relaxed);
            }
            // An error only means that nobody is watching.
            let _ = self.events.send(Transition { key, from, to });
        }
        result
    }

    /// True for the first call of each grain of time.
    #[inline]
    pub(super) fn note_start(&self, now: Instant) -> bool {
        let (now, latest) = (self.epoch.nanos_at(now), self.latest_start.load(Relaxed));
        let is_first = now > latest + self.grain || latest == 0;
        if is_first {
            self.latest_start.store(now.max(1), Relaxed);
        }
        is_first
    }

    #[inline]
    pub(super) fn note_success(&self, took: Option<Duration>) {
        let mark = self.latest_start.load(Relaxed) + 1;
        if self.latest_success.load(Relaxed) != mark {
            self.latest_success.store(mark, Relaxed);
        }
        if let Some(took) = took {
            let slowest = self.slowest_success.load(Relaxed);
            self.slowest_success.store(nanos(took).max(slowest - slowest / 16), Relaxed);
        }
    }

    /// Whether a call has waited longer than it is known to take, with no success since its start.
    pub(super) fn looks_hung(&self, start: Instant, waited: Duration) -> bool {
        let just_before = self.epoch.nanos_at(start).saturating_sub(self.grain);
        let slowest = Duration::from_nanos(self.slowest_success.load(Relaxed));
        if waited <= slowest || self.latest_success.load(Relaxed) > just_before {
            return false;
        }
        let settings = &self.engine.lock().settings;
        // A circuit that one success closes again can afford to be surer of what it has measured.
        waited >= settings.slow_call
            || (settings.is_paced() && !slowest.is_zero() && waited >= slowest * HUNG_FACTOR)
    }

    /// `usual` is the state that a new circuit would be given.
    pub(super) fn claim(this: &Arc<Self>, usual: State, now: Instant) -> Claim {
        let idle = this.epoch.nanos_at(now).saturating_sub(this.latest_start.load(Relaxed));
        match this.state() {
            _ if Arc::strong_count(this) > 1 => Claim::Firm,
            state if state != usual && state != State::HalfOpen => Claim::Firm,
            _ if idle >= nanos(KEPT_FOR) => Claim::Lapsed,
            _ => Claim::Weak { rank: u64::MAX - idle },
        }
    }
}

fn presence(settings: &Settings, state: State) -> Presence {
    Gauge::new(CIRCUITS, settings.layer(), &[("state", state.as_str())]).enter()
}
