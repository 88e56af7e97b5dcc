//! Runs a service on threads of its own, so that blocking or heavy work cannot stall the rest.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::prelude::*;
//!
//! let pool = IsolatedPool::threads(2).name("reports").build()?;
//! let report = get(async || std::fs::read_to_string("report.txt").unwrap_or_default());
//!
//! let app: Router = Router::new()
//!     .route("/report", report.layer(pool.http()))
//!     .route("/health", get(async || "ok"));
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `queue` | 64 calls |
//! | `max_wait` | as for a [bulkhead's queue](crate::bulkhead#the-queue) |
//!
//! Put it on the routes that block, inside any stack. Each thread runs one call at a time, with the
//! caller's runtime for timers and I/O, and its [`CallContext`](crate::CallContext). A call whose caller
//! leaves is dropped at its next await: blocking code cannot be stopped, and keeps its thread until
//! it returns. A panic reaches the caller, and the thread lives on.
//!
//! A response's body is read outside the pool, as are tasks that the service spawns. The threads end
//! when the layer and its services are dropped.

mod builder;
mod service;
mod threads;

use std::sync::Arc;

use seawall_core::{
    policy::Policy,
    protocol::{Plain, ProtocolKind},
    watch::Watched,
};
use serde_json::Value;

pub use self::builder::IsolatedPoolBuilder;
pub(crate) use self::service::IsolatedService;
use self::threads::Threads;
use crate::policy::bulkhead::{Bulkhead, BulkheadHandle};

/// A layer that runs the inner service on a fixed set of threads, so that blocking or heavy work
/// cannot stall the rest of the program.
#[derive(Clone, Debug)]
pub struct IsolatedPool {
    /// One permit for each thread, so a job that has one never waits.
    bulkhead: Bulkhead,
    threads: Arc<Threads>,
}

impl IsolatedPool {
    /// A pool of this many threads, each of which runs one call at a time.
    pub fn threads(count: usize) -> IsolatedPoolBuilder {
        IsolatedPoolBuilder::new(count)
    }

    /// A handle that reads how many threads are busy, and how many calls wait.
    pub fn handle(&self) -> BulkheadHandle {
        self.bulkhead.handle()
    }
}

impl Policy for IsolatedPool {
    type Service<S, P> = IsolatedService<S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        IsolatedService { inner, pool: self.clone(), protocol }
    }
}

impl<S> tower_layer::Layer<S> for IsolatedPool {
    type Service = IsolatedService<S, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}

impl Watched for IsolatedPool {
    fn snapshot(&self) -> Option<Value> {
        self.bulkhead.snapshot()
    }
}
