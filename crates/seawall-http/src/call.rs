//! One HTTP or gRPC call.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response,
    header::{CACHE_CONTROL, EXPIRES},
};
use seawall_core::{
    Rejection,
    fallback::Cause,
    limit::QuotaUsage,
    protocol::{Adopt, Call, Guard, Outcome, Pushback},
    time::after,
};
use tokio::time::Instant;
use tower::BoxError;

use crate::{Body, Http, Signal, grpc, pushback::pushback, render};

const FALLBACK: HeaderName = HeaderName::from_static("seawall-fallback");
/// A deadline that is passed on is rounded down, so a peer may give up this much before it.
const ROUNDING: Duration = Duration::from_millis(2);

/// In the extensions of a response that a fallback made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FallbackUsed(pub Cause);

/// In the extensions of a copy of a failure that another caller met.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopiedFailure;

/// In the extensions of a gRPC response that has been read to its end: its trailers, if it had any.
#[derive(Clone, Debug)]
pub(crate) struct Ending(pub(crate) Option<Arc<HeaderMap>>);

impl Ending {
    fn signal(&self) -> Signal<'_> {
        Signal::of_trailers(self.0.as_deref())
    }
}

/// What [`Http`] remembers of a request.
#[derive(Clone, Debug)]
pub struct HttpCall {
    protocol: Http,
    pub(crate) is_grpc: bool,
    is_read_only: bool,
    is_idempotent: bool,
    deadline: Option<Instant>,
}

impl HttpCall {
    #[inline(always)]
    pub(crate) fn new<B>(protocol: Http, request: &Request<B>) -> Self {
        let is_grpc = grpc::is_call(request);
        let (method, lists) = (request.method(), protocol.custom().filter(|_| is_grpc));
        let is_in = |list: &HashSet<String>| list.contains(request.uri().path());
        let is_read_only =
            method.is_safe() || lists.is_some_and(|lists| is_in(&lists.read_only_methods));
        let is_idempotent = is_read_only
            || method.is_idempotent()
            || lists.is_some_and(|lists| is_in(&lists.idempotent_methods));
        let deadline = grpc::timeout(request.headers()).map(|time| after(Instant::now(), time));
        Self { protocol, is_grpc, is_read_only, is_idempotent, deadline }
    }

    /// What a signal says of the service, given that a caller's deadline is not its fault.
    #[inline]
    pub(crate) fn outcome(&self, signal: Signal<'_>) -> Outcome {
        let classify = self.protocol.custom().and_then(|custom| custom.classify.as_ref());
        match classify.map_or_else(|| signal.outcome(), |classify| classify(signal)) {
            Outcome::Failure if self.deadline.is_some_and(|at| Instant::now() + ROUNDING >= at) => {
                Outcome::Abandoned
            }
            outcome => outcome,
        }
    }

    #[inline]
    fn judge_head<B>(&self, response: &Response<B>) -> Outcome {
        let marks = response.extensions();
        if marks.get::<CopiedFailure>().is_some() || marks.get::<FallbackUsed>().is_some() {
            return Outcome::Neutral;
        }
        if let Some(rejection) = marks.get::<Rejection>() {
            return rejection.outcome();
        }
        let headers = response.headers();
        self.outcome(match self.is_grpc.then(|| grpc::status(headers)).flatten() {
            Some(status) => Signal::GrpcStatus(status, headers),
            None if self.is_grpc
                && let Some(ending) = marks.get::<Ending>() =>
            {
                ending.signal()
            }
            None => Signal::Head(response.status(), headers),
        })
    }
}

impl<B, Err> Call<Response<Body<B>>, Err> for HttpCall
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    fn reject(&self, why: Rejection) -> Result<Response<Body<B>>, Err> {
        let custom = self.protocol.custom();
        let (mut response, custom) = if self.is_grpc {
            (render::grpc(&why), custom.and_then(|custom| custom.render_grpc.as_ref()))
        } else {
            (render::http(&why), custom.and_then(|custom| custom.render_http.as_ref()))
        };
        if let Some(render) = custom {
            render(&why, &mut response);
        }
        response.extensions_mut().insert(why);
        Ok(response.map(|bytes| Body::buffered(bytes.into())))
    }

    #[inline]
    fn rejection<'a>(&self, result: &'a Result<Response<Body<B>>, Err>) -> Option<&'a Rejection> {
        result.as_ref().ok()?.extensions().get()
    }

    #[inline]
    fn judge(&self, result: &Result<Response<Body<B>>, Err>) -> Outcome {
        match result {
            Ok(response) => self.judge_head(response),
            Err(_) => self.outcome(Signal::Error),
        }
    }

    fn failed_for_another(&self, result: &Result<Response<Body<B>>, Err>) -> bool {
        result.as_ref().is_ok_and(|response| response.extensions().get::<CopiedFailure>().is_some())
    }

    #[inline]
    fn watch(&self, result: &mut Result<Response<Body<B>>, Err>, guard: &mut Option<impl Guard>) {
        let Some(mut guard) = guard.take() else { return };
        let head = self.judge(result);
        let Ok(response) = result else { return guard.settle(head) };
        let status_follows = self.is_grpc
            && grpc::is_content(response.headers())
            && grpc::status(response.headers()).is_none();
        response.body_mut().watch(guard, self, head, status_follows);
    }

    #[inline]
    fn caller_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn is_idempotent(&self) -> bool {
        self.is_idempotent
    }

    fn may_overlap(&self) -> bool {
        // A gRPC method is idempotent only if the user has listed it.
        self.is_read_only || (self.is_grpc && self.is_idempotent)
    }

    fn pushback(&self, result: &Result<Response<Body<B>>, Err>) -> Pushback {
        result.as_ref().map_or(Pushback::Unsaid, |response| pushback(response.headers()))
    }

    fn report_quota(&self, result: &mut Result<Response<Body<B>>, Err>, usage: &QuotaUsage) {
        if let Ok(response) = result {
            render::quota(response.headers_mut(), usage);
        }
    }
}

impl<A, B> Adopt<Response<A>, Response<Body<B>>> for HttpCall
where
    A: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn understands(&self, answer: &Response<A>) -> bool {
        self.is_grpc == grpc::is_content(answer.headers())
    }

    fn adopt(&self, mut answer: Response<A>, cause: Cause) -> Response<Body<B>> {
        let headers = answer.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.remove(EXPIRES);
        headers.insert(FALLBACK, HeaderValue::from_static(cause.as_str()));
        answer.extensions_mut().insert(FallbackUsed(cause));
        answer.map(Body::boxed)
    }
}
