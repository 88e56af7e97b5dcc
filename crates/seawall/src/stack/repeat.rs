//! A retry and a hedge in one stack.

use seawall_core::{
    ConfigError,
    policy::{Off, Policy},
    protocol::ProtocolKind,
    settings::Configurable,
    watch::{Visit, Watched},
};
use tower::util::Either;

use super::{Under, boxed::Boxed};
use crate::policy::{
    hedge::Hedge,
    retry::{ByMethod, Retry, SafeIf, ToSafeIf},
};

/// A retry round a hedge. Both spend the retry's budget, so together they add no more load than it
/// would alone.
#[derive(Clone, Debug)]
pub struct RetryAndHedge<K = ByMethod, H = K> {
    pub(crate) retry: Option<Retry<K>>,
    pub(crate) hedge: Option<Hedge<H>>,
}

impl<K, H> RetryAndHedge<K, H> {
    pub(crate) fn new(
        retry: Option<Retry<K>>,
        hedge: Option<Hedge<H>>,
    ) -> Result<Self, ConfigError> {
        if let (Some(_), Some(hedge)) = (&retry, &hedge) {
            hedge.settings().check_beside_retry()?;
        }
        Ok(Self::joined(retry, hedge))
    }

    /// As [`new`](Self::new), for a pair that has been checked.
    pub(crate) fn joined(retry: Option<Retry<K>>, hedge: Option<Hedge<H>>) -> Self {
        Self { hedge: hedge.map(|hedge| hedge.under_budget_of(retry.as_ref())), retry }
    }

    /// The retry.
    pub fn retry(&self) -> Option<&Retry<K>> {
        self.retry.as_ref()
    }

    /// The hedge.
    pub fn hedge(&self) -> Option<&Hedge<H>> {
        self.hedge.as_ref()
    }
}

impl<K, H> Default for RetryAndHedge<K, H> {
    fn default() -> Self {
        Self { retry: None, hedge: None }
    }
}

type Maybe<L, S, P> = Either<Boxed<Under<L, S, P>>, S>;

impl<K: Clone, H: Clone> Policy for RetryAndHedge<K, H> {
    type Service<S, P> = Maybe<Retry<K>, Maybe<Hedge<H>, S, P>, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        let (retry, hedge) = (self.retry.as_ref().map(Boxed), self.hedge.as_ref().map(Boxed));
        retry.apply(hedge.apply(inner, protocol.clone()), protocol)
    }
}

impl<K, H> Watched for RetryAndHedge<K, H> {
    fn members(&self, visit: &mut Visit<'_>) {
        visit("retry", &self.retry);
        visit("hedge", &self.hedge);
    }
}

/// The one type for whatever repeats requests of type `T`.
pub(crate) type AnyRepeat<T> = RetryAndHedge<SafeIf<T>>;

/// Nothing, a retry, a hedge or both.
pub trait IntoRepeat<T> {
    /// Gives them all one type.
    fn into_repeat(self) -> AnyRepeat<T>;
}

impl<T> IntoRepeat<T> for Off {
    fn into_repeat(self) -> AnyRepeat<T> {
        RetryAndHedge::default()
    }
}

impl<T, K: ToSafeIf<T>> IntoRepeat<T> for Retry<K> {
    fn into_repeat(self) -> AnyRepeat<T> {
        RetryAndHedge { retry: Some(self.for_requests()), hedge: None }
    }
}

impl<T, K: ToSafeIf<T>> IntoRepeat<T> for Hedge<K> {
    fn into_repeat(self) -> AnyRepeat<T> {
        RetryAndHedge { retry: None, hedge: Some(self.for_requests()) }
    }
}

impl<T, K: ToSafeIf<T>, H: ToSafeIf<T>> IntoRepeat<T> for RetryAndHedge<K, H> {
    fn into_repeat(self) -> AnyRepeat<T> {
        let retry = self.retry.map(|retry| retry.for_requests());
        RetryAndHedge::joined(retry, self.hedge.map(|hedge| hedge.for_requests()))
    }
}
