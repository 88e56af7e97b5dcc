//! The timeout, and the deadline that it gives to everything inside it.

mod body;
mod builder;
mod deadline;
mod future;
mod limits;
mod service;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use self::{builder::Settings, deadline::SetBy};
pub use self::{
    builder::TimeoutBuilder, deadline::Deadline, future::TimeoutFuture, service::TimeoutService,
};
use crate::{
    Rejection,
    config::into_layer,
    counter::Counter,
    key::{Global, PerRequest, Reader, Reads},
    protocol::{Pattern, plain_layer},
    retune::Retune,
    stripe::Spread,
    telemetry::Rejections,
};

/// A layer that gives up on calls that take too long.
#[derive(Clone, Debug)]
pub struct Timeout<K = Global> {
    timer: Spread<Timer>,
    reader: K,
}

#[derive(Debug)]
struct Timer {
    settings: Settings,
    role: Role,
    expired: Arc<Counter>,
    rejected: Rejections,
}

/// A stack splits its timeout in two, so that the layers between share one deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Alone,
    /// Outermost: fixes the deadline of the whole call.
    Entry,
    /// Just outside the bulkhead: limits one attempt.
    Attempt,
}

impl Timer {
    #[inline]
    fn enclosing_deadline(&self) -> Option<Deadline> {
        Deadline::current().map(|outer| outer.inherited(self.settings.shortest.get()))
    }

    /// In a stack the entry has read it already, and has a truer idea of when the call began.
    #[inline]
    fn callers_deadline(&self, at: Option<Instant>) -> Option<Deadline> {
        at.filter(|_| self.role != Role::Attempt).map(|at| Deadline::new(at, SetBy::Caller))
    }

    fn expire(&self, why: Rejection) -> Rejection {
        self.expired.increment();
        self.rejected.count(&why);
        tracing::debug!(layer = &*self.settings.name, %why, "call given up");
        why
    }
}

impl Timeout {
    /// A timeout on the wait for readiness and for the response, up to its head.
    pub fn after(response: Duration) -> TimeoutBuilder {
        Self::builder().response(response)
    }

    /// A timeout with no limits of its own yet. It obeys the caller's deadline.
    pub fn builder() -> TimeoutBuilder {
        TimeoutBuilder::new()
    }
}

impl<K: Reader> Timeout<K> {
    /// A handle that reads this timeout's count.
    pub fn handle(&self) -> TimeoutHandle {
        TimeoutHandle(self.timer.expired.clone())
    }

    /// The outermost half and the half for each attempt.
    #[doc(hidden)]
    pub fn in_stack<T>(&self) -> (Timeout, Timeout<PerRequest<T>>)
    where
        K: Reads<T>,
    {
        let half = |role| {
            let settings = self.timer.settings.for_role(role);
            let rejected = Rejections::new(&settings.name);
            Spread::new(Timer { settings, role, rejected, expired: self.timer.expired.clone() })
        };
        let attempt =
            Timeout { timer: half(Role::Attempt), reader: self.reader.clone().per_request() };
        (Timeout { timer: half(Role::Entry), reader: Global }, attempt)
    }
}

impl<K: Reader> Pattern for Timeout<K> {
    type Service<S, P> = TimeoutService<S, K, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        TimeoutService::new(inner, self.clone(), protocol)
    }
}

#[doc(hidden)]
impl<K> Retune for Timeout<K> {
    fn retune(&self, model: &Self) {
        self.timer.settings.retune(&model.timer.settings);
    }
}

plain_layer!(Timeout<K>);
into_layer!(TimeoutBuilder => Timeout<K: Reader>);

/// Reads a [`Timeout`].
#[derive(Clone, Debug)]
pub struct TimeoutHandle(Arc<Counter>);

impl TimeoutHandle {
    /// How many calls and bodies it has given up on.
    pub fn expired(&self) -> u64 {
        self.0.get()
    }
}
