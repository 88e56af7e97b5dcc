//! One HTTP or gRPC call.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_LENGTH, EXPIRES},
};
use seawall_core::{
    Cause, Ending, Outcome, QuotaUsage, Rejection,
    admission::Permit,
    context::{AttemptEnd, Blame},
    protocol::{Adopt, Backpressure, Call, Cardinality, Delivery, Pushback, Route, Shed},
};
use tokio::time::Instant;
use tower::BoxError;

use crate::{
    http::{
        Body, Http, HttpSettings, RejectedBy, Signal,
        body::Framing,
        cardinality::GrpcMethod,
        cors,
        delivery::{Repeated, Unserved, delivery},
        grpc::{self, code},
        key::is_incoming,
        names::Names,
        pushback::{OneReplicasPause, pushback, until_quota},
        rejection::{KeptHead, Personal},
        render,
        route::RouteName,
    },
    util::time::after,
};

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
pub(crate) struct GrpcEnding(pub(crate) Option<Arc<HeaderMap>>);

impl GrpcEnding {
    fn signal(&self) -> Signal<'_> {
        Signal::of_trailers(self.0.as_deref())
    }
}

/// What [`Http`] remembers of a request.
#[derive(Clone, Debug)]
pub struct HttpCall {
    custom: Option<Arc<HttpSettings>>,
    /// A config's settings, if they say anything of statuses. For a balancer, its stack's.
    pub(super) statuses: Option<Arc<HttpSettings>>,
    /// The web page that may read a rejection.
    origin: Option<Box<HeaderValue>>,
    /// For a `render` that reads it.
    head: Option<KeptHead>,
    route: Option<RouteName>,
    pub(super) grpc_method: Option<GrpcMethod>,
    pub(crate) is_grpc: bool,
    pub(super) is_outgoing_grpc: bool,
    is_read_only: bool,
    is_idempotent: bool,
    deadline: Option<Instant>,
}

impl HttpCall {
    #[inline]
    pub(crate) fn new<B>(protocol: &Http, request: &Request<B>) -> Self {
        let is_grpc = grpc::is_call(request);
        let (method, path) = (request.method(), request.uri().path());
        let is_in = |list: fn(&HttpSettings) -> &Names| {
            is_grpc && protocol.settings().any(|custom| list(custom).contains(path))
        };
        let is_read_only = method.is_safe() || is_in(|custom| &custom.read_only_methods);
        let is_idempotent =
            is_read_only || method.is_idempotent() || is_in(|custom| &custom.idempotent_methods);
        let deadline = grpc::timeout(request.headers()).map(|time| after(Instant::now(), time));
        let statuses = protocol
            .configured
            .as_ref()
            .filter(|own| own.classify.is_some() || own.retry_if.is_some());
        Self {
            custom: protocol.custom.clone(),
            statuses: statuses.cloned(),
            origin: protocol.settings().find_map(|it| it.cors_origins.allowed(request.headers())),
            head: protocol.kept_head(request),
            route: None,
            is_outgoing_grpc: is_grpc
                && (protocol.settings().any(|it| it.is_channel)
                    || !is_incoming(request.extensions())),
            grpc_method: is_grpc.then(|| GrpcMethod::of(path)),
            is_grpc,
            is_read_only,
            is_idempotent,
            deadline,
        }
    }

    #[inline]
    pub(super) fn on_route(self, route: RouteName) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Has its rejections worded as those of a layer further out, if that has `render_with` and this has no words of its own.
    #[inline]
    pub(super) fn inheriting<B>(mut self, request: &Request<B>) -> Self {
        if self.custom.as_ref().is_none_or(|own| own.render_http.is_empty()) {
            self.head = request.extensions().get().cloned();
        }
        self
    }

