//! What a balancer can do when its endpoints are URLs.

use std::{io, num::NonZeroU32, time::Duration};

use http::Version;
use seawall_core::{ConfigError, check::BadSetting};
use tokio::net::lookup_host;

use super::{Base, Handshake, HealthCheck, InvalidUrl, Upstream};
use crate::{
    balance::{Balancer, BalancerBuilder},
    key::Extractor,
};

/// Adds [`over_urls`](Self::over_urls) to a balancer's builder.
pub trait UpstreamBuilderExt<K> {
    /// Checks the settings, and makes a balancer over the HTTP or gRPC servers at these base URLs.
    /// Each endpoint is named by its URL. `https://` needs the `client-tls` feature.
    fn over_urls(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Balancer<Upstream, K>, ConfigError>;
}

impl<K: Extractor> UpstreamBuilderExt<K> for BalancerBuilder<K> {
    fn over_urls(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Balancer<Upstream, K>, ConfigError> {
        let (balancer, mut upstreams) = (self.build()?, Vec::new());
        for url in urls {
            let upstream = Upstream::open(url.as_ref(), balancer.tls())
                .map_err(|bad| balancer.fault(bad.of("over_urls")))?;
            upstreams.push((url.as_ref().trim().into(), NonZeroU32::MIN, upstream));
        }
        balancer.insert_all(upstreams);
        Ok(balancer)
    }
}

/// Adds DNS and health checks to a balancer over [`Upstream`]s.
pub trait UpstreamBalancerExt {
    /// Makes an endpoint of each address of a base URL's host, and resolves it again at this
    /// interval. While that fails, the endpoints stay as they are. Over TLS, each must have a
    /// certificate for that host.
    fn follow_dns(
        &self,
        base_url: &str,
        every: Duration,
    ) -> impl Future<Output = Result<(), ConfigError>> + Send;

    /// Checks every endpoint's health, as [`check_health`](Balancer::check_health) says.
    fn check(&self, check: HealthCheck) -> Result<(), ConfigError>;

    /// Short for [`check`](Self::check) with [`HealthCheck::path`].
    fn check_path(&self, path: &str, version: Version, every: Duration) -> Result<(), ConfigError>;
}

impl<K: Send + Sync> UpstreamBalancerExt for Balancer<Upstream, K> {
    async fn follow_dns(&self, base_url: &str, every: Duration) -> Result<(), ConfigError> {
        let fault = |bad: InvalidUrl| self.fault(bad.of("follow_dns"));
        let base = Base::parse(base_url).map_err(fault)?;
        let handshake = base.handshake(self.tls()).map_err(fault)?;
        let resolve = async |base: Base, handshake: Option<Handshake>| {
            let addresses = lookup_host(base.address()).await?.map(|address| address.to_string());
            let endpoint = |address: String| {
                (address.clone(), Upstream::at(address, base.clone(), handshake.clone()))
            };
            io::Result::Ok(addresses.map(endpoint).collect())
        };
        self.follow(every, move || resolve(base.clone(), handshake.clone())).await
    }

    fn check(&self, check: HealthCheck) -> Result<(), ConfigError> {
        check.fault().map_or(Ok(()), |bad| Err(self.fault(bad)))?;
        self.check_health(check.every, move |upstream| check.clone().passes(upstream))
    }

    fn check_path(&self, path: &str, version: Version, every: Duration) -> Result<(), ConfigError> {
        let check = HealthCheck::path(path).version(version).every(every);
        check
            .fault()
            .map_or(Ok(()), |bad| Err(self.fault(BadSetting { setting: "check_path", ..bad })))?;
        self.check(check)
    }
}
