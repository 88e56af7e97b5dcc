//! Which requests may be sent twice.

use std::sync::Arc;

use crate::{
    dispatch::opaque_debug,
    protocol::{HasMethods, Inspect},
};

/// Marks a layer that repeats only idempotent HTTP methods and the gRPC methods that are listed.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByMethod;

/// Marks a layer that also repeats the requests of type `T` that a closure allows.
pub struct SafeIf<T>(pub(crate) Arc<dyn Fn(&T) -> bool + Send + Sync>);

opaque_debug!(SafeIf<T>);

impl<T> Clone for SafeIf<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// [`ByMethod`] or [`SafeIf`], for requests of type `Req` under protocol `P`.
pub trait Safety<Req, P> {
    /// Whether the user allows it to be repeated, whatever its method. Gives the request back.
    fn allows(&self, request: Req) -> (Req, bool);
}

impl<Req, P: HasMethods> Safety<Req, P> for ByMethod {
    #[inline]
    fn allows(&self, request: Req) -> (Req, bool) {
        (request, false)
    }
}

impl<Req, T, P: Inspect<Req, Head = T>> Safety<Req, P> for SafeIf<T> {
    #[inline]
    fn allows(&self, request: Req) -> (Req, bool) {
        P::inspect(request, &*self.0)
    }
}
