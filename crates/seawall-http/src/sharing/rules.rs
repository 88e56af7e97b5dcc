use std::{fmt, hash::Hasher, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderName, Method, Request, Response, Uri,
    header::{ACCEPT, CONTENT_LENGTH, UPGRADE},
    uri::Authority,
};
use seawall_core::{
    ConfigError, Rejection,
    cache::{CacheRules, Codec, Named},
    config::{BadSetting, Check},
    key::{Digest, Digester},
    share::{Capture, Failure, Fit, Kind, Route, Rules, Served, Sharing, Slot, Terms},
};
use tower::BoxError;

use super::{
    audience::{Audience, Class, Match, digest_fields},
    codec::HttpCodec,
    directives::Directives,
    fields::{Role, Roles, list},
    freshness::Sources,
    relay::{self, Limits, Read},
    resource::{Resource, original_uri, target},
    stored::{Content, Snapshot, Stored},
    verdict::{Permission, Verdict, names_event_stream},
};
use crate::{Body, FallbackUsed, RequestBody, grpc};

/// A body of known length is sure to end, so it is given longer than one that may be a stream.
const KNOWN_LENGTH_WAIT: Duration = Duration::from_secs(20);

/// The sharing rules of [`HttpCache`](super::HttpCache) and [`HttpCoalesce`](super::HttpCoalesce).
#[derive(Clone)]
pub struct HttpRules {
    pub(super) roles: Roles,
    pub(super) partition: Option<Partition>,
    pub(super) freshness: Sources,
    pub(super) max_body_size: usize,
    pub(super) max_body_wait: Duration,
    pub(super) fault: Option<BadSetting>,
}

/// How to tell whose request it is.
#[derive(Clone)]
pub(super) enum Partition {
    Header(HeaderName),
    Extension(Arc<WriteUser>),
}

type WriteUser = dyn Fn(&Extensions, &mut dyn Hasher) -> Option<()> + Send + Sync;

/// What is remembered of a request until its response comes.
#[derive(Debug)]
pub struct Memo {
    headers: HeaderMap,
    class: Class,
    is_head: bool,
    target: String,
}

impl Default for HttpRules {
    fn default() -> Self {
        Self {
            roles: Roles::default(),
            partition: None,
            freshness: Sources::default(),
            max_body_size: 1 << 20,
            max_body_wait: Duration::from_secs(1),
            fault: None,
        }
    }
}

impl fmt::Debug for HttpRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRules").finish_non_exhaustive()
    }
}

impl HttpRules {
    fn user<B>(&self, request: &Request<B>) -> Option<Digest> {
        let headers = request.headers();
        match self.partition.as_ref()? {
            Partition::Extension(write) => {
                let mut digester = Digester::new("user");
                write(request.extensions(), &mut digester).map(|()| digester.digest())
            }
            // The header may name a whole tenant, so any other credentials still keep users apart.
            Partition::Header(name) => headers.contains_key(name).then(|| {
                let credentials =
                    headers.iter().filter(|(name, value)| self.roles.is_credential(name, value));
                let mut names: Vec<_> = credentials.map(|(name, _)| name).chain([name]).collect();
                names.sort_unstable_by_key(|name| name.as_str());
                names.dedup();
                digest_fields(headers, names)
            }),
        }
    }

    /// Within a user's own partition, credentials give nothing away.
    fn has_credentials<B>(&self, request: &Request<B>) -> bool {
        let in_url =
            request.uri().authority().is_some_and(|authority| authority.as_str().contains('@'));
        let in_headers =
            || request.headers().iter().any(|(name, value)| self.roles.is_credential(name, value));
        in_url || (in_headers() && self.user(request).is_none())
    }

    fn class<B>(&self, request: &Request<B>) -> Class {
        let is_condition = |name| self.roles.get(name) == Some(Role::Condition);
        Class {
            has_credentials: self.has_credentials(request),
            is_conditional: request.headers().keys().any(is_condition),
        }
    }

    fn variant<B>(&self, request: &Request<B>) -> Option<Digest> {
        let (uri, method, user) = (request.uri(), request.method(), self.user(request));
        let scheme = uri.scheme_str().unwrap_or("http");
        // A proxy may send one incoming request, extensions and all, to several places.
        let is_rewritten = uri != original_uri(request);
        (method != Method::GET || scheme != "http" || user.is_some() || is_rewritten).then(|| {
            let mut digester = Digester::new("request");
            digester.field(method.as_str()).field(scheme).field(user.unwrap_or_default().0);
            if is_rewritten {
                digester.field(uri.authority().map_or("", Authority::as_str)).field(target(uri));
            }
            digester.digest()
        })
    }

    fn limits<B: http_body::Body>(&self, memo: &Memo, response: &Response<B>) -> Limits {
        let length = response
            .headers()
            .get(CONTENT_LENGTH)
            .filter(|_| !memo.is_head && response.status() != 204);
        let length = length.and_then(|length| length.to_str().ok()?.trim().parse().ok());
        let is_known = length.or(response.body().size_hint().exact()).is_some();
        let time =
            if is_known { self.max_body_wait.max(KNOWN_LENGTH_WAIT) } else { self.max_body_wait };
        Limits { size: self.max_body_size, time, length }
    }
}

impl Sharing for HttpRules {
    type Key = Resource;
    type Value = Stored;

