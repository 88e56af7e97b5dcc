//! One endpoint: its service, its health and its load.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Rejection,
    breaker::{BreakerHandle, State, Ticket},
    gate::Pass,
    key::Digester,
    protocol::{Call, Guard, Outcome, Upload, Watch},
    telemetry::{ENDPOINTS, Gauge, Presence, Rejections},
};

/// How fast a bad record is forgotten, so that an endpoint that is being avoided is tried again.
const MEMORY: Duration = Duration::from_secs(5);
/// Each strike after the first multiplies an endpoint's load by this. It compounds, so that failing
/// at once never looks better than being busy.
const STRIKE_FACTOR: f64 = 1.25;
const STRIKES_KEPT_BY_SUCCESS: f64 = 0.9;
/// Bounds how long an endpoint is avoided after it recovers.
const MAX_STRIKES: f64 = 60.0;
/// How many health checks in a row an endpoint must fail.
const FAILED_CHECKS: u32 = 2;

/// What a balancer knows of one endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointStatus {
    /// Its name.
    pub name: String,
    /// Its share of the calls.
    pub weight: NonZeroU32,
    /// Whether it is given calls.
    pub state: EndpointState,
    /// Its calls in flight.
    pub in_flight: usize,
}

/// Whether an endpoint is given calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndpointState {
    /// It is.
    Active,
    /// Its calls failed. It comes back when a probe succeeds.
    Ejected,
    /// Its health checks fail. It comes back when one passes.
    Unhealthy,
    /// It would be one of those two, but so would all the others, so it is given calls.
    LastResort,
}

impl EndpointState {
    /// The state in a word, as the admin service gives it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Ejected => "ejected",
            Self::Unhealthy => "unhealthy",
            Self::LastResort => "last_resort",
        }
    }
}

pub(super) struct Endpoint<S> {
    /// The lock only spares the service a `Sync` bound.
    pub(super) service: Mutex<S>,
    pub(super) vitals: Arc<Vitals>,
}

#[derive(Debug)]
pub(super) struct Vitals {
    pub(super) id: u32,
    pub(super) name: String,
    /// A hash of the name that every instance agrees on.
    pub(super) seed: u64,
    pub(super) weight: NonZeroU32,
    /// Its standing in the weighted round robin.
    pub(super) credit: AtomicI64,
    pub(super) in_flight: AtomicUsize,
    pub(super) breaker: BreakerHandle,
    failed_checks: AtomicU32,
    layer: Arc<str>,
    rejected: Rejections,
    presence: Mutex<Presence>,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    /// In seconds, as of when. It jumps up at once, and comes down slowly.
    latency: Option<(f64, Instant)>,
    /// Recent calls that failed or were refused, as of when. Time and successes wear them away.
    strikes: Option<(f64, Instant)>,
}

impl History {
    fn strikes(&self, now: Instant) -> f64 {
        self.strikes.map_or(0.0, |(strikes, then)| strikes * kept_after(now - then))
    }

    fn note_latency(&mut self, took: f64, now: Instant) {
        let (known, then) = self.latency.unwrap_or((0.0, now));
        let kept = kept_after(now - then);
        self.latency = Some((took.max(known * kept + took * (1.0 - kept)), now));
    }
}

