use std::{
    future::ready,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project::{pin_project, pinned_drop};
use tokio::time::Instant;
use tower::Service;

use super::{Permit, Refusal};
use crate::{
    BoxFuture,
    context::{AttemptEnd, Blame, CostScope},
    dispatch::{Dispatch, take},
    protocol::Call,
};

/// The response future of a call that holds a permit `T`, waits for one, or has been refused.
#[pin_project(PinnedDrop)]
pub struct AdmissionFuture<S: Service<Req>, Req, T, C> {
    #[pin]
    dispatch: Option<Dispatch<S, Req>>,
    /// A call that was skipped has neither of these.
    call: Option<C>,
    permit: Option<T>,
    decision: Option<BoxFuture<Result<T, Refusal>>>,
    wait: QueueTime,
}

#[derive(Clone, Copy)]
enum QueueTime {
    None,
    Since(Instant),
    Took(Duration),
}

impl QueueTime {
    /// Tells the permits further out, so that they do not take it for the service's slowness.
    #[inline]
    fn report(&mut self) {
        match std::mem::replace(self, Self::None) {
            Self::None => {}
            Self::Since(_) => AttemptEnd::blame(Blame::Queue),
            Self::Took(time) => AttemptEnd::add_queued(time),
        }
    }
}

#[pinned_drop]
impl<S: Service<Req>, Req, T, C> PinnedDrop for AdmissionFuture<S, Req, T, C> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.permit.is_some() || this.decision.is_some() {
            AttemptEnd::clear();
            this.dispatch.set(None);
            *this.permit = None;
            this.wait.report();
        }
    }
}

crate::opaque_debug!(AdmissionFuture<S, Req, T, C> where S: Service<Req>);

impl<S: Service<Req>, Req, T: Permit, C> AdmissionFuture<S, Req, T, C> {
    /// A call that has been passed on, with its permit unless it was skipped.
    #[inline]
    pub fn admitted(admitted: Option<(C, T)>, dispatch: Dispatch<S, Req>) -> Self {
        let (call, permit) = admitted.unzip();
        Self { dispatch: Some(dispatch), call, permit, decision: None, wait: QueueTime::None }
    }

    /// A call that is passed on if `decision` gives it a permit.
    pub fn waiting(
        call: C,
        decision: BoxFuture<Result<T, Refusal>>,
        dispatch: Dispatch<S, Req>,
    ) -> Self {
        let (decision, wait) = (Some(decision), QueueTime::Since(Instant::now()));
        Self { dispatch: Some(dispatch), call: Some(call), permit: None, decision, wait }
    }

    /// A call that has been refused.
    pub fn refused(call: C, refusal: Refusal) -> Self {
        let decision = Some(Box::pin(ready(Err(refusal))) as BoxFuture<_>);
        Self { dispatch: None, call: Some(call), permit: None, decision, wait: QueueTime::None }
    }
}

impl<S, Req, T, C> Future for AdmissionFuture<S, Req, T, C>
where
    S: Service<Req>,
    T: Permit,
    C: Call<S::Response, S::Error>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if this.call.is_some() {
            AttemptEnd::clear();
        }
        if let Some(decision) = this.decision {
            let decided = ready!(decision.as_mut().poll(cx));
            *this.decision = None;
            if let QueueTime::Since(start) = *this.wait {
                *this.wait = QueueTime::Took(start.elapsed());
            }
            match decided {
                Ok(permit) => this.permit.insert(permit).start(&mut || None),
                Err(refusal) => {
                    this.dispatch.set(None);
                    return Poll::Ready(refusal.tell(&take(this.call)));
                }
            }
        }
        let scope = this.permit.as_ref().and_then(T::cost_sink).map(CostScope::enter);
        let mut polled = take(&mut this.dispatch.as_pin_mut()).poll(cx);
        drop(scope);
        if let (Poll::Ready(result), Some(call)) = (&mut polled, this.call) {
            let mut permit = take(this.permit);
            if let Some(why) = call.rejection(result) {
                permit.rejected(why);
            }
            permit.answered(&|| call.backpressure(result));
            permit.ended(&|| call.ending(result));
            for usage in permit.quotas() {
                call.report_quota(result, usage);
            }
            call.watch(result, permit);
            this.wait.report();
        }
        polled
    }
}
