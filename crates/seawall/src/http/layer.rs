//! `.http()`, which puts any layer under the [`Http`] protocol.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Response, request::Parts};
use pin_project::pin_project;
use seawall_core::{ConfigError, Outcome, Rejection, check::Check, policy::Policy};
use tower::Service;
use tower_layer::Layer;

use crate::{
    balance::{BalanceService, Balancer, ToEndpoint},
    http::{Body, ClientAddress, Http, Signal, names::Names},
    key::Global,
};

/// Adds [`http`](Self::http) to every layer and to the stack.
pub trait HttpExt: Policy {
    /// This layer, for an axum, tonic or hyper service or client. It shares its state with `self`.
    fn http(&self) -> HttpLayer<Self> {
        HttpLayer { policy: self.clone(), protocol: Http::default() }
    }
}

impl<L: Policy> HttpExt for L {}

/// A layer for HTTP and gRPC. It refuses with responses, and leaves the error type as it is.
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpLayer<L> {
    policy: L,
    protocol: Http,
}

impl<L> HttpLayer<L> {
    /// Replaces the rule for what is a failure, here and for a balancer inside that has none of its
    /// own. [`Signal::outcome`] is the default.
    pub fn classify(
        mut self,
        classify: impl Fn(Signal<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.protocol.customize().classify = Some(Arc::new(classify));
        self
    }

    /// Says which of the service's responses are retried, in place of those that are failures. The
    /// call must still be safe to repeat.
    pub fn retry_if(
        mut self,
        is_retried: impl Fn(Signal<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.protocol.customize().retry_if = Some(Arc::new(move |signal| Some(is_retried(signal))));
        self
    }

    /// Changes or replaces the response that tells an HTTP caller of a rejection.
    pub fn render(
        mut self,
        render: impl Fn(&Rejection, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.protocol
            .customize()
            .render_http
            .push(Arc::new(move |why, _, response| render(why, response)));
        self
    }

    /// As [`render`](Self::render), with the request's head, as for an id to put in the body.
    /// [`problem_json`](super::problem_json) is a ready one. It costs every call a copy of its head.
    ///
    /// Layers and upstreams further in use it too, unless they have a `render` of their own.
    pub fn render_with(
        mut self,
        render: impl Fn(&Rejection, &Parts, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        let custom = self.protocol.customize();
        custom.keeps_head = true;
        custom.render_http.push(Arc::new(move |why, head, response| {
            head.into_iter().for_each(|head| render(why, head, response));
        }));
        self
    }

    /// Changes or replaces the trailers-only response that tells a gRPC caller of a rejection.
    pub fn render_grpc(
        mut self,
        render: impl Fn(&Rejection, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.protocol
            .customize()
            .render_grpc
            .push(Arc::new(move |why, _, response| render(why, response)));
        self
    }

    /// Names the gRPC methods that change nothing, as `/package.Service/Method` or
    /// `/package.Service/*`, so that they may be retried, hedged and answered by a fallback as a GET is.
    pub fn read_only_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        add_methods(&mut self.protocol.customize().read_only_methods, "read_only_methods", methods);
        self
    }

    /// Names the gRPC methods that do no more when made twice than once, so that they may be
    /// retried as a PUT is.
    pub fn idempotent_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        add_methods(
            &mut self.protocol.customize().idempotent_methods,
            "idempotent_methods",
            methods,
        );
        self
    }

    /// Says which proxies are trusted, once for every key and list of networks inside this layer.
    /// One that names trusted proxies of its own goes by those.
    pub fn client_address(mut self, address: ClientAddress) -> Result<Self, ConfigError> {
        address.check_for_layer()?;
        self.protocol.customize().client_address = Some(address);
        Ok(self)
    }

    /// Lets a stack believe what callers in these networks say of their deadline, their priority and
    /// their retries. It goes by the connected peer, so list no proxy that passes on outsiders' headers.
    pub fn trusted_callers(
        mut self,
        networks: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let networks = super::address::networks("trusted_callers", networks);
        let networks =
            networks.map_err(|bad| ConfigError::new("http", bad.setting, bad.problem))?;
        self.protocol.customize().trusted_callers.extend(networks);
        Ok(self)
    }

    /// Lets web pages from these origins, such as `https://app.example`, read rejections and their
    /// `Retry-After`. `*` lets in any page that sends no cookies. A CORS layer further out does the same.
    pub fn cors_origins(
        mut self,
        origins: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let added = self.protocol.customize().cors_origins.add(origins);
        Check::layer("http")?.earlier(added.err().as_ref())?;
        Ok(self)
    }

    #[cfg(feature = "tonic")]
    pub(super) fn for_channel(&self) -> Self
    where
        L: Clone,
    {
        let mut layer = self.clone();
        layer.protocol.customize().is_channel = true;
        layer
    }

    /// The same settings, for another policy.
    pub(crate) fn map<M>(&self, policy: impl FnOnce(&L) -> M) -> HttpLayer<M> {
        HttpLayer { policy: policy(&self.policy), protocol: self.protocol.clone() }
    }

    /// The most bytes of a request body that are kept so that it can be sent again. The default
    /// is 1 MiB. A larger body is sent once, whole.
    pub fn max_replay_size(mut self, bytes: usize) -> Self {
        self.protocol.customize().max_replay = Some(bytes);
        self
    }
}

/// A layer has no `build` left that could fail, and a method that is not listed is only not repeated.
fn add_methods(
    list: &mut Names,
    setting: &'static str,
    methods: impl IntoIterator<Item: AsRef<str>>,
) {
    for method in methods {
        if let Err(fault) = list.add_method(setting, method.as_ref()) {
            tracing::error!("invalid setting `{setting}`: {}", fault.problem);
        }
    }
}

/// The HTTP or gRPC service that calls a [`Balancer`]'s endpoints.
pub type HttpBalanced<S, K = Global> = BalanceService<S, K, Lift<ToEndpoint>, Http>;

impl<S, K> HttpLayer<Balancer<S, K>> {
    /// The HTTP or gRPC service that calls the endpoints.
    pub fn service(&self) -> HttpBalanced<S, K> {
        self.layer(ToEndpoint)
    }
}

impl<S, L: Policy> Layer<S> for HttpLayer<L> {
    type Service = L::Service<Lift<S>, Http>;

    fn layer(&self, inner: S) -> Self::Service {
        self.policy.apply(Lift(inner), self.protocol.for_new_service())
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
