//! The endpoints of one balancer.

use std::{num::NonZeroU32, sync::Arc};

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
        let endpoint = Arc::new(Endpoint { service: Mutex::new(service), vitals });
        self.members.rcu(|members| {
            let mut members = Vec::clone(members);
            match members.binary_search_by_key(&&endpoint.vitals.name, |member| &member.vitals.name)
            {
                Ok(index) => members[index] = endpoint.clone(),
                Err(index) => members.insert(index, endpoint.clone()),
            }
            members
        });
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
        if statuses.iter().all(|status| status.state != EndpointState::Active)
            && let Some(index) = last_resort(&members, Trail::default())
        {
            statuses[index].state = EndpointState::LastResort;
        }
        statuses
    }

    /// `None` only if there are no endpoints at all.
    pub(super) fn pick(&self, key: Option<Digest>) -> Option<(S, Visit)>
    where
        S: Clone,
    {
        let (members, trail) = (self.members.load(), Trail::current());
        let available = members
            .iter()
            .map(|member| &*member.vitals)
            .enumerate()
            .filter(|(_, vitals)| vitals.is_available());
        let admit = |_| {
            let farthest = available.clone().map(|(_, vitals)| trail.distance(vitals.id)).max()?;
            let untried =
                available.clone().filter(|(_, vitals)| trail.distance(vitals.id) == farthest);
            let index = self.chooser.choose(self.settings.strategy, untried, key)?;
            Some((index, Some(members[index].vitals.breaker.try_acquire().ok()?)))
        };
        let (index, ticket) =
            (0..CHOICES).find_map(admit).or_else(|| Some((last_resort(&members, trail)?, None)))?;

        let Endpoint { service, vitals } = &*members[index];
        trail.pick(vitals.id);
        Some((service.lock().clone(), Visit::new(vitals.clone(), ticket)))
    }
}

/// Whether to stop calling altogether is for a breaker further out to decide. So when every
/// endpoint is out, the one that worked last is called all the same.
fn last_resort<S>(members: &[Arc<Endpoint<S>>], trail: Trail) -> Option<usize> {
    let promise = |vitals: &Vitals| {
        (
            trail.distance(vitals.id),
            vitals.is_available(),
            vitals.is_healthy(),
            vitals.last_success(),
        )
    };
    (0..members.len()).max_by_key(|index| promise(&members[*index].vitals))
}
