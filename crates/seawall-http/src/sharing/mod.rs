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

use seawall_core::{cache::CacheLayer, coalesce::Coalesce};

pub(crate) use self::fields::{HOP_BY_HOP, list};
pub use self::{
    ext::{HttpCacheExt, SharingExt},
    rules::HttpRules,
    verdict::CacheTags,
};

/// The cache for HTTP responses. Start with `HttpCache::builder()`.
pub type HttpCache = CacheLayer<HttpRules>;

/// The coalescer for HTTP requests. Start with `HttpCoalesce::builder()`.
pub type HttpCoalesce = Coalesce<HttpRules>;
