use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Method, Request, Response, header::ACCEPT_ENCODING};
use http_body_util::{BodyExt, Empty};
use seawall_core::{
    ConfigError, Rejection,
    check::{BadSetting, Check},
    protocol::ServiceId,
};
use tower::BoxError;

use super::{
    Audience, NeedsCaller, NotShared,
    audience::Partition,
    budget::ByteBudget,
    codec::HttpCodec,
    directives::Directives,
    fields::Roles,
    forward::RequestMeta,
    freshness::{Sources, has_old_no_cache},
    negotiation,
    reason::Reporter,
    resource::{Keys, Resource, original_uri},
    stored::{Content, Snapshot, Stored},
    summary::Summary,
    unary,
    variance::by_codings,
    write,
};
use crate::{
    http::{Body, RequestBody, grpc, names::Names},
    key::{Reach, Services},
    policy::{
        cache::{CacheRules, Codec, Named},
        share::{
            Binding, Capture, Effect, Failure, LoadContext, Match, Purpose, Reuse, Route, Rules,
            Served, Sharing, VariantKey,
        },
    },
};

/// The sharing rules of [`HttpCache`](super::HttpCache) and [`HttpCoalesce`](super::HttpCoalesce).
#[derive(Clone)]
pub struct HttpRules {
    pub(super) audience: Option<Audience>,
    pub(super) partitions: Vec<Partition>,
    pub(super) roles: Roles,
    pub(super) vary_on: Vec<HeaderName>,
    pub(super) keys: Keys,
    pub(super) freshness: Sources,
    pub(super) obeys_requests: bool,
    pub(super) unary_methods: Names,
    pub(super) max_body_size: usize,
    pub(super) max_body_wait: Option<Duration>,
    pub(super) fault: Option<BadSetting>,
    pub(super) services: Arc<Services>,
    pub(super) budget: ByteBudget,
    pub(super) reporter: Arc<Reporter>,
}

impl Default for HttpRules {
    fn default() -> Self {
        Self {
            audience: None,
            partitions: Vec::new(),
            roles: Roles::default(),
            vary_on: Vec::new(),
            keys: Keys::new(Reach::Process),
            freshness: Sources::default(),
            obeys_requests: false,
            unary_methods: Names::default(),
            max_body_size: super::DEFAULT_MAX_BODY_SIZE,
            max_body_wait: None,
            fault: None,
            services: Arc::default(),
            budget: ByteBudget::unlimited(),
            reporter: Reporter::new(&"".into(), &[]),
        }
    }
}

#[cfg(test)]
impl HttpRules {
    pub(super) fn by_headers() -> Self {
        Self { audience: Some(Audience::Headers), ..Self::default() }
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

    fn bind(&mut self, layer: &Binding<'_>) -> Result<(), ConfigError> {
        let check = Check::layer(layer.name)?;
        check.earlier(self.fault.as_ref())?;
        check.positive("max_body_size", Some(self.max_body_size))?;
        check.positive("max_body_wait", self.max_body_wait)?;
        self.check_audience(&check, layer.reuse)?;
        // A coalescer's builder can be cloned, and each layer must have state of its own. A cache's
        // cannot, and its codec has the budget already.
        if layer.reuse == Reuse::InFlight {
            self.budget = ByteBudget::unlimited();
        }
        self.budget.limit_for(layer.max_size, self.max_body_size);
        (self.keys.reach, self.roles.reach) = (layer.reach, layer.reach);
        (self.services, self.reporter) =
            (Arc::default(), Reporter::new(layer.name, &self.partitions));
        Ok(())
    }

    fn add_service(&self, service: ServiceId) {
        self.services.add(service);
    }
}

impl CacheRules for HttpRules {
    fn heap_size(_key: &Resource, value: &Stored) -> usize {
        value.heap_size()
    }

    fn codec(&self) -> impl Codec<Resource, Stored> + use<> {
        HttpCodec(self.budget.clone())
    }

    fn named(&self, name: &str) -> Named<Resource> {
        self.keys.named(name)
    }
}

impl<B: RequestBody, R, Err> Rules<Request<B>, Response<Body<R>>, Err> for HttpRules
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type RequestMeta = RequestMeta;
    type Summary = Summary;

    #[inline]
    fn summary(&self, request: &Request<B>) -> Summary {
        self.summarise(request)
    }

    #[inline]
    fn route(
        &self,
        request: &Request<B>,
        summary: &Summary,
        service: ServiceId,
    ) -> Route<Resource> {
        if grpc::is_call(request) {
            let is_listed = self.unary_methods.contains(original_uri(request).path());
            return if is_listed { Route::Unread } else { Route::Pass };
        }
        match request.method() {
            &Method::GET | &Method::HEAD if why_bypassed(request, summary).is_some() => {
                Route::Bypass
            }
            method @ (&Method::GET | &Method::HEAD) => {
                Route::Read(self.slot(request, summary, method, service))
            }
            method if method.is_safe() || method == Method::CONNECT => Route::Pass,
            _ => Route::Write(self.keys.of_request(request)),
        }
    }

