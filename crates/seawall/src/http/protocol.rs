//! The protocol of axum, tonic and hyper services.

use std::{
    fmt,
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use ipnet::IpNet;
use seawall_core::{
    Outcome, Rejection,
    context::{Hints, Priority, Recipients},
    protocol::{
        Cardinality, HasMethods, Inspect, Protocol, ProtocolKind, Resend, ServiceId, Subject,
        Upload,
    },
};
use tower::BoxError;

use crate::http::{
    Body, ClientAddress, HttpCall, RequestBody, Signal,
    address::peer,
    cardinality::GrpcMethod,
    cors::CorsOrigins,
    grpc, hints,
    host::is_public_host,
    key::is_incoming,
    names::Names,
    request::{ReplayRequest, watch_upload},
    route::RouteName,
    subject,
};

const DEFAULT_MAX_REPLAY: usize = 1 << 20;
const NO_PEER: &str = "`trusted_callers` trusts nobody, since requests have no peer address. Serve \
    axum with `into_make_service_with_connect_info::<SocketAddr>()`";

/// HTTP and gRPC: a rejection is a response, and a call lasts until its body ends.
#[derive(Clone, Debug, Default)]
pub struct Http {
    /// What code has set. It is `None` under the defaults, so that a call need not touch a shared count.
    pub(super) custom: Option<Arc<HttpSettings>>,
    /// What a config has set for the route that a call is on.
    pub(super) configured: Option<Arc<HttpSettings>>,
    service: ServiceId,
}

#[derive(Clone, Default)]
pub(crate) struct HttpSettings {
    pub(crate) classify: Option<Arc<ClassifySignal>>,
    pub(crate) retry_if: Option<Arc<RetryIf>>,
    /// Whether any of those that follow reads the request.
    pub(crate) keeps_head: bool,
    pub(crate) render_http: Vec<Arc<Render>>,
    pub(crate) render_grpc: Vec<Arc<Render>>,
    pub(crate) read_only_methods: Names,
    pub(crate) idempotent_methods: Names,
    pub(crate) max_replay: Option<usize>,
    pub(crate) client_address: Option<ClientAddress>,
    pub(crate) trusted_callers: Vec<IpNet>,
    /// Whether it is known to be round a client, whatever its requests' extensions suggest.
    pub(crate) is_channel: bool,
    pub(crate) cors_origins: CorsOrigins,
    pub(crate) priority: Option<Priority>,
    /// The pattern of the route that these are for.
    pub(crate) route: Option<Arc<str>>,
}

type ClassifySignal = dyn Fn(Signal<'_>) -> Outcome + Send + Sync;
/// `None` leaves it to the usual rule.
type RetryIf = dyn Fn(Signal<'_>) -> Option<bool> + Send + Sync;
type Render = dyn Fn(&Rejection, Option<&Parts>, &mut Response<Bytes>) + Send + Sync;

impl Http {
    pub(crate) fn customize(&mut self) -> &mut HttpSettings {
        Arc::make_mut(self.custom.get_or_insert_default())
    }

    /// The same protocol, for one more service that a layer wraps.
    pub(super) fn for_new_service(&self) -> Self {
        static WRAPPED: AtomicU64 = AtomicU64::new(1);
        let service = ServiceId { number: WRAPPED.fetch_add(1, Relaxed), is_one_of_several: false };
        Self { service, ..self.clone() }
    }

    pub(crate) fn for_route(
        &self,
        configured: Option<Arc<HttpSettings>>,
        is_one_of_several: bool,
    ) -> Self {
        let service = ServiceId { is_one_of_several, ..self.service };
        Self { custom: self.custom.clone(), configured, service }
    }

    /// What code has set, and then what a config has.
    #[inline]
    pub(super) fn settings(&self) -> impl Iterator<Item = &HttpSettings> {
        self.custom.as_deref().into_iter().chain(self.configured.as_deref())
    }
}

/// In the extensions of a request: the settings that have its stack's classifier, for a balancer.
#[derive(Clone)]
pub(super) struct StackClassifier(pub(super) Arc<HttpSettings>);

impl ProtocolKind for Http {
    fn service(&self) -> ServiceId {
        self.service
    }
}

impl fmt::Debug for HttpSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpSettings").finish_non_exhaustive()
    }
}

impl<B: 'static, R, Err> Protocol<Request<B>, Response<Body<R>>, Err> for Http
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    type Call = HttpCall;

    #[inline]
    fn begin(&self, request: &Request<B>) -> HttpCall {
        HttpCall::new(self, request)
    }

    #[inline]
    fn begin_on_route(&self, request: &Request<B>) -> HttpCall {
        HttpCall::new(self, request).inheriting(request).on_route(RouteName::of(self, request))
    }

    #[inline]
    fn watch_upload(&self, request: &mut Request<B>) -> Option<Upload> {
        watch_upload(request)
    }

    /// The header goes even if it is not believed, or a proxy would pass it on under its own name.
    #[inline]
    fn take_hints(&self, request: &mut Request<B>) -> Hints {
        let said =
            is_incoming(request.extensions()).then(|| hints::take(request.headers_mut())).flatten();
        let is_trusted = |peer: std::net::IpAddr| {
            self.settings()
                .flat_map(|settings| &settings.trusted_callers)
                .any(|network| network.contains(&peer.to_canonical()))
        };
        let is_believed = |_: &Hints| {
            let peer = peer(request.extensions());
            if peer.is_none() && self.settings().any(|it| !it.trusted_callers.is_empty()) {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| tracing::warn!("{NO_PEER}"));
            }
            peer.is_some_and(is_trusted)
        };
        let said = said.filter(is_believed).unwrap_or_default();
        Hints {
            priority: self.settings().find_map(|settings| settings.priority).or(said.priority),
            caller: subject::own_caller(request.extensions()),
            ..said
        }
    }

    fn send_hints(&self, request: &mut Request<B>, hints: Hints, to: Recipients) {
        // In a proxy, the host is the one that its own caller asked for.
        let is_public = || {
            request.uri().host().is_some_and(is_public_host) && !is_incoming(request.extensions())
        };
        let said = if to == Recipients::All || !is_public() { hints } else { Hints::default() };
        hints::put(request.headers_mut(), said);
        // Any gRPC server obeys this, but it would also cut a stream.
        if let Some(time) = hints.timeout.filter(|_| grpc::is_call(request))
            && GrpcMethod::of(request.uri().path()).cardinality() == Cardinality::Unary
            && grpc::timeout(request.headers()).is_none_or(|own| time < own)
        {
            grpc::set_timeout(request.headers_mut(), time);
        }
    }
}

