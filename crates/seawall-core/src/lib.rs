//! The traits that [seawall](https://docs.rs/seawall)'s policies are written against. This crate
//! knows no policy and nothing of HTTP. Apps depend on `seawall`, which has the manual.
//!
//! | To write | Implement |
//! |---|---|
//! | A policy that admits, queues or refuses calls | [`admission::Admission`] |
//! | Any other layer, once for plain services, HTTP and gRPC | [`policy::Policy`], against [`protocol`] |
//! | A policy that a config can make and change | [`settings::Configurable`] |
//! | A policy that the admin service shows | [`watch::Watched`] |

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod admission;
mod cause;
pub mod check;
pub mod context;
pub mod dispatch;
mod error;
mod outcome;
pub mod policy;
pub mod protocol;
mod rejection;
pub mod run;
pub mod settings;
pub mod telemetry;
pub mod watch;

pub use self::{
    cause::Cause,
    check::ConfigError,
    context::{CallContext, Deadline},
    error::{Error, Rejectable},
    outcome::{Ending, Outcome, QuotaUsage},
    rejection::{Rejection, SharedFailure},
};

/// A future on a path that waits or does I/O, where an allocation does not matter.
pub type BoxFuture<T> = std::pin::Pin<Box<dyn Future<Output = T> + Send>>;
