//! Who may be given whose HTTP response. One set of rules serves the cache and the coalescer.

mod audience;
mod budget;
mod capture;
mod client;
mod codec;
mod directives;
mod ext;
mod fields;
mod forward;
mod freshness;
mod identity;
mod location;
mod negotiation;
mod preconditions;
mod proxied;
mod range;
mod reason;
mod relay;
mod resource;
mod rules;
mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod unary;
mod url;
mod validators;
mod variance;
mod verdict;
mod watch;
mod write;

pub(crate) use self::client::{HiddenHeaders, NeedsCaller, Redirected, SeenHeaders};
pub(crate) use self::fields::{is_hop_by_hop, list, nominated};
pub(crate) use self::write::WriteTarget;
pub use self::{
    audience::Audience,
    ext::{HttpCacheExt, SharingExt},
    reason::NotShared,
    rules::HttpRules,
    verdict::CacheTags,
};
use self::{resource::Resource, stored::Stored};
use crate::policy::{
    cache::{CacheBuilder, CacheLayer},
    coalesce::{Coalesce, CoalesceBuilder, CoalesceHandle},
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

pub(crate) const DEFAULT_MAX_BODY_SIZE: usize = 1 << 20;
