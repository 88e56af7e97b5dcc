//! The methods that HTTP adds to the cache, the coalescer and their builders.

use std::{fmt::Display, hash::Hash, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use seawall_core::{ConfigError, check::BadSetting};
use tower::{BoxError, Service};

use super::{Audience, HttpCache, HttpRules, audience::Partition};
use crate::{
    http::{Body, Http, Lift, RequestBody, key::header_name},
    policy::cache::HotKey,
    store::StoreError,
};

/// Adds the sharing rules' settings to the builders of [`HttpCache`] and
/// [`HttpCoalesce`](super::HttpCoalesce).
pub trait SharingExt: AsMut<HttpRules> + Sized {
    /// Says that responses are the same for everyone: [`Audience::Public`].
    fn public(self) -> Self {
        self.audience(Audience::Public)
    }

    /// Says who the responses are for.
    fn audience(self, audience: Audience) -> Self {
        with_rules(self, |rules| set_once("audience", &mut rules.audience, audience))
    }

    /// Gives each value of this header, with whatever credentials come with it, entries of its own.
    /// A request without it shares only responses that say `public` or `s-maxage`.
    fn partition_by_header(self, name: impl AsRef<str>) -> Self {
        with_rules(self, |rules| {
            let name = header_name("partition_by_header", name.as_ref())?;
            rules.partitions.push(Partition::Header(name));
            Ok(())
        })
    }

    /// Gives each user entries of their own. The user is a request extension of type `T`, which
    /// your authentication layer, further out, has added. A request without it shares only
    /// responses that say `public` or `s-maxage`.
    fn partition_by_extension<T: Send + Sync + 'static, K: Hash>(
        mut self,
        user: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        self.as_mut().partitions.push(Partition::Extension(
            std::any::type_name::<T>(),
            Arc::new(move |extensions, mut hasher| {
                extensions.get().map(|found| user(found).hash(&mut hasher))
            }),
        ));
        self
    }

    /// Keeps a response for each value of these request headers, as if its `Vary` named them.
    fn vary_on(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        with_each(self, names, |rules, name| {
            header_name("vary_on", name).map(|name| rules.vary_on.push(name))
        })
    }

    /// Leaves these query parameters out of the key. A name may end in `*`, as `utm_*` does. The
    /// origin still gets them, and its response must not depend on them.
    fn ignore_query(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        with_each(self, names, |rules, name| rules.keys.ignored_query.add("ignore_query", name))
    }

    /// Takes a request to be the same with or without these cookies. A name may end in `*`, as
    /// `_ga*` does. The origin still gets them, and its response must not depend on them.
    fn ignore_cookies(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        with_each(self, names, |rules, name| {
            rules.roles.ignored_cookies.add("ignore_cookies", name)
        })
    }

    /// Counts one more request header as a credential, even if it is also named as harmless.
    fn credential_header(self, name: impl AsRef<str>) -> Self {
        with_rules(self, |rules| {
            header_name("credential_header", name.as_ref())
                .map(|name| rules.roles.add_credential(name))
        })
    }

    /// Counts one more request header as having no effect on responses.
    fn harmless_header(self, name: impl AsRef<str>) -> Self {
        with_rules(self, |rules| {
            header_name("harmless_header", name.as_ref()).map(|name| rules.roles.add_harmless(name))
        })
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
        with_rules(self, |rules| {
            let name = header_name("targeted_header", name.as_ref())?;
            set_once("targeted_header", &mut rules.freshness.targeted, name)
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
    fn unary_methods(self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        with_each(self, methods, |rules, method| {
            let setting = "unary_methods";
            if method.contains('*') {
                let problem =
                    format!("{method:?} could take in writes and streams: list each method");
                return Err(BadSetting { setting, problem });
            }
            rules.unary_methods.add_method(setting, method)
        })
    }

    /// The largest body or gRPC request that is shared. A larger one streams through to its own caller.
    fn max_body_size(mut self, bytes: usize) -> Self {
        self.as_mut().max_body_size = bytes;
        self
    }

    /// How long a body of unknown length may take before it is taken for a stream and not shared.
    fn max_body_wait(mut self, time: Duration) -> Self {
        self.as_mut().max_body_wait = Some(time);
        self
    }
}

impl<T: AsMut<HttpRules>> SharingExt for T {}

/// A bad setting is kept for `build` to report.
fn with_rules<T: AsMut<HttpRules>>(
    mut builder: T,
    change: impl FnOnce(&mut HttpRules) -> Result<(), BadSetting>,
) -> T {
    let rules = builder.as_mut();
    if let Err(fault) = change(rules) {
        rules.fault.get_or_insert(fault);
    }
    builder
}

fn with_each<T: AsMut<HttpRules>>(
    builder: T,
    items: impl IntoIterator<Item: AsRef<str>>,
    add: impl Fn(&mut HttpRules, &str) -> Result<(), BadSetting>,
) -> T {
    with_rules(builder, |rules| items.into_iter().try_for_each(|item| add(rules, item.as_ref())))
}

fn set_once<T: PartialEq>(
    setting: &'static str,
    place: &mut Option<T>,
    value: T,
) -> Result<(), BadSetting> {
    if place.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(BadSetting::repeated(setting));
    }
    *place = Some(value);
    Ok(())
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
        self.latest().keep_warm_under(Http::default(), Lift(origin), every, request)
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
        let storing =
            self.latest().set_under::<_, _, BoxError>(&mut request, response.map(Body::new));
        storing.await
    }
}
