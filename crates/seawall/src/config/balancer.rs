//! The table of a balancer over base URLs.

use std::{collections::HashSet, fmt, num::NonZeroU32, time::Duration};

use http::{Version, request::Parts};
use seawall_core::{
    ConfigError,
    check::Check,
    settings::{Unit, text, unit},
    words,
};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{
    table::{self, part},
    tree::{self, Map},
};
use crate::{
    balance::{Balancer, HealthCheck, Tls, Upstream, UpstreamBalancerExt},
    http::settings::{Key, KeySettings},
    key::{Keyed, PerRequest},
    policy::breaker::{self, BreakerBuilder},
};

const EJECTION: &str = "balancer.ejection";
const TLS: &str = "balancer.tls";

#[derive(Clone, Copy, PartialEq)]
enum StrategyName {
    RoundRobin,
    WeightedRoundRobin,
    LeastLoaded,
    ConsistentHash,
}

words!(StrategyName {
    "round_robin" => RoundRobin,
    "weighted_round_robin" => WeightedRoundRobin,
    "least_loaded" => LeastLoaded,
    "consistent_hash" => ConsistentHash,
});

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    #[serde(with = "unit")]
    strategy: Option<StrategyName>,
    #[serde(with = "unit")]
    weights: Option<Vec<NonZeroU32>>,
    #[serde(with = "unit")]
    health_path: Option<String>,
    #[serde(with = "unit")]
    health_every: Option<Duration>,
    #[serde(with = "unit")]
    health_http2: Option<bool>,
    #[serde(with = "unit")]
    health_host: Option<String>,
    #[serde(with = "unit")]
    health_grpc: Option<GrpcService>,
    #[serde(with = "unit")]
    slow_start: Option<Duration>,
    /// The keys of a `TlsSettings`.
    tls: Map,
    /// The keys of each endpoint's breaker that differ from a balancer's defaults.
    ejection: Map,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TlsSettings {
    #[serde(with = "unit")]
    ca_file: Option<String>,
    #[serde(with = "unit")]
    system_roots: Option<bool>,
    /// The certificate and its key.
    #[serde(with = "unit")]
    identity_files: Option<Vec<String>>,
    #[serde(with = "unit")]
    server_name: Option<String>,
}

impl TlsSettings {
    #[cfg(feature = "client-tls")]
    fn build(self) -> Result<Tls, ConfigError> {
        let mut tls = Tls::builder();
        tls = self.ca_file.into_iter().fold(tls, |tls, path| tls.ca_file(path));
        tls = self.system_roots.into_iter().fold(tls, |tls, is_on| tls.system_roots(is_on));
        tls = self.server_name.iter().fold(tls, |tls, name| tls.server_name(name.trim()));
        tls = match self.identity_files.as_deref() {
            None => tls,
            Some([certificate, key]) => tls.identity_files(certificate, key),
            Some(_) => {
                let problem =
                    r#"must be a certificate and its key, such as ["client.pem", "client.key"]"#;
                return Err(ConfigError::new(TLS, "identity_files", problem));
            }
        };
        tls.checked().map_err(|bad| ConfigError::new(TLS, bad.setting, bad.problem))
    }

    #[cfg(not(feature = "client-tls"))]
    fn build(self) -> Result<Tls, ConfigError> {
        Err(ConfigError::new(TLS, "", "needs seawall's `client-tls` feature"))
    }
}

/// The name of a service, or `true` for the whole server.
struct GrpcService(String);

impl Unit for GrpcService {
    const EXPECTED: &str = r#"true, or the name of a service such as "shop.Items""#;

    fn read(value: &Value) -> Option<Self> {
        bool::read(value).map_or_else(|| text(value), |is_on| is_on.then(String::new)).map(Self)
    }

    fn write(&self) -> Value {
        self.0.write()
    }
}

impl Settings {
    fn health_check(&self) -> Result<Option<HealthCheck>, ConfigError> {
        let check = Check::layer("balancer")?;
        let health = match (&self.health_path, &self.health_grpc) {
            (Some(_), Some(_)) => {
                return Err(check.fault("health_grpc", "cannot go with `health_path`"));
            }
            (Some(path), None) => Some(HealthCheck::path(path.trim())),
            (None, service) => service.as_ref().map(|GrpcService(name)| HealthCheck::grpc(name)),
        };
        check.positive("health_every", self.health_every)?;
        let others = [
            ("health_every", self.health_every.is_some()),
            ("health_http2", self.health_http2.is_some()),
            ("health_host", self.health_host.is_some()),
        ];
        for (key, is_set) in others {
            check.that(key, health.is_some() || !is_set, "needs `health_path` or `health_grpc`")?;
        }
        let Some(mut health) = health else { return Ok(None) };
        health = self.health_every.into_iter().fold(health, HealthCheck::every);
        health = self.health_host.iter().map(|host| host.trim()).fold(health, HealthCheck::host);
        if self.health_http2 == Some(true) {
            health = health.version(Version::HTTP_2);
        }
        match health.fault() {
            Some(bad) => {
                Err(table::fault(&format!("balancer.health_{}", bad.setting), bad.problem))
            }
            None => Ok(Some(health)),
        }
    }
}

