//! Sends the same load to the same origin without and with seawall, and measures both.
//!
//! ```text
//! callers --loopback--> axum or tonic --> [seawall's stack] --> backend --> origin
//! ```

mod backend;
pub mod deployment;
pub mod load;
pub mod measurement;
pub mod origin;
pub mod progress;
pub mod redis;
pub mod report;
pub mod run;
pub mod scenarios;
pub mod transport;
