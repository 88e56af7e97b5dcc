//! A request on its way to the origin, and its response on the way back to the caller that asked.
//!
//! A cache wants a whole response, or word that the one it has still holds. So it takes a caller's
//! conditions off the request, adds its own, and judges the caller's itself when the response comes.

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri,
    header::{IF_NONE_MATCH, LAST_MODIFIED, RANGE},
};
use seawall_core::share::Purpose;
use tokio::time::Instant;

use super::{
    audience::Class,
    directives::Directives,
    relay::Read,
    resource::original_uri,
    stored::{CACHE_STATUS, Snapshot},
    validators,
    wish::{CONDITIONS, Wish},
};
use crate::{Body, grpc};

/// Each 304 can add headers to a stored response. Past this many it is loaded afresh.
const MAX_FIELDS: usize = 1000;

/// What is remembered of a request until its response comes.
#[derive(Debug)]
pub struct Memo {
    /// As the caller sent them.
    pub(super) headers: HeaderMap,
    pub(super) uri: Uri,
    pub(super) class: Class,
    pub(super) wish: Wish,
    pub(super) is_grpc: bool,
    pub(super) sent: Instant,
    pub(super) basis: Option<Snapshot>,
    pub(super) validation: Validation,
    /// A unary gRPC reply, which is read before it is judged.
    pub(super) reply: Option<Read>,
}

/// Whose conditions the origin was given, and what it said to the cache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Validation {
    /// The caller's, if it had any.
    Untouched,
    /// Nobody's.
    Unconditional,
    /// The cache's.
    Asked,
    /// The cache's, and the basis still holds.
    Confirmed,
    /// The cache's, and the basis holds, but the 304's headers may be one user's own.
    Personal,
    /// The cache's, but the 304 cannot renew the basis, which serves this once and is dropped.
    Doubtful,
}

impl Memo {
    pub(super) fn prepare<B>(
        request: &mut Request<B>,
        class: Class,
        purpose: Purpose,
        basis: Option<&Snapshot>,
    ) -> Self {
        let mut memo = Self {
            headers: request.headers().clone(),
            uri: original_uri(request).clone(),
            class,
            wish: Wish::of(request),
            is_grpc: grpc::is_call(request),
            sent: Instant::now(),
            basis: basis.cloned(),
            validation: Validation::Untouched,
            reply: None,
        };
        let headers = request.headers_mut();
        if purpose == Purpose::Refresh {
            headers.remove(&grpc::TIMEOUT);
        }
        if !memo.is_grpc && memo.wants_whole(purpose) {
            for name in &CONDITIONS {
                headers.remove(name);
            }
            memo.validation = Validation::Unconditional;
            if let Some(basis) = basis.filter(|basis| validators::can_be_revalidated(basis)) {
                validators::ask(basis, headers);
                memo.validation = Validation::Asked;
            }
        }
        memo
    }

    /// A range may be of something huge, and a user's own page is seldom stored. Unless the whole
    /// has been stored before, asking for it would only waste the origin's work.
    fn wants_whole(&self, purpose: Purpose) -> bool {
        let was_stored = self.basis.as_ref().is_some_and(|basis| basis.status.is_success());
        let is_promising = !self.class.has_credentials && !self.headers.contains_key(RANGE);
        was_stored || purpose == Purpose::Refresh || (purpose == Purpose::Fill && is_promising)
    }

    /// Whether the origin was given the caller's own range or conditions.
    pub(super) fn sent_conditions(&self) -> bool {
        self.class.is_conditional && self.validation == Validation::Untouched
    }

    /// Turns a 304 for the cache's own conditions into the whole response that it stands for.
    pub(super) fn restore<B>(&mut self, response: &mut Response<Body<B>>) {
        let is_answer =
            self.validation == Validation::Asked && response.status() == StatusCode::NOT_MODIFIED;
        let Some(basis) = self.basis.as_ref().filter(|_| is_answer) else { return };
        let mut headers = validators::updated(&basis.headers, response.headers());
        let holds = validators::renews(response.headers(), &basis.headers);
        let said = Directives::parse(response.headers());
        self.validation = if !holds || headers.len() > MAX_FIELDS {
            validators::disown(&mut headers);
            Validation::Doubtful
        } else if self.class.has_credentials && !said.public && said.s_maxage.is_none() {
            Validation::Personal
        } else {
            Validation::Confirmed
        };
        *response.headers_mut() = headers;
        *response.status_mut() = basis.status;
        *response.body_mut() = Body::buffered(basis.body.clone());
    }

    pub(super) fn finish<B>(self, response: &mut Response<Body<B>>) {
        let holds = matches!(self.validation, Validation::Confirmed | Validation::Personal);
        let is_restored = holds || self.validation == Validation::Doubtful;
        let status = match self.basis {
            Some(_) if is_restored => "seawall; fwd=stale; fwd-status=304",
            Some(_) => "seawall; fwd=stale",
            None => "seawall; fwd=miss",
        };
        response.headers_mut().append(CACHE_STATUS, HeaderValue::from_static(status));
        // `Date` can stand in for `Last-Modified` only in a stored response: a new one may differ.
        let can_be_judged = self.headers.contains_key(IF_NONE_MATCH)
            || response.headers().contains_key(LAST_MODIFIED);
        let is_new = matches!(self.validation, Validation::Unconditional | Validation::Asked);
        if holds || (is_new && can_be_judged) {
            let whole = self.basis.as_ref().filter(|_| holds).map(|basis| &basis.body);
            self.wish.grant(response, whole);
        }
    }
}

#[cfg(test)]
mod tests;
