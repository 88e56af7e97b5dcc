//! A layer that has not been told its protocol yet.

use tower::util::Either;
use tower_layer::Layer;

use crate::{
    Outcome,
    protocol::{Plain, ProtocolKind},
};

/// A layer that works under any protocol. Clones share their state.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a seawall layer",
    note = "if it is a builder, call `.build()?` on it first"
)]
pub trait Policy: Clone {
    /// The service that it makes of `S` under protocol `P`.
    type Service<S, P>;

    /// Wraps a service.
    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P>;
}

/// An empty place in a stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Off;

impl Policy for Off {
    type Service<S, P> = S;

    fn apply<S, P: ProtocolKind>(&self, inner: S, _protocol: P) -> S {
        inner
    }
}

/// A place that is filled or not at run time.
impl<L: Policy> Policy for Option<L> {
    type Service<S, P> = Either<L::Service<S, P>, S>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        match self {
            Some(layer) => Either::Left(layer.apply(inner, protocol)),
            None => Either::Right(inner),
        }
    }
}

impl<A: Policy, B: Policy> Policy for Either<A, B> {
    type Service<S, P> = Either<A::Service<S, P>, B::Service<S, P>>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        match self {
            Self::Left(layer) => Either::Left(layer.apply(inner, protocol)),
            Self::Right(layer) => Either::Right(layer.apply(inner, protocol)),
        }
    }
}

/// Adds [`classify`](Self::classify) to every layer.
pub trait ClassifyExt: Policy {
    /// Replaces the rule that every `Err` of a plain service is a failure.
    ///
    /// The closure never sees rejections, which have [fixed outcomes](crate::Rejection::outcome).
    fn classify<Res, Err, F>(&self, classifier: F) -> Classified<Self, F>
    where
        F: Fn(&Result<Res, Err>) -> Outcome + Clone,
    {
        Classified { policy: self.clone(), protocol: Plain(classifier) }
    }
}

impl<L: Policy> ClassifyExt for L {}

/// A layer for plain services with a classifier of your own.
#[derive(Clone, Debug)]
pub struct Classified<L, F> {
    pub(crate) policy: L,
    pub(crate) protocol: Plain<F>,
}

impl<S, L: Policy, F: Clone> Layer<S> for Classified<L, F> {
    type Service = L::Service<S, Plain<F>>;

    fn layer(&self, inner: S) -> Self::Service {
        self.policy.apply(inner, self.protocol.clone())
    }
}

/// A policy that needs no service to wrap, as a balancer does not.
pub trait Innermost: Policy {
    /// What stands in for that service.
    type Inner: Default;
}

impl<L: Innermost, F: Clone> Classified<L, F> {
    /// The plain service that the policy makes.
    pub fn service(&self) -> L::Service<L::Inner, Plain<F>> {
        self.layer(L::Inner::default())
    }
}