    fn render<B>(&self, by: Option<RejectedBy>, why: Rejection) -> Response<Body<B>> {
        let (own, head) = (self.custom.as_deref(), self.head.as_ref().filter(|_| !self.is_grpc));
        let (mut response, renders) = match head {
            Some(kept) => (render::http(&why), Some(&kept.settings.render_http)),
            None if self.is_grpc => (render::grpc(&why), own.map(|own| &own.render_grpc)),
            None => (render::http(&why), own.map(|own| &own.render_http)),
        };
        let mut marks = Extensions::new();
        if let Some(by) = by {
            marks.insert(by);
        }
        if head.is_some() {
            marks.insert(Personal);
        }
        // The user's closures may read these, and may also replace the whole response.
        response.extensions_mut().clone_from(&marks);
        for render in renders.into_iter().flatten() {
            render(&why, head.map(|kept| &*kept.head), &mut response);
        }
        response.extensions_mut().extend(marks);
        if let Some(origin) = &self.origin {
            cors::allow(response.headers_mut(), origin);
        }
        if self.is_grpc {
            render::label_grpc(response.headers_mut(), &why, self.is_outgoing_grpc);
        }
        response.extensions_mut().insert(why);
        response.map(|bytes| Body::buffered(bytes.into()))
    }

    /// What code has set, and then what a config has.
    #[inline]
    fn settings(&self) -> impl Iterator<Item = &HttpSettings> {
        self.custom.as_deref().into_iter().chain(self.statuses.as_deref())
    }

    /// What a signal says of the service, given that a caller's deadline is not its fault.
    #[inline]
    pub(crate) fn outcome(&self, signal: Signal<'_>) -> Outcome {
        let classify = self.settings().find_map(|settings| settings.classify.as_ref());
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
        match marks.get::<Rejection>() {
            // Healthy servers do both. It is a failure only once it has been sent as often as it may.
            Some(_)
                if matches!(marks.get(), Some(Unserved::Unprocessed | Unserved::StreamRefused)) =>
            {
                Outcome::Neutral
            }
            Some(rejection) => rejection.outcome(),
            None => self.outcome(self.signal(response)),
        }
    }

    fn shed<B>(&self, response: &Response<B>) -> Option<Shed> {
        match self.signal(response) {
            Signal::Head(StatusCode::TOO_MANY_REQUESTS, _)
            | Signal::GrpcStatus(code::RESOURCE_EXHAUSTED, _) => Some(Shed::Quota),
            Signal::Head(StatusCode::SERVICE_UNAVAILABLE, _)
            | Signal::GrpcStatus(code::UNAVAILABLE, _) => Some(Shed::Overload),
            _ => None,
        }
    }

    #[cold]
    fn blame<B>(&self, response: &Response<B>, outcome: Outcome) -> Option<Blame> {
        let is_shed = self.shed(response).is_some();
        match delivery(response) {
            _ if response.extensions().get() == Some(&Unserved::StreamRefused) => {
                Some(Blame::Overload)
            }
            Delivery::NotSent if response.extensions().get::<Unserved>().is_some() => {
                Some(Blame::Unsent)
            }
            Delivery::Answered if is_shed => Some(Blame::Overload),
            Delivery::Answered if outcome == Outcome::Failure => Some(Blame::Target),
            _ => (outcome == Outcome::Neutral).then_some(Blame::Caller),
        }
    }

    #[inline]
    fn signal<'a, B>(&self, response: &'a Response<B>) -> Signal<'a> {
        let (headers, marks) = (response.headers(), response.extensions());
        match self.is_grpc.then(|| grpc::status(headers)).flatten() {
            Some(status) => Signal::GrpcStatus(status, headers),
            None if self.is_grpc
                && let Some(ending) = marks.get::<GrpcEnding>() =>
            {
                ending.signal()
            }
            None => Signal::Head(response.status(), headers),
        }
    }
}

