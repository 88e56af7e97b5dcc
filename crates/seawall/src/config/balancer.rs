//! The table of a balancer over base URLs.

use std::{fmt, num::NonZeroU32, time::Duration};

use http::{Version, request::Parts, uri::PathAndQuery};
use seawall_core::config::Check;
use serde::Deserialize;

use super::{
    guards::BreakerTable,
    keying::{Key, keyed_table},
    numbers::Number,
    units::{Parse, Text, Time, words},
};
use crate::{
    Balancer, ConfigError,
    balance::{Upstream, UpstreamBalancerExt},
    key::PerRequest,
};

const DEFAULT_HEALTH_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strategy {
    RoundRobin,
    WeightedRoundRobin,
    LeastLoaded,
    ConsistentHash,
}

words!(Strategy {
    "round_robin" => RoundRobin,
    "weighted_round_robin" => WeightedRoundRobin,
    "least_loaded" => LeastLoaded,
    "consistent_hash" => ConsistentHash,
});

impl Parse for PathAndQuery {
    const EXPECTED: &str = r#"a path such as "/health""#;

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|_| text.starts_with('/'))
    }
}

keyed_table! {
    BalancerTable
    live {}
    fixed {
        strategy: Text<Strategy>,
        weights: Vec<Number<NonZeroU32>>,
        health_path: Text<PathAndQuery>,
        health_every: Time,
        health_http2: bool,
        ejection: BreakerTable,
    }
}

/// The settings of a balancer over base URLs. The default is round robin.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct BalancerConfig(BalancerTable);

type UrlBalancer = Balancer<Upstream, PerRequest<Parts>>;

impl BalancerConfig {
    /// Checks every setting as [`build`](Self::build) would, without starting health checks.
    pub fn check(&self, urls: &[impl AsRef<str>]) -> Result<(), ConfigError> {
        self.unchecked_health(urls).map(drop)
    }

    /// Makes a balancer over the HTTP or gRPC servers at these `http://` base URLs.
    pub fn build(&self, urls: &[impl AsRef<str>]) -> Result<UrlBalancer, ConfigError> {
        let (table, balancer) = (&self.0, self.unchecked_health(urls)?);
        if let Some(Text(path)) = &table.health_path {
            let every = table.health_every.as_ref().map_or(DEFAULT_HEALTH_EVERY, |every| every.0);
            let is_http2 = table.health_http2 == Some(true);
            let version = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
            balancer.check_path(path.as_str(), version, every)?;
        }
        Ok(balancer)
    }

    fn unchecked_health(&self, urls: &[impl AsRef<str>]) -> Result<UrlBalancer, ConfigError> {
        let (table, name) = (&self.0, "balancer".into());
        let check = Check::layer(&name)?;
        check.positive("health_every", table.health_every.as_ref().map(|every| every.0))?;
        let has_path = table.health_path.is_some();
        check.that(
            "health_every",
            has_path || table.health_every.is_none(),
            "needs `health_path`",
        )?;
        check.that(
            "health_http2",
            has_path || table.health_http2.is_none(),
            "needs `health_path`",
        )?;
        let weights =
            table.weights.clone().unwrap_or_else(|| vec![Number(NonZeroU32::MIN); urls.len()]);
        check.that("weights", weights.len() == urls.len(), "must have one for each upstream")?;

        let usual = table.weights.as_ref().map(|_| Strategy::WeightedRoundRobin);
        let strategy = table.strategy.as_ref().map(|strategy| strategy.0).or(usual);
        let is_weighed = table.weights.is_none() || strategy != Some(Strategy::RoundRobin);
        check.that("weights", is_weighed, "\"round_robin\" takes none")?;
        let keying = table.keying();
        let is_keyed = keying.key.as_ref().is_some_and(|key| *key != Key::Global);
        let problem = "\"consistent_hash\" needs one, and no other strategy takes one";
        check.that("key", is_keyed == (strategy == Some(Strategy::ConsistentHash)), problem)?;
        let builder = match strategy.unwrap_or(Strategy::RoundRobin) {
            Strategy::RoundRobin => Balancer::round_robin(),
            Strategy::WeightedRoundRobin => Balancer::weighted_round_robin(),
            Strategy::LeastLoaded => Balancer::least_loaded(),
            Strategy::ConsistentHash => Balancer::consistent_hash(),
        };
        let ejection = table.ejection.clone().unwrap_or_default();
        if let Some(key) = ejection.keying().http_only {
            return Err(check.fault("ejection", format_args!("takes no `{key}`")));
        }
        ejection.builder("balancer.ejection").build()?;
        let builder = builder.ejection(|breaker| ejection.adjust(breaker));

        let balancer = keying.apply(builder, Key::Global).build()?;
        let list_name = "upstreams".into();
        let list = Check::layer(&list_name)?;
        for (url, Number(weight)) in urls.iter().map(AsRef::as_ref).zip(weights) {
            let upstream = Upstream::new(url).map_err(|bad| list.fault("", bad))?;
            list.that("", !balancer.remove(url.trim()), format_args!("{url:?} is there twice"))?;
            balancer.insert_weighted(url.trim(), weight, upstream);
        }
        Ok(balancer)
    }
}

impl fmt::Debug for BalancerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BalancerConfig").finish_non_exhaustive()
    }
}
