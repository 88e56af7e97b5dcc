//! What the result of a call to the origin leaves for others.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_RANGE},
};
use seawall_core::Rejection;
use tokio::time::Instant;
use tower::BoxError;

use super::{
    Audience, HttpRules, NotShared,
    audience::Class,
    budget::ByteBudget,
    directives::Directives,
    forward::{RequestMeta, Validation},
    negotiation::implied_vary,
    reason::Reporter,
    relay::{self, BodyRead, RelayLimits},
    stored::{Content, Snapshot, Stored},
    unary,
    url::RequestTarget,
    validators::can_be_revalidated,
    variance::{Comparison, Variance},
    verdict::{Permission, Verdict, check_bans, tags_in},
};
use crate::{
    http::Body,
    policy::share::{CacheMeta, Capture, Failure, Kind, Obstacle, Reuse},
};

/// How long a body may take if it is sure to end: it has a length or a lifetime of its own, or is
/// a unary reply.
const SURE_END_WAIT: Duration = Duration::from_secs(20);
/// How long any other may take before it is taken for a stream. A cache has more to gain by
/// waiting than a coalescer.
const CACHE_BODY_WAIT: Duration = Duration::from_secs(5);
const COALESCE_BODY_WAIT: Duration = Duration::from_secs(1);
/// How long a body of known length may pause, while its waiters could have an older response.
const RELOAD_IDLE: Duration = Duration::from_secs(3);
/// How long a shared store keeps a response that can only be revalidated.
const KEEP_FOR_REVALIDATION: Duration = Duration::from_hours(1);

impl HttpRules {
    pub(super) fn capture_error(
        &self,
        request_meta: &RequestMeta,
        failure: Option<Failure>,
    ) -> Capture<Stored> {
        match failure {
            Some(Failure::Error(failure))
                if !request_meta.class.is_personal && !request_meta.sent_conditions() =>
            {
                let variance = Variance::new(
                    false,
                    self.matching(false),
                    [].into(),
                    &request_meta.headers,
                    &self.roles,
                );
                Capture::FailedWith(Stored::new(Content::Error(variance, failure)))
            }
            _ => Capture::FailedWith(Stored::new(Content::Unshareable(request_meta.class))),
        }
    }

    pub(super) fn capture_response<R>(
        &self,
        request_meta: &mut RequestMeta,
        response: &mut Response<Body<R>>,
        failed: bool,
    ) -> Capture<Stored>
    where
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let reply = request_meta.reply.take();
        if reply.as_ref().is_some_and(|reply| unary::ran_out_of_time(reply, failed)) {
            return Capture::Nothing;
        }
        let withholding = Withholding::new(self, request_meta, response.status(), failed);
        let permission = match self.permission(request_meta, response, reply.as_ref(), failed) {
            Ok(permission) => permission,
            Err(why) => {
                return withholding
                    .capture(*request_meta.not_shared.insert(withholding.reason(why)));
            }
        };

        let limits = self.limits(request_meta, response, permission.declares_freshness);
        let is_value =
            !failed || (permission.declares_freshness && may_store_failure(request_meta, response));
        let head = Snapshot::of_head(response, failed);
        let (variance, meta) = self.final_terms(permission, request_meta, &head);
        let read = reply.map_or_else(|| relay::read(response.body_mut(), limits), Ok);
        request_meta.not_shared = match &read {
            Ok(BodyRead::PastLimits(why)) => Some(withholding.reason(*why)),
            _ if request_meta.reuse == Reuse::InFlight => None,
            _ if !is_value => Some(NotShared::Failure),
            _ => meta.is_none().then_some(NotShared::RequestNoStore),
        };

