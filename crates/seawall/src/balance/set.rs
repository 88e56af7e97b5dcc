//! The endpoints of one balancer.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_core::{admission::AdmissionMetrics, context::Attempt};

use tokio::time::Instant;

use super::{
    EndpointState, EndpointStatus,
    builder::Settings,
    endpoint::{Endpoint, EndpointStats, RAMP_STEPS},
    load::Tick,
    members::Members,
    outlier::Peers,
    permit::Pick,
    strategy::Chooser,
};
use crate::{key::Digest, policy::breaker::EndpointCircuit};

/// How often to choose again when another call has just taken a probe's place.
const CHOICES: usize = 4;
/// Among more endpoints than this, a call does not look at all even while some warm up.
const MANY: usize = 16;

pub(super) struct EndpointSet<S> {
    pub(super) settings: Settings,
    /// Calls read it without a lock, and keep an endpoint that has left alive.
    pub(super) members: ArcSwap<Members<S>>,
    pub(super) peers: Arc<Peers>,
    /// Held while the members change, so that the peers have the same ones.
    changing: Mutex<()>,
    /// Whether health checks run, so that an endpoint must pass one before it gets calls.
    pub(super) is_checked: AtomicBool,
    chooser: Chooser,
    /// How warm the warmest endpoint was when they were last all looked at.
    warmest: AtomicU32,
    pub(super) metrics: Arc<AdmissionMetrics>,
}

impl<S> Drop for EndpointSet<S> {
    /// Each endpoint and its peers hold each other.
    fn drop(&mut self) {
        self.peers.members.store(Arc::default());
    }
}

