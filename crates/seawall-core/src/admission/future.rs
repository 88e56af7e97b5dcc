use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::{pin_project, pinned_drop};
use tower::Service;

use super::{Held, Permit, Permits, Refusal};
use crate::{
    context::AttemptEnd,
    dispatch::{Dispatch, take},
    protocol::Call,
};

/// The response future of a call that has been passed on or refused. `H` is the permits that it holds.
#[pin_project(PinnedDrop)]
pub struct AdmissionFuture<S: Service<Req>, Req, H: Permits, C> {
    #[pin]
    pub(super) dispatch: Option<Dispatch<S, Req>>,
    /// Absent if every policy has skipped the call, and once it has its result.
    pub(super) call: Option<C>,
    pub(super) permits: H,
    pub(super) refusal: Option<Box<Refusal>>,
}

#[pinned_drop]
impl<S: Service<Req>, Req, H: Permits, C> PinnedDrop for AdmissionFuture<S, Req, H, C> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.call.is_some() {
            AttemptEnd::clear();
            this.dispatch.set(None);
            this.permits.abandon();
        }
    }
}

crate::opaque_debug!(AdmissionFuture<S, Req, H, C> where S: Service<Req>, H: Permits);

impl<S: Service<Req>, Req, T: Permit, C> AdmissionFuture<S, Req, Held<T>, C> {
    /// A call that `dispatch` passes on, with a permit that has been started unless it was skipped.
    #[inline]
    pub fn admitted(admitted: Option<(C, T)>, dispatch: impl FnOnce() -> Dispatch<S, Req>) -> Self {
        let (call, permit) = admitted.unzip();
        let permits = Held::started(permit);
        Self { dispatch: Some(permits.scope(dispatch)), call, permits, refusal: None }
    }

    /// A call that has been refused.
    pub fn refused(call: C, refusal: Refusal) -> Self {
        let refusal = Some(Box::new(refusal));
        Self { dispatch: None, call: Some(call), permits: Held::default(), refusal }
    }
}

impl<S: Service<Req>, Req, H: Permits, C> AdmissionFuture<S, Req, H, C> {
    pub(super) fn permits(self: Pin<&mut Self>) -> &mut H {
        self.project().permits
    }

    /// Ends the wait of a call that was queued.
    pub(super) fn decide(self: Pin<&mut Self>, decided: Result<Dispatch<S, Req>, Box<Refusal>>) {
        let mut this = self.project();
        match decided {
            Ok(dispatch) => this.dispatch.set(Some(dispatch)),
            Err(refusal) => *this.refusal = Some(refusal),
        }
    }
}

impl<S, Req, H, C> Future for AdmissionFuture<S, Req, H, C>
where
    S: Service<Req>,
    H: Permits,
    C: Call<S::Response, S::Error>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.call.is_some() {
            AttemptEnd::clear();
        }
        let mut result = match this.dispatch.as_pin_mut() {
            Some(dispatch) => ready!(this.permits.scope(|| dispatch.poll(cx))),
            None => take(this.refusal).tell(take(&mut this.call.as_ref())),
        };
        if let Some(call) = this.call {
            this.permits.settle(call, &mut result);
        }
        *this.call = None;
        Poll::Ready(result)
    }
}
