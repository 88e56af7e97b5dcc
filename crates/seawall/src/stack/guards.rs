//! The slots of a stack whose type is the same whether or not they are filled.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use seawall_core::{
    admission::{Admission, Decision},
    context::Recipients,
    opaque_debug,
    protocol::Subject,
    watch::{Visit, Watched},
};

use super::{
    Slot, Stage,
    custom::{CustomList, CustomPolicy},
};
use crate::{
    key::PerRequest,
    policy::{
        breaker::Breaker, bulkhead::Bulkhead, filter::KeyFilterLayer, limit::RateLimit,
        throttle::Throttle, timeout::Timeout,
    },
};

pub(crate) struct Guards<T> {
    pub(crate) timeout: Timeout<PerRequest<T>>,
    pub(crate) client_limit: Optional<RateLimit<PerRequest<T>>>,
    pub(crate) for_calls: CustomList<T>,
    pub(crate) key_filter: Optional<KeyFilterLayer<T>>,
    pub(crate) breaker: Optional<Breaker<PerRequest<T>>>,
    pub(crate) throttle: Optional<Throttle>,
    pub(crate) origin_limit: Optional<RateLimit<PerRequest<T>>>,
    pub(crate) for_attempts: CustomList<T>,
    pub(crate) bulkhead: Optional<Bulkhead<PerRequest<T>>>,
    pub(crate) context_to: Option<Recipients>,
    pub(crate) chaos: ChaosSlot,
}

/// Without the feature, no stack has any code for it.
#[cfg(feature = "chaos")]
pub(super) type ChaosSlot = crate::policy::chaos::ChaosSlot;
#[cfg(not(feature = "chaos"))]
pub(super) type ChaosSlot = super::Off;

impl<T> Guards<T> {
    /// Takes what another has in one slot, if that is one of these.
    pub(super) fn take_slot(&mut self, slot: Slot, other: &Self) {
        match slot {
            Slot::ClientLimit => self.client_limit.clone_from(&other.client_limit),
            Slot::KeyFilter => self.key_filter.clone_from(&other.key_filter),
            Slot::Breaker => self.breaker.clone_from(&other.breaker),
            Slot::Throttle => self.throttle.clone_from(&other.throttle),
            Slot::OriginLimit => self.origin_limit.clone_from(&other.origin_limit),
            Slot::Timeout => self.timeout.clone_from(&other.timeout),
            Slot::Bulkhead => self.bulkhead.clone_from(&other.bulkhead),
            Slot::SendContext => self.context_to = other.context_to,
            Slot::Chaos => self.chaos.clone_from(&other.chaos),
            Slot::Fallback | Slot::Cache | Slot::Retry | Slot::Hedge => {}
        }
    }

    pub(crate) fn list(&mut self, stage: Stage) -> &mut CustomList<T> {
        match stage {
            Stage::Call => &mut self.for_calls,
            Stage::Attempt => &mut self.for_attempts,
        }
    }
}

impl<T: 'static> Guards<T> {
    /// Has each policy register its series for a route.
    pub(super) fn add_route(&self, route: &str) {
        self.timeout.add_route(route);
        self.client_limit.add_route(route);
        self.for_calls.add_route(route);
        self.key_filter.add_route(route);
        self.breaker.add_route(route);
        Admission::<T>::add_route(&self.throttle, route);
        self.origin_limit.add_route(route);
        self.for_attempts.add_route(route);
        self.bulkhead.add_route(route);
    }

    /// Adds the policies of `other` that refuse calls. Of two breakers or two bulkheads, its own stays.
    pub(super) fn add_limits_of(&mut self, other: &Self) {
        let limits = [
            (&self.client_limit, &other.client_limit, &mut self.for_calls, &other.for_calls),
            (&self.origin_limit, &other.origin_limit, &mut self.for_attempts, &other.for_attempts),
        ];
        for (own, others, own_list, others_list) in limits {
            let limit = others.get().filter(|others| own.get().is_none_or(|own| !own.is(others)));
            let limit = limit.map(|limit| CustomPolicy::new("limit", limit));
            let missing =
                others_list.iter().filter(|others| !own_list.iter().any(|own| own.is(others)));
            *own_list = own_list.iter().chain(missing).cloned().chain(limit).collect();
        }
        self.breaker = Optional::Fixed(self.breaker.get().or(other.breaker.get()));
        self.bulkhead = Optional::Fixed(self.bulkhead.get().or(other.bulkhead.get()));
        if !self.timeout.has_limit() {
            self.timeout = other.timeout.clone();
        }
    }
}