    async fn read(
        &self,
        request: Request<B>,
        summary: &Summary,
        service: ServiceId,
    ) -> (Request<B>, Option<VariantKey<Resource>>) {
        let (request, key) = unary::read_key(request, self).await;
        if key.is_none() {
            self.reporter.report(NotShared::Request);
        }
        let slot = key.map(|key| VariantKey {
            key,
            ..self.slot(&request, summary, request.method(), service)
        });
        (request, slot)
    }

    #[inline]
    fn stand_in(
        &self,
        request: &Request<B>,
        summary: &Summary,
        service: ServiceId,
    ) -> Option<VariantKey<Resource>> {
        (request.method() == Method::HEAD)
            .then(|| self.slot(request, summary, &Method::GET, service))
    }

    #[inline]
    fn matching(&self, request: &Request<B>, summary: &Summary, value: &Stored) -> Match {
        let headers = request.headers();
        let variance = match &*value.0 {
            Content::Unshareable(class) if *class == summary.class => return Match::Alone,
            Content::Response(variance, _) | Content::Error(variance, _)
                if variance.is_public || !summary.class.is_personal =>
            {
                variance
            }
            _ => return summary.class.elsewhere(),
        };
        let is_unreadable = |snapshot: &Snapshot| {
            !variance.vary.contains(&ACCEPT_ENCODING)
                && !negotiation::can_decode(headers, &snapshot.headers)
        };
        match variance.matching(headers, &self.roles) {
            Match::Yes if value.snapshot().is_some_and(is_unreadable) => {
                by_codings(headers, &self.roles)
            }
            matching => matching,
        }
    }

    fn needs_caller(&self, request: &Request<B>) -> bool {
        request.extensions().get::<NeedsCaller>().is_some()
    }

    fn waits_on_chance(&self, summary: &Summary) -> bool {
        summary.class.is_personal
    }

    #[inline]
    fn max_age(&self, request: &Request<B>) -> Option<Duration> {
        let headers = self.obeys_requests.then(|| request.headers())?;
        let directives = Directives::parse(headers);
        let wants_none = directives.no_cache || has_old_no_cache(headers);
        wants_none.then_some(Duration::ZERO).or(directives.max_age)
    }

    fn prepare(
        &self,
        request: &mut Request<B>,
        summary: &Summary,
        load: &LoadContext<'_, Stored>,
    ) -> RequestMeta {
        let mut request_meta = RequestMeta::prepare(request, summary.class, load);
        if load.purpose == Purpose::Bypass {
            request_meta.not_shared =
                why_bypassed(request, summary).inspect(|why| self.reporter.report(*why));
        }
        request_meta
    }

    fn ask_again(
        &self,
        request_meta: &mut RequestMeta,
        response: &Response<Body<R>>,
    ) -> Option<Request<B>> {
        let head = request_meta.ask_again(response)?;
        Some(Request::from_parts(head, B::rebuild(Empty::new().map_err(|never| match never {}))))
    }

    async fn complete(&self, request_meta: &mut RequestMeta, response: &mut Response<Body<R>>) {
        if request_meta.is_grpc {
            let limits = self.limits(request_meta, response, false);
            request_meta.reply = unary::read_reply(response, limits).await;
        } else {
            request_meta.restore(response);
        }
    }

    fn capture(
        &self,
        request_meta: &mut RequestMeta,
        result: &mut Result<Response<Body<R>>, Err>,
        failure: Option<Failure>,
    ) -> Capture<Stored> {
        match result {
            Ok(response) => self.capture_response(request_meta, response, failure.is_some()),
            Err(_) => self.capture_error(request_meta, failure),
        }
    }

    fn finish(&self, request_meta: RequestMeta, response: &mut Response<Body<R>>) {
        request_meta.finish(response);
    }

    #[inline]
    fn replay(
        &self,
        summary: &Summary,
        value: &Stored,
        served: Served,
    ) -> Result<Response<Body<R>>, Rejection> {
        match &*value.0 {
            Content::Response(_, snapshot) if let Some(why) = &snapshot.personal => {
                Err(why.clone())
            }
            Content::Response(_, snapshot) => {
                let mut response = snapshot.replay(served);
                summary.preconditions.grant(&mut response, Some(&snapshot.body));
                Ok(response)
            }
            Content::Error(_, failure) => Err(Rejection::SharedCallFailed(failure.clone())),
            // It fits no request, so it is never replayed.
            Content::Unshareable(_) => Err(Rejection::Overloaded),
        }
    }

    fn effect(
        &self,
        key: Resource,
        request_meta: RequestMeta,
        response: &Response<Body<R>>,
    ) -> Effect<Resource> {
        write::effect(key, &request_meta, response, &self.keys)
    }
}

/// Why a GET or HEAD can be given no other caller's response.
#[inline]
fn why_bypassed<B: RequestBody>(request: &Request<B>, summary: &Summary) -> Option<NotShared> {
    let has_body = !request.body().is_end_stream() && request.body().size_hint().upper() != Some(0);
    summary.bypass.or(has_body.then_some(NotShared::Request))
}

#[cfg(test)]
mod tests;
