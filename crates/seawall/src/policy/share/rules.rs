//! What a protocol tells the cache and the coalescer of its requests and responses.

use std::time::Duration;

use seawall_core::{Rejection, protocol::ServiceId};

use super::{Capture, Failure, Match, Route, Served, Sharing, VariantKey};

/// Who may be given whose response.
///
/// A call to the origin goes through `prepare`, `ask_again`, `complete`, `capture` and `finish`,
/// in that order.
pub trait Rules<Req, Res, Err>: Sharing {
    /// What is remembered of a request in order to capture its response.
    type RequestMeta: Send + 'static;
    /// What is read from a request once, for the methods that are given it. It outlasts the request.
    type Summary: Send + Sync + 'static;

    /// Reads a request.
    fn summary(&self, request: &Req) -> Self::Summary;

    /// What the request has to do with shared responses.
    fn route(&self, request: &Req, summary: &Self::Summary, service: ServiceId)
    -> Route<Self::Key>;

    /// Finds the slot of a [`Route::Unread`] request, if it has one, and gives the request back whole.
    fn read(
        &self,
        request: Req,
        _summary: &Self::Summary,
        _service: ServiceId,
    ) -> impl Future<Output = (Req, Option<VariantKey<Self::Key>>)> + Send
    where
        Req: Send,
    {
        async { (request, None) }
    }

    /// Another slot whose value may answer this request, but which the request may not fill.
    fn stand_in(
        &self,
        _request: &Req,
        _summary: &Self::Summary,
        _service: ServiceId,
    ) -> Option<VariantKey<Self::Key>> {
        None
    }

    /// Whether this request may be given this value.
    fn matching(&self, _request: &Req, _summary: &Self::Summary, _value: &Self::Value) -> Match {
        Match::Yes
    }

    /// The age from which this caller would rather have a load than a stored value.
    fn max_age(&self, _request: &Req) -> Option<Duration> {
        None
    }

    /// Whether waiting for another's response is a gamble, as it is for a request with
    /// credentials. Such a caller goes on alone where others would be refused.
    fn waits_on_chance(&self, _summary: &Self::Summary) -> bool {
        false
    }

    /// Whether the request can be sent only while its caller waits, and so not in the background.
    fn needs_caller(&self, _request: &Req) -> bool {
        false
    }

    /// Makes a request ready to be sent.
    fn prepare(
        &self,
        request: &mut Req,
        summary: &Self::Summary,
        load: &LoadContext<'_, Self::Value>,
    ) -> Self::RequestMeta;

    /// A request to send in place of the first, if the response to that one is of no use.
    fn ask_again(&self, _memo: &mut Self::RequestMeta, _response: &Res) -> Option<Req> {
        None
    }

    /// Does what must be done to a response before it can be judged. This ends in bounded time.
    fn complete(
        &self,
        _memo: &mut Self::RequestMeta,
        _response: &mut Res,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Copies a result for others, leaving it whole for the caller that asked.
    fn capture(
        &self,
        request_meta: &mut Self::RequestMeta,
        result: &mut Result<Res, Err>,
        failure: Option<Failure>,
    ) -> Capture<Self::Value>;

    /// Makes the response to a prepared request into the response to the caller's own.
    fn finish(&self, _memo: Self::RequestMeta, _response: &mut Res) {}

    /// Makes a response of a value.
    fn replay(
        &self,
        summary: &Self::Summary,
        value: &Self::Value,
        served: Served,
    ) -> Result<Res, Rejection>;

    /// What has come of a [`Route::Write`] of `key`, by its response.
    fn effect(
        &self,
        key: Self::Key,
        _memo: Self::RequestMeta,
        _response: &Res,
    ) -> Effect<Self::Key> {
        Effect::Changed(vec![key])
    }
}

/// What a write has done.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect<K> {
    /// It has changed these resources, which may be none.
    Changed(Vec<K>),
    /// It got no answer, so it may have changed its own resource, or may yet.
    Unknown,
    /// The service has failed it, perhaps after the change was made.
    Failed,
}

/// What a cache or coalescer tells its rules of a call to the origin.
#[derive(Debug)]
pub struct LoadContext<'a, V> {
    /// Why the call is made.
    pub purpose: Purpose,
    /// A stored value that fits the request, of any age.
    pub basis: Option<&'a V>,
    /// When the value may be given to others.
    pub reuse: Reuse,
    /// How long the call may take, if that is longer than its caller will wait.
    pub extended_to: Option<Duration>,
    /// Whether the value is for a hot key, which no bound on size applies to.
    pub is_hot: bool,
}

impl<V> LoadContext<'_, V> {
    /// For a call whose value is not stored.
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, basis: None, reuse: Reuse::InFlight, extended_to: None, is_hot: false }
    }
}

/// When one call's value is given to other callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// While the call is under way, as in a coalescer.
    InFlight,
    /// For its lifetime, as in a cache. These are the TTLs of values that bring none.
    WhileFresh {
        /// For a resource.
        default_ttl: Option<Duration>,
        /// For word that there is no such resource.
        negative_ttl: Option<Duration>,
    },
}

/// Why a request is sent to the origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To answer its caller. The response is not expected to be stored.
    Answer,
    /// To answer its caller and fill a cache.
    Fill,
    /// Only to fill a cache.
    Refresh,
    /// To answer a caller whose request is a [`Route::Bypass`].
    Bypass,
}