    fn check(&self, check: &Check<'_>) -> Result<(), ConfigError> {
        check.earlier(self.fault.as_ref())?;
        check.positive("max_body_size", Some(self.max_body_size))?;
        check.positive("max_body_wait", Some(self.max_body_wait))
    }
}

impl CacheRules for HttpRules {
    fn heap_size(_key: &Resource, value: &Stored) -> usize {
        value.heap_size()
    }

    fn codec() -> impl Codec<Resource, Stored> {
        HttpCodec
    }

    fn named(name: &str) -> Named<Resource> {
        let url = name.parse::<Uri>().ok().and_then(|url| Resource::of_url(&url));
        // Every entry has its path and query as a tag.
        url.map_or_else(|| Named::Tag(name.into()), Named::Key)
    }
}

impl<B: RequestBody, R, Err> Rules<Request<B>, Response<Body<R>>, Err> for HttpRules
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Memo = Memo;

    #[inline]
    fn route(&self, request: &Request<B>) -> Route<Resource> {
        let (method, headers, body) = (request.method(), request.headers(), request.body());
        if !method.is_safe() && method != Method::CONNECT && !grpc::is_call(request) {
            return Route::Write(Resource::of_request(request));
        }
        let is_shareable = (method == Method::GET || method == Method::HEAD)
            && (body.is_end_stream() || body.size_hint().upper() == Some(0))
            && !headers.contains_key(UPGRADE)
            && !list(headers, &ACCEPT).any(names_event_stream);
        if !is_shareable {
            return Route::Pass;
        }
        Route::Read(Slot { key: Resource::of_request(request), variant: self.variant(request) })
    }

    #[inline]
    fn fit(&self, request: &Request<B>, value: &Stored) -> Fit {
        match &value.0 {
            Content::Unshareable(class) if *class == self.class(request) => Fit::Alone,
            Content::Response(audience, _) | Content::Error(audience, _)
                if audience.is_public || !self.has_credentials(request) =>
            {
                audience.fit(request.headers(), &self.roles)
            }
            _ => self.class(request).elsewhere(),
        }
    }

    fn waits_on_chance(&self, request: &Request<B>) -> bool {
        self.has_credentials(request)
    }

    fn remember(&self, request: &Request<B>) -> Memo {
        Memo {
            headers: request.headers().clone(),
            class: self.class(request),
            is_head: request.method() == Method::HEAD,
            target: target(original_uri(request)).into(),
        }
    }

    fn capture(
        &self,
        memo: Memo,
        result: &mut Result<Response<Body<R>>, Err>,
        failure: Option<Failure>,
    ) -> Capture<Stored> {
        let (class, failed) = (memo.class, failure.is_some());
        let audience = |is_public, matching, vary| {
            Audience::new(is_public, matching, vary, &memo.headers, &self.roles)
        };
        let response = match (result, failure) {
            (Ok(response), _) => response,
            (Err(_), Some(Failure::Error(failure))) if !class.has_credentials => {
                let audience = audience(false, Match::AllHeaders, Box::default());
                return Capture::FailedWith(Stored(Content::Error(audience, failure)));
            }
            (Err(_), _) => return unshareable(class, true, None),
        };
        let Permission { is_public, matching, vary, mut terms } =
            match Verdict::of(response, class, &self.freshness) {
                Verdict::Share(permission) => permission,
                Verdict::NotThisOne => return unshareable(class, failed, None),
                Verdict::Never => return unshareable(class, failed, Some(Kind::Unshareable)),
            };

        let audience = audience(is_public, matching, vary);
        let (head, limits) = (Snapshot::of_head(response, failed), self.limits(&memo, response));
        terms.tags.push(memo.target);
        let terms = (!Directives::parse(&memo.headers).no_store).then_some(terms);
        let with_body = move |read| match read {
            Read::PastLimits => unshareable(class, failed, Some(Kind::Unshareable)),
            Read::Abandoned => Capture::Nothing,
            Read::Broken(failure) => Capture::FailedWith(Stored(Content::Error(audience, failure))),
            Read::Whole(body) => {
                let stored = Stored(Content::Response(audience, Snapshot { body, ..head }));
                if failed { Capture::FailedWith(stored) } else { Capture::Value(stored, terms) }
            }
        };
        match relay::read(response.body_mut(), limits) {
            Ok(read) => with_body(read),
            Err(reading) => Capture::Later(Box::pin(async move { with_body(reading.await) })),
        }
    }

    #[inline]
    fn replay(&self, value: &Stored, served: Served) -> Result<Response<Body<R>>, Rejection> {
        match &value.0 {
            Content::Response(_, snapshot) => Ok(snapshot.replay(served)),
            Content::Error(_, failure) => Err(Rejection::SharedCallFailed(failure.clone())),
            // It fits no request, so it is never replayed.
            Content::Unshareable(_) => Err(Rejection::Overloaded),
        }
    }

    fn took_effect(&self, response: &Response<Body<R>>) -> bool {
        (response.status().is_success() || response.status().is_redirection())
            && response.extensions().get::<FallbackUsed>().is_none()
    }
}

/// Sends the waiters on in parallel. With a `kind`, later callers do not wait either.
fn unshareable(class: Class, failed: bool, kind: Option<Kind>) -> Capture<Stored> {
    let marker = Stored(Content::Unshareable(class));
    if failed {
        return Capture::FailedWith(marker);
    }
    Capture::Value(marker, kind.map(|kind| Terms { kind, ..Terms::default() }))
}
