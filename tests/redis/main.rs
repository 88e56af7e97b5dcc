//! Fleets of instances that share real Redis servers.

mod batch;
mod cache;
mod clock;
mod cluster;
mod connecting;
mod delivery;
mod filter;
mod fleet;
mod format;
mod grpc;
mod history;
mod http;
mod keys;
mod leases;
mod limit;
mod memory;
mod model;
mod outage;
mod quotas;
mod topology;
