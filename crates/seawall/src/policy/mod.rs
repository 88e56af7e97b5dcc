//! One folder for each policy, with its manual in `mod.rs` and its settings in `settings.rs`.

pub mod breaker;
pub mod bulkhead;
pub mod cache;
#[cfg(feature = "chaos")]
pub mod chaos;
pub mod coalesce;
pub mod fallback;
pub mod filter;
pub mod hedge;
pub mod limit;
pub mod pool;
pub mod retry;
pub(crate) mod share;
pub mod throttle;
pub mod timeout;
