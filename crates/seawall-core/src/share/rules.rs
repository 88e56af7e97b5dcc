//! What a protocol tells the cache and the coalescer of its requests and responses.

use std::time::Duration;

use super::{Capture, Failure, Fit, Route, Served, Sharing, Slot};
use crate::Rejection;

/// Who may be given whose response.
///
/// A call to the origin goes through `prepare`, `complete`, `capture` and `finish`, in that order.
pub trait Rules<Req, Res, Err>: Sharing {
    /// What is remembered of a request in order to capture its response.
    type Memo: Send + 'static;
    /// What is remembered of a request in order to answer it with a value.
    type Wish: Send + 'static;

    /// What the request has to do with shared responses.
    fn route(&self, request: &Req) -> Route<Self::Key>;

    /// Finds the slot of a [`Route::Unread`] request, if it has one, and gives the request back whole.
    fn read(&self, request: Req) -> impl Future<Output = (Req, Option<Slot<Self::Key>>)> + Send
    where
        Req: Send,
    {
        async { (request, None) }
    }

    /// Another slot whose value may answer this request, but which the request may not fill.
    fn stand_in(&self, _request: &Req) -> Option<Slot<Self::Key>> {
        None
    }

    /// Whether this request may be given this value.
    fn fit(&self, _request: &Req, _value: &Self::Value) -> Fit {
        Fit::Yes
    }

    /// The age from which this caller would rather have a load than a stored value.
    fn max_age(&self, _request: &Req) -> Option<Duration> {
        None
    }

    /// Whether waiting for another's response is a gamble, as it is for a request with
    /// credentials. Such a caller goes on alone where others would be refused.
    fn waits_on_chance(&self, _request: &Req) -> bool {
        false
    }

    /// Notes what `replay` needs of a request.
    fn wish(&self, request: &Req) -> Self::Wish;

    /// Makes a request ready to be sent. The `basis` is a stored value that fits it, of any age.
    fn prepare(
        &self,
        request: &mut Req,
        purpose: Purpose,
        basis: Option<&Self::Value>,
    ) -> Self::Memo;

    /// Does what must be done to a response before it can be judged. This ends in bounded time.
    fn complete(
        &self,
        _memo: &mut Self::Memo,
        _response: &mut Res,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Copies a result for others, leaving it whole for the caller that asked.
    fn capture(
        &self,
        memo: &mut Self::Memo,
        result: &mut Result<Res, Err>,
        failure: Option<Failure>,
    ) -> Capture<Self::Value>;

    /// Makes the response to a prepared request into the response to the caller's own.
    fn finish(&self, _memo: Self::Memo, _response: &mut Res) {}

    /// Makes a response of a value.
    fn replay(
        &self,
        wish: &Self::Wish,
        value: &Self::Value,
        served: Served,
    ) -> Result<Res, Rejection>;

    /// The resources that have changed, by this response to a [`Route::Write`] of `key`.
    fn changed(&self, key: Self::Key, _memo: Self::Memo, _response: &Res) -> Vec<Self::Key> {
        vec![key]
    }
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
}
