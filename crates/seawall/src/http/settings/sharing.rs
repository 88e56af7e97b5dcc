//! The sharing rules' keys, each of which calls the builder's method of its name.

use std::time::Duration;

use seawall_core::settings::{Size, list, unit};
use serde::{Deserialize, Serialize};

use super::units::{Header, Method};
use crate::http::{Audience, SharingExt, cache::DEFAULT_MAX_BODY_SIZE};

/// The keys that `cache` and `coalesce` both take.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SharingSettings {
    #[serde(with = "unit")]
    audience: Option<Audience>,
    #[serde(with = "unit")]
    partition_by_header: Option<Header>,
    #[serde(with = "list")]
    vary_on: Vec<String>,
    #[serde(with = "list")]
    ignore_query: Vec<String>,
    #[serde(with = "list")]
    ignore_cookies: Vec<String>,
    #[serde(with = "list")]
    credential_headers: Vec<Header>,
    #[serde(with = "list")]
    harmless_headers: Vec<Header>,
    #[serde(with = "list")]
    unary_methods: Vec<Method>,
    #[serde(with = "unit")]
    max_body_size: Option<Size>,
    #[serde(with = "unit")]
    max_body_wait: Option<Duration>,
}

impl SharingSettings {
    /// Spells out its defaults. It takes this audience unless it names one or a partition.
    pub(crate) fn resolved(self, audience: Option<Audience>) -> Self {
        Self {
            audience: self.audience.or(audience.filter(|_| self.partition_by_header.is_none())),
            max_body_size: self.max_body_size.or(Some(Size(DEFAULT_MAX_BODY_SIZE as u64))),
            ..self
        }
    }

    pub(crate) fn apply<B: SharingExt>(&self, mut builder: B) -> B {
        builder = self.audience.into_iter().fold(builder, B::audience);
        builder = self.partition_by_header.iter().fold(builder, B::partition_by_header);
        builder = self.harmless_headers.iter().fold(builder, B::harmless_header);
        builder = self.credential_headers.iter().fold(builder, B::credential_header);
        builder = self
            .max_body_size
            .map(|size| size.0 as usize)
            .into_iter()
            .fold(builder, B::max_body_size);
        builder = self.max_body_wait.into_iter().fold(builder, B::max_body_wait);
        builder
            .vary_on(&self.vary_on)
            .ignore_query(&self.ignore_query)
            .ignore_cookies(&self.ignore_cookies)
            .unary_methods(&self.unary_methods)
    }
}

/// The keys that only `cache` takes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FreshnessSettings {
    #[serde(with = "unit")]
    heuristic: bool,
    #[serde(with = "unit")]
    targeted_header: Option<Header>,
    #[serde(with = "unit")]
    obey_request_cache_control: bool,
}

impl FreshnessSettings {
    pub(crate) fn apply<B: SharingExt>(&self, mut builder: B) -> B {
        if self.heuristic {
            builder = builder.heuristic_freshness();
        }
        if self.obey_request_cache_control {
            builder = builder.obey_request_cache_control();
        }
        self.targeted_header.iter().fold(builder, B::targeted_header)
    }
}