/// The settings of a balancer over base URLs. The default strategy is the least loaded.
#[derive(Clone, Default, PartialEq)]
pub struct BalancerConfig(Map);

impl<'de> Deserialize<'de> for BalancerConfig {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let keys = Value::Object(tree::read(source)?);
        let tidied = table::tidy("balancer", &keys, &[part::<Settings>, part::<KeySettings>])
            .and_then(|mut keys| {
                if let Some(ejection) = keys.get_mut("ejection") {
                    *ejection =
                        table::tidy(EJECTION, ejection, &[part::<breaker::Settings>])?.into();
                }
                if let Some(tls) = keys.get_mut("tls") {
                    *tls = table::tidy(TLS, tls, &[part::<TlsSettings>])?.into();
                }
                Ok(keys)
            });
        tidied.map(Self).map_err(de::Error::custom)
    }
}

type UrlBalancer = Balancer<Upstream, PerRequest<Parts>>;

impl BalancerConfig {
    /// Checks every setting as [`build`](Self::build) would, without starting health checks.
    pub fn check(&self, urls: &[impl AsRef<str>]) -> Result<(), ConfigError> {
        seawall_core::telemetry::unrecorded(|| self.unchecked_health(urls).map(drop))
    }

    /// Makes a balancer over the HTTP or gRPC servers at these base URLs.
    pub fn build(&self, urls: &[impl AsRef<str>]) -> Result<UrlBalancer, ConfigError> {
        let balancer = self.unchecked_health(urls)?;
        self.settings()?.health_check()?.map_or(Ok(()), |health| balancer.check(health))?;
        Ok(balancer)
    }

    fn settings(&self) -> Result<Settings, ConfigError> {
        let settings: Settings = table::read("balancer", &self.0)?;
        settings.health_check()?;
        Ok(settings)
    }

    fn unchecked_health(&self, urls: &[impl AsRef<str>]) -> Result<UrlBalancer, ConfigError> {
        let (Settings { strategy, weights, ejection, slow_start, tls, .. }, check) =
            (self.settings()?, Check::layer("balancer")?);
        let strategy = strategy.or(weights.as_ref().map(|_| StrategyName::WeightedRoundRobin));
        let is_weighed = weights.is_none() || strategy != Some(StrategyName::RoundRobin);
        let weights = weights.unwrap_or_else(|| vec![NonZeroU32::MIN; urls.len()]);
        check.that("weights", weights.len() == urls.len(), "must have one for each upstream")?;
        check.that("weights", is_weighed, "\"round_robin\" takes none")?;
        let keys = table::read::<KeySettings>("balancer", &self.0)?
            .resolved(Key::default(), &Default::default());
        let is_keyed = keys.key.as_ref().is_some_and(|key| !key.is_global());
        let problem = "\"consistent_hash\" needs one, and no other strategy takes one";
        check.that("key", is_keyed == (strategy == Some(StrategyName::ConsistentHash)), problem)?;
        let builder = match strategy.unwrap_or(StrategyName::LeastLoaded) {
            StrategyName::RoundRobin => Balancer::round_robin(),
            StrategyName::WeightedRoundRobin => Balancer::weighted_round_robin(),
            StrategyName::LeastLoaded => Balancer::least_loaded(),
            StrategyName::ConsistentHash => Balancer::consistent_hash(),
        };
        let builder =
            slow_start.into_iter().fold(builder, |builder, time| builder.slow_start(time));
        let breaker = BreakerBuilder::new(table::read(EJECTION, &ejection)?);
        breaker.clone().name(EJECTION).for_endpoint_of(&EJECTION.into()).build()?;

        let is_https = |url: &str| url.trim().to_ascii_lowercase().starts_with("https:");
        let is_used =
            tls.is_empty() || urls.is_empty() || urls.iter().any(|url| is_https(url.as_ref()));
        check.that(
            "tls",
            is_used,
            "no upstream is `https://`, so calls would be sent in the clear",
        )?;
        let tls = (!tls.is_empty())
            .then(|| table::read::<TlsSettings>(TLS, &tls)?.build())
            .transpose()?;
        // It is the balancer's too, for a later `follow_dns`.
        #[cfg(feature = "client-tls")]
        let builder = tls.iter().cloned().fold(builder, |builder, tls| builder.tls(tls));

        let extractor = keys.extractor(&Default::default(), &check)?;
        let balancer = builder.ejection(|_| breaker).reading(|own| *own = extractor).build()?;
        let (list, mut names, mut upstreams) =
            (Check::layer("upstreams")?, HashSet::new(), Vec::new());
        for (url, weight) in urls.iter().map(AsRef::as_ref).zip(weights) {
            let upstream = Upstream::open(url, tls.as_ref()).map_err(|bad| list.fault("", bad))?;
            list.that("", names.insert(url.trim()), format_args!("{url:?} is there twice"))?;
            upstreams.push((url.trim().into(), weight, upstream));
        }
        balancer.insert_all(upstreams);
        Ok(balancer)
    }
}

impl fmt::Debug for BalancerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BalancerConfig").finish_non_exhaustive()
    }
}
