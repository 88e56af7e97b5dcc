//! The seam between a policy and what it wraps.
//!
//! Each layer is written once and keeps the response and error types of the service inside it. A
//! [`Protocol`] tells it how to refuse a call, how to judge a result, and when a call is over.

mod permit;
mod plain;
mod upload;

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

pub use self::{
    permit::{Permit, Read, Watch},
    plain::{Classify, ErrorsFail, Plain},
    upload::{Upload, UploadPhase},
};
use crate::{
    Cause, Ending, Outcome, QuotaUsage, Rejection,
    context::{Hints, Recipients},
};

/// What a [`Protocol`] knows before it has seen a request.
pub trait ProtocolKind: Clone {
    /// Names the service that is being wrapped.
    fn service(&self) -> ServiceId {
        ServiceId::default()
    }
}

/// One service that a layer has wrapped, and its clones. The default is none in particular.
///
/// It keeps two clients apart where their requests do not say where they are going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServiceId {
    /// Unique within the process, or zero.
    pub number: u64,
    /// Whether the layer is known to wrap others too.
    pub is_one_of_several: bool,
}

/// A family of requests and responses: plain values, or HTTP and gRPC.
pub trait Protocol<Req, Res, Err> {
    /// What is remembered of a request after it has been passed on.
    type Call: Call<Res, Err>;

    /// Notes what must be remembered of this request.
    fn begin(&self, request: &Req) -> Self::Call;

    /// As [`begin`](Self::begin), for a call that the layer may yet reject, and so must know the [route](Call::route) of.
    #[inline]
    fn begin_on_route(&self, request: &Req) -> Self::Call {
        self.begin(request)
    }

    /// Follows the request's body, if it has one that is still arriving.
    fn watch_upload(&self, _request: &mut Req) -> Option<Upload> {
        None
    }

    /// Takes out of a request what its caller has said, and gives as much as is believed.
    fn take_hints(&self, _request: &mut Req) -> Hints {
        Hints::default()
    }

    /// Puts these in a request, for the next service.
    fn send_hints(&self, _request: &mut Req, _hints: Hints, _to: Recipients) {}
}

/// One call, as its protocol sees it.
pub trait Call<Res, Err> {
    /// The result that tells this caller of a rejection.
    fn reject(&self, why: Rejection) -> Result<Res, Err>;

    /// The same, with the name of the layer where a result has room for that.
    fn reject_as(&self, _layer: &Arc<str>, why: Rejection) -> Result<Res, Err> {
        self.reject(why)
    }

    /// The same, for a call that waited for one that was rejected, and has been counted.
    fn reject_as_another_was(&self, why: Rejection) -> Result<Res, Err> {
        self.reject(why)
    }

    /// A response with this HTTP status that passes for the service's own, if responses have statuses.
    fn imitate(&self, _status: u16) -> Option<Res> {
        None
    }

    /// The route that the call is on, if it was [begun with that](Protocol::begin_on_route).
    fn route(&self) -> Option<Route<'_>> {
        None
    }

    /// The rejection in a result, if a layer further in made it.
    fn rejection<'a>(&self, result: &'a Result<Res, Err>) -> Option<&'a Rejection>;

    /// What a result says of the service's health, as far as can be told without reading a body.
    fn judge(&self, result: &Result<Res, Err>) -> Outcome;

    /// How the call ended for its caller, as far as can be told without reading a body.
    fn ending(&self, result: &Result<Res, Err>) -> Ending {
        self.rejection(result).map_or_else(|| self.judge(result).into(), Rejection::ending)
    }

    /// Whether the result is a copy of a failure, which [`judge`](Self::judge) calls neutral
    /// because it has been counted for the call that met it.
    fn failed_for_another(&self, _result: &Result<Res, Err>) -> bool {
        false
    }

    /// Settles the permit when the call is over: now, or at the end of the response's body.
    #[inline]
    fn watch(&self, result: &mut Result<Res, Err>, mut permit: impl Permit) {
        permit.settle(self.judge(result));
    }

    /// Whether the response has promised a body of some length, and so is no endless stream.
    fn promises_length(&self, _result: &Result<Res, Err>) -> bool {
        false
    }

    /// Whether the response is one answer or a stream.
    fn cardinality(&self) -> Cardinality {
        Cardinality::Unary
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

    /// Whether the call cannot be made again, whatever the user allows.
    fn is_single_use(&self) -> bool {
        false
    }

    /// How far the call got, by its result.
    fn delivery(&self, _result: &Result<Res, Err>) -> Delivery {
        Delivery::Unknown
    }

    /// Notes in a result that an earlier attempt got no answer, and so may yet take effect.
    fn mark_repeated(&self, _result: &mut Result<Res, Err>) {}

    /// Whether the service turned the call away for coming too often.
    fn is_throttled(&self, _result: &Result<Res, Err>) -> bool {
        false
    }

    /// Whether the user has said that such a result is to be retried, or is not.
    fn is_retryable(&self, _result: &Result<Res, Err>) -> Option<bool> {
        None
    }

    /// What the service said about being called again.
    fn pushback(&self, _result: &Result<Res, Err>) -> Pushback {
        Pushback::Unsaid
    }

    /// Whether the service's own response asks for fewer calls. `None` if there is no such response.
    fn backpressure(&self, _result: &Result<Res, Err>) -> Option<Backpressure> {
        None
    }

    /// Tells the caller how much of its quota is left.
    fn report_quota(&self, _result: &mut Result<Res, Err>, _usage: &QuotaUsage) {}
}

