//! A policy whose futures are on the heap.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use seawall_core::{policy::Policy, protocol::ProtocolKind};
use tower::Service;

/// A policy, or its service, for a slot that may be empty. Without the box, every call would copy
/// the room that the policy's future needs, whether or not the slot is filled.
#[derive(Clone, Debug)]
pub struct Boxed<T>(pub(super) T);

impl<L: Policy> Policy for Boxed<&L> {
    type Service<S, P> = Boxed<L::Service<S, P>>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        Boxed(self.0.apply(inner, protocol))
    }
}

impl<S: Service<Req>, Req> Service<Req> for Boxed<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<S::Future>>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        Box::pin(self.0.call(request))
    }
}
