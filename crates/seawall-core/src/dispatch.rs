//! Calling an inner service from a layer that is always ready.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use pin_project::pin_project;
use tower::Service;

/// Readies a service and calls it.
#[pin_project(project = Projected)]
pub(crate) enum Dispatch<S: Service<Req>, Req> {
    /// Boxed so that the rare wait does not enlarge every future.
    Readying(Box<(S, Option<Req>)>),
    Unready(Option<S::Error>),
    Called(#[pin] S::Future),
}

impl<S: Service<Req>, Req> Dispatch<S, Req> {
    /// Calls the service where it stands if it is ready, which spares a clone.
    #[inline(always)]
    pub(crate) fn now(service: &mut S, request: Req) -> Self
    where
        S: Clone,
    {
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::Called(service.call(request)),
            Poll::Ready(Err(error)) => Self::Unready(Some(error)),
            Poll::Pending => Self::Readying(Self::take_along(service, request)),
        }
    }

    /// The polled instance may hold a place in a queue, so it leaves with the call.
    #[cold]
    fn take_along(service: &mut S, request: Req) -> Box<(S, Option<Req>)>
    where
        S: Clone,
    {
        let fresh = service.clone();
        Box::new((std::mem::replace(service, fresh), Some(request)))
    }

    /// Leaves the service alone until the first poll.
    pub(crate) fn later(service: S, request: Req) -> Self {
        Self::Readying(Box::new((service, Some(request))))
    }

    #[cold]
    fn poll_call(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        match self.as_mut().project() {
            Projected::Called(_) => {}
            Projected::Unready(error) => return Poll::Ready(Err(take(error))),
            Projected::Readying(waiting) => {
                let (service, request) = &mut **waiting;
                ready!(service.poll_ready(cx))?;
                let future = service.call(take(request));
                self.set(Self::Called(future));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: Service<Req>, Req> Future for Dispatch<S, Req> {
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            if let Projected::Called(future) = self.as_mut().project() {
                return future.poll(cx);
            }
            ready!(self.as_mut().poll_call(cx))?;
        }
    }
}

/// Moves a value out of a future, which only polling it after its end can find missing.
#[inline]
pub(crate) fn take<T>(slot: &mut Option<T>) -> T {
    slot.take().expect("future polled after completion")
}

/// Implements `Debug` for a type whose fields have nothing to show.
macro_rules! opaque_debug {
    ($name:ident<$($param:ident),+> $(where $($bounds:tt)+)?) => {
        impl<$($param),+> std::fmt::Debug for $name<$($param),+> $(where $($bounds)+)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;
