//! The cache: a local tier, a shared tier if there is a store, and one load for each miss.

mod builder;
mod engine;
mod entry;
mod fetch;
mod format;
mod hot;
mod layer;
mod lease;
mod load;
mod local;
mod marks;
#[cfg(feature = "serde")]
mod serde;
mod settings;
mod stats;
#[cfg(test)]
mod tests;
mod tier;
mod typed;
mod value;

pub use self::{
    builder::{CacheBuilder, Direct},
    format::{Codec, Reader, Writer},
    hot::HotKey,
    layer::{CacheLayer, CacheRules, Named},
    settings::AfterWait,
    stats::CacheStats,
    typed::{Cache, Cached},
    value::Cacheable,
};
