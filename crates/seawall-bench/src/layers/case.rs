//! The cases, and their peers.

use std::fmt;

use clap::ValueEnum;
use tower::BoxError;

use super::{contest::Contest, http, plain};

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Case {
    Breaker,
    Limiter,
    Bulkhead,
    Timeout,
    Fallback,
    Coalesce,
    CacheHit,
    Stack,
    IpLimit,
    HttpCacheHit,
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
            Self::Coalesce => plain::coalesce(),
            Self::CacheHit => plain::cache_hit(),
            Self::Stack => plain::stack(),
            Self::IpLimit => http::ip_limit(),
            Self::HttpCacheHit => http::cache_hit(),
        }
    }

    pub(super) fn peer(self) -> &'static str {
        match self {
            Self::Breaker => "seatbelt",
            Self::Bulkhead | Self::Timeout => "tower",
            Self::Limiter | Self::Fallback | Self::Coalesce | Self::CacheHit | Self::Stack => {
                "tower-resilience"
            }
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
