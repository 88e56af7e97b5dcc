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

/// One layer's guard, and those of the layers inside it. The outermost judges for all, as it
/// knows best when the caller's deadline is.
pub(super) struct Watchers<G: Guard + ?Sized = dyn Guard> {
    inner: Option<Box<Watchers>>,
    call: HttpCall,
    head: Outcome,
    /// A gRPC status is still to come in the trailers.
    status_follows: bool,
    is_settled: bool,
    guard: G,
}

pub(super) enum Progress {
    Ongoing,
    Ended,
}

impl Watchers {
    #[inline]
    pub(super) fn around(
        inner: Option<Box<Self>>,
        guard: impl Guard,
        call: &HttpCall,
        head: Outcome,
        status_follows: bool,
    ) -> Box<Self> {
        let (head, status_follows) = inner
            .as_ref()
            .map_or((head, status_follows), |first| (first.head, first.status_follows));
        Box::new(Watchers {
            inner,
            call: call.clone(),
            head,
            status_follows,
            is_settled: false,
            guard,
        })
    }

    pub(super) fn is_grpc(&self) -> bool {
        self.status_follows
    }

    pub(super) fn before_read(&mut self) -> Result<(), Rejection> {
        self.inner.as_mut().map_or(Ok(()), |inner| inner.before_read())?;
        self.guard.before_read()
    }

    /// A server does not poll a body again once it says that it has ended, hence `at_end`.
    pub(super) fn after_read(
        &mut self,
        polled: &Polled<BoxError>,
        at_end: bool,
        cx: &mut Context<'_>,
    ) -> Result<Progress, Rejection> {
        let outcome = match polled {
            Poll::Pending => return self.go_on(Read::Pending, cx),
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !at_end => {
                return self.go_on(Read::Data, cx);
            }
            Poll::Ready(Some(Ok(frame))) => self.judge_end(frame.trailers_ref()),
            Poll::Ready(None) => self.judge_end(None),
            Poll::Ready(Some(Err(error))) => self.judge_error(&**error),
        };
        self.settle(outcome);
        Ok(Progress::Ended)
    }

    fn go_on(&mut self, read: Read, cx: &mut Context<'_>) -> Result<Progress, Rejection> {
        if let Some(inner) = &mut self.inner {
            inner.go_on(read, cx)?;
        }
        self.guard.after_read(read, cx).map(|()| Progress::Ongoing)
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

impl<G: Guard + ?Sized> Watchers<G> {
    pub(super) fn settle(&mut self, outcome: Outcome) {
        self.is_settled = true;
        if let Some(mut inner) = self.inner.take() {
            inner.settle(outcome);
        }
        self.guard.settle(outcome);
    }
}

impl<G: Guard + ?Sized> Drop for Watchers<G> {
    /// An unread HTTP body is no fault: that of a HEAD is never read. An unread gRPC status is unknown.
    fn drop(&mut self) {
        if !self.is_settled {
            self.settle(if self.status_follows { Outcome::Abandoned } else { self.head });
        }
    }
}
