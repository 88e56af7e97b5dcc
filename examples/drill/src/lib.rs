//! Sends the same load to the same origin without and with seawall, and measures both.
//!
//! ```text
//! callers --loopback--> axum or tonic --> [seawall's stack] --> backend --> origin
//! ```
//!
//! Where a client calls replicas, the stack is on the callers' side of loopback instead.

mod backend;
pub mod deployment;
pub mod load;
pub mod measurement;
pub mod origin;
pub mod progress;
pub mod redis;
mod replicas;
pub mod report;
pub mod run;
pub mod scenarios;
pub mod transport;
