//! What seawall's tests share: scripted services, loopback servers and the contract suite.

pub mod cluster;
pub mod contract;
pub mod grpc;
pub mod http;
mod logs;
mod origin;
pub mod redis;
pub mod relay;
mod table;
mod task;
pub mod tls;

use std::time::Duration;

pub use self::{
    logs::Logs,
    origin::{Calls, Job, Origin, Reply, call, rejection},
    table::{ABSENT, Query, Table},
    task::{Running, eventually, settle, spawn_all},
};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
