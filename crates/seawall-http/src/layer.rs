//! `.http()`, which puts any layer under the [`Http`] protocol.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Response;
use pin_project::pin_project;
use seawall_core::{
    Rejection,
    balance::{BalanceService, Balancer, ToEndpoint},
    key::Global,
    protocol::{Outcome, Pattern},
};
use tower::Service;
use tower_layer::Layer;

use crate::{Body, Http, Signal};

/// Adds [`http`](Self::http) to every layer and to the stack.
pub trait HttpExt: Pattern {
    /// This layer, for an axum, tonic or hyper service or client. It shares its state with `self`.
    fn http(&self) -> HttpLayer<Self> {
        HttpLayer { pattern: self.clone(), protocol: Http::default() }
    }
}

impl<L: Pattern> HttpExt for L {}

/// A layer for HTTP and gRPC. It refuses with responses, and leaves the error type as it is.
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpLayer<L> {
    pattern: L,
    protocol: Http,
}

impl<L> HttpLayer<L> {
    /// Replaces the rule for what is a failure. [`Signal::outcome`] is the default.
    pub fn classify(
        mut self,
        classify: impl Fn(Signal<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.protocol.customize().classify = Some(Arc::new(classify));
        self
    }

    /// Changes or replaces the response that tells an HTTP caller of a rejection.
    pub fn render(
        mut self,
        render: impl Fn(&Rejection, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.protocol.customize().render_http = Some(Arc::new(render));
        self
    }

    /// Changes or replaces the trailers-only response that tells a gRPC caller of a rejection.
    pub fn render_grpc(
        mut self,
        render: impl Fn(&Rejection, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.protocol.customize().render_grpc = Some(Arc::new(render));
        self
    }

    /// Names the gRPC methods that change nothing, as `/package.Service/Method`, so that they
    /// may be retried, hedged and answered by a fallback as a GET is.
    pub fn read_only_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.protocol.customize().read_only_methods.extend(method_paths(methods));
        self
    }

    /// Names the gRPC methods that do no more when made twice than once, so that they may be
    /// retried as a PUT is. A [hedge](seawall_core::hedge::Hedge) repeats them too, so list there only
    /// those whose losing copy may safely land late.
    pub fn idempotent_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.protocol.customize().idempotent_methods.extend(method_paths(methods));
        self
    }

    /// The most bytes of a request body that are kept so that it can be sent again. The default
    /// is 1 MiB. A larger body is sent once, whole.
    pub fn max_replay_size(mut self, bytes: usize) -> Self {
        self.protocol.customize().max_replay = Some(bytes);
        self
    }
}

pub(crate) fn method_paths(
    methods: impl IntoIterator<Item: AsRef<str>>,
) -> impl Iterator<Item = String> {
    methods.into_iter().map(|path| format!("/{}", path.as_ref().trim_start_matches('/')))
}

/// The HTTP or gRPC service that calls a [`Balancer`]'s endpoints.
pub type HttpBalanced<S, K = Global> = BalanceService<S, K, Lift<ToEndpoint>, Http>;

impl<S, K> HttpLayer<Balancer<S, K>> {
    /// The HTTP or gRPC service that calls the endpoints.
    pub fn service(&self) -> HttpBalanced<S, K> {
        self.layer(ToEndpoint)
    }
}

impl<S, L: Pattern> Layer<S> for HttpLayer<L> {
    type Service = L::Service<Lift<S>, Http>;

    fn layer(&self, inner: S) -> Self::Service {
        self.pattern.apply(Lift(inner), self.protocol.clone())
    }
}

/// Gives a service's responses a [`Body`], so that the layers outside need not change their type.
#[derive(Clone, Debug)]
pub struct Lift<S>(pub(crate) S);

impl<S: Service<Req, Response = Response<B>>, Req, B> Service<Req> for Lift<S> {
    type Response = Response<Body<B>>;
    type Error = S::Error;
    type Future = LiftFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        LiftFuture(self.0.call(request))
    }
}

/// The response future of a [`Lift`].
#[pin_project]
#[derive(Debug)]
pub struct LiftFuture<F>(#[pin] F);

impl<F: Future<Output = Result<Response<B>, Err>>, B, Err> Future for LiftFuture<F> {
    type Output = Result<Response<Body<B>>, Err>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx).map_ok(|response| response.map(Body::new))
    }
}
