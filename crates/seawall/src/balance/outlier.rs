//! Which endpoint to eject: one that does far worse than its peers, as in Envoy's outlier detection.
//!
//! A bad URL or an outage hits every endpoint alike, and so ejects none.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::{endpoint::EndpointStats, load::Tick};
use crate::{policy::breaker::State, util::time::Epoch};

/// The fewest failures in a row that eject an endpoint.
const LEAST_RUN: u32 = 5;
/// How unlikely the run must be for an endpoint that fails as often as its peers do.
const CHANCE: f64 = 1e-4;
/// To take out more than half, the run must be this long, and the others must have had as many
/// successes meanwhile. One that still answers some calls then stays.
const CAUTIOUS_RUN: u32 = 20;
/// How much each call moves an endpoint's share of failures.
const WEIGHT: f64 = 1.0 / 8.0;
/// A share of failures below this is forgotten, so that a healthy endpoint's calls take no lock.
const NEGLIGIBLE: f64 = 1e-3;
/// An endpoint that fails this share of its calls has no room for another's.
const STRAINED: f64 = 0.25;
/// A call has hung once it has waited this many times as long as the quickest peer's slowest call.
const HUNG_FACTOR: u32 = 2;

/// An endpoint is compared with no more peers than this, so that a failure costs the same in any fleet.
const MAX_COMPARED: usize = 32;

/// How a call has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Refused,
    Broke,
    /// For these three, it may be the call that is at fault.
    Shed,
    Answered,
    Slow,
}

/// How an endpoint's latest calls have gone.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallHistory {
    run: u32,
    failed_share: f64,
    /// The balancer's count of successes when the run began.
    began_at: u64,
    failed_key: Option<u32>,
    /// Whether its latest failure was a call that it shed.
    is_shedding: bool,
}

impl CallHistory {
    pub(super) fn is_strained(self) -> bool {
        self.failed_share >= STRAINED
    }
}

/// What the endpoints of one balancer know of each other.
pub(super) struct Peers {
    epoch: Epoch,
    pub(super) members: ArcSwap<Vec<Arc<EndpointStats>>>,
    /// False if the user has set thresholds, by which each endpoint's breaker then goes alone.
    ejects: bool,
    pub(super) calls: AtomicU64,
    /// They are counted only up to `successes_wanted`, which is as far as any run of failures looks.
    successes: AtomicU64,
    successes_wanted: AtomicU64,
    /// Whether any endpoint may still be warming up.
    pub(super) is_ramping: AtomicBool,
}

impl Peers {
    pub(super) fn new(ejects: bool) -> Arc<Self> {
        let (members, calls, successes, successes_wanted, is_ramping) = Default::default();
        Arc::new(Self {
            epoch: Epoch::now(),
            members,
            ejects,
            calls,
            successes,
            successes_wanted,
            is_ramping,
        })
    }

    #[inline]
    pub(super) fn tick(&self, now: Instant) -> Tick {
        Tick { nanos: self.epoch.nanos_at(now), calls: self.calls.load(Relaxed) }
    }

    pub(super) fn start_ramp(&self, endpoint: &EndpointStats) {
        endpoint.start_ramp();
        self.is_ramping.store(true, Relaxed);
    }

    /// Whether a call that its caller has left had waited far longer than the others take.
    pub(super) fn is_hung(&self, endpoint: &EndpointStats, waited: Duration) -> bool {
        let is_far_quicker =
            |peer: &EndpointStats| peer.load.peak().is_some_and(|peak| waited > peak * HUNG_FACTOR);
        peers_of(endpoint, &self.members.load()).any(is_far_quicker)
    }

    /// Whether some other endpoint is in rotation, and did not fail its latest call.
    pub(super) fn any_is_well_besides(&self, endpoint: &EndpointStats) -> bool {
        peers_of(endpoint, &self.members.load()).any(|peer| peer.history.lock().run == 0)
    }

    #[inline]
    pub(super) fn succeeded(&self, endpoint: &EndpointStats, was_out: bool) {
        if self.successes.load(Relaxed) < self.successes_wanted.load(Relaxed) {
            self.successes.fetch_add(1, Relaxed);
        }
        if was_out || endpoint.has_failed.load(Relaxed) {
            self.forgive(endpoint, was_out);
        }
    }