/// The name of a call's route, which holds nothing that a log must not.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// One of a stack's own routes, of which there are only as many as the user has written.
    Declared(&'a str),
    /// A router's pattern, or a host and a path.
    Other(&'a dyn fmt::Display),
}

impl<'a> Route<'a> {
    pub(crate) fn declared(self) -> Option<&'a str> {
        if let Self::Declared(pattern) = self { Some(pattern) } else { None }
    }
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declared(pattern) => f.write_str(pattern),
            Self::Other(name) => name.fmt(f),
        }
    }
}

impl fmt::Debug for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The service never saw it.
    NotSent,
    /// The service answered, and so has done all that it will.
    Answered,
    /// The service may have acted on it, or may yet.
    Unknown,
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

/// What a response says of how hard its service may be called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backpressure {
    /// Why the call was turned away, if it was.
    pub shed: Option<Shed>,
    /// How long to wait before the next call.
    pub pause: Option<Duration>,
}

/// Why a service turned a call away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shed {
    /// It has too much to do, whoever asks.
    Overload,
    /// This caller has asked too much.
    Quota,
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

    /// Whether its requests have a [`subject`](Self::subject).
    const HAS_SUBJECTS: bool = false;

    /// Runs `read` on the head, and gives the request back.
    fn inspect<T>(&self, request: Req, read: impl FnOnce(&Self::Head) -> T) -> (Req, T);

    /// Who calls what.
    fn subject(&self, _head: &Self::Head) -> Option<Subject> {
        None
    }
}

/// Who calls what, as hashes, so that the failures of one part need not shut out the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// All callers that cannot be told apart are one.
    pub caller: u32,
    /// The key or token that the request carries, which names its quota.
    pub credential: u32,
    /// The service.
    pub host: u32,
    /// The route or the method, of that service.
    pub target: u32,
    /// The one thing that is asked of the target, such as a URL.
    pub resource: u32,
    /// Whether a healthy service might say nothing for as long as the caller waits.
    pub may_be_quiet: bool,
    /// Whether a server has received it, as opposed to a client making it.
    pub is_incoming: bool,
    /// Whether it has one of the usual paths of a health check.
    pub is_health_check: bool,
}

/// Whether a response is due at once. A gRPC server may hold back a stream's head until its first
/// message, and nothing in a request says that it is for a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cardinality {
    /// There is one answer.
    Unary,
    /// The method has been seen to stream.
    Streaming,
    /// No call to the method has shown which it is.
    Unknown,
}

/// Sends one request more than once.
#[diagnostic::on_unimplemented(
    message = "seawall cannot send a `{Req}` twice",
    note = "a retry, a hedge or a computed fallback needs a plain request that is `Clone`: derive \
            that, or put the request in an `Arc`"
)]
pub trait Resend<Req> {
    /// What is kept in order to make the request again.
    type Replay;

    /// Returns the request to send first, and what is kept of it.
    fn keep(&self, request: Req) -> (Req, Self::Replay);

    /// The request again, to be sent after `delay`, unless it can no longer be made whole.
    fn resend(replay: &Self::Replay, delay: Duration) -> Option<Req>;

    /// A hash of the request's host, if it is one of many that each have a budget for repeats.
    fn host(&self, _request: &Req) -> Option<u64> {
        None
    }

    /// Whether the latest attempt has ended without taking any of the request's content.
    fn was_never_read(_replay: &Self::Replay) -> bool {
        false
    }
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