impl Vitals {
    pub(super) fn new(
        layer: &Arc<str>,
        name: String,
        weight: NonZeroU32,
        breaker: BreakerHandle,
    ) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self {
            id: MADE.fetch_add(1, Relaxed).wrapping_add(1),
            seed: std::hash::Hasher::finish(Digester::new("endpoint").field(&name)),
            name,
            weight,
            credit: AtomicI64::new(0),
            in_flight: AtomicUsize::new(0),
            breaker,
            failed_checks: AtomicU32::new(0),
            layer: layer.clone(),
            rejected: Rejections::new(layer),
            presence: Mutex::new(presence(layer, "healthy")),
            history: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn is_available(&self) -> bool {
        self.is_healthy() && self.breaker.would_admit()
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.failed_checks.load(Relaxed) < FAILED_CHECKS
    }

    pub(super) fn checked(&self, passed: bool) {
        let was_healthy = self.is_healthy();
        self.failed_checks
            .update(Relaxed, Relaxed, |failed| if passed { 0 } else { failed.saturating_add(1) });
        if was_healthy != self.is_healthy() {
            *self.presence.lock() =
                presence(&self.layer, if passed { "healthy" } else { "unhealthy" });
            tracing::warn!(endpoint = ?self.name, is_healthy = passed, "endpoint's health changed");
        }
    }

    pub(super) fn status(&self) -> EndpointStatus {
        let state = match self.breaker.state() {
            _ if !self.is_healthy() => EndpointState::Unhealthy,
            State::Closed => EndpointState::Active,
            _ => EndpointState::Ejected,
        };
        EndpointStatus {
            name: self.name.clone(),
            weight: self.weight,
            state,
            in_flight: self.in_flight.load(Relaxed),
        }
    }

    /// How many times its load counts, for the calls that it has lately failed or refused.
    pub(super) fn handicap(&self, now: Instant) -> f64 {
        STRIKE_FACTOR.powf((self.history.lock().strikes(now) - 1.0).max(0.0))
    }

    /// In seconds. `None` before its first success.
    pub(super) fn latency(&self, now: Instant) -> Option<f64> {
        self.history.lock().latency.map(|(latency, then)| latency * kept_after(now - then))
    }

    fn answered(&self, took: Duration, outcome: Outcome) {
        let (now, mut history) = (Instant::now(), self.history.lock());
        let (took, strikes) = (took.as_secs_f64(), history.strikes(now));
        let known = history.latency.map(|(known, _)| known);
        match outcome {
            Outcome::Success => {
                history.note_latency(took.max(1e-6), now);
                history.strikes = Some((strikes * STRIKES_KEPT_BY_SUCCESS, now));
            }
            // All that is known is that it would have taken longer.
            Outcome::Abandoned => history.note_latency(took.max(known.unwrap_or(0.0)), now),
            Outcome::Failure | Outcome::Neutral => {
                // Failing fast is not being fast.
                if let Some(known) = known {
                    history.note_latency(took.max(known), now);
                }
                history.strikes = Some(((strikes + 1.0).min(MAX_STRIKES), now));
            }
        }
    }
}

fn presence(layer: &Arc<str>, health: &'static str) -> Presence {
    Gauge::new(ENDPOINTS, layer, &[("health", health)]).enter()
}

fn kept_after(time: Duration) -> f64 {
    (-time.div_duration_f64(MEMORY)).exp()
}

/// One call to an endpoint, counted until its body ends.
#[derive(Debug)]
pub struct Visit {
    vitals: Arc<Vitals>,
    /// Absent for a last resort.
    ticket: Option<Ticket>,
    /// Until the head has been timed.
    start: Option<Instant>,
}

impl Visit {
    pub(super) fn new(vitals: Arc<Vitals>, ticket: Option<Ticket>) -> Self {
        vitals.in_flight.fetch_add(1, Relaxed);
        Self { vitals, ticket, start: Some(Instant::now()) }
    }

    fn answered(&mut self, outcome: Outcome) {
        if let Some(start) = self.start.take() {
            self.vitals.answered(start.elapsed(), outcome);
        }
    }
}

impl Pass for Visit {
    fn start(&mut self, upload: impl FnOnce() -> Option<Upload>) {
        if let Some(ticket) = &mut self.ticket {
            ticket.start(upload);
        }
    }

    fn finish<Res, Err>(
        this: &mut Option<Self>,
        call: &impl Call<Res, Err>,
        result: &mut Result<Res, Err>,
    ) {
        if let Some(
            why @ (Rejection::Unreachable(_) | Rejection::Unsendable(_) | Rejection::UploadBroken),
        ) = call.rejection(result)
            && let Some(visit) = this
        {
            visit.vitals.rejected.count(why);
        }
        call.watch(result, this);
    }
}

impl Guard for Visit {
    fn settle(&mut self, outcome: Outcome) {
        match self.start {
            None if outcome == Outcome::Failure => self.vitals.answered(Duration::ZERO, outcome),
            _ => self.answered(outcome),
        }
        if let Some(ticket) = self.ticket.take() {
            ticket.record(outcome);
        }
    }

    fn body_follows(&mut self, head: Outcome) -> Watch {
        self.answered(head);
        if let Some(ticket) = self.ticket.take_if(|ticket| ticket.body_follows(head) == Watch::Done)
        {
            ticket.record(head);
        }
        Watch::Body
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.answered(Outcome::Abandoned);
        self.vitals.in_flight.fetch_sub(1, Relaxed);
    }
}
