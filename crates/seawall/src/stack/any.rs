//! One type for the stacks of all routes, and how a route's slots override the defaults.

use std::sync::Arc;

use http::Response;
use seawall_core::{
    ConfigError,
    policy::Off,
    watch::{Visit, Watched},
};
use tower::util::Either;

use super::{
    RetryAndHedge, Slot, Stack,
    custom::CustomList,
    repeat::{AnyRepeat, IntoRepeat},
};
use crate::{
    http::{
        Buffered, Parts,
        cache::{HttpCache, HttpCoalesce},
    },
    policy::fallback::{Fallback, Value},
};

type AnyCache = Option<Either<HttpCache, HttpCoalesce>>;
pub(crate) type FixedFallback = Fallback<Value<Response<Buffered>>>;
pub(crate) type AnyStack = Stack<Parts, AnyCache, Option<FixedFallback>, AnyRepeat<Parts>>;

/// What can stand in a slot of type `Any`.
#[diagnostic::on_unimplemented(
    message = "an `HttpStack` or a route cannot hold a `{Self}`",
    note = "it takes an `HttpCache`, an `HttpCoalesce`, and `Fallback::value` of a `Response<seawall::http::Buffered>`",
    note = "put any other fallback round it, with a `.layer()` of its own"
)]
pub trait IntoSlot<Any> {
    /// Gives them all one type.
    fn into_slot(self) -> Option<Any>;
}

impl<Any> IntoSlot<Any> for Off {
    fn into_slot(self) -> Option<Any> {
        None
    }
}

impl IntoSlot<Either<HttpCache, HttpCoalesce>> for HttpCache {
    fn into_slot(self) -> AnyCache {
        Some(Either::Left(self))
    }
}

impl IntoSlot<Either<HttpCache, HttpCoalesce>> for HttpCoalesce {
    fn into_slot(self) -> AnyCache {
        Some(Either::Right(self))
    }
}

impl IntoSlot<Self> for FixedFallback {
    fn into_slot(self) -> Option<Self> {
        Some(self)
    }
}

/// A stack for HTTP whose layers an [`HttpStack`](super::HttpStack) can hold.
pub trait IntoAnyStack {
    /// Gives all such stacks one type.
    fn into_any(self) -> AnyStack;
}

impl<C, F, R> IntoAnyStack for Stack<Parts, C, F, R>
where
    C: IntoSlot<Either<HttpCache, HttpCoalesce>>,
    F: IntoSlot<FixedFallback>,
    R: IntoRepeat<Parts>,
{
    fn into_any(self) -> AnyStack {
        let Self { guards, cache, fallback, repeat } = self;
        Stack {
            guards,
            cache: cache.into_slot(),
            fallback: fallback.into_slot(),
            repeat: repeat.into_repeat(),
        }
    }
}

impl AnyStack {
    pub(crate) fn empty() -> Self {
        Stack {
            guards: Default::default(),
            cache: None,
            fallback: None,
            repeat: RetryAndHedge::default(),
        }
    }

    pub(crate) fn http_cache(&self) -> Option<&HttpCache> {
        if let Some(Either::Left(cache)) = &self.cache { Some(cache) } else { None }
    }

    /// Whether both have the same cache, or neither has one.
    pub(super) fn has_cache_of(&self, other: &Self) -> bool {
        match (self.http_cache(), other.http_cache()) {
            (Some(own), Some(others)) => own.is(others),
            (own, others) => own.is_none() && others.is_none(),
        }
    }

    /// Makes this a stack for a request that may be either one's. It must pass what either would
    /// ask of it, and may share a response only through a cache that both have.
    pub(super) fn add_limits_of(&mut self, other: &Self) {
        if self.http_cache().is_none() || !self.has_cache_of(other) {
            self.cache = None;
        }
        self.guards.add_limits_of(&other.guards);
    }
}

/// The policies of one route, of one named set, or of the defaults.
#[derive(Clone)]
pub(crate) struct Overrides {
    pub(crate) stack: AnyStack,
    /// The slots that it fills or turns off.
    pub(crate) slots: Vec<Slot>,
    /// The names of the user's own policies that it has or turns off.
    pub(crate) custom: Vec<Arc<str>>,
    pub(crate) max_replay: Option<usize>,
}

impl Overrides {
    pub(crate) fn new(stack: AnyStack, slots: Vec<Slot>) -> Self {
        let custom = stack.guards.for_calls.iter().chain(stack.guards.for_attempts.iter());
        Self {
            custom: custom.map(|custom| custom.name.clone()).collect(),
            stack,
            slots,
            max_replay: None,
        }
    }

    pub(super) fn apply_to(&self, base: &mut AnyStack) -> Result<(), ConfigError> {
        let (guards, own) = (&mut base.guards, self.stack.clone());
        for slot in &self.slots {
            match slot {
                Slot::Fallback => base.fallback.clone_from(&own.fallback),
                Slot::Cache => base.cache.clone_from(&own.cache),
                Slot::Retry => base.repeat.retry.clone_from(&own.repeat.retry),
                Slot::Hedge => base.repeat.hedge.clone_from(&own.repeat.hedge),
                _ => guards.take_slot(*slot, &own.guards),
            }
        }
        let merged = |base: &CustomList<Parts>, own: &CustomList<Parts>| {
            base.iter()
                .filter(|custom| !self.custom.contains(&custom.name))
                .chain(own.iter())
                .cloned()
                .collect()
        };
        guards.for_calls = merged(&guards.for_calls, &own.guards.for_calls);
        guards.for_attempts = merged(&guards.for_attempts, &own.guards.for_attempts);
        base.repeat = RetryAndHedge::new(base.repeat.retry.take(), base.repeat.hedge.take())?;
        Ok(())
    }
}

impl Watched for Overrides {
    fn members(&self, visit: &mut Visit<'_>) {
        // Every stack has a timeout, which is in use only if its slot is listed.
        self.stack.members(&mut |name, policy| {
            if name != Slot::Timeout.name() || self.slots.contains(&Slot::Timeout) {
                visit(name, policy);
            }
        });
    }
}
