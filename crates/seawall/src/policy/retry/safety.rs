//! Which requests may be sent twice.

use std::sync::Arc;

use seawall_core::{
    opaque_debug,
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
    fn allows(&self, protocol: &P, request: Req) -> (Req, bool);
}

impl<Req, P: HasMethods> Safety<Req, P> for ByMethod {
    #[inline]
    fn allows(&self, _protocol: &P, request: Req) -> (Req, bool) {
        (request, false)
    }
}

impl<Req, T, P: Inspect<Req, Head = T>> Safety<Req, P> for SafeIf<T> {
    #[inline]
    fn allows(&self, protocol: &P, request: Req) -> (Req, bool) {
        protocol.inspect(request, &*self.0)
    }
}

/// Gives [`ByMethod`] and [`SafeIf`] one type.
pub trait ToSafeIf<T> {
    /// A closure that allows the same requests.
    fn to_safe_if(&self) -> SafeIf<T>;
}

impl<T> ToSafeIf<T> for ByMethod {
    fn to_safe_if(&self) -> SafeIf<T> {
        SafeIf(Arc::new(|_| false))
    }
}

impl<T> ToSafeIf<T> for SafeIf<T> {
    fn to_safe_if(&self) -> Self {
        self.clone()
    }
}
