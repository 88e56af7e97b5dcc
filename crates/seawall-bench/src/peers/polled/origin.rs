//! The service behind the layers.

use std::{
    cell::Cell,
    hint::black_box,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use tower::Service;

thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });

/// How many times this thread has called an origin.
#[inline]
pub(super) fn calls() -> u64 {
    CALLS.get()
}

/// A service that is pending once, and then answers with what the function makes of the request.
pub(super) struct Origin<F, E>(F, PhantomData<fn() -> E>);

impl<F, E> Origin<F, E> {
    pub(super) fn new(answer: F) -> Self {
        Self(answer, PhantomData)
    }
}

impl<F: Clone, E> Clone for Origin<F, E> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<F: Fn(Req) -> Res, Req, Res: Unpin, E: Unpin> Service<Req> for Origin<F, E> {
    type Response = Res;
    type Error = E;
    type Future = PendingOnce<Result<Res, E>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        CALLS.set(CALLS.get() + 1);
        PendingOnce::new(Ok(self.0(request)))
    }
}

pub(super) struct PendingOnce<T> {
    waited: bool,
    output: Option<T>,
}

impl<T> PendingOnce<T> {
    #[inline]
    pub(super) fn new(output: T) -> Self {
        // Hidden from the optimiser, which could otherwise drop a layer's handling of failure.
        Self { waited: black_box(false), output: black_box(Some(output)) }
    }
}

impl<T: Unpin> Future for PendingOnce<T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        if self.waited {
            return Poll::Ready(self.output.take().expect("polled after completion"));
        }
        self.waited = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
