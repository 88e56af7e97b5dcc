//! The isolated pool: a bulkhead whose calls run on threads of its own.

mod builder;
mod service;
mod threads;

use std::sync::Arc;

use self::threads::Threads;
pub use self::{builder::IsolatedPoolBuilder, service::IsolatedService};
use crate::{
    bulkhead::{Bulkhead, BulkheadHandle},
    protocol::{Pattern, Plain},
};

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

impl Pattern for IsolatedPool {
    type Service<S, P> = IsolatedService<S, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        IsolatedService { inner, pool: self.clone(), protocol }
    }
}

impl<S> tower_layer::Layer<S> for IsolatedPool {
    type Service = IsolatedService<S, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}
