//! Who may be given whose HTTP response. One set of rules serves the cache and the coalescer.

mod audience;
mod capture;
mod codec;
mod directives;
mod ext;
mod fields;
mod forward;
mod freshness;
mod identity;
mod location;
mod range;
mod relay;
mod resource;
mod rules;
mod stored;
#[cfg(test)]
mod tests;
mod unary;
mod validators;
mod verdict;
mod wish;

use seawall_core::{
    cache::{CacheBuilder, CacheLayer},
    coalesce::{Coalesce, CoalesceBuilder, CoalesceHandle},
};

use self::{resource::Resource, stored::Stored};

pub(crate) use self::fields::{is_hop_by_hop, list, nominated};
pub use self::{
    ext::{HttpCacheExt, SharingExt},
    rules::HttpRules,
    verdict::CacheTags,
};

/// The cache for HTTP responses. Start with `HttpCache::builder()`.
pub type HttpCache = CacheLayer<HttpRules>;

/// The settings of an [`HttpCache`].
pub type HttpCacheBuilder = CacheBuilder<Resource, Stored, HttpRules>;

/// The coalescer for HTTP requests. Start with `HttpCoalesce::builder()`.
pub type HttpCoalesce = Coalesce<HttpRules>;

/// The settings of an [`HttpCoalesce`].
pub type HttpCoalesceBuilder = CoalesceBuilder<HttpRules>;

/// Reads an [`HttpCoalesce`]. It needs no `forget`: a write through the layer does that.
pub type HttpCoalesceHandle = CoalesceHandle<Resource, Stored>;
