//! A layer that has not been told its protocol yet.

use tower::util::Either;
use tower_layer::Layer;

use super::{Outcome, Plain};

/// A layer that works under any protocol. Clones share their state.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a seawall layer",
    note = "if it is a builder, call `.build()?` on it first"
)]
pub trait Pattern: Clone {
    /// The service that it makes of `S` under protocol `P`.
    type Service<S, P>;

    /// Wraps a service.
    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P>;
}

/// An empty place in a stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Off;

impl Pattern for Off {
    type Service<S, P> = S;

    fn apply<S, P: Clone>(&self, inner: S, _protocol: P) -> S {
        inner
    }
}

/// A place that is filled or not at run time.
impl<L: Pattern> Pattern for Option<L> {
    type Service<S, P> = Either<L::Service<S, P>, S>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        match self {
            Some(layer) => Either::Left(layer.apply(inner, protocol)),
            None => Either::Right(inner),
        }
    }
}

impl<A: Pattern, B: Pattern> Pattern for Either<A, B> {
    type Service<S, P> = Either<A::Service<S, P>, B::Service<S, P>>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        match self {
            Self::Left(layer) => Either::Left(layer.apply(inner, protocol)),
            Self::Right(layer) => Either::Right(layer.apply(inner, protocol)),
        }
    }
}

/// Makes a [`Pattern`] a tower layer under the [`Plain`] protocol.
macro_rules! plain_layer {
    ($layer:ident<$param:ident $(: $bound:path)?>) => {
        impl<S, $param $(: $bound)?> tower_layer::Layer<S> for $layer<$param>
        where
            Self: $crate::protocol::Pattern,
        {
            type Service = <Self as $crate::protocol::Pattern>::Service<S, $crate::protocol::Plain>;

            fn layer(&self, inner: S) -> Self::Service {
                $crate::protocol::Pattern::apply(self, inner, Default::default())
            }
        }
    };
}
pub(crate) use plain_layer;

/// Adds [`classify`](Self::classify) to every layer.
pub trait ClassifyExt: Pattern {
    /// Replaces the rule that every `Err` of a plain service is a failure.
    ///
    /// The closure never sees rejections, which have [fixed outcomes](crate::Rejection::outcome).
    fn classify<Res, Err, F>(&self, classifier: F) -> Classified<Self, F>
    where
        F: Fn(&Result<Res, Err>) -> Outcome + Clone,
    {
        Classified { pattern: self.clone(), protocol: Plain(classifier) }
    }
}

impl<L: Pattern> ClassifyExt for L {}

/// A layer for plain services with a classifier of your own.
#[derive(Clone, Debug)]
pub struct Classified<L, F> {
    pattern: L,
    protocol: Plain<F>,
}

impl<S, L: Pattern, F: Clone> Layer<S> for Classified<L, F> {
    type Service = L::Service<S, Plain<F>>;

    fn layer(&self, inner: S) -> Self::Service {
        self.pattern.apply(inner, self.protocol.clone())
    }
}
