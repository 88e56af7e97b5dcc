//! What a layer holds while a call is under way.

use std::{sync::Weak, task::Context};

use super::{Backpressure, Upload};
use crate::{Ending, Outcome, QuotaUsage, Rejection, context::CostSink};

/// What a call holds until it is over: a place in a bulkhead, a breaker's ticket, a timer.
///
/// An HTTP or gRPC call is over at the end of its response's body, so the permit travels in that.
/// A permit that is dropped without being settled belongs to a call that was abandoned.
pub trait Permit: Send + Sync + 'static {
    /// The call is about to be passed on. `upload` starts to follow its request's body.
    fn start(&mut self, _upload: &mut dyn FnMut() -> Option<Upload>) {}

    /// What to tell the caller of its quotas.
    fn quotas(&self) -> &[QuotaUsage] {
        &[]
    }

    /// Where the code inside reports the call's [`Cost`](crate::context::Cost).
    fn cost_sink(&self) -> Option<Weak<dyn CostSink>> {
        None
    }

    /// Whether the call is one of the few that an open circuit lets through, so that others should too.
    fn is_probe(&self) -> bool {
        false
    }

    /// A layer further in has refused the call. It is settled afterwards, as any other is.
    fn rejected(&mut self, _why: &Rejection) {}

    /// A result has come. `said` reads what the service says in it of being called less.
    fn answered(&mut self, _said: &dyn Fn() -> Option<Backpressure>) {}

    /// `ending` reads how the call has gone for its caller. A body's end may yet overrule it.
    fn ended(&mut self, _ending: &dyn Fn() -> Ending) {}

    /// The call is over. Nothing else is called afterwards.
    fn settle(&mut self, _outcome: Outcome) {}

    /// The head of the response has come with this outcome, and a body follows.
    fn body_follows(&mut self, _head: Outcome) -> Watch {
        Watch::Body
    }

    /// Whether it is kept, though settled, for as long as a connection that the call upgrades.
    fn outlasts_upgrade(&self) -> bool {
        false
    }

    /// The body is about to be read. An error cuts it short.
    fn before_read(&mut self) -> Result<(), Rejection> {
        Ok(())
    }

    /// The body was read and has not ended. An error cuts it short.
    fn after_read(&mut self, _read: Read, _cx: &mut Context<'_>) -> Result<(), Rejection> {
        Ok(())
    }
}

/// The permit of a policy that has nothing to do once it has admitted a call.
impl Permit for () {
    fn body_follows(&mut self, _head: Outcome) -> Watch {
        Watch::Done
    }
}

/// Whether a permit travels on in the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// Keep the permit until the body ends.
    Body,
    /// Settle the permit now, with the outcome of the head.
    Done,
}

/// What one read of a body gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Data. It is now the caller's turn to ask for more.
    Data,
    /// The same, in a stream of gRPC messages or of events. It shows that the service works, though the
    /// body may never end.
    Message,
    /// Nothing yet. It is the service's turn to send more.
    Pending,
}
