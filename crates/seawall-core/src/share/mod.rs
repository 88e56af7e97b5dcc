//! The second seam, for layers that give one call's response to other callers.
//!
//! [`Rules`] say which requests are alike, capture a response as a value that can be cloned, and
//! replay it. The cache and the coalescer use the same rules and the same flights.

mod by_key;
mod errand;
mod flight;
mod service;

use std::{hash::Hash, time::Duration};

pub use self::{
    by_key::ByKey,
    service::{SharingFuture, SharingService},
};
pub(crate) use self::{
    errand::{Errand, Ran, Request},
    flight::{Flights, Lead, Turn, Waiting},
    service::Front,
};
use crate::{
    BoxFuture, ConfigError, Rejection, SharedFailure,
    config::Check,
    key::{Digest, Digester},
};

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

    /// Checks the rules' own settings.
    fn check(&self, _check: &Check<'_>) -> Result<(), ConfigError> {
        Ok(())
    }
}

/// Who may be given whose response.
pub trait Rules<Req, Res, Err>: Sharing {
    /// What is remembered of a request in order to capture its response.
    type Memo: Send + 'static;

    /// What the request has to do with shared responses.
    fn route(&self, request: &Req) -> Route<Self::Key>;

    /// Whether this request may be given this value.
    fn fit(&self, _request: &Req, _value: &Self::Value) -> Fit {
        Fit::Yes
    }

    /// Whether waiting for another's response is a gamble, as it is for a request with
    /// credentials. Such a caller goes on alone where others would be refused.
    fn waits_on_chance(&self, _request: &Req) -> bool {
        false
    }

    /// Notes what `capture` needs of a request that is about to be sent.
    fn remember(&self, request: &Req) -> Self::Memo;

    /// Copies a result for others, leaving it whole for the caller that asked.
    fn capture(
        &self,
        memo: Self::Memo,
        result: &mut Result<Res, Err>,
        failure: Option<Failure>,
    ) -> Capture<Self::Value>;

    /// Makes a response of a value.
    fn replay(&self, value: &Self::Value, served: Served) -> Result<Res, Rejection>;

    /// Whether this response to a [`Route::Write`] says that the resource has changed.
    fn took_effect(&self, _response: &Res) -> bool {
        true
    }
}

/// What a request has to do with shared responses.
#[derive(Debug)]
pub enum Route<K> {
    /// It may be given one.
    Read(Slot<K>),
    /// It may outdate those of this resource.
    Write(K),
    /// Nothing.
    Pass,
}

/// One variant of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot<K> {
    /// The resource.
    pub key: K,
    /// The variant, or `None` for the first.
    pub variant: Option<Digest>,
}

impl<K> Slot<K> {
    /// A request gives up on sharing after it has been sent on this many times.
    pub(crate) const MAX_HOPS: usize = 4;

    pub(crate) fn first(key: K) -> Self {
        Self { key, variant: None }
    }

    /// Each step goes deeper, so that slots never point at each other in a ring.
    pub(crate) fn follow(&mut self, direction: Digest) {
        let here = self.variant.unwrap_or_default();
        self.variant = Some(Digester::new("variant").field(here.0).field(direction.0).digest());
    }
}

/// Whether a request may be given the value in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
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
    /// A value for the waiters, and for a cache if it has terms.
    Value(V, Option<Terms>),
    /// A failure for the waiters that it fits.
    FailedWith(V),
    /// A failure for every waiter.
    Failed(SharedFailure),
    /// Nothing, for the result was the leader's own affair. A waiter takes over.
    Nothing,
    /// Not known until a body has been read. The future ends in bounded time.
    Later(BoxFuture<Capture<V>>),
}

crate::dispatch::opaque_debug!(Capture<V>);

/// How a value may be cached. What is `None` comes from the cache's settings.
#[derive(Clone, Debug, Default)]
pub struct Terms {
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
    /// The tags by which it can be invalidated.
    pub tags: Vec<String>,
}

/// What sort of value a cache is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A resource.
    #[default]
    Found,
    /// Word that there is no such resource.
    NotFound,
    /// Word that the resource cannot be shared, which spares later callers a wait.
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
