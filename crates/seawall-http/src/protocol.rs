//! The protocol of axum, tonic and hyper services.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use seawall_core::{
    Rejection,
    protocol::{HasMethods, Inspect, Outcome, Protocol, Resend, Upload},
};
use tower::BoxError;

use crate::{
    Body, HttpCall, RequestBody, Signal,
    request::{Spare, watch_upload},
};

const DEFAULT_MAX_REPLAY: usize = 1 << 20;

/// HTTP and gRPC: a rejection is a response, and a call lasts until its body ends.
#[derive(Clone, Default)]
pub struct Http(
    /// `None` under the defaults, so that a call need not touch a shared count.
    Option<Arc<Custom>>,
);

#[derive(Clone, Default)]
pub(crate) struct Custom {
    pub(crate) classify: Option<Arc<Classify>>,
    pub(crate) render_http: Option<Arc<Render>>,
    pub(crate) render_grpc: Option<Arc<Render>>,
    pub(crate) read_only_methods: HashSet<String>,
    pub(crate) idempotent_methods: HashSet<String>,
    pub(crate) max_replay: Option<usize>,
}

type Classify = dyn Fn(Signal<'_>) -> Outcome + Send + Sync;
type Render = dyn Fn(&Rejection, &mut Response<Bytes>) + Send + Sync;

impl Http {
    pub(crate) fn custom(&self) -> Option<&Custom> {
        self.0.as_deref()
    }

    pub(crate) fn customize(&mut self) -> &mut Custom {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

impl<B: 'static, R, Err> Protocol<Request<B>, Response<Body<R>>, Err> for Http
where
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    type Call = HttpCall;

    #[inline]
    fn begin(&self, request: &Request<B>) -> HttpCall {
        HttpCall::new(self.clone(), request)
    }

    #[inline]
    fn watch_upload(&self, request: &mut Request<B>) -> Option<Upload> {
        watch_upload(request)
    }
}

impl HasMethods for Http {}

impl<B> Inspect<Request<B>> for Http {
    type Head = Parts;

    #[inline]
    fn inspect<T>(request: Request<B>, read: impl FnOnce(&Parts) -> T) -> (Request<B>, T) {
        let (head, body) = request.into_parts();
        let found = read(&head);
        (Request::from_parts(head, body), found)
    }
}

impl<B: RequestBody> Resend<Request<B>> for Http {
    type Spare = Spare<B>;

    fn keep(&self, request: Request<B>) -> (Request<B>, Spare<B>) {
        let limit = self.custom().and_then(|custom| custom.max_replay);
        Spare::keep(request, limit.unwrap_or(DEFAULT_MAX_REPLAY))
    }

    fn resend(spare: &Spare<B>, delay: Duration) -> Option<Request<B>> {
        spare.request(delay)
    }
}
