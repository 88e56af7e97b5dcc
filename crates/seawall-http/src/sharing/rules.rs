use std::{collections::HashSet, fmt, time::Duration};

use bytes::Bytes;
use http::{
    Method, Request, Response, Uri,
    header::{ACCEPT, IF_MATCH, IF_UNMODIFIED_SINCE, UPGRADE},
};
use seawall_core::{
    ConfigError, Rejection,
    cache::{CacheRules, Codec, Named},
    config::{BadSetting, Check},
    key::Reach,
    share::{Capture, Failure, Fit, Purpose, Route, Rules, Served, Sharing, Slot},
};
use tower::BoxError;

use super::{
    codec::HttpCodec,
    directives::Directives,
    fields::{Roles, list},
    forward::Memo,
    freshness::{Sources, has_old_no_cache},
    identity::Partition,
    location,
    resource::{Resource, original_uri},
    stored::{Content, Stored},
    unary,
    verdict::names_event_stream,
    wish::Wish,
};
use crate::{Body, FallbackUsed, RequestBody, grpc};

/// The sharing rules of [`HttpCache`](super::HttpCache) and [`HttpCoalesce`](super::HttpCoalesce).
#[derive(Clone)]
pub struct HttpRules {
    pub(super) roles: Roles,
    pub(super) partition: Option<Partition>,
    pub(super) freshness: Sources,
    pub(super) obeys_requests: bool,
    pub(super) unary_methods: HashSet<String>,
    pub(super) max_body_size: usize,
    pub(super) max_body_wait: Duration,
    reach: Reach,
    pub(super) fault: Option<BadSetting>,
}

impl Default for HttpRules {
    fn default() -> Self {
        Self {
            roles: Roles::default(),
            partition: None,
            freshness: Sources::default(),
            obeys_requests: false,
            unary_methods: HashSet::new(),
            max_body_size: 1 << 20,
            max_body_wait: Duration::from_secs(1),
            reach: Reach::Process,
            fault: None,
        }
    }
}

impl fmt::Debug for HttpRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRules").finish_non_exhaustive()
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

    fn go_shared(&mut self) {
        self.reach = Reach::Fleet;
    }

    fn named(&self, name: &str) -> Named<Resource> {
        let url = name.parse::<Uri>().ok().filter(|url| url.scheme().is_some());
        let path = || format!("/{}", name.strip_prefix('/').unwrap_or(name));
        // Every entry has its path and query as a tag.
        url.and_then(|url| Resource::of_url(&url, self.reach))
            .map_or_else(|| Named::Tag(path()), Named::Key)
    }
}

impl<B: RequestBody, R, Err> Rules<Request<B>, Response<Body<R>>, Err> for HttpRules
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Memo = Memo;
    type Wish = Wish;

    #[inline]
    fn route(&self, request: &Request<B>) -> Route<Resource> {
        let (method, headers, body) = (request.method(), request.headers(), request.body());
        if grpc::is_call(request) {
            let is_listed = self.unary_methods.contains(original_uri(request).path());
            return if is_listed { Route::Unread } else { Route::Pass };
        }
        if !method.is_safe() && method != Method::CONNECT {
            return Route::Write(Resource::of_request(request, self.reach));
        }
        let is_shareable = (method == Method::GET || method == Method::HEAD)
            && (body.is_end_stream() || body.size_hint().upper() == Some(0))
            && !headers.contains_key(UPGRADE)
            // Only the origin may judge these (RFC 9111, section 4.3.2).
            && !headers.contains_key(IF_MATCH)
            && !headers.contains_key(IF_UNMODIFIED_SINCE)
            && !list(headers, &ACCEPT).any(names_event_stream);
        if !is_shareable {
            return Route::Pass;
        }
        Route::Read(Slot::new(
            Resource::of_request(request, self.reach),
            self.variant(request, method),
        ))
    }

    async fn read(&self, request: Request<B>) -> (Request<B>, Option<Slot<Resource>>) {
        let (request, key) = unary::read_key(request, self.max_body_size, self.max_body_wait).await;
        let slot = key.map(|key| Slot::new(key, self.variant(&request, request.method())));
        (request, slot)
    }

    #[inline]
    fn stand_in(&self, request: &Request<B>) -> Option<Slot<Resource>> {
        (request.method() == Method::HEAD).then(|| {
            Slot::new(
                Resource::of_request(request, self.reach),
                self.variant(request, &Method::GET),
            )
        })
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

    #[inline]
    fn max_age(&self, request: &Request<B>) -> Option<Duration> {
        let headers = self.obeys_requests.then(|| request.headers())?;
        let directives = Directives::parse(headers);
        let wants_none = directives.no_cache || has_old_no_cache(headers);
        wants_none.then_some(Duration::ZERO).or(directives.max_age)
    }

    #[inline]
    fn wish(&self, request: &Request<B>) -> Wish {
        Wish::of(request)
    }

    fn prepare(&self, request: &mut Request<B>, purpose: Purpose, basis: Option<&Stored>) -> Memo {
        let class = self.class(request);
        Memo::prepare(request, class, purpose, basis.and_then(Stored::snapshot))
    }

    async fn complete(&self, memo: &mut Memo, response: &mut Response<Body<R>>) {
        if memo.is_grpc {
            let limits = self.limits(memo, response);
            memo.reply = unary::read_reply(response, limits).await;
        } else {
            memo.restore(response);
        }
    }

    fn capture(
        &self,
        memo: &mut Memo,
        result: &mut Result<Response<Body<R>>, Err>,
        failure: Option<Failure>,
    ) -> Capture<Stored> {
        match result {
            Ok(response) => self.capture_response(memo, response, failure.is_some()),
            Err(_) => self.capture_error(memo, failure),
        }
    }

    fn finish(&self, memo: Memo, response: &mut Response<Body<R>>) {
        memo.finish(response);
    }

    #[inline]
    fn replay(
        &self,
        wish: &Wish,
        value: &Stored,
        served: Served,
    ) -> Result<Response<Body<R>>, Rejection> {
        match &value.0 {
            Content::Response(_, snapshot) => {
                let mut response = snapshot.replay(served);
                wish.grant(&mut response, Some(&snapshot.body));
                Ok(response)
            }
            Content::Error(_, failure) => Err(Rejection::SharedCallFailed(failure.clone())),
            // It fits no request, so it is never replayed.
            Content::Unshareable(_) => Err(Rejection::Overloaded),
        }
    }

    fn changed(&self, key: Resource, memo: Memo, response: &Response<Body<R>>) -> Vec<Resource> {
        let took_effect = (response.status().is_success() || response.status().is_redirection())
            && response.extensions().get::<FallbackUsed>().is_none();
        if !took_effect {
            return Vec::new();
        }
        let named = location::named_in(response.headers(), &memo.uri, &memo.headers, self.reach);
        [key].into_iter().chain(named.into_iter().filter(|other| *other != key)).collect()
    }
}

#[cfg(test)]
mod tests;
