//! What the result of a call to the origin leaves for others.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_RANGE},
};
use seawall_core::{
    Rejection,
    share::{Capture, Failure, Kind, Terms},
};
use tokio::time::Instant;
use tower::BoxError;

use super::{
    HttpRules,
    audience::{Audience, Class, Match},
    directives::Directives,
    forward::{Memo, Validation},
    relay::{self, Limits, Read},
    resource::target,
    stored::{Content, Snapshot, Stored},
    unary,
    validators::can_be_revalidated,
    verdict::{Permission, Verdict, is_banned, tags_in},
};
use crate::Body;

/// A body of known length, or a unary reply, is sure to end. So it is given longer than a body
/// that may be a stream.
const SURE_END_WAIT: Duration = Duration::from_secs(20);
/// How long a shared store keeps a response that can only be revalidated.
const KEEP_FOR_REVALIDATION: Duration = Duration::from_hours(1);

impl HttpRules {
    pub(super) fn capture_error(&self, memo: &Memo, failure: Option<Failure>) -> Capture<Stored> {
        match failure {
            Some(Failure::Error(failure))
                if !memo.class.has_credentials && !memo.sent_conditions() =>
            {
                let audience =
                    Audience::new(false, Match::AllHeaders, [].into(), &memo.headers, &self.roles);
                Capture::FailedWith(Stored(Content::Error(audience, failure)))
            }
            _ => unshareable(memo.class, true, None),
        }
    }

    pub(super) fn capture_response<R>(
        &self,
        memo: &mut Memo,
        response: &mut Response<Body<R>>,
        failed: bool,
    ) -> Capture<Stored>
    where
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (class, reply) = (memo.class, memo.reply.take());
        let verdict = Verdict::of(response, class, &self.freshness, memo.sent.elapsed());
        let verdict = match &reply {
            Some(reply) if unary::ran_out_of_time(reply, failed) => return Capture::Nothing,
            _ if memo.is_grpc => unary::narrow(verdict, response, reply.as_ref(), failed),
            _ if is_the_callers_own(memo, response) => Verdict::NotThisOne,
            _ => verdict,
        };
        let Permission { is_public, matching, vary, terms } = match verdict {
            Verdict::Share(permission) => permission,
            // One user's own page does not displace the public one.
            Verdict::Never if class.has_credentials && memo.basis.is_some() => {
                return unshareable(class, failed, None);
            }
            Verdict::NotThisOne => return unshareable(class, failed, None),
            Verdict::Never => return unshareable(class, failed, Some(Kind::Unshareable)),
        };

        let audience = Audience::new(is_public, matching, vary, &memo.headers, &self.roles);
        let head = Snapshot::of_head(response, failed);
        let is_value = !failed || (matching == Match::Vary && may_store_failure(memo, response));
        let (terms, head_came) = (final_terms(terms, memo, &head), Instant::now());
        let with_body = move |read| match read {
            Read::PastLimits => unshareable(class, failed, Some(Kind::Unshareable)),
            Read::Abandoned => Capture::Nothing,
            Read::Broken(failure) => Capture::FailedWith(Stored(Content::Error(audience, failure))),
            Read::Whole(body) if body.trailers.as_deref().is_some_and(trailers_ban_sharing) => {
                unshareable(class, failed, Some(Kind::Unshareable))
            }
            Read::Whole(body) => {
                let terms = terms.map(|mut terms| {
                    terms.age += terms.ttl.map_or(Duration::ZERO, |_| head_came.elapsed());
                    terms.tags.extend(body.trailers.iter().flat_map(|trailers| tags_in(trailers)));
                    terms
                });
                let stored = Stored(Content::Response(audience, Snapshot { body, ..head }));
                if is_value { Capture::Value(stored, terms) } else { Capture::FailedWith(stored) }
            }
        };
        let limits = self.limits(memo, response);
        match reply.map_or_else(|| relay::read(response.body_mut(), limits), Ok) {
            Ok(read) => with_body(read),
            Err(reading) => Capture::Later(Box::pin(async move { with_body(reading.await) })),
        }
    }

    pub(super) fn limits<B: http_body::Body>(&self, memo: &Memo, response: &Response<B>) -> Limits {
        let has_body = !memo.wish.is_head() && response.status() != StatusCode::NO_CONTENT;
        let length = response.headers().get(CONTENT_LENGTH).filter(|_| has_body);
        let length = length.and_then(|length| length.to_str().ok()?.trim().parse().ok());
        let will_end = memo.is_grpc || length.or(response.body().size_hint().exact()).is_some();
        let time =
            if will_end { self.max_body_wait.max(SURE_END_WAIT) } else { self.max_body_wait };
        Limits { size: self.max_body_size, time, length }
    }
}

/// Whether the response may be shaped by its caller's range, conditions or credentials, although
/// its status and headers would let it be shared.
fn is_the_callers_own<B>(memo: &Memo, response: &Response<B>) -> bool {
    let is_odd =
        response.status().as_u16() >= 400 || response.headers().contains_key(CONTENT_RANGE);
    memo.validation == Validation::Personal || (is_odd && memo.sent_conditions())
}

/// A 5xx that declares its freshness is stored, but never in place of a good response, which
/// stale-if-error may need.
fn may_store_failure<B>(memo: &Memo, response: &Response<B>) -> bool {
    !memo.is_grpc
        && response.status().is_server_error()
        && response.extensions().get::<Rejection>().is_none()
        && memo.basis.as_ref().is_none_or(|basis| basis.status.is_server_error())
}

/// The response's terms, with what the request adds. `None` if the caller forbids storing.
fn final_terms(mut terms: Terms, memo: &Memo, head: &Snapshot) -> Option<Terms> {
    terms.tags.push(target(&memo.uri).into());
    terms.renews_basis = memo.validation == Validation::Confirmed;
    if !memo.is_grpc && can_be_revalidated(head) {
        terms.keep_as_basis = KEEP_FOR_REVALIDATION;
    }
    (!Directives::parse(&memo.headers).no_store).then_some(terms)
}

fn trailers_ban_sharing(trailers: &HeaderMap) -> bool {
    let directives = Directives::parse(trailers);
    is_banned(&directives, trailers)
        || directives.no_cache
        || directives.max_age == Some(Duration::ZERO)
}

/// Sends the waiters on in parallel. With a `kind`, later callers do not wait either.
fn unshareable(class: Class, failed: bool, kind: Option<Kind>) -> Capture<Stored> {
    let marker = Stored(Content::Unshareable(class));
    if failed {
        return Capture::FailedWith(marker);
    }
    Capture::Value(marker, kind.map(|kind| Terms { kind, ..Terms::default() }))
}

#[cfg(test)]
mod tests;