impl<T> Default for Guards<T> {
    fn default() -> Self {
        let timeout =
            Timeout::builder().build().expect("the default settings are valid").for_attempts();
        let (client_limit, for_calls, key_filter, breaker, origin_limit, for_attempts, bulkhead) =
            Default::default();
        Self {
            timeout,
            client_limit,
            for_calls,
            key_filter,
            breaker,
            throttle: Optional::default(),
            context_to: None,
            chaos: ChaosSlot::default(),
            origin_limit,
            for_attempts,
            bulkhead,
        }
    }
}

impl<T> Clone for Guards<T> {
    fn clone(&self) -> Self {
        Self {
            timeout: self.timeout.clone(),
            client_limit: self.client_limit.clone(),
            for_calls: self.for_calls.clone(),
            key_filter: self.key_filter.clone(),
            breaker: self.breaker.clone(),
            throttle: self.throttle.clone(),
            context_to: self.context_to,
            chaos: Clone::clone(&self.chaos),
            origin_limit: self.origin_limit.clone(),
            for_attempts: self.for_attempts.clone(),
            bulkhead: self.bulkhead.clone(),
        }
    }
}

impl<T> Watched for Guards<T> {
    fn members(&self, visit: &mut Visit<'_>) {
        visit("client_limit", &self.client_limit.get());
        visit("key_filter", &self.key_filter.get().map(|layer| layer.filter()));
        visit("breaker", &self.breaker.get());
        visit("throttle", &self.throttle.get());
        visit("origin_limit", &self.origin_limit.get());
        visit("timeout", &self.timeout);
        visit("bulkhead", &self.bulkhead.get());
        visit("chaos", &self.chaos);
        self.for_calls.members(visit);
        self.for_attempts.members(visit);
    }
}

/// A policy that may be absent.
#[derive(Clone)]
pub enum Optional<A> {
    /// It stays as it is.
    Fixed(Option<A>),
    /// A reload can replace it under the services that it has wrapped.
    Live(Arc<ArcSwapOption<A>>),
}

opaque_debug!(Optional<A>);

impl<A: Clone> Optional<A> {
    pub(crate) fn get(&self) -> Option<A> {
        match self {
            Self::Fixed(policy) => policy.clone(),
            Self::Live(policy) => policy.load().as_deref().cloned(),
        }
    }

    pub(super) fn map_fixed(&self, change: impl FnOnce(&A) -> A) -> Self {
        match self {
            Self::Fixed(policy) => Self::Fixed(policy.as_ref().map(change)),
            Self::Live(_) => self.clone(),
        }
    }

    /// Becomes live if it is not, and takes the policy of `new`.
    #[cfg(feature = "config")]
    pub(crate) fn take_live(&mut self, new: &Self) {
        let new = new.get().map(Arc::new);
        match self {
            Self::Fixed(_) => *self = Self::Live(Arc::new(new.into())),
            Self::Live(policy) => policy.store(new),
        }
    }
}

impl<A> Default for Optional<A> {
    fn default() -> Self {
        Self::Fixed(None)
    }
}

impl<A> From<A> for Optional<A> {
    fn from(policy: A) -> Self {
        Self::Fixed(Some(policy))
    }
}

impl<T, A: Admission<T>> Admission<T> for Optional<A> {
    type Permit = A::Permit;

    fn admit(&self, request: &T) -> Decision<A::Permit> {
        self.admit_subject(request, || None)
    }

    #[inline]
    fn admit_subject(
        &self,
        request: &T,
        subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<A::Permit> {
        match self {
            Self::Fixed(None) => Decision::Skip,
            Self::Fixed(Some(policy)) => policy.admit_subject(request, subject),
            Self::Live(policy) => match policy.load().as_deref() {
                Some(policy) => policy.admit_subject(request, subject),
                None => Decision::Skip,
            },
        }
    }

    fn add_route(&self, route: &str) {
        match self {
            Self::Fixed(policy) => policy.iter().for_each(|policy| policy.add_route(route)),
            Self::Live(policy) => policy.load().iter().for_each(|policy| policy.add_route(route)),
        }
    }
}
