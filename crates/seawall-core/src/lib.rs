//! The engines and tower layers behind [seawall](https://docs.rs/seawall), which is the crate to
//! depend on and has the manual. What this crate makes public is for that one, and may change in
//! any release.
//!
//! This crate knows nothing of HTTP. Each pattern is written once, against the seam in
//! [`protocol`].

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod alarm;
pub mod balance;
pub mod breaker;
pub mod bulkhead;
pub mod cache;
pub mod coalesce;
pub mod config;
mod counter;
mod dispatch;
mod error;
pub mod fallback;
pub mod filter;
pub mod gate;
pub mod hedge;
#[cfg(all(test, shuttle))]
mod interleavings;
pub mod key;
pub mod limit;
pub mod pool;
pub mod protocol;
mod rejection;
pub mod retry;
pub mod retune;
mod scope;
pub mod share;
pub mod store;
mod stripe;
mod sync;
mod task;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod time;
pub mod timeout;

pub use self::{
    config::ConfigError,
    error::{Error, Rejectable},
    rejection::{Rejection, SharedFailure},
};

/// A future on a path that waits or does I/O, where an allocation does not matter.
pub type BoxFuture<T> = std::pin::Pin<Box<dyn Future<Output = T> + Send>>;
