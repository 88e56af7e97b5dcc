use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower::Service;

use super::{Pass, Refusal};
use crate::{
    BoxFuture,
    dispatch::{Dispatch, opaque_debug, take},
    protocol::Call,
};

/// The response future of a breaker, a limiter or a bulkhead.
#[pin_project]
pub struct GatedFuture<S: Service<Req>, Req, T, C> {
    #[pin]
    dispatch: Option<Dispatch<S, Req>>,
    stage: Option<(C, Stage<T>)>,
}

enum Stage<T> {
    Queued(BoxFuture<Result<T, Refusal>>),
    Admitted(T),
    Refused(Refusal),
}

opaque_debug!(GatedFuture<S, Req, T, C> where S: Service<Req>);

impl<S: Service<Req>, Req, T, C> GatedFuture<S, Req, T, C> {
    #[inline]
    pub(crate) fn exempt(dispatch: Dispatch<S, Req>) -> Self {
        Self { dispatch: Some(dispatch), stage: None }
    }

    #[inline]
    pub(crate) fn admitted(call: C, pass: T, dispatch: Dispatch<S, Req>) -> Self {
        Self { dispatch: Some(dispatch), stage: Some((call, Stage::Admitted(pass))) }
    }

    pub(crate) fn queued(
        call: C,
        decision: BoxFuture<Result<T, Refusal>>,
        dispatch: Dispatch<S, Req>,
    ) -> Self {
        Self { dispatch: Some(dispatch), stage: Some((call, Stage::Queued(decision))) }
    }

    pub(crate) fn refused(call: C, refusal: Refusal) -> Self {
        Self { dispatch: None, stage: Some((call, Stage::Refused(refusal))) }
    }
}

impl<S, Req, T, C> Future for GatedFuture<S, Req, T, C>
where
    S: Service<Req>,
    T: Pass,
    C: Call<S::Response, S::Error>,
{
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((_, stage)) = this.stage
            && let Stage::Queued(decision) = stage
        {
            *stage =
                ready!(decision.as_mut().poll(cx)).map_or_else(Stage::Refused, Stage::Admitted);
        }
        if let Some((call, Stage::Refused(refusal))) = this.stage {
            this.dispatch.set(None);
            let mut result = call.reject(refusal.why.clone());
            if let Some(usage) = &refusal.usage {
                call.report_quota(&mut result, usage);
            }
            return Poll::Ready(result);
        }

        let mut result = ready!(take(&mut this.dispatch.as_pin_mut()).poll(cx));
        if let Some((call, Stage::Admitted(pass))) = this.stage.take() {
            pass.finish(&call, &mut result);
        }
        Poll::Ready(result)
    }
}
