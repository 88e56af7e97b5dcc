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
use crate::{key::Digest, policy::breaker::State, util::time::Epoch};

/// The fewest failures in a row that eject an endpoint.
const LEAST_RUN: u32 = 5;
/// How unlikely the run must be for an endpoint that fails as often as its peers do.
const CHANCE: f64 = 1e-4;
/// To take out more than half, the run must be this long, and the others must have had as many
/// successes meanwhile. One that still answers some calls then stays.
const CAUTIOUS_RUN: u32 = 20;
/// How much each call moves an endpoint's share of failures.
const WEIGHT: f64 = 1.0 / 8.0;
/// An endpoint that fails this share of its calls has no room for another's.
const STRAINED: f64 = 0.25;
/// A call has hung once it has waited this many times as long as the quickest peer's slowest call.
const HUNG_FACTOR: u32 = 2;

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
    successes: u64,
    /// The sum of that over the others, when the run began.
    others_successes: u64,
    failed_key: Option<Digest>,
    /// Whether its latest failure was a call that it shed.
    is_shedding: bool,
}

impl CallHistory {
    pub(super) fn is_strained(self) -> bool {
        self.failed_share >= STRAINED
    }
}

/// What the endpoints of one balancer know of each other.
#[derive(Debug)]
pub(super) struct Peers {
    epoch: Epoch,
    pub(super) members: ArcSwap<Vec<Arc<EndpointStats>>>,
    /// False if the user has set thresholds, by which each endpoint's breaker then goes alone.
    ejects: bool,
    pub(super) calls: AtomicU64,
    /// Whether any endpoint may still be warming up.
    pub(super) is_ramping: AtomicBool,
}

impl Peers {
    pub(super) fn new(ejects: bool) -> Arc<Self> {
        let (members, calls, is_ramping) = Default::default();
        Arc::new(Self { epoch: Epoch::now(), members, ejects, calls, is_ramping })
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
        let peaks = self.others(endpoint, |peer| peer.load.lock().peak());
        peaks.into_iter().flatten().min().is_some_and(|quickest| waited > quickest * HUNG_FACTOR)
    }

    /// Whether some other endpoint is in rotation, and did not fail its latest call.
    pub(super) fn any_is_well_besides(&self, endpoint: &EndpointStats) -> bool {
        self.others(endpoint, |peer| peer.history.lock().run).contains(&0)
    }

    pub(super) fn succeeded(&self, endpoint: &EndpointStats, was_out: bool) {
        let mut history = endpoint.history.lock();
        let failed_share = if was_out { 0.0 } else { history.failed_share * (1.0 - WEIGHT) };
        *history = CallHistory {
            failed_share,
            successes: history.successes + 1,
            ..CallHistory::default()
        };
        drop(history);
        if was_out {
            self.restore(endpoint);
        }
    }

    pub(super) fn failed(&self, endpoint: &EndpointStats, fault: Fault, key: Option<Digest>) {
        let (members, peers) =
            (self.members.load(), self.others(endpoint, |peer| *peer.history.lock()));
        let others = members.iter().filter(|member| member.id != endpoint.id);
        let others_successes = others.map(|member| member.history.lock().successes).sum();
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
                others_successes: if history.run == 0 {
                    others_successes
                } else {
                    history.others_successes
                },
                failed_key: key,
                is_shedding: fault == Fault::Shed,
                ..*history
            };
            *history
        };
        if !self.ejects || !endpoint.is_in_rotation() {
            return;
        }
        // Where all are overloaded, the little that each can serve is needed.
        if own.is_shedding && peers.iter().all(|peer| peer.is_strained()) {
            let was_ejected_for_it = |member: &&Arc<EndpointStats>| {
                !member.breaker.is_closed() && member.history.lock().is_shedding
            };
            members
                .iter()
                .filter(|_| own.is_strained())
                .filter(was_ejected_for_it)
                .for_each(|member| member.breaker.reset());
            return;
        }
        let usual =
            peers.iter().map(|peer| peer.failed_share).sum::<f64>() / peers.len().max(1) as f64;
        let leaves_too_few = peers.len() * 2 < members.len() && fault != Fault::Refused;
        let (least_run, least_successes) =
            if leaves_too_few { (CAUTIOUS_RUN, CAUTIOUS_RUN) } else { (LEAST_RUN, 1) };
        let others_do_better =
            others_successes >= own.others_successes + u64::from(least_successes);
        if own.run >= least_run
            && usual.powf(own.run.into()) <= CHANCE
            && (others_do_better || !may_be_the_call)
        {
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

    /// Reads each other endpoint that is in rotation.
    fn others<T>(&self, endpoint: &EndpointStats, read: impl Fn(&EndpointStats) -> T) -> Vec<T> {
        let members = self.members.load();
        members
            .iter()
            .filter(|peer| peer.id != endpoint.id && peer.is_in_rotation())
            .map(|peer| read(peer))
            .collect()
    }
}