impl<S> EndpointSet<S> {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            metrics: AdmissionMetrics::new(&settings.name, &["no_endpoint", "denied"]),
            peers: Peers::new(settings.ejection.settings.has_no_thresholds()),
            changing: Mutex::default(),
            is_checked: AtomicBool::new(false),
            settings,
            members: ArcSwap::from_pointee(Members::new(Vec::new())),
            chooser: Chooser::default(),
            warmest: AtomicU32::new(RAMP_STEPS),
        }
    }

    /// Adds and removes any number of endpoints in one step.
    pub(super) fn change(
        &self,
        joining: impl IntoIterator<Item = (String, NonZeroU32, S)>,
        leaving: &[&str],
    ) {
        let joining: Vec<_> = joining
            .into_iter()
            .map(|(name, weight, service)| self.endpoint(name, weight, service))
            .collect();
        let (_changing, members) = (self.changing.lock(), self.members.load());
        let mut by_name = BTreeMap::new();
        by_name.extend(members.iter().chain(&joining).map(|member| (&*member.stats.name, member)));
        for name in leaving {
            by_name.remove(name);
        }
        let members: Vec<_> = by_name.into_values().cloned().collect();
        self.peers
            .members
            .store(Arc::new(members.iter().map(|member| member.stats.clone()).collect()));
        self.members.store(Arc::new(Members::new(members)));
        self.peers.is_ramping.store(true, Relaxed);
    }

    fn endpoint(&self, name: String, weight: NonZeroU32, service: S) -> Arc<Endpoint<S>> {
        let label = format!("{} {}", self.settings.name, name.escape_default());
        let breaker = self
            .settings
            .ejection
            .clone()
            .name(&label)
            .for_endpoint_of(&self.settings.name)
            .build()
            .expect("checked when the balancer was built");
        let stats = Arc::new(EndpointStats::new(
            &self.settings.name,
            name,
            weight,
            EndpointCircuit::of(&breaker),
            self.peers.clone(),
        ));
        Arc::new(Endpoint { service: Mutex::new(service), stats })
    }

    pub(super) fn remove(&self, name: &str) -> bool {
        let is_member = self.members.load().iter().any(|member| member.stats.name == name);
        self.change([], &[name]);
        is_member
    }

    pub(super) fn statuses(&self) -> Vec<EndpointStatus> {
        let members = self.members.load();
        let mut statuses: Vec<_> = members.iter().map(|member| member.stats.status()).collect();
        if statuses.iter().all(|status| status.state != EndpointState::Active) {
            let any_is_healthy =
                statuses.iter().any(|status| status.state == EndpointState::Ejected);
            for status in &mut statuses {
                if status.state == EndpointState::Ejected || !any_is_healthy {
                    status.state = EndpointState::LastResort;
                }
            }
        }
        statuses
    }

    pub(super) fn has_active_besides(&self, ids: &[u32]) -> bool {
        self.members
            .load()
            .iter()
            .any(|member| !ids.contains(&member.stats.id) && member.stats.is_in_rotation())
    }

    /// `None` only if there is no endpoint but those that have `refused` the call.
    #[inline]
    pub(super) fn pick(&self, key: Option<Digest>, refused: &[u32]) -> Option<(S, Pick)>
    where
        S: Clone,
    {
        let members = self.members.load();
        let (index, pick) = self.select(&members, key, refused, Instant::now())?;
        Some((members[index].service.lock().clone(), pick))
    }

    /// Gives the endpoint's index too.
    #[inline]
    fn select(
        &self,
        members: &Members<S>,
        key: Option<Digest>,
        refused: &[u32],
        now: Instant,
    ) -> Option<(usize, Pick)> {
        let (attempt, calls) = (Attempt::current(), self.peers.calls.fetch_add(1, Relaxed));
        let tick = || self.peers.tick(now);
        let all = members.iter().map(|member| &*member.stats).enumerate();
        let all = all.filter(|(_, stats)| !refused.contains(&stats.id));
        let healthy = all.clone().filter(|(_, stats)| stats.is_healthy());
        let is_checked = self.is_checked.load(Relaxed);
        let is_ready = |stats: &EndpointStats| {
            (!is_checked || stats.has_been_checked()) && stats.breaker.would_admit(now)
        };
        let available = healthy.clone().filter(|(_, stats)| is_ready(stats));

        let is_again = attempt.is_repeat() || !refused.is_empty();
        let may_draw = members.len() > MANY || !(is_again || self.peers.is_ramping.load(Relaxed));
        // All are looked at once in as many calls as there are endpoints, which costs each call little.
        let looks_at_all = || !may_draw || calls.is_multiple_of(members.len() as u64);
        let is_warm = self.slow_start(
            || looks_at_all().then(|| available.clone().map(|(_, stats)| stats)),
            key,
            &attempt,
            now,
        );
        let draw = || {
            let is_new = |id| !is_again || !(attempt.has_tried(id) || refused.contains(&id));
            let is_candidate = |index: usize| {
                let stats = &*members[index].stats;
                stats.is_healthy() && is_ready(stats) && is_warm(stats) && is_new(stats.id)
            };
            self.chooser.draw(self.settings.strategy, members, is_candidate, key, is_again, tick)
        };
        let admit = |_| {
            let warm = || available.clone().filter(|(_, stats)| is_warm(stats));
            // The warmest may have gone since it was seen.
            let index =
                may_draw.then(draw).flatten().or_else(|| self.choose(warm(), key, &attempt, tick));
            let index = index.or_else(|| {
                self.choose(available.clone().filter(|_| may_draw), key, &attempt, tick)
            })?;
            Some((index, Some(members[index].stats.breaker.enter()?)))
        };
        // Whether to stop calling altogether is for a breaker further out to decide.
        let last_resort = || {
            let index = self
                .choose(healthy.clone(), key, &attempt, tick)
                .or_else(|| self.choose(all.clone(), key, &attempt, tick))?;
            Some((index, members[index].stats.breaker.enter()))
        };
        let (index, entry) = (0..CHOICES).find_map(admit).or_else(last_resort)?;
        let is_untried = |(other, stats): &(usize, &EndpointStats)| {
            *other != index && !attempt.has_tried(stats.id)
        };
        let has_untried = healthy.clone().filter(is_untried).any(|(_, stats)| is_ready(stats));
        let stats = members[index].stats.clone();
        Attempt::pick(stats.id, has_untried);
        Some((index, Pick { stats, entry, has_untried, now }))
    }

    /// Says which endpoints are warm enough for this call. One that is warming up is so for a growing
    /// share of calls, or of keys, measured against the warmest that has room to stand in for it.
    /// Without the endpoints that are `available`, it goes by the warmest that it last saw.
    #[inline]
    fn slow_start<'a, I: Iterator<Item = &'a EndpointStats>, F: FnOnce() -> Option<I>>(
        &self,
        available: F,
        key: Option<Digest>,
        attempt: &Attempt,
        now: Instant,
    ) -> impl Fn(&EndpointStats) -> bool + use<S, I, F> {
        let time = self.settings.slow_start;
        let least = (self.peers.is_ramping.load(Relaxed) && !attempt.is_repeat()).then(|| {
            let look = |available: I| {
                if self.peers.members.load().iter().all(|stats| stats.ramp(time, now) == RAMP_STEPS)
                {
                    self.peers.is_ramping.store(false, Relaxed);
                }
                let with_room = available.filter(|stats| !stats.history.lock().is_strained());
                let warmest = with_room.map(|stats| stats.ramp(time, now)).max().unwrap_or(1);
                self.warmest.store(warmest, Relaxed);
                warmest
            };
            let warmest = available().map_or_else(|| self.warmest.load(Relaxed), look);
            key.map_or_else(|| fastrand::u32(..), |key| key.0[15].into()) % warmest
        });
        move |stats| least.is_none_or(|least| stats.ramp(time, now) > least)
    }

    /// Runs the strategy over the candidates that this call has tried least lately.
    fn choose<'a>(
        &self,
        candidates: impl Iterator<Item = (usize, &'a EndpointStats)> + Clone,
        key: Option<Digest>,
        attempt: &Attempt,
        now: impl Fn() -> Tick,
    ) -> Option<usize> {
        let distance = |(_, stats): &(usize, &EndpointStats)| attempt.distance(stats.id);
        let farthest =
            attempt.is_repeat().then(|| candidates.clone().map(|it| distance(&it)).max());
        let untried =
            candidates.filter(|it| farthest.is_none_or(|farthest| Some(distance(it)) == farthest));
        self.chooser.choose(self.settings.strategy, untried, key, attempt.is_repeat(), now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balance::Balancer;

    #[test]
    fn a_balancer_that_is_dropped_frees_what_it_knows_of_its_endpoints() {
        let balancer = Balancer::round_robin().over([("a", ()), ("b", ())]).unwrap();
        let peers = Arc::downgrade(&balancer.0.endpoints.peers);
        drop(balancer);
        assert!(peers.upgrade().is_none());
    }
}