    fn forgive(&self, endpoint: &EndpointStats, was_out: bool) {
        let mut history = endpoint.history.lock();
        let share = history.failed_share * (1.0 - WEIGHT);
        let failed_share = if was_out || share < NEGLIGIBLE { 0.0 } else { share };
        *history = CallHistory { failed_share, ..CallHistory::default() };
        endpoint.has_failed.store(failed_share > 0.0, Relaxed);
        drop(history);
        if was_out {
            self.restore(endpoint);
        }
    }

    pub(super) fn failed(&self, endpoint: &EndpointStats, fault: Fault, key: Option<u32>) {
        let successes = self.successes.load(Relaxed);
        self.successes_wanted.fetch_max(successes + u64::from(CAUTIOUS_RUN), Relaxed);
        let may_be_the_call = !matches!(fault, Fault::Refused | Fault::Broke);
        let own = {
            let mut history = endpoint.history.lock();
            // One hashed key reaches no other endpoint, so nothing shows that they would do better.
            if may_be_the_call && key.is_some() && key == history.failed_key {
                return;
            }
            *history = CallHistory {
                run: history.run.saturating_add(1),
                failed_share: history.failed_share + (1.0 - history.failed_share) * WEIGHT,
                began_at: if history.run == 0 { successes } else { history.began_at },
                failed_key: key,
                is_shedding: fault == Fault::Shed,
            };
            endpoint.has_failed.store(true, Relaxed);
            *history
        };
        if !self.ejects || !endpoint.is_in_rotation() {
            return;
        }
        let members = self.members.load();
        let histories = || peers_of(endpoint, &members).map(|peer| *peer.history.lock());
        // Where all are overloaded, the little that each can serve is needed.
        if own.is_shedding && histories().all(CallHistory::is_strained) {
            let was_ejected_for_it = |member: &&EndpointStats| {
                own.is_strained()
                    && !member.breaker.is_closed()
                    && member.history.lock().is_shedding
            };
            let ejected = from_anywhere(&members).take(MAX_COMPARED).filter(was_ejected_for_it);
            return ejected.for_each(|member| member.breaker.reset());
        }
        let others_do_better = |least_successes: u32| {
            !may_be_the_call || successes >= own.began_at + u64::from(least_successes)
        };
        let is_beyond_chance = || {
            let shares: Vec<_> = histories().map(|peer| peer.failed_share).collect();
            let usual = shares.iter().sum::<f64>() / shares.len().max(1) as f64;
            usual.powf(own.run.into()) <= CHANCE
        };
        let may_go = || {
            let in_rotation = members.iter().filter(|member| member.is_in_rotation());
            fault == Fault::Refused
                || (own.run >= CAUTIOUS_RUN && others_do_better(CAUTIOUS_RUN))
                || in_rotation.filter(|member| member.id != endpoint.id).count() * 2
                    >= members.len()
        };
        if own.run >= LEAST_RUN && others_do_better(1) && is_beyond_chance() && may_go() {
            endpoint.breaker.trip();
        }
    }

    /// A success as a last resort brings it back, as a probe's has already.
    fn restore(&self, endpoint: &EndpointStats) {
        if self.ejects && endpoint.breaker.state() == State::Open {
            endpoint.breaker.reset();
        }
        self.start_ramp(endpoint);
    }
}

/// The other endpoints that are in rotation, or a sample of them.
fn peers_of<'a>(
    endpoint: &EndpointStats,
    members: &'a [Arc<EndpointStats>],
) -> impl Iterator<Item = &'a EndpointStats> {
    let is_peer = |peer: &&EndpointStats| peer.id != endpoint.id && peer.is_in_rotation();
    from_anywhere(members).filter(is_peer).take(MAX_COMPARED)
}

/// Each member once. Those with like names may share a zone, so neighbours come far apart.
fn from_anywhere(members: &[Arc<EndpointStats>]) -> impl Iterator<Item = &EndpointStats> {
    let step = members.len().div_ceil(MAX_COMPARED).max(1);
    let first = fastrand::usize(..step);
    let every_nth = move |start| members.iter().skip(start).step_by(step);
    (first..step).chain(0..first).flat_map(every_nth).map(|member| &**member)
}
