//! The bulkhead: a limit on calls in flight.

mod adaptive;
mod builder;
mod compartment;
mod compartments;
mod handle;
mod parking;
mod permit;
mod seat;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::{
    builder::{BulkheadBuilder, Priority, Release},
    compartments::Compartments,
    handle::BulkheadHandle,
    permit::Permit,
};
use crate::{
    config::into_layer,
    gate::{Admission, Door, Gated, Station},
    key::{Facts, Global, Reader, Reads},
    protocol::{Pattern, plain_layer},
};

/// A layer that lets only so many calls be in flight at once.
#[derive(Clone, Debug)]
pub struct Bulkhead<K = Global>(Arc<Door<Compartments, K>>);

impl Bulkhead {
    /// A bulkhead for this many calls, or if it is keyed this many for each key.
    pub fn max_concurrent(limit: usize) -> BulkheadBuilder {
        BulkheadBuilder::new(limit)
    }

    /// A bulkhead that finds its limit from latency, between 1 and 1,000 and starting at 20.
    pub fn adaptive() -> BulkheadBuilder {
        Self::max_concurrent(20).adapt_within(1..=1000)
    }
}

impl<K: Reader> Bulkhead<K> {
    /// A handle that reads this bulkhead and takes permits from it.
    pub fn handle(&self) -> BulkheadHandle {
        BulkheadHandle::new(self.0.gate.clone())
    }

    pub(crate) fn admit(&self) -> Admission<Permit> {
        self.0.enter(Facts::USUAL)
    }

    #[doc(hidden)]
    pub fn in_stack<T>(&self) -> Station<Compartments, T>
    where
        K: Reads<T>,
    {
        self.0.in_stack()
    }
}

impl<T> Station<Compartments, T> {
    /// The handle of the bulkhead in this place.
    pub fn handle(&self) -> Option<BulkheadHandle> {
        self.gate().map(BulkheadHandle::new)
    }
}

impl<K: Reader> Pattern for Bulkhead<K> {
    type Service<S, P> = Gated<S, Compartments, K, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        Gated::new(inner, Some(self.0.clone()), protocol)
    }
}

plain_layer!(Bulkhead<K>);
into_layer!(BulkheadBuilder => Bulkhead<K: Reader>);
