//! The channel between a policy and the closure that it guards.

use std::{
    convert::Infallible,
    future::pending,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::sync::{Mutex, mpsc, oneshot};
use tower::Service;
use tracing::{Instrument, Span};

use crate::{CallContext, Error, Rejection};

/// The context and the span of an attempt that is asked for, and where its result goes.
type Asked<T, E> = (CallContext, Span, oneshot::Sender<Result<T, E>>);

/// The service that stands in for a closure.
pub struct Attempts<T, E>(mpsc::UnboundedSender<Asked<T, E>>);

crate::opaque_debug!(Attempts<T, E>);

/// The attempts that have been asked for.
pub(super) struct AttemptQueue<T, E>(Mutex<mpsc::UnboundedReceiver<Asked<T, E>>>);

impl<T, E> Attempts<T, E> {
    pub(super) fn channel() -> (Self, AttemptQueue<T, E>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), AttemptQueue(Mutex::new(receiver)))
    }
}

impl<T, E> AttemptQueue<T, E> {
    pub(super) async fn serve_once(&self, call: impl AsyncFnOnce() -> Result<T, E>) -> Infallible {
        self.attempt(call).await;
        pending().await
    }

    pub(super) async fn serve(
        &self,
        call: impl AsyncFnOnce() -> Result<T, E> + Clone,
    ) -> Infallible {
        loop {
            self.attempt(call.clone()).await;
        }
    }

    /// Makes the next attempt that is asked for, and drops it if the policy gives up on it.
    async fn attempt(&self, call: impl AsyncFnOnce() -> Result<T, E>) {
        let asked = self.0.lock().await.recv().await;
        let Some((context, span, mut reply)) = asked else { return pending().await };
        tokio::select! {
            biased;
            () = reply.closed() => {}
            result = context.scope(async { call().await }).instrument(span) => drop(reply.send(result)),
        }
    }
}

impl<T, E> Clone for Attempts<T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req, T, E> Service<Req> for Attempts<T, E> {
    type Response = T;
    type Error = Error<E>;
    type Future = AttemptFuture<T, E>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error<E>>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _request: Req) -> Self::Future {
        let (reply, result) = oneshot::channel();
        _ = self.0.send((CallContext::current(), Span::current(), reply));
        AttemptFuture(result)
    }
}

/// The result of one attempt at a closure.
pub struct AttemptFuture<T, E>(oneshot::Receiver<Result<T, E>>);

crate::opaque_debug!(AttemptFuture<T, E>);

impl<T, E> Future for AttemptFuture<T, E> {
    type Output = Result<T, Error<E>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // The closure goes with its caller, so a cache cannot go on with it in the background.
        let caller_has_left = Error::Rejected(Rejection::DeadlineExceeded);
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|result| result.map_err(|_| caller_has_left)?.map_err(Error::Inner))
    }
}
