//! What a balancer can do when its endpoints are URLs.

use std::{io, time::Duration};

use bytes::Bytes;
use http::{Request, Uri, Version};
use http_body_util::Empty;
use seawall_core::{
    ConfigError,
    balance::{Balancer, BalancerBuilder},
    config::BadSetting,
    key::Reader,
};
use tokio::net::lookup_host;
use tower::ServiceExt;

use super::{Base, Upstream};

/// Adds [`over_urls`](Self::over_urls) to a balancer's builder.
pub trait UpstreamBuilderExt<K> {
    /// Checks the settings, and makes a balancer over the HTTP or gRPC servers at these `http://`
    /// base URLs. Each endpoint is named by its URL.
    fn over_urls(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Balancer<Upstream, K>, ConfigError>;
}

impl<K: Reader> UpstreamBuilderExt<K> for BalancerBuilder<K> {
    fn over_urls(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Balancer<Upstream, K>, ConfigError> {
        let balancer = self.build()?;
        for url in urls {
            let upstream =
                Upstream::new(url.as_ref()).map_err(|bad| balancer.fault(bad.of("over_urls")))?;
            balancer.insert(url.as_ref().trim(), upstream);
        }
        Ok(balancer)
    }
}

/// Adds DNS and health checks to a balancer over [`Upstream`]s.
pub trait UpstreamBalancerExt {
    /// Makes an endpoint of each address of a base URL's host, and resolves it again at this
    /// interval. While that fails, the endpoints stay as they are.
    fn follow_dns(
        &self,
        base_url: &str,
        every: Duration,
    ) -> impl Future<Output = Result<(), ConfigError>> + Send;

    /// Sends each endpoint a GET for this path at this interval. Any 2xx passes. A server that
    /// speaks only HTTP/2 needs `Version::HTTP_2`.
    fn check_path(&self, path: &str, version: Version, every: Duration) -> Result<(), ConfigError>;
}

impl<K: Send + Sync> UpstreamBalancerExt for Balancer<Upstream, K> {
    async fn follow_dns(&self, base_url: &str, every: Duration) -> Result<(), ConfigError> {
        let base = Base::cleartext(base_url).map_err(|bad| self.fault(bad.of("follow_dns")))?;
        let resolve = async |base: Base| {
            let addresses = lookup_host(base.address()).await?.map(|address| address.to_string());
            io::Result::Ok(
                addresses
                    .map(|address| (address.clone(), Upstream::at(address, base.clone())))
                    .collect(),
            )
        };
        self.follow(every, move || resolve(base.clone())).await
    }

    fn check_path(&self, path: &str, version: Version, every: Duration) -> Result<(), ConfigError> {
        let Some(uri) = path.parse::<Uri>().ok().filter(|_| path.starts_with('/')) else {
            let problem = format!("{path:?} is not a path such as \"/health\"");
            return Err(self.fault(BadSetting { setting: "check_path", problem }));
        };
        self.check_health(every, move |upstream| {
            let mut request = Request::new(Empty::<Bytes>::new());
            (*request.uri_mut(), *request.version_mut()) = (uri.clone(), version);
            let check = upstream.oneshot(request);
            async { check.await.is_ok_and(|response| response.status().is_success()) }
        })
    }
}
