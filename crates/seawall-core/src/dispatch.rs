//! Calling an inner service from a layer that is always ready.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use pin_project::pin_project;
use tower::Service;

/// Readies a service and calls it.
#[pin_project]
pub struct Dispatch<S: Service<Req>, Req>(#[pin] DispatchState<S, Req>);

crate::opaque_debug!(Dispatch<S, Req> where S: Service<Req>);

#[pin_project(project = Projected)]
enum DispatchState<S: Service<Req>, Req> {
    /// Boxed so that the rare wait does not enlarge every future.
    Readying(Box<(S, Option<Req>)>),
    Unready(Option<S::Error>),
    Called(#[pin] S::Future),
}

impl<S: Service<Req>, Req> Dispatch<S, Req> {
    /// Calls the service where it stands if it is ready, which spares a clone.
    #[inline]
    pub fn now(service: &mut S, request: Req) -> Self
    where
        S: Clone,
    {
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::called(service.call(request)),
            Poll::Ready(Err(error)) => Self(DispatchState::Unready(Some(error))),
            Poll::Pending => {
                // The polled instance may hold a place in a queue, so it leaves with the call.
                let fresh = service.clone();
                Self::later(std::mem::replace(service, fresh), request)
            }
        }
    }

    /// Leaves the service alone until the first poll.
    pub fn later(service: S, request: Req) -> Self {
        Self(DispatchState::Readying(Box::new((service, Some(request)))))
    }

    /// For a service that was ready, and has been called.
    pub fn called(future: S::Future) -> Self {
        Self(DispatchState::Called(future))
    }
}

impl<S: Service<Req>, Req> Future for Dispatch<S, Req> {
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().0;
        loop {
            match state.as_mut().project() {
                Projected::Called(future) => return future.poll(cx),
                Projected::Unready(error) => return Poll::Ready(Err(take(error))),
                Projected::Readying(waiting) => {
                    let (service, request) = &mut **waiting;
                    ready!(service.poll_ready(cx))?;
                    let future = service.call(take(request));
                    state.set(DispatchState::Called(future));
                }
            }
        }
    }
}

/// Moves a value out of a future, which only polling it after its end can find missing.
#[inline]
pub fn take<T>(slot: &mut Option<T>) -> T {
    slot.take().expect("future polled after completion")
}

/// Implements `Debug` for a type whose fields have nothing to show.
#[macro_export]
macro_rules! opaque_debug {
    ($name:ident<$($param:ident),+> $(where $($bounds:tt)+)?) => {
        impl<$($param),+> std::fmt::Debug for $name<$($param),+> $(where $($bounds)+)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

/// A service that a layer can call later, or more than once.
#[diagnostic::on_unimplemented(
    message = "this layer needs a service that is `Clone`, and `{Self}` is not",
    note = "derive `Clone`, or box it as a `BoxCloneService`, or put it in a `tower::buffer::Buffer`"
)]
pub trait CloneService: Clone {}

#[diagnostic::do_not_recommend]
impl<S: Clone> CloneService for S {}

/// Gives a service its own `oneshot` and `ready`, which do as those of tower's `ServiceExt` do.
///
/// Where a bound is not met, the compiler says of a trait's method only that it cannot be called.
/// Of these it says which bound, and so gives that bound's advice.
#[macro_export]
macro_rules! explain_bounds {
    ($name:ident<$($param:ident $(: $bound:path)?),+>) => {
        impl<$($param $(: $bound)?),+> $name<$($param),+> {
            /// As `tower::ServiceExt::oneshot`.
            pub fn oneshot<Req>(self, request: Req) -> tower::util::Oneshot<Self, Req>
            where
                Self: tower::Service<Req>,
            {
                tower::ServiceExt::oneshot(self, request)
            }

            /// As `tower::ServiceExt::ready`.
            pub fn ready<Req>(&mut self) -> tower::util::Ready<'_, Self, Req>
            where
                Self: tower::Service<Req>,
            {
                tower::ServiceExt::ready(self)
            }
        }
    };
}
