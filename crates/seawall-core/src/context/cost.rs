//! What a call really cost, which only the code that serves it knows.

use std::{fmt::Debug, sync::Arc};

use super::read;

/// Tells a metered rate limit what the current call really cost.
///
/// The call is settled once it is over and every `Cost` that was taken from it has been dropped. So
/// move one into a response's stream, or into a spawned task, and add to it there.
#[derive(Clone, Debug, Default)]
pub struct Cost(Option<Arc<dyn CostSink>>);

/// What a [`Cost`] reports to.
pub trait CostSink: Debug + Send + Sync {
    /// Adds to the call's cost.
    fn add(&self, tokens: u32);
}

impl Cost {
    /// That of the call that this code runs inside. Outside a metered limit, it does nothing.
    pub fn current() -> Self {
        Self(read(|current| current.cost.as_ref()?.upgrade()).flatten())
    }

    /// Adds to the real cost, which replaces the estimate. Add 0 for a call that cost nothing. If
    /// nothing is added, the estimate stands.
    pub fn add(&self, tokens: u32) {
        if let Some(sink) = &self.0 {
            sink.add(tokens);
        }
    }
}