impl<B, Err> Call<Response<Body<B>>, Err> for HttpCall
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    fn reject(&self, why: Rejection) -> Result<Response<Body<B>>, Err> {
        Ok(self.render(None, why))
    }

    fn reject_as(&self, layer: &Arc<str>, why: Rejection) -> Result<Response<Body<B>>, Err> {
        let route = self.route.as_ref().map(ToString::to_string);
        Ok(self.render(Some(RejectedBy { layer: layer.clone(), route }), why))
    }

    fn reject_as_another_was(&self, why: Rejection) -> Result<Response<Body<B>>, Err> {
        let is_failure = why.outcome() == Outcome::Failure;
        let mut response = self.render(None, why);
        if is_failure {
            response.extensions_mut().insert(CopiedFailure);
        }
        Ok(response)
    }

    fn imitate(&self, status: u16) -> Option<Response<Body<B>>> {
        Response::builder()
            .status(status)
            .header(CACHE_CONTROL, "no-store")
            .body(Body::default())
            .ok()
    }

    fn route(&self) -> Option<Route<'_>> {
        self.route.as_ref().map(RouteName::as_route)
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

    fn ending(&self, result: &Result<Response<Body<B>>, Err>) -> Ending {
        let Ok(response) = result else { return self.outcome(Signal::Error).into() };
        let marks = response.extensions();
        if marks.get::<CopiedFailure>().is_some() || marks.get::<FallbackUsed>().is_some() {
            return Ending::Failed;
        }
        let signal = self.signal(response);
        match (marks.get::<Rejection>(), self.outcome(signal)) {
            (Some(why), _) => why.ending(),
            (None, Outcome::Success) if signal.says_no() => Ending::Declined,
            (None, outcome) => outcome.into(),
        }
    }

    fn failed_for_another(&self, result: &Result<Response<Body<B>>, Err>) -> bool {
        result.as_ref().is_ok_and(|response| response.extensions().get::<CopiedFailure>().is_some())
    }

    #[inline]
    fn watch(&self, result: &mut Result<Response<Body<B>>, Err>, mut permit: impl Permit) {
        let head = self.judge(result);
        let Ok(response) = result else { return permit.settle(head) };
        if head != Outcome::Success
            && AttemptEnd::current().blame.is_none()
            && let Some(blame) = self.blame(response, head)
        {
            AttemptEnd::blame(blame);
        }
        if permit.outlasts_upgrade()
            && let Some(upgrade) = super::UpgradePermit::of(response)
        {
            permit.settle(head);
            return upgrade.hold(permit);
        }
        let framing = Framing::of(self, response.headers());
        response.body_mut().watch(permit, self, head, framing);
    }

    #[inline]
    fn promises_length(&self, result: &Result<Response<Body<B>>, Err>) -> bool {
        result.as_ref().is_ok_and(|response| response.headers().contains_key(CONTENT_LENGTH))
    }

    #[inline]
    fn cardinality(&self) -> Cardinality {
        self.grpc_method.map_or(Cardinality::Unary, GrpcMethod::cardinality)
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

    fn delivery(&self, result: &Result<Response<Body<B>>, Err>) -> Delivery {
        result.as_ref().map_or(Delivery::Unknown, delivery)
    }

    fn mark_repeated(&self, result: &mut Result<Response<Body<B>>, Err>) {
        if let Ok(response) = result {
            response.extensions_mut().insert(Repeated);
        }
    }

    fn is_throttled(&self, result: &Result<Response<Body<B>>, Err>) -> bool {
        let Ok(response) = result else { return false };
        let trailers =
            response.extensions().get().and_then(|GrpcEnding(trailers)| trailers.as_deref());
        response.extensions().get::<Rejection>().is_none()
            && (response.status() == StatusCode::TOO_MANY_REQUESTS
                || grpc::status(trailers.unwrap_or(response.headers()))
                    == Some(code::RESOURCE_EXHAUSTED))
    }

    #[inline]
    fn is_retryable(&self, result: &Result<Response<Body<B>>, Err>) -> Option<bool> {
        let retry_if = self.settings().find_map(|settings| settings.retry_if.as_ref())?;
        let response = services_own(result)?;
        retry_if(self.signal(response))
    }

    fn pushback(&self, result: &Result<Response<Body<B>>, Err>) -> Pushback {
        result.as_ref().map_or(Pushback::Unsaid, |response| pushback(response.headers()))
    }

    fn backpressure(&self, result: &Result<Response<Body<B>>, Err>) -> Option<Backpressure> {
        let response = services_own(result)?;
        let shed = self.shed(response);
        let pause = match pushback(response.headers()) {
            Pushback::After(time) if shed.is_some() => Some(time),
            _ => until_quota(response.headers()),
        };
        let pause = pause.filter(|_| response.extensions().get::<OneReplicasPause>().is_none());
        Some(Backpressure { shed, pause })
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

/// The response, if it came from the service and not from a layer that refused the call.
#[inline]
fn services_own<B, Err>(result: &Result<Response<B>, Err>) -> Option<&Response<B>> {
    result.as_ref().ok().filter(|response| response.extensions().get::<Rejection>().is_none())
}
