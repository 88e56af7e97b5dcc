//! The guards that travel in a body, and the judgement of its end.

use std::{
    error::Error,
    iter,
    task::{Context, Poll},
};

use http::HeaderMap;
use seawall_core::{
    Rejection,
    protocol::{Guard, Outcome, Read},
};
use tower::BoxError;

use super::Polled;
use crate::{HttpCall, Signal};

pub(super) struct Watchers {
    guards: Vec<Box<dyn Guard>>,
    call: HttpCall,
    head: Outcome,
    /// A gRPC status is still to come in the trailers.
    status_follows: bool,
}

pub(super) enum Progress {
    Ongoing,
    Ended,
}

impl Watchers {
    pub(super) fn new(call: &HttpCall, head: Outcome, status_follows: bool) -> Box<Self> {
        Box::new(Self { guards: Vec::new(), call: call.clone(), head, status_follows })
    }

    /// The outermost layer comes last, and knows best when the caller's deadline is.
    pub(super) fn add(&mut self, guard: Box<dyn Guard>, call: &HttpCall) {
        self.guards.push(guard);
        self.call.clone_from(call);
    }

    pub(super) fn is_grpc(&self) -> bool {
        self.status_follows
    }

    pub(super) fn before_read(&mut self) -> Result<(), Rejection> {
        self.guards.iter_mut().try_for_each(|guard| guard.before_read())
    }

    /// A server does not poll a body again once it says that it has ended, hence `at_end`.
    pub(super) fn after_read(
        &mut self,
        polled: &Polled<BoxError>,
        at_end: bool,
        cx: &mut Context<'_>,
    ) -> Result<Progress, Rejection> {
        let mut ongoing = |read| {
            self.guards.iter_mut().try_for_each(|guard| guard.after_read(read, cx))?;
            Ok(Progress::Ongoing)
        };
        let outcome = match polled {
            Poll::Pending => return ongoing(Read::Pending),
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !at_end => {
                return ongoing(Read::Data);
            }
            Poll::Ready(Some(Ok(frame))) => self.judge_end(frame.trailers_ref()),
            Poll::Ready(None) => self.judge_end(None),
            Poll::Ready(Some(Err(error))) => self.judge_error(&**error),
        };
        self.settle(outcome);
        Ok(Progress::Ended)
    }

    pub(super) fn settle(&mut self, outcome: Outcome) {
        for mut guard in self.guards.drain(..) {
            guard.settle(outcome);
        }
    }

    fn judge_end(&self, trailers: Option<&HeaderMap>) -> Outcome {
        if !self.status_follows {
            return self.head;
        }
        self.call.outcome(Signal::of_trailers(trailers))
    }

    fn judge_error(&self, error: &(dyn Error + 'static)) -> Outcome {
        iter::successors(Some(error), |error| (*error).source())
            .find_map(|error| error.downcast_ref::<Rejection>())
            .map_or_else(|| self.call.outcome(Signal::Error), Rejection::outcome)
    }
}

impl Drop for Watchers {
    /// An unread HTTP body is no fault: that of a HEAD is never read. An unread gRPC status is unknown.
    fn drop(&mut self) {
        self.settle(if self.status_follows { Outcome::Abandoned } else { self.head });
    }
}
