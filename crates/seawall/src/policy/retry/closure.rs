//! A closure as the service that a retry wraps.
//!
//! Its types have names, because with tower's `service_fn` and a `map_err` the compiler cannot prove
//! the future `Send` where the closure's error is boxed or borrowed.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::pin_project;
use seawall_core::Error;
use tower::Service;

#[derive(Clone)]
pub(super) struct Closure<F>(pub(super) F);

impl<F: Fn() -> Fut, Fut: Future<Output = Result<T, E>>, T, E> Service<()> for Closure<F> {
    type Response = T;
    type Error = Error<E>;
    type Future = ClosureFuture<Fut>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error<E>>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, (): ()) -> Self::Future {
        ClosureFuture(self.0())
    }
}

#[pin_project]
pub(super) struct ClosureFuture<F>(#[pin] F);

impl<F: Future<Output = Result<T, E>>, T, E> Future for ClosureFuture<F> {
    type Output = Result<T, Error<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx).map_err(Error::Inner)
    }
}
