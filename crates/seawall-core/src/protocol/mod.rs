//! The seam between a pattern and what it wraps.
//!
//! Each layer is written once and keeps the response and error types of the service inside it. A
//! [`Protocol`] tells it how to refuse a call, how to judge a result, and when a call is over.

mod guard;
mod pattern;
mod plain;
mod upload;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::pattern::plain_layer;
pub use self::{
    guard::{Guard, Outcome, Read, Watch},
    pattern::{Classified, ClassifyExt, Off, Pattern},
    plain::{Classify, ErrorsFail, Plain},
    upload::{Upload, UploadPhase},
};
use crate::{Rejection, fallback::Cause, limit::QuotaUsage};

/// A family of requests and responses: plain values, or HTTP and gRPC.
pub trait Protocol<Req, Res, Err> {
    /// What is remembered of a request after it has been passed on.
    type Call: Call<Res, Err>;

    /// Notes what must be remembered of this request.
    fn begin(&self, request: &Req) -> Self::Call;

    /// Follows the request's body, if it has one that is still arriving.
    fn watch_upload(&self, _request: &mut Req) -> Option<Upload> {
        None
    }
}

/// One call, as its protocol sees it.
pub trait Call<Res, Err> {
    /// The result that tells this caller of a rejection.
    fn reject(&self, why: Rejection) -> Result<Res, Err>;

    /// The rejection in a result, if a layer further in made it.
    fn rejection<'a>(&self, result: &'a Result<Res, Err>) -> Option<&'a Rejection>;

    /// What a result says of the service's health, as far as can be told without reading a body.
    fn judge(&self, result: &Result<Res, Err>) -> Outcome;

    /// Whether the result is a copy of a failure, which [`judge`](Self::judge) calls neutral
    /// because it has been counted for the call that met it.
    fn failed_for_another(&self, _result: &Result<Res, Err>) -> bool {
        false
    }

    /// Settles the guard when the call is over: now, or at the end of the response's body. Only
    /// for that is it taken from its place, which spares other calls a copy.
    #[inline]
    fn watch(&self, result: &mut Result<Res, Err>, guard: &mut Option<impl Guard>) {
        if let Some(guard) = guard {
            guard.settle(self.judge(result));
        }
    }

    /// When the caller said that it would give up.
    fn caller_deadline(&self) -> Option<Instant> {
        None
    }

    /// Whether the call changes nothing, so that a stand-in may answer it.
    fn is_read_only(&self) -> bool {
        true
    }

    /// Whether making the call twice is known to do no more than making it once.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// Whether two copies of the call may run at once, and either's answer stand. Being idempotent
    /// is not enough: the second of two deletes finds nothing, and a write may land after a later one.
    fn may_overlap(&self) -> bool {
        false
    }

    /// What the service said about being called again.
    fn pushback(&self, _result: &Result<Res, Err>) -> Pushback {
        Pushback::Unsaid
    }

    /// Tells the caller how much of its quota is left.
    fn report_quota(&self, _result: &mut Result<Res, Err>, _usage: &QuotaUsage) {}
}

/// What a service said about being called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushback {
    /// Nothing.
    Unsaid,
    /// Not before this long.
    After(Duration),
    /// Not at all.
    Never,
}

/// A protocol whose requests say whether they are safe to repeat.
#[diagnostic::on_unimplemented(
    message = "seawall cannot tell which requests of a plain service are safe to repeat",
    note = "say so on the builder, with `.safe_if(|request| ..)`",
    note = "on axum, tonic or hyper, call `.http()` on the layer"
)]
pub trait HasMethods {}

/// Shows users' closures the part of a request that they read.
pub trait Inspect<Req> {
    /// The request itself, or for HTTP everything but its body.
    type Head;

    /// Runs `read` on the head, and gives the request back.
    fn inspect<T>(request: Req, read: impl FnOnce(&Self::Head) -> T) -> (Req, T);
}

/// Sends one request more than once.
pub trait Resend<Req> {
    /// What is kept in order to make the request again.
    type Spare;

    /// Returns the request to send first, and a spare.
    fn keep(&self, request: Req) -> (Req, Self::Spare);

    /// The request again, to be sent after `delay`, unless it can no longer be made whole.
    fn resend(spare: &Self::Spare, delay: Duration) -> Option<Req>;
}

/// Turns a fallback's answer into a response of the service that it stands in for.
#[diagnostic::on_unimplemented(
    message = "a fallback of type `{Answer}` cannot stand in for this service's response",
    note = "for HTTP it is an `http::Response`; otherwise it is the service's own response type"
)]
pub trait Adopt<Answer, Res> {
    /// Whether this caller could understand the answer.
    fn understands(&self, _answer: &Answer) -> bool {
        true
    }

    /// Converts the answer, and marks it as a fallback where responses can be marked.
    fn adopt(&self, answer: Answer, cause: Cause) -> Res;
}
