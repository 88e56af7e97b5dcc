//! One endpoint: its service, its health and its load.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use seawall_core::telemetry::{Gauge, Presence, Rejections};
use tokio::time::Instant;

use super::{
    load::PeakEwma,
    outlier::{CallHistory, Peers},
};
use crate::{
    key::Digester,
    policy::breaker::{EndpointCircuit, State},
    util::metrics::ENDPOINTS,
};

/// A new endpoint gets one of this many shares at first, and then one more at each step.
pub(super) const RAMP_STEPS: u32 = 10;
/// How many health checks in a row an endpoint that has passed one must fail.
const FAILED_CHECKS: u32 = 2;
/// In place of that count, before an endpoint's first check has ended.
const UNCHECKED: u32 = u32::MAX;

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
    pub(super) stats: Arc<EndpointStats>,
}

pub(super) struct EndpointStats {
    pub(super) id: u32,
    pub(super) name: String,
    /// A hash of the name that every instance agrees on.
    pub(super) seed: u64,
    pub(super) weight: NonZeroU32,
    /// Its standing in the weighted round robin.
    pub(super) credit: AtomicI64,
    pub(super) in_flight: AtomicUsize,
    pub(super) breaker: EndpointCircuit,
    failed_checks: AtomicU32,
    layer: Arc<str>,
    pub(super) rejected: Rejections,
    presence: Mutex<Presence>,
    pub(super) load: PeakEwma,
    pub(super) peers: Arc<Peers>,
    pub(super) history: Mutex<CallHistory>,
    /// False while its history is spotless.
    pub(super) has_failed: AtomicBool,
    /// When it joined, or last came back.
    since: Mutex<Instant>,
}

impl EndpointStats {
    pub(super) fn new(
        layer: &Arc<str>,
        name: String,
        weight: NonZeroU32,
        breaker: EndpointCircuit,
        peers: Arc<Peers>,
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
            failed_checks: AtomicU32::new(UNCHECKED),
            layer: layer.clone(),
            rejected: Rejections::new(layer, &["unreachable", "unsendable", "upload_broken"]),
            presence: Mutex::new(presence(layer, "healthy")),
            load: PeakEwma::default(),
            peers,
            history: Mutex::default(),
            has_failed: AtomicBool::new(false),
            since: Mutex::new(Instant::now()),
        }
    }

    /// Whether it is healthy and not ejected.
    #[inline]
    pub(super) fn is_in_rotation(&self) -> bool {
        self.is_healthy() && self.breaker.is_closed()
    }

    #[inline]
    pub(super) fn is_healthy(&self) -> bool {
        !(FAILED_CHECKS..UNCHECKED).contains(&self.failed_checks.load(Relaxed))
    }

    #[inline]
    pub(super) fn has_been_checked(&self) -> bool {
        self.failed_checks.load(Relaxed) != UNCHECKED
    }

    /// Says whether this makes it ready for calls, where it was not.
    pub(super) fn checked(&self, passed: bool) -> bool {
        let was_healthy = self.is_healthy();
        let count =
            |failed: u32| if passed { 0 } else { failed.saturating_add(1).min(FAILED_CHECKS) };
        let before = self.failed_checks.update(Relaxed, Relaxed, count);
        if was_healthy != self.is_healthy() {
            *self.presence.lock() =
                presence(&self.layer, if passed { "healthy" } else { "unhealthy" });
            tracing::warn!(endpoint = ?self.name, is_healthy = passed, "endpoint's health changed");
        }
        passed && before >= FAILED_CHECKS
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

    pub(super) fn start_ramp(&self) {
        *self.since.lock() = Instant::now();
    }

    /// From 1 to [`RAMP_STEPS`], as it warms up over this time.
    pub(super) fn ramp(&self, time: Duration, now: Instant) -> u32 {
        let age = now - *self.since.lock();
        if age >= time {
            RAMP_STEPS
        } else {
            1 + (age.div_duration_f64(time) * f64::from(RAMP_STEPS - 1)) as u32
        }
    }
}

fn presence(layer: &Arc<str>, health: &'static str) -> Presence {
    Gauge::new(ENDPOINTS, layer, &[("health", health)]).enter()
}