impl HasMethods for Http {}

impl<B> Inspect<Request<B>> for Http {
    type Head = Parts;

    const HAS_SUBJECTS: bool = true;

    #[inline]
    fn inspect<T>(&self, request: Request<B>, read: impl FnOnce(&Parts) -> T) -> (Request<B>, T) {
        let (mut head, body) = request.into_parts();
        if let Some(address) = self.settings().find_map(|custom| custom.client_address.as_ref()) {
            address.note_client(&mut head);
        }
        if let Some(own) =
            self.custom.iter().chain(&self.configured).find(|settings| settings.classify.is_some())
            && head.extensions.get().is_none_or(|StackClassifier(known)| !Arc::ptr_eq(known, own))
        {
            head.extensions.insert(StackClassifier(own.clone()));
        }
        self.keep_head(&mut head);
        let found = read(&head);
        (Request::from_parts(head, body), found)
    }

    #[inline]
    fn subject(&self, head: &Parts) -> Option<Subject> {
        Some(subject::of(head))
    }
}

impl<B: RequestBody> Resend<Request<B>> for Http {
    type Replay = ReplayRequest<B>;

    fn keep(&self, request: Request<B>) -> (Request<B>, ReplayRequest<B>) {
        let limit = self.settings().find_map(|custom| custom.max_replay);
        ReplayRequest::keep(request, limit.unwrap_or(DEFAULT_MAX_REPLAY))
    }

    fn resend(replay: &ReplayRequest<B>, delay: Duration) -> Option<Request<B>> {
        replay.request(delay)
    }

    #[cfg(feature = "reqwest")]
    fn host(&self, request: &Request<B>) -> Option<u64> {
        request.extensions().get().map(|super::reqwest::HostId(host)| *host)
    }

    fn was_never_read(replay: &ReplayRequest<B>) -> bool {
        replay.was_never_read()
    }
}
