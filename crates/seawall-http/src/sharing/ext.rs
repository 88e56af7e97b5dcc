//! The methods that HTTP adds to the cache, the coalescer and their builders.

use std::{fmt::Display, hash::Hash, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Request, Response};
use seawall_core::{ConfigError, cache::HotKey, store::StoreError};
use tower::{BoxError, Service};

use super::{HttpCache, HttpRules, fields::Role, identity::Partition};
use crate::{Body, Http, Lift, RequestBody, key::header_name, layer::method_paths};

/// Adds the sharing rules' settings to the builders of [`HttpCache`] and
/// [`HttpCoalesce`](super::HttpCoalesce).
pub trait SharingExt: AsMut<HttpRules> + Sized {
    /// Counts one more request header as a credential.
    fn credential_header(self, name: impl AsRef<str>) -> Self {
        with_header(self, "credential_header", name, |rules, name| {
            rules.roles.set(name, Role::Credential)
        })
    }

    /// Counts one more request header as having no effect on responses.
    fn harmless_header(self, name: impl AsRef<str>) -> Self {
        with_header(self, "harmless_header", name, |rules, name| {
            rules.roles.set(name, Role::Harmless)
        })
    }

    /// Gives each value of this header, with whatever credentials come with it, entries of its own.
    fn partition_by_header(self, name: impl AsRef<str>) -> Self {
        with_header(self, "partition_by_header", name, |rules, name| {
            rules.partition = Some(Partition::Header(name));
        })
    }

    /// Gives each user entries of their own. The user is a request extension of type `T`, which
    /// your authentication layer, further out, has added.
    fn partition_by_extension<T: Send + Sync + 'static, K: Hash>(
        mut self,
        user: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.as_mut().partition =
            Some(Partition::Extension(Arc::new(move |extensions, mut hasher| {
                extensions.get().map(|found| user(found).hash(&mut hasher))
            })));
        self
    }

    /// Guesses a lifetime for a response that declares none but has a `Last-Modified`: a tenth of
    /// the time since then, and at most a day. Such a response is matched by its `Vary` alone.
    fn heuristic_freshness(mut self) -> Self {
        self.as_mut().freshness.heuristic = true;
        self
    }

    /// Obeys this response header, such as `CDN-Cache-Control`, in place of `Cache-Control` and
    /// `Expires` (RFC 9213). `private` and `no-store` in `Cache-Control` still hold.
    fn targeted_header(self, name: impl AsRef<str>) -> Self {
        with_header(self, "targeted_header", name, |rules, name| {
            rules.freshness.targeted = Some(name);
        })
    }

    /// Lets a caller's `no-cache` or `max-age` send it to the origin although a response is stored.
    /// Any caller can then keep the origin busy, so use this only where callers are trusted.
    fn obey_request_cache_control(mut self) -> Self {
        self.as_mut().obeys_requests = true;
        self
    }

    /// Names the unary gRPC methods whose replies are shared, as `/package.Service/Method`. They
    /// must change nothing.
    ///
    /// A tonic `Channel` adds its address after the layers round it have run. Give each channel a
    /// cache of its own, or make each client `with_origin`.
    fn unary_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.as_mut().unary_methods.extend(method_paths(methods));
        self
    }

    /// The largest body or gRPC request that is shared. A larger one streams through to its own caller.
    fn max_body_size(mut self, bytes: usize) -> Self {
        self.as_mut().max_body_size = bytes;
        self
    }

    /// How long a body of unknown length may take before it is taken for a stream and not shared.
    fn max_body_wait(mut self, time: Duration) -> Self {
        self.as_mut().max_body_wait = time;
        self
    }
}

impl<T: AsMut<HttpRules>> SharingExt for T {}

fn with_header<T: AsMut<HttpRules>>(
    mut builder: T,
    setting: &'static str,
    name: impl AsRef<str>,
    apply: impl FnOnce(&mut HttpRules, HeaderName),
) -> T {
    let rules = builder.as_mut();
    match header_name(setting, name.as_ref()) {
        Ok(name) => apply(rules, name),
        Err(fault) => drop(rules.fault.get_or_insert(fault)),
    }
    builder
}

/// Adds hot keys and writing through to [`HttpCache`].
pub trait HttpCacheExt {
    /// Sends a request to `origin` now and then at this interval, and serves the last response to
    /// it however old that is. `origin` is the service inside this cache, not one that includes it.
    fn keep_warm<S, B, R>(
        &self,
        origin: S,
        every: Duration,
        request: impl Fn() -> Request<B> + Send + 'static,
    ) -> Result<HotKey, ConfigError>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Display + Send, Future: Send>,
        S: Clone + Send + 'static,
        B: RequestBody,
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;

    /// Invalidates a request's URL, and stores a response as if the origin had given it. The
    /// sharing rules apply as ever. It does nothing for a gRPC call.
    fn set<B, R>(
        &self,
        request: Request<B>,
        response: Response<R>,
    ) -> impl Future<Output = Result<(), StoreError>> + Send
    where
        B: RequestBody,
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl HttpCacheExt for HttpCache {
    fn keep_warm<S, B, R>(
        &self,
        origin: S,
        every: Duration,
        request: impl Fn() -> Request<B> + Send + 'static,
    ) -> Result<HotKey, ConfigError>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Display + Send, Future: Send>,
        S: Clone + Send + 'static,
        B: RequestBody,
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.keep_warm_under(Http::default(), Lift(origin), every, request)
    }

    async fn set<B, R>(
        &self,
        mut request: Request<B>,
        response: Response<R>,
    ) -> Result<(), StoreError>
    where
        B: RequestBody,
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let storing = self.set_under::<_, _, BoxError>(&mut request, response.map(Body::new));
        storing.await
    }
}