        let (not_stored, head_came) = (request_meta.not_shared, Instant::now());
        let with_body = move |read| match read {
            BodyRead::PastLimits(why) => withholding.capture(withholding.reason(why)),
            BodyRead::Abandoned => Capture::Nothing,
            BodyRead::Broken(failure) => {
                withholding.reporter.report(NotShared::Failure);
                Capture::FailedWith(Stored::new(Content::Error(variance, failure)))
            }
            BodyRead::Whole(body) => {
                if let Some(Err(why)) = body.trailers.as_deref().map(check_trailers) {
                    return withholding.capture(why);
                }
                not_stored.into_iter().for_each(|why| withholding.reporter.report(why));
                let meta = meta.map(|mut meta| {
                    meta.age += meta.ttl.map_or(Duration::ZERO, |_| head_came.elapsed());
                    meta.tags.extend(body.trailers.iter().flat_map(|trailers| tags_in(trailers)));
                    meta
                });
                let stored = Stored::new(Content::Response(variance, Snapshot { body, ..head }));
                if is_value { Capture::Value(stored, meta) } else { Capture::FailedWith(stored) }
            }
        };
        match read {
            Ok(read) => with_body(read),
            Err(reading) => Capture::Later(Box::pin(async move { with_body(reading.await) })),
        }
    }

    /// The verdict on a response's head, narrowed by its request and by what the layer is for.
    fn permission<B>(
        &self,
        request_meta: &RequestMeta,
        response: &Response<B>,
        reply: Option<&BodyRead>,
        failed: bool,
    ) -> Verdict {
        let verdict = self.verdict(response, request_meta.class, request_meta.sent.elapsed());
        let permission = match request_meta.validation {
            _ if request_meta.is_grpc => unary::narrow(verdict, response, reply, failed)?,
            Validation::Personal => return Err(self.why_personal()),
            _ if self.is_the_callers_own(request_meta, response) => return Err(NotShared::Request),
            _ => verdict?,
        };
        if failed || is_of_use_later(&permission.meta, request_meta, response) {
            return Ok(permission);
        }
        Err(NotShared::NoLifetime)
    }

    /// Whether the response may be shaped by its caller's range, conditions or spelling of the URL,
    /// although its status and headers would let it be shared.
    fn is_the_callers_own<B>(&self, request_meta: &RequestMeta, response: &Response<B>) -> bool {
        let status = response.status();
        let is_odd = status.as_u16() >= 400 || response.headers().contains_key(CONTENT_RANGE);
        let differs_in_case = || {
            let target = RequestTarget::of(&request_meta.uri, &self.keys.ignored_query);
            !target.is_normal() && !target.is_respelled()
        };
        (is_odd && request_meta.sent_conditions())
            || ((status.is_redirection() || status.is_client_error()) && differs_in_case())
    }

    fn matching(&self, declares_freshness: bool) -> Comparison {
        if declares_freshness || self.audience == Some(Audience::Public) {
            Comparison::Vary
        } else {
            Comparison::AllHeaders
        }
    }

    /// Who may have the response, and its `CacheMeta` with what the request adds. There is none if the
    /// caller forbids storing.
    fn final_terms(
        &self,
        permission: Permission,
        request_meta: &RequestMeta,
        head: &Snapshot,
    ) -> (Variance, Option<CacheMeta>) {
        let Permission { is_public, declares_freshness, mut vary, mut meta } = permission;
        let matching = self.matching(declares_freshness);
        vary.extend(implied_vary(&request_meta.headers, &head.headers));
        vary.sort_unstable_by(|one, other| one.as_str().cmp(other.as_str()));
        vary.dedup();
        let variance =
            Variance::new(is_public, matching, vary.into(), &request_meta.headers, &self.roles);

        meta.tags.extend(self.keys.tags(&request_meta.uri, &request_meta.headers));
        meta.renews_basis = request_meta.validation == Validation::Confirmed;
        if !request_meta.is_grpc && can_be_revalidated(head.status, &head.headers) {
            meta.keep_as_basis = KEEP_FOR_REVALIDATION;
        }
        (variance, (!Directives::parse(&request_meta.headers).no_store).then_some(meta))
    }

    pub(super) fn limits<B: http_body::Body>(
        &self,
        request_meta: &RequestMeta,
        response: &Response<B>,
        declares_freshness: bool,
    ) -> RelayLimits {
        let has_body =
            !request_meta.preconditions.is_head() && response.status() != StatusCode::NO_CONTENT;
        let length = response.headers().get(CONTENT_LENGTH).filter(|_| has_body);
        let length = length.and_then(|length| length.to_str().ok()?.trim().parse().ok());
        let is_sized = length.or(response.body().size_hint().exact()).is_some();
        let time = match self.max_body_wait {
            wait if is_sized || request_meta.is_grpc => wait.unwrap_or_default().max(SURE_END_WAIT),
            Some(wait) => wait,
            None if declares_freshness => SURE_END_WAIT,
            None if request_meta.reuse == Reuse::InFlight => COALESCE_BODY_WAIT,
            None => CACHE_BODY_WAIT,
        };
        let idle = if is_sized && request_meta.basis.is_some() { RELOAD_IDLE } else { time };
        let budget =
            if request_meta.is_hot { ByteBudget::unlimited() } else { self.budget.clone() };
        RelayLimits { size: self.max_body_size, time, idle, length, budget }
    }
}

