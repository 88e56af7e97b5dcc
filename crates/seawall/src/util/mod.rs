//! Plumbing that several policies use.

pub(crate) mod alarm;
pub(crate) mod counter;
mod layer;
pub(crate) mod metrics;
pub(crate) mod queue;
pub(crate) mod span;
pub(crate) mod sync;
pub(crate) mod task;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod time;

pub(crate) use self::layer::{IntoLayer, admission_by_layer, into_layer, plain_layer};
