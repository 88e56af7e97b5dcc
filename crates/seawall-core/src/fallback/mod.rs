//! The fallback: another answer when the service has none.

mod builder;
mod cause;
mod service;
mod source;

use std::sync::Arc;

use tower::Service;

use self::builder::Settings;
pub use self::{
    builder::FallbackBuilder,
    cause::Cause,
    service::{FallbackFuture, FallbackService},
    source::{Computed, Reply, Source, Value},
};
use crate::{
    config::into_layer,
    counter::Counter,
    dispatch::opaque_debug,
    protocol::{Pattern, plain_layer},
    retune::Retune,
    stripe::Spread,
    telemetry::ByCause,
};

/// A layer that answers from another source when the service fails.
pub struct Fallback<F>(Spread<Standby<F>>);

struct Standby<F> {
    source: F,
    settings: Settings,
    answered: Arc<Counter>,
    by_cause: ByCause,
}

opaque_debug!(Fallback<F>);

impl<V: Clone> Fallback<Value<V>> {
    /// Answers with a clone of one value. For HTTP it is a `Response` whose body can be cloned.
    pub fn value(value: V) -> FallbackBuilder<Value<V>> {
        FallbackBuilder::new(Value(value))
    }
}

impl<Req: Send + 'static, Answer> Fallback<Computed<Req, Answer>> {
    /// Answers with an async function of the request and the cause.
    pub fn function<Fut>(
        function: impl Fn(Req, Cause) -> Fut + Send + Sync + 'static,
    ) -> FallbackBuilder<Computed<Req, Answer>>
    where
        Fut: Future<Output = Answer> + Send + 'static,
    {
        FallbackBuilder::new(Computed::function(function))
    }

    /// Sends the request to a second service. If that returns an error, the first failure stands.
    pub fn service<S>(service: S) -> FallbackBuilder<Computed<Req, Answer>>
    where
        S: Service<Req, Response = Answer, Future: Send> + Clone + Send + 'static,
    {
        FallbackBuilder::new(Computed::service(service))
    }
}

impl<F> Fallback<F> {
    /// A handle that reads this fallback's count.
    pub fn handle(&self) -> FallbackHandle {
        FallbackHandle(self.0.answered.clone())
    }
}

impl<F> Clone for Fallback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> Pattern for Fallback<F> {
    type Service<S, P> = FallbackService<S, F, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        FallbackService::new(inner, self.clone(), protocol)
    }
}

/// It has no setting that can change.
#[doc(hidden)]
impl<F> Retune for Fallback<F> {
    fn retune(&self, _: &Self) {}
}

plain_layer!(Fallback<F>);
into_layer!(FallbackBuilder => Fallback<F>);

/// Reads a [`Fallback`].
#[derive(Clone, Debug)]
pub struct FallbackHandle(Arc<Counter>);

impl FallbackHandle {
    /// How many calls it has answered.
    pub fn answered(&self) -> u64 {
        self.0.get()
    }
}
