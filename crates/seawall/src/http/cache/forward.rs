//! A request on its way to the origin, and its response on the way back to the caller that asked.
//!
//! A cache wants a whole response, or word that the one it has still holds. So it takes a caller's
//! conditions off the request, adds its own, and judges the caller's itself when the response comes.

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri,
    header::{IF_NONE_MATCH, LAST_MODIFIED, RANGE},
    request::Parts,
};
use tokio::time::Instant;

use super::{
    NotShared,
    audience::Class,
    directives::Directives,
    preconditions::Preconditions,
    relay::BodyRead,
    resource::original_uri,
    stored::{CACHE_STATUS, Snapshot, Stored},
    validators,
};
use crate::{
    http::{Body, grpc},
    policy::share::{LoadContext, Purpose, Reuse},
};

/// Each 304 can add headers to a stored response. Past this many it is loaded afresh.
const MAX_FIELDS: usize = 1000;

/// What is remembered of a request until its response comes.
#[derive(Debug)]
pub struct RequestMeta {
    /// As the caller sent them.
    pub(super) headers: HeaderMap,
    pub(super) uri: Uri,
    pub(super) class: Class,
    pub(super) preconditions: Preconditions,
    pub(super) is_grpc: bool,
    pub(super) sent: Instant,
    pub(super) basis: Option<Snapshot>,
    pub(super) reuse: Reuse,
    pub(super) is_hot: bool,
    is_bypass: bool,
    pub(super) validation: Validation,
    /// The request without conditions, while the origin has been given the cache's.
    unconditional: Option<Box<Parts>>,
    pub(super) not_shared: Option<NotShared>,
    /// A unary gRPC reply, which is read before it is judged.
    pub(super) reply: Option<BodyRead>,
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
}

impl RequestMeta {
    pub(super) fn prepare<B>(
        request: &mut Request<B>,
        class: Class,
        load: &LoadContext<'_, Stored>,
    ) -> Self {
        let (purpose, basis) = (load.purpose, load.basis.and_then(Stored::snapshot));
        let mut request_meta = Self {
            headers: request.headers().clone(),
            uri: original_uri(request).clone(),
            class,
            preconditions: Preconditions::of(request, class),
            is_grpc: grpc::is_call(request),
            sent: Instant::now(),
            basis: basis.cloned(),
            reuse: load.reuse,
            is_hot: load.is_hot,
            is_bypass: purpose == Purpose::Bypass,
            validation: Validation::Untouched,
            unconditional: None,
            not_shared: None,
            reply: None,
        };
        let headers = request.headers_mut();
        if purpose == Purpose::Refresh {
            headers.remove(&grpc::TIMEOUT);
        }
        if let Some((time, callers)) = load.extended_to.zip(grpc::timeout(headers)) {
            grpc::set_timeout(headers, time.max(callers));
        }
        if !request_meta.is_grpc && request_meta.wants_whole(purpose) {
            for name in request_meta.preconditions.names() {
                headers.remove(name);
            }
            request_meta.validation = Validation::Unconditional;
            if let Some(basis) =
                basis.filter(|it| validators::can_be_revalidated(it.status, &it.headers))
            {
                request_meta.unconditional = Some(Box::new(head_of(request)));
                validators::ask(basis, request.headers_mut());
                request_meta.validation = Validation::Asked;
            }
        }
        request_meta
    }

    /// A range may be of something huge, and a user's own page is seldom stored. Unless the whole
    /// has been stored before, asking for it would only waste the origin's work.
    fn wants_whole(&self, purpose: Purpose) -> bool {
        let was_stored = self.basis.as_ref().is_some_and(|basis| basis.status.is_success());
        let is_promising = !self.class.is_personal && !self.headers.contains_key(RANGE);
        was_stored || purpose == Purpose::Refresh || (purpose == Purpose::Fill && is_promising)
    }

    /// Whether the origin was given the caller's own range or conditions.
    pub(super) fn sent_conditions(&self) -> bool {
        self.class.is_conditional && self.validation == Validation::Untouched
    }

    /// The request without conditions, if the response is a 304 that cannot renew the basis.
    pub(super) fn ask_again<B>(&mut self, response: &Response<B>) -> Option<Parts> {
        let (head, basis) = self.unconditional.take().zip(self.basis.as_ref())?;
        let new = response.headers();
        let holds = || {
            validators::renews(new, &basis.headers)
                && (basis.headers.len() + new.len() <= MAX_FIELDS
                    || validators::updated(&basis.headers, new).len() <= MAX_FIELDS)
        };
        if response.status() != StatusCode::NOT_MODIFIED || holds() {
            return None;
        }
        (self.validation, self.sent) = (Validation::Unconditional, Instant::now());
        Some(*head)
    }

    /// Turns a 304 for the cache's own conditions into the whole response that it stands for.
    pub(super) fn restore<B>(&mut self, response: &mut Response<Body<B>>) {
        let is_answer =
            self.validation == Validation::Asked && response.status() == StatusCode::NOT_MODIFIED;
        let Some(basis) = self.basis.as_ref().filter(|_| is_answer) else { return };
        let headers = validators::updated(&basis.headers, response.headers());
        let said = Directives::parse(response.headers());
        let is_personal = self.class.is_personal
            && !said.public
            && said.s_maxage.is_none()
            && !validators::only_confirms(response.headers(), &basis.headers);
        self.validation = if is_personal { Validation::Personal } else { Validation::Confirmed };
        *response.headers_mut() = headers;
        *response.status_mut() = basis.status;
        *response.body_mut() = Body::buffered(basis.body.clone());
    }

    pub(super) fn finish<B>(self, response: &mut Response<Body<B>>) {
        let holds = matches!(self.validation, Validation::Confirmed | Validation::Personal);
        let status = match self.basis {
            _ if self.is_bypass => "seawall; fwd=bypass",
            Some(_) if holds => "seawall; fwd=stale; fwd-status=304",
            Some(_) => "seawall; fwd=stale",
            None => "seawall; fwd=miss",
        };
        let detailed = self.not_shared.and_then(|why| {
            response.extensions_mut().insert(why);
            HeaderValue::try_from([status, "; detail=", why.as_str()].concat()).ok()
        });
        response
            .headers_mut()
            .append(CACHE_STATUS, detailed.unwrap_or(HeaderValue::from_static(status)));
        // `Date` can stand in for `Last-Modified` only in a stored response: a new one may differ.
        let can_be_judged = self.headers.contains_key(IF_NONE_MATCH)
            || response.headers().contains_key(LAST_MODIFIED);
        let is_new = matches!(self.validation, Validation::Unconditional | Validation::Asked);
        if holds || (is_new && can_be_judged) {
            let whole = self.basis.as_ref().filter(|_| holds).map(|basis| &basis.body);
            self.preconditions.grant(response, whole);
        }
    }
}

fn head_of<B>(request: &Request<B>) -> Parts {
    let (mut head, ()) = Request::new(()).into_parts();
    (head.method, head.uri, head.version) =
        (request.method().clone(), request.uri().clone(), request.version());
    (head.headers, head.extensions) = (request.headers().clone(), request.extensions().clone());
    head
}

#[cfg(test)]
mod tests;
