//! What a layer holds while a call is under way.

use std::task::Context;

use crate::Rejection;

/// What a call says of the health of the service that it reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The service did its job, even if the answer was "no".
    Success,
    /// The service failed.
    Failure,
    /// Nothing was learnt, as when another layer refused the call.
    Neutral,
    /// The caller gave up first.
    Abandoned,
}

/// A permit, ticket or timer that lasts as long as a call. One dropped unsettled was abandoned.
pub trait Guard: Send + Sync + 'static {
    /// The call is over. Nothing else is called afterwards.
    fn settle(&mut self, outcome: Outcome);

    /// The head of the response has come with this outcome, and a body follows.
    fn body_follows(&mut self, head: Outcome) -> Watch;

    /// The body is about to be read. An error cuts it short.
    fn before_read(&mut self) -> Result<(), Rejection> {
        Ok(())
    }

    /// The body was read and has not ended. An error cuts it short.
    fn after_read(&mut self, _read: Read, _cx: &mut Context<'_>) -> Result<(), Rejection> {
        Ok(())
    }
}

/// Whether a guard travels on in the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Keep the guard until the body ends.
    Body,
    /// Settle the guard now, with the outcome of the head.
    Done,
}

/// What one read of a body gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Data. It is now the caller's turn to ask for more.
    Data,
    /// Nothing yet. It is the service's turn to send more.
    Pending,
}
