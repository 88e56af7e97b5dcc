//! Fleets of instances that share real Redis servers.

mod cache;
mod filter;
mod fleet;
mod format;
mod grpc;
mod http;
mod limit;
mod outage;
mod topology;
