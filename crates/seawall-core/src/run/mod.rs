//! Guarding an async closure, with no `Service` in sight.
//!
//! A closure may borrow, so it cannot be moved into a service. The policy instead wraps a service
//! that asks for an attempt over a channel, and `run` makes each attempt beside it.
//!
//! No method takes an `AsyncFnMut`, because the compiler cannot yet prove that the future of one that
//! borrows is `Send`.

mod attempts;
mod protocol;

use std::{future::poll_fn, pin::pin};

use tower::{Service, ServiceExt, util::Oneshot};

pub use self::{attempts::Attempts, protocol::Closures};
use crate::{
    Error,
    admission::AdmissionLayer,
    policy::{Classified, Policy},
    protocol::ErrorsFail,
};

/// Gives a policy the methods that guard closures. With `repeating`, its `run` may repeat them too.
///
/// They are not a trait's, because the compiler could then not prove their futures `Send` where a
/// closure's error is boxed.
#[macro_export]
macro_rules! run_methods {
    () => {
        /// Makes an async call under this policy, at most once, so a retry or a hedge does not act on it.
        ///
        /// The closure may borrow anything, even mutably, and its error can be of any type.
        pub async fn run<Out, Err>(
            &self,
            call: impl AsyncFnOnce() -> Result<Out, Err>,
        ) -> Result<Out, $crate::Error<Err>>
        where
            Self: $crate::run::GuardsClosure<(), Out, Err>,
        {
            $crate::run::once(self, (), call).await
        }

        /// As [`run`](Self::run), for a call that is safe to repeat, which a retry or a hedge then does.
        ///
        /// Each attempt calls a clone of the closure, which so can share what it borrows but not change it.
        pub async fn run_idempotent<Out, Err>(
            &self,
            call: impl AsyncFnOnce() -> Result<Out, Err> + Clone,
        ) -> Result<Out, $crate::Error<Err>>
        where
            Self: $crate::run::GuardsClosure<(), Out, Err>,
        {
            $crate::run::repeatedly(self, (), call).await
        }

        /// As [`run`](Self::run), for policies that read a request: for its key, cost or priority.
        pub async fn run_with<Req, Out, Err>(
            &self,
            request: Req,
            call: impl AsyncFnOnce() -> Result<Out, Err>,
        ) -> Result<Out, $crate::Error<Err>>
        where
            Self: $crate::run::GuardsClosure<Req, Out, Err>,
        {
            $crate::run::once(self, request, call).await
        }

        /// As [`run_idempotent`](Self::run_idempotent), for policies that read a request.
        pub async fn run_idempotent_with<Req, Out, Err>(
            &self,
            request: Req,
            call: impl AsyncFnOnce() -> Result<Out, Err> + Clone,
        ) -> Result<Out, $crate::Error<Err>>
        where
            Self: $crate::run::GuardsClosure<Req, Out, Err>,
        {
            $crate::run::repeatedly(self, request, call).await
        }
    };
    (repeating) => {
        /// Makes an async call that is safe to repeat. Each attempt calls a clone of the closure.
        pub async fn run<Out, Err>(
            &self,
            call: impl AsyncFnOnce() -> Result<Out, Err> + Clone,
        ) -> Result<Out, $crate::Error<Err>>
        where
            Self: $crate::run::GuardsClosure<(), Out, Err>,
        {
            $crate::run::repeatedly(self, (), call).await
        }
    };
}

impl<L, F> Classified<L, F> {
    run_methods!();
}

impl<A> AdmissionLayer<A> {
    run_methods!();
}

/// Calls the closure at most once, under a policy.
pub async fn once<Req, T, E>(
    policy: &impl GuardsClosure<Req, T, E>,
    request: Req,
    call: impl AsyncFnOnce() -> Result<T, E>,
) -> Result<T, Error<E>> {
    let (attempts, queue) = Attempts::channel();
    let mut server = pin!(queue.serve_once(|()| call()));
    let mut guarded = pin!(policy.guard(attempts, Repeat::Never, request));
    poll_fn(|cx| queue.poll_call(guarded.as_mut(), &mut [server.as_mut()], cx)).await
}

/// Calls a clone of the closure for each attempt that a policy makes. A hedge has two under way at once.
pub async fn repeatedly<Req, T, E>(
    policy: &impl GuardsClosure<Req, T, E>,
    request: Req,
    call: impl AsyncFnOnce() -> Result<T, E> + Clone,
) -> Result<T, Error<E>> {
    serving(|attempts| policy.guard(attempts, Repeat::Allowed, request), |()| call()).await
}

/// Runs the future that `start` makes, and beside it the attempts that it asks for, two at most at once.
pub async fn serving<In, T, E, Guarded: Future, Attempt: Future<Output = Result<T, E>>>(
    start: impl FnOnce(Attempts<T, E, In>) -> Guarded,
    call: impl FnOnce(In) -> Attempt + Clone,
) -> Guarded::Output {
    let (attempts, queue) = Attempts::channel();
    let (mut one, mut other) = (pin!(queue.serve(call.clone())), pin!(queue.serve(call)));
    let mut guarded = pin!(start(attempts));
    poll_fn(|cx| queue.poll_call(guarded.as_mut(), &mut [one.as_mut(), other.as_mut()], cx)).await
}

/// Whether a closure may be called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// It may not.
    Never,
    /// It may, even while an earlier attempt is under way.
    Allowed,
}

/// A policy that can guard a closure that gives `Result<T, E>`, for a request of type `Req`.
#[diagnostic::on_unimplemented(
    message = "this policy cannot guard a closure with a request of type `{Req}`",
    note = "if its closures read a request, give one with `run_with(request, async || ..)`",
    note = "a classifier takes `&Result<T, seawall::Error<E>>`",
    note = "a fallback must give what the closure does, and a stack for HTTP takes no closure"
)]
pub trait GuardsClosure<Req, T, E> {
    /// The guarded call.
    type Future: Future<Output = Result<T, Error<E>>>;

    /// Starts the call, which asks `attempts` for each attempt.
    fn guard(&self, attempts: Attempts<T, E>, repeat: Repeat, request: Req) -> Self::Future;
}

type Guarded<L, C, T, E> = <L as Policy>::Service<Attempts<T, E>, Closures<C>>;

#[diagnostic::do_not_recommend]
impl<L: Policy, Req, T, E> GuardsClosure<Req, T, E> for L
where
    Guarded<L, ErrorsFail, T, E>: Service<Req, Response = T, Error = Error<E>>,
{
    type Future = Oneshot<Guarded<L, ErrorsFail, T, E>, Req>;

    fn guard(&self, attempts: Attempts<T, E>, repeat: Repeat, request: Req) -> Self::Future {
        self.apply(attempts, Closures::new(repeat)).oneshot(request)
    }
}

impl<L: Policy, F: Clone, Req, T, E> GuardsClosure<Req, T, E> for Classified<L, F>
where
    Guarded<L, F, T, E>: Service<Req, Response = T, Error = Error<E>>,
{
    type Future = Oneshot<Guarded<L, F, T, E>, Req>;

    fn guard(&self, attempts: Attempts<T, E>, repeat: Repeat, request: Req) -> Self::Future {
        self.policy
            .apply(attempts, Closures { plain: self.protocol.clone(), repeat })
            .oneshot(request)
    }
}
