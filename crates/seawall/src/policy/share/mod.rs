//! The second seam, for layers that give one call's response to other callers.
//!
//! [`Rules`] say which requests are alike, capture a response as a value that can be cloned, and
//! replay it. The cache and the coalescer use the same rules and the same flights.

mod by_key;
mod failure;
mod flight;
mod loader;
mod rules;
mod service;
mod write;

use std::{hash::Hash, sync::Arc, time::Duration};

use seawall_core::{BoxFuture, ConfigError, SharedFailure, protocol::ServiceId};

pub use self::by_key::ByKey;
pub(crate) use self::{
    failure::{DynError, LoadFailure, TypedError},
    flight::{Flights, Joined, Leadership, Waiting},
    loader::{Ending, Finished, Loader, ServiceLoader},
    service::SharingPolicy,
};
pub(crate) use self::{
    rules::{Effect, LoadContext, Purpose, Reuse, Rules},
    service::SharingService,
};
use crate::key::{Digest, Digester, Reach};

/// The types of a set of [`Rules`], which do not depend on the service.
#[diagnostic::on_unimplemented(
    message = "this cache does not know which requests are alike",
    note = "for HTTP, start with `HttpCache::builder()`",
    note = "for a plain service, build the `Cache` and call `.by_key(|request| ..)` on it"
)]
pub trait Sharing: Send + Sync + 'static {
    /// Names a resource.
    type Key: Hash + Eq + Clone + Send + Sync + 'static;
    /// A response as it is kept.
    type Value: Send + Sync + 'static;

    /// Checks the rules' own settings, and fits them to the layer that is being built.
    fn bind(&mut self, _layer: &Binding<'_>) -> Result<(), ConfigError> {
        Ok(())
    }

    /// Notes a service that the layer wraps.
    fn add_service(&self, _service: ServiceId) {}
}

/// What rules are told of the cache or coalescer that they are for.
#[derive(Debug)]
pub struct Binding<'a> {
    /// The layer's name.
    pub name: &'a Arc<str>,
    /// Who must agree on its keys.
    pub reach: Reach,
    /// The bytes that it stores at most.
    pub max_size: u64,
    /// When it gives one call's value to others.
    pub reuse: Reuse,
}

/// What a request has to do with shared responses.
#[derive(Debug)]
pub enum Route<K> {
    /// It may be given one.
    Read(VariantKey<K>),
    /// It may be given one, but its key is in its body: see [`Rules::read`].
    Unread,
    /// It may outdate those of this resource.
    Write(K),
    /// It may not be given one, and its response should say why: see [`Purpose::Bypass`].
    Bypass,
    /// Nothing.
    Pass,
}

/// One variant of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VariantKey<K> {
    /// The resource.
    pub key: K,
    /// The variant, or `None` for the first.
    pub variant: Option<Digest>,
    /// Whether requests come to it only because another slot's value does not fit them.
    pub(crate) is_secondary: bool,
}

impl<K> VariantKey<K> {
    /// A request gives up on sharing after it has been sent on this many times.
    pub(crate) const MAX_HOPS: usize = 4;

    /// The slot where a request starts to look.
    pub fn new(key: K, variant: Option<Digest>) -> Self {
        Self { key, variant, is_secondary: false }
    }

    pub(crate) fn first(key: K) -> Self {
        Self::new(key, None)
    }

    /// Each step goes deeper, so that slots never point at each other in a ring.
    pub(crate) fn follow(&mut self, direction: Digest) {
        self.is_secondary = true;
        let here = self.variant.unwrap_or_default();
        self.variant = Some(Digester::new("variant").field(here.0).field(direction.0).digest());
    }
}

/// Whether a request may be given the value in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    /// It may.
    Yes,
    /// It differs in a way that matters. Requests that get the same digest meet in another slot.
    Elsewhere(Digest),
    /// Responses to such requests cannot be shared.
    Alone,
}

/// How a leader's call failed.
#[derive(Debug)]
pub enum Failure {
    /// With a response that counts as a failure.
    Response,
    /// With an error.
    Error(SharedFailure),
}

/// What a leader's result gives to others.
pub enum Capture<V> {
    /// A value for the waiters, and for a cache if it has a `CacheMeta`.
    Value(V, Option<CacheMeta>),
    /// A marker that such responses cannot be shared, which spares later callers a wait.
    Unshareable(V, Obstacle),
    /// A failure for the waiters that it fits.
    FailedWith(V),
    /// A failure for every waiter.
    Failed(LoadFailure),
    /// Nothing, for the result was the leader's own affair. A waiter takes over.
    Nothing,
    /// Not known until a body has been read. The future ends in bounded time.
    Later(BoxFuture<Capture<V>>),
}

seawall_core::opaque_debug!(Capture<V>);

/// What a response that cannot be shared means for a stale value in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It is a newer answer, so the stale value goes.
    Lasting,
    /// The next response may be shareable again, so the stale value stays.
    Passing,
    /// It is as bad as a failure, so the stale value stays and answers for it.
    Stalled,
}

/// How a value may be cached. What is `None` comes from the cache's settings.
#[derive(Clone, Debug, Default)]
pub struct CacheMeta {
    /// What sort of value it is.
    pub kind: Kind,
    /// The age up to which it is fresh.
    pub ttl: Option<Duration>,
    /// How old it is already.
    pub age: Duration,
    /// How long past its TTL it may be served while it is refreshed.
    pub stale_while_revalidate: Option<Duration>,
    /// How long past its TTL it may stand in for a failure.
    pub stale_if_error: Option<Duration>,
    /// How long it is worth keeping once it may not be served, as the basis of a cheaper load.
    pub keep_as_basis: Duration,
    /// Whether it is the load's basis, confirmed by the origin. It then keeps that value's tags.
    pub renews_basis: bool,
    /// The tags by which it can be invalidated.
    pub tags: Vec<String>,
}

/// What sort of value a cache is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A resource.
    #[default]
    Found,
    /// A marker that there is no such resource.
    NotFound,
    /// A marker that the resource cannot be shared, which spares later callers a wait.
    Unshareable,
}

/// How a value came to a caller that did not load it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Where from.
    pub source: Source,
    /// The time since the origin made it.
    pub age: Duration,
}

impl Served {
    pub(crate) const FROM_FLIGHT: Self = Self { source: Source::Flight, age: Duration::ZERO };
}

/// Where a caller's value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Another caller's load, which this one waited for.
    Flight,
    /// A fresh entry.
    Fresh,
    /// An entry past its TTL.
    Stale,
}