/// A cache gives its waiters only what it could give to a later caller, or could revalidate for
/// one. A coalescer was asked to share the rest too.
fn is_of_use_later<B>(
    meta: &CacheMeta,
    request_meta: &RequestMeta,
    response: &Response<B>,
) -> bool {
    let Reuse::WhileFresh { default_ttl, negative_ttl } = request_meta.reuse else { return true };
    let usual = if meta.kind == Kind::NotFound { negative_ttl } else { default_ttl };
    let Some(ttl) = meta.ttl.or(usual) else { return false };
    let can_be_checked =
        !request_meta.is_grpc && can_be_revalidated(response.status(), response.headers());
    let outlasts_age = meta.stale_while_revalidate.max(meta.stale_if_error) > Some(meta.age);
    !ttl.is_zero()
        || ((can_be_checked || outlasts_age) && !Directives::parse(&request_meta.headers).no_store)
}

/// A 5xx that declares its freshness is stored, but never in place of a good response, which
/// stale-if-error may need.
fn may_store_failure<B>(request_meta: &RequestMeta, response: &Response<B>) -> bool {
    !request_meta.is_grpc
        && response.status().is_server_error()
        && response.extensions().get::<Rejection>().is_none()
        && request_meta.basis.as_ref().is_none_or(|basis| basis.status.is_server_error())
}

fn check_trailers(trailers: &HeaderMap) -> Result<(), NotShared> {
    let directives = Directives::parse(trailers);
    check_bans(&directives, trailers)?;
    let is_fresh = !directives.no_cache && directives.max_age != Some(Duration::ZERO);
    if is_fresh { Ok(()) } else { Err(NotShared::NoLifetime) }
}

/// What must be known of a call to keep its response from others, even after its head has gone.
struct Withholding {
    class: Class,
    failed: bool,
    has_basis: bool,
    is_temporary: bool,
    reporter: Arc<Reporter>,
}

impl Withholding {
    fn new(
        rules: &HttpRules,
        request_meta: &RequestMeta,
        status: StatusCode,
        failed: bool,
    ) -> Self {
        let (class, has_basis) = (request_meta.class, request_meta.basis.is_some());
        let is_temporary = matches!(status.as_u16(), 302 | 303 | 307);
        Self { class, failed, has_basis, is_temporary, reporter: rules.reporter.clone() }
    }

    /// A failure would not have been stored for any audience.
    fn reason(&self, why: NotShared) -> NotShared {
        if self.failed && why != NotShared::Status { NotShared::Failure } else { why }
    }

    /// Sends the waiters on in parallel.
    fn capture(&self, why: NotShared) -> Capture<Stored> {
        self.reporter.report(why);
        let marker = Stored::new(Content::Unshareable(self.class));
        match why {
            _ if self.failed => Capture::FailedWith(marker),
            // These say nothing of the next response.
            NotShared::Status | NotShared::Fallback | NotShared::Request => {
                Capture::Value(marker, None)
            }
            NotShared::TooSlow => Capture::Unshareable(marker, Obstacle::Stalled),
            // One user's own page does not displace the public one.
            _ if self.class.is_personal && self.has_basis => Capture::Value(marker, None),
            NotShared::SetCookie | NotShared::OverBudget => {
                Capture::Unshareable(marker, Obstacle::Passing)
            }
            _ if self.is_temporary => Capture::Unshareable(marker, Obstacle::Passing),
            _ => Capture::Unshareable(marker, Obstacle::Lasting),
        }
    }
}

#[cfg(test)]
mod tests;
