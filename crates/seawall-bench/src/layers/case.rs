//! The cases, and their peers.

use std::fmt;

use clap::ValueEnum;
use seawall::Balancer;
use tower::BoxError;

use super::{balance, contest::Contest, http, plain};

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Case {
    Breaker,
    Limiter,
    Bulkhead,
    Timeout,
    Fallback,
    Retry,
    Coalesce,
    CacheHit,
    Stack,
    IpLimit,
    HttpCacheHit,
    #[value(name = "least_loaded_3")]
    LeastLoaded3,
    #[value(name = "least_loaded_100")]
    LeastLoaded100,
    #[value(name = "least_loaded_1000")]
    LeastLoaded1000,
    #[value(name = "round_robin_3")]
    RoundRobin3,
    #[value(name = "round_robin_1000")]
    RoundRobin1000,
    #[value(name = "weighted_1000")]
    Weighted1000,
}

impl Case {
    /// Builds both sides afresh.
    pub(super) fn contest(self) -> Result<Contest, BoxError> {
        match self {
            Self::Breaker => plain::breaker(),
            Self::Limiter => plain::limiter(),
            Self::Bulkhead => plain::bulkhead(),
            Self::Timeout => plain::timeout(),
            Self::Fallback => plain::fallback(),
            Self::Retry => plain::retry(),
            Self::Coalesce => plain::coalesce(),
            Self::CacheHit => plain::cache_hit(),
            Self::Stack => plain::stack(),
            Self::IpLimit => http::ip_limit(),
            Self::HttpCacheHit => http::cache_hit(),
            Self::LeastLoaded3 => balance::over(Balancer::least_loaded(), 3),
            Self::LeastLoaded100 => balance::over(Balancer::least_loaded(), 100),
            Self::LeastLoaded1000 => balance::over(Balancer::least_loaded(), 1000),
            Self::RoundRobin3 => balance::over(Balancer::round_robin(), 3),
            Self::RoundRobin1000 => balance::over(Balancer::round_robin(), 1000),
            Self::Weighted1000 => balance::over(Balancer::weighted_round_robin(), 1000),
        }
    }

    pub(super) fn peer(self) -> &'static str {
        match self {
            Self::Breaker => "seatbelt",
            Self::Bulkhead
            | Self::Timeout
            | Self::LeastLoaded3
            | Self::LeastLoaded100
            | Self::LeastLoaded1000
            | Self::RoundRobin3
            | Self::RoundRobin1000
            | Self::Weighted1000 => "tower",
            Self::Limiter
            | Self::Fallback
            | Self::Retry
            | Self::Coalesce
            | Self::CacheHit
            | Self::Stack => "tower-resilience",
            Self::IpLimit => "tower_governor",
            Self::HttpCacheHit => "tower-http-cache",
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
