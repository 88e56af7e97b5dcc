//! The one service behind every layer that admits, queues or refuses a call.

mod future;
mod line;
mod service;
mod tally;

use std::sync::Arc;

pub use self::{future::GatedFuture, service::Gated};
pub(crate) use self::{
    line::{Line, Place, Queue},
    tally::Tally,
};
use crate::{
    BoxFuture, Rejection,
    key::{Facts, PerRequest, Reader, Reads},
    limit::QuotaUsage,
    protocol::{Call, Pattern, Upload},
    retune::Retune,
    telemetry::Counter,
};

/// Decides which calls go through.
pub trait Gate {
    /// What an admitted call holds.
    type Pass: Pass + 'static;

    /// Whether calls that may change something pass without being asked about.
    const READS_ONLY: bool = false;

    /// Admits a call in the usual case, by a path short enough to inline. `None` changes
    /// nothing, and leaves the decision to [`enter`](Self::enter).
    ///
    /// It counts the call before it makes the pass, which so can be made in its final place.
    fn enter_at_once(&self, _facts: &Facts, _admitted: &Counter) -> Option<Self::Pass> {
        None
    }

    /// Decides on any call.
    fn enter(this: &Arc<Self>, facts: &Facts) -> Admission<Self::Pass>;
}

/// What an admitted call holds. Dropping it gives back whatever it stands for.
pub trait Pass: Sized {
    /// The call starts. A pass that cares about the request body asks for it here.
    fn start(&mut self, _upload: impl FnOnce() -> Option<Upload>) {}

    /// Whether it has nothing to do when the call ends, so that the call need not be remembered.
    fn is_spent(&self) -> bool {
        false
    }

    /// The inner service has answered. What is left of the pass is then dropped.
    fn finish<Res, Err>(
        this: &mut Option<Self>,
        call: &impl Call<Res, Err>,
        result: &mut Result<Res, Err>,
    );
}

impl Pass for () {
    fn is_spent(&self) -> bool {
        true
    }

    fn finish<Res, Err>(
        _: &mut Option<Self>,
        _call: &impl Call<Res, Err>,
        _result: &mut Result<Res, Err>,
    ) {
    }
}

/// A gate's decision.
pub enum Admission<T> {
    /// Go on.
    Now(T),
    /// Wait for this future's decision.
    Later(BoxFuture<Result<T, Refusal>>),
    /// Go away.
    Refused(Refusal),
}

crate::dispatch::opaque_debug!(Admission<T>);

impl<T> Admission<T> {
    pub(crate) async fn decided(self) -> Result<T, Refusal> {
        match self {
            Self::Now(pass) => Ok(pass),
            Self::Later(decision) => decision.await,
            Self::Refused(refusal) => Err(refusal),
        }
    }
}

impl<T, E: Into<Refusal>> From<Result<T, E>> for Admission<T> {
    #[inline]
    fn from(decision: Result<T, E>) -> Self {
        decision.map_or_else(|why| Self::Refused(why.into()), Self::Now)
    }
}

/// A rejection, with the state of the quota if callers are told it.
#[derive(Debug)]
pub struct Refusal {
    pub(crate) why: Rejection,
    pub(crate) usage: Option<Box<QuotaUsage>>,
}

impl Refusal {
    #[cold]
    fn tell<Res, Err>(self, call: &impl Call<Res, Err>) -> Result<Res, Err> {
        let mut result = call.reject(self.why);
        if let Some(usage) = &self.usage {
            call.report_quota(&mut result, usage);
        }
        result
    }
}

impl From<Rejection> for Refusal {
    fn from(why: Rejection) -> Self {
        Self { why, usage: None }
    }
}

/// A gate with the closures that read requests for it.
#[derive(Debug)]
pub struct Door<G, K> {
    pub(crate) gate: Arc<G>,
    pub(crate) reader: K,
    pub(crate) tally: Arc<Tally>,
}

impl<G, K: Reader> Door<G, K> {
    pub(crate) fn new(name: &Arc<str>, gate: impl Into<Arc<G>>, reader: K) -> Arc<Self> {
        Arc::new(Self { gate: gate.into(), reader, tally: Tally::new(name) })
    }

    pub(crate) fn in_stack<T>(&self) -> Station<G, T>
    where
        K: Reads<T>,
    {
        let reader = self.reader.clone().per_request();
        Station(Some(Arc::new(Door { gate: self.gate.clone(), reader, tally: self.tally.clone() })))
    }
}

impl<G: Gate, K> Door<G, K> {
    #[inline(never)]
    pub(crate) fn enter(&self, facts: Facts) -> Admission<G::Pass> {
        self.tally.count(G::enter(&self.gate, &facts))
    }

    #[cold]
    fn deny(&self) -> Refusal {
        self.tally.rejected.count(&Rejection::Denied);
        Rejection::Denied.into()
    }
}

/// A gate's place in a stack. Its type is the same whether or not the gate is there.
#[derive(Debug)]
pub struct Station<G, T>(Option<Arc<Door<G, PerRequest<T>>>>);

impl<G, T> Station<G, T> {
    pub(crate) fn gate(&self) -> Option<Arc<G>> {
        self.0.as_ref().map(|door| door.gate.clone())
    }
}

impl<G: Retune, T> Retune for Station<G, T> {
    fn retune(&self, model: &Self) {
        if let (Some(door), Some(model)) = (&self.0, &model.0) {
            door.gate.retune(&model.gate);
        }
    }
}

impl<G, T> Default for Station<G, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<G, T> Clone for Station<G, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<G, T> Pattern for Station<G, T> {
    type Service<S, P> = Gated<S, G, PerRequest<T>, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        Gated::new(inner, self.0.clone(), protocol)
    }
}

/// Lets a gate's builder, with its `settings` and `reader` fields, take a key.
macro_rules! keyed_builder {
    ($builder:ident) => {
        impl<T, K: $crate::key::Reads<T>> $crate::key::Keyed<T> for $builder<K> {
            type Output = $builder<$crate::key::PerRequest<T>>;

            fn reading(self, change: impl FnOnce(&mut $crate::key::PerRequest<T>)) -> Self::Output {
                let mut reader = self.reader.per_request();
                change(&mut reader);
                $builder { settings: self.settings, reader }
            }
        }

        impl<K> $crate::key::KeyedExt for $builder<K> {}
    };
}
pub(crate) use keyed_builder;
