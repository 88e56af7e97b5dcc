//! How a plain service's error type carries a [`Rejection`].

use std::fmt;

use tower::{BoxError, util::MapErrLayer};

use crate::Rejection;

/// An error type that can carry a [`Rejection`], so that layers leave it as it is.
///
/// Implement it for your own error enum. [`BoxError`] and [`Error`] have it already.
#[diagnostic::on_unimplemented(
    message = "the error type `{Self}` cannot carry a seawall `Rejection`",
    note = "on axum, tonic or hyper, call `.http()` on the layer (it is in `seawall::prelude`)",
    note = "on a plain service, implement `seawall::Rejectable` for the error, or add \
            `seawall::Error::layer()` as the innermost layer"
)]
pub trait Rejectable {
    /// Wraps a rejection.
    fn from_rejection(rejection: Rejection) -> Self;

    /// The rejection inside, if this error is one.
    fn rejection(&self) -> Option<&Rejection>;
}

impl Rejectable for Rejection {
    fn from_rejection(rejection: Rejection) -> Self {
        rejection
    }

    fn rejection(&self) -> Option<&Rejection> {
        Some(self)
    }
}

impl Rejectable for Box<dyn std::error::Error + Send + Sync + '_> {
    fn from_rejection(rejection: Rejection) -> Self {
        Box::new(rejection)
    }

    fn rejection(&self) -> Option<&Rejection> {
        Rejection::find(&**self)
    }
}

/// A rejection or a foreign error. It stays this flat under any number of layers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error<E> {
    /// A layer refused the call.
    Rejected(Rejection),
    /// The service failed.
    Inner(E),
}

impl<E> Error<E> {
    /// The innermost layer for a service whose error type you cannot change.
    pub fn layer() -> MapErrLayer<fn(E) -> Self> {
        MapErrLayer::new(Self::Inner)
    }

    /// Either kind of error as an `E`, where that can carry a rejection.
    pub fn flatten(self) -> E
    where
        E: Rejectable,
    {
        match self {
            Self::Rejected(rejection) => E::from_rejection(rejection),
            Self::Inner(error) => error,
        }
    }

    /// Either kind of error, boxed. `?` cannot do this where `E` is itself a boxed error.
    pub fn into_boxed(self) -> BoxError
    where
        E: Into<BoxError>,
    {
        match self {
            Self::Rejected(rejection) => rejection.into(),
            Self::Inner(error) => error.into(),
        }
    }
}

impl<E> Rejectable for Error<E> {
    fn from_rejection(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }

    fn rejection(&self) -> Option<&Rejection> {
        match self {
            Self::Rejected(rejection) => Some(rejection),
            Self::Inner(_) => None,
        }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejection) => rejection.fmt(f),
            Self::Inner(error) => error.fmt(f),
        }
    }
}

impl<E: std::error::Error> std::error::Error for Error<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Rejected(rejection) => rejection.source(),
            Self::Inner(error) => error.source(),
        }
    }

    /// Forwarded, so that a rejection is still known for one after `?` has boxed this error.
    #[expect(deprecated)]
    fn cause(&self) -> Option<&dyn std::error::Error> {
        match self {
            Self::Rejected(rejection) => rejection.cause(),
            Self::Inner(error) => error.cause(),
        }
    }
}
