//! Where a fallback's answer comes from.

use std::time::Duration;

use parking_lot::Mutex;
use seawall_core::{BoxFuture, opaque_debug, protocol::Resend};
use tower::{Service, ServiceExt};

use super::Cause;

/// A [`Value`] or a [`Computed`] answer, for requests of type `Req` under protocol `P`.
pub trait AnswerSource<Req, P> {
    /// What it answers with.
    type Answer;
    /// What it needs of the request.
    type Kept;

    /// Keeps what it needs before the request goes to the service.
    fn keep(&self, protocol: &P, request: Req) -> (Req, Self::Kept);

    /// Starts on an answer, if one can be had.
    fn answer(&self, kept: &Self::Kept, cause: Cause) -> Option<Reply<Self::Answer>>;
}

/// An answer, or the promise of one.
pub enum Reply<A> {
    /// Made without a look at the request, so the caller may not understand it.
    Fixed(A),
    /// Sure to come, so the failure and whatever it holds can be let go.
    Certain(BoxFuture<A>),
    /// May not come, so the failure is kept.
    Uncertain(BoxFuture<Option<A>>),
}

opaque_debug!(Reply<A>);

/// A fallback's fixed answer.
#[derive(Clone, Debug)]
pub struct Value<V>(pub(crate) V);

impl<Req, P, V: Clone> AnswerSource<Req, P> for Value<V> {
    type Answer = V;
    type Kept = ();

    #[inline]
    fn keep(&self, _protocol: &P, request: Req) -> (Req, ()) {
        (request, ())
    }

    fn answer(&self, (): &(), _cause: Cause) -> Option<Reply<V>> {
        Some(Reply::Fixed(self.0.clone()))
    }
}

/// A fallback's function or second service.
pub struct Computed<Req, A>(Box<dyn Fn(Req, Cause) -> Reply<A> + Send + Sync>);

opaque_debug!(Computed<Req, A>);

impl<Req: Send + 'static, A> Computed<Req, A> {
    pub(super) fn function<Fut>(
        function: impl Fn(Req, Cause) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = A> + Send + 'static,
    {
        Self(Box::new(move |request, cause| Reply::Certain(Box::pin(function(request, cause)))))
    }

    pub(super) fn service<S>(service: S) -> Self
    where
        S: Service<Req, Response = A, Future: Send> + Clone + Send + 'static,
    {
        // The lock only spares the service a `Sync` bound.
        let service = Mutex::new(service);
        Self(Box::new(move |request, _| {
            let call = service.lock().clone().oneshot(request);
            Reply::Uncertain(Box::pin(async move { call.await.ok() }))
        }))
    }
}

impl<Req, P: Resend<Req>, A> AnswerSource<Req, P> for Computed<Req, A> {
    type Answer = A;
    type Kept = P::Replay;

    #[inline]
    fn keep(&self, protocol: &P, request: Req) -> (Req, P::Replay) {
        protocol.keep(request)
    }

    fn answer(&self, replay: &P::Replay, cause: Cause) -> Option<Reply<A>> {
        Some(self.0(P::resend(replay, Duration::ZERO)?, cause))
    }
}
