//! The endpoints of one balancer.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{
    EndpointState, EndpointStatus, Trail, Visit,
    builder::Settings,
    endpoint::{Endpoint, Vitals},
    strategy::Chooser,
};
use crate::{gate::Tally, key::Digest};

/// How often to choose again when another call has just taken a probe's place.
const CHOICES: usize = 4;

pub(super) struct EndpointSet<S> {
    pub(super) settings: Settings,
    /// In order of name. Calls read it without a lock, and keep an endpoint that has left alive.
    pub(super) members: ArcSwap<Vec<Arc<Endpoint<S>>>>,
    chooser: Chooser,
    pub(super) tally: Arc<Tally>,
}

impl<S> EndpointSet<S> {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            tally: Tally::new(&settings.name),
            settings,
            members: ArcSwap::default(),
            chooser: Chooser::default(),
        }
    }

    pub(super) fn insert(&self, name: String, weight: NonZeroU32, service: S) {
        self.change([(name, weight, service)], &[]);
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
        self.members.rcu(|members| {
            let mut by_name = BTreeMap::new();
            by_name.extend(
                members.iter().chain(&joining).map(|member| (&*member.vitals.name, member)),
            );
            for name in leaving {
                by_name.remove(name);
            }
            by_name.into_values().cloned().collect::<Vec<_>>()
        });
    }

    fn endpoint(&self, name: String, weight: NonZeroU32, service: S) -> Arc<Endpoint<S>> {
        let label = format!("{} {}", self.settings.name, name.escape_default());
        let breaker = self
            .settings
            .ejection
            .clone()
            .name(&label)
            .part_of(&self.settings.name)
            .build()
            .expect("checked when the balancer was built");
        let vitals = Arc::new(Vitals::new(&self.settings.name, name, weight, breaker.handle()));
        Arc::new(Endpoint { service: Mutex::new(service), vitals })
    }

    pub(super) fn remove(&self, name: &str) -> bool {
        let others = |members: &Arc<Vec<Arc<Endpoint<S>>>>| {
            members.iter().filter(|member| member.vitals.name != name).cloned().collect::<Vec<_>>()
        };
        self.members.rcu(others).iter().any(|member| member.vitals.name == name)
    }

    pub(super) fn statuses(&self) -> Vec<EndpointStatus> {
        let members = self.members.load();
        let mut statuses: Vec<_> = members.iter().map(|member| member.vitals.status()).collect();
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

    /// `None` only if there are no endpoints at all.
    pub(super) fn pick(&self, key: Option<Digest>) -> Option<(S, Visit)>
    where
        S: Clone,
    {
        let (members, trail) = (self.members.load(), Trail::current());
        let all = members.iter().map(|member| &*member.vitals).enumerate();
        let available = all.clone().filter(|(_, vitals)| vitals.is_available());
        let admit = |_| {
            let index = self.choose(available.clone(), key, &trail)?;
            Some((index, Some(members[index].vitals.breaker.try_acquire().ok()?)))
        };
        // Whether to stop calling altogether is for a breaker further out to decide.
        let last_resort = || {
            let healthy = all.clone().filter(|(_, vitals)| vitals.is_healthy());
            self.choose(healthy, key, &trail).or_else(|| self.choose(all.clone(), key, &trail))
        };
        let (index, ticket) =
            (0..CHOICES).find_map(admit).or_else(|| Some((last_resort()?, None)))?;

        let Endpoint { service, vitals } = &*members[index];
        let has_untried =
            available.clone().any(|(other, vitals)| other != index && !trail.has_tried(vitals.id));
        trail.pick(vitals.id, has_untried);
        Some((service.lock().clone(), Visit::new(vitals.clone(), ticket)))
    }

    /// Runs the strategy over the candidates that this call has tried least lately.
    fn choose<'a>(
        &self,
        candidates: impl Iterator<Item = (usize, &'a Vitals)> + Clone,
        key: Option<Digest>,
        trail: &Trail,
    ) -> Option<usize> {
        let farthest = candidates.clone().map(|(_, vitals)| trail.distance(vitals.id)).max()?;
        let untried = candidates.filter(|(_, vitals)| trail.distance(vitals.id) == farthest);
        self.chooser.choose(self.settings.strategy, untried, key, trail.is_repeat())
    }
}
