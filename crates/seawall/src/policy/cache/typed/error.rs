//! A loader's error, shared by every caller that waited for the load.

use std::{any::Any, error::Error, fmt, ops::Deref, sync::Arc};

use seawall_core::{Rejection, SharedFailure};

use crate::policy::share::{DynError, LoadFailure, TypedError};

/// The error of a loader, which every caller that waited for it shares. It dereferences to that error.
///
/// It is a standard error with the loader's text and sources, even where the loader's own type is
/// not one. So `?` turns it into an `anyhow::Error` or a `BoxError`.
pub struct LoadError<E> {
    error: Arc<Held<E>>,
    /// A waiter's copy is known for this rejection once it is boxed, so that a breaker further out
    /// counts the failure once.
    coalesced: Option<Rejection>,
}

struct Held<E> {
    error: E,
    text: SharedFailure,
    as_error: fn(&E) -> Option<&DynError>,
}

impl<E: Send + Sync + 'static> LoadError<E> {
    pub(super) fn new<Kind>(error: E) -> Self
    where
        E: AnyError<Kind>,
    {
        let held = Held { text: SharedFailure::from_error(&error), error, as_error: E::as_error };
        Self { error: Arc::new(held), coalesced: None }
    }

    /// A waiter's copy, unless the load that it waited for had another type of error.
    pub(super) fn of_another(failure: &LoadFailure) -> Option<Self> {
        let error: Arc<dyn Any + Send + Sync> = failure.typed.clone()?;
        let coalesced = Some(Rejection::SharedCallFailed(failure.shared.clone()));
        Some(Self { error: error.downcast().ok()?, coalesced })
    }

    pub(super) fn for_others(&self) -> LoadFailure {
        LoadFailure { shared: self.error.text.clone(), typed: Some(self.error.clone()) }
    }
}

impl<E> LoadError<E> {
    /// Whether it was another caller's loader that failed.
    pub fn is_coalesced(&self) -> bool {
        self.coalesced.is_some()
    }
}

impl<E> Held<E> {
    fn standard(&self) -> &DynError {
        (self.as_error)(&self.error).unwrap_or(&self.text)
    }
}

impl<E: Send + Sync + 'static> TypedError for Held<E> {
    fn as_error(&self) -> &DynError {
        self.standard()
    }
}

impl<E> Deref for LoadError<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.error.error
    }
}

impl<E> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        Self { error: self.error.clone(), coalesced: self.coalesced.clone() }
    }
}

impl<E: PartialEq> PartialEq for LoadError<E> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<E: Eq> Eq for LoadError<E> {}

impl<E: fmt::Debug> fmt::Debug for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        E::fmt(self, f)
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        E::fmt(self, f)
    }
}

impl<E: fmt::Debug + fmt::Display> Error for LoadError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.standard().source()
    }

    /// This is how [`Rejection::find`] knows a rejection.
    #[expect(deprecated)]
    fn cause(&self) -> Option<&dyn Error> {
        match &self.coalesced {
            Some(rejection) => rejection.cause(),
            None => self.error.standard().cause(),
        }
    }
}

/// What a loader can fail with: a standard error, a boxed one such as `anyhow::Error` or `BoxError`,
/// text, or an HTTP status.
///
/// No one impl can cover them all, so each sort has a `Kind` of its own, which the compiler infers.
/// For a type of yours that has only `Display`, write `impl AnyError<()> for MyError {}`.
#[diagnostic::on_unimplemented(
    message = "a cache cannot share `{Self}` as a loader's error",
    note = "it must be `Send`, `Sync` and `'static`, and implement `std::error::Error` or \
            `seawall::cache::AnyError<()>`"
)]
pub trait AnyError<Kind>: fmt::Display + Send + Sync + 'static {
    /// It as a standard error, unless it has only its text.
    fn as_error(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        None
    }
}

#[derive(Debug)]
pub enum Standard {}
#[derive(Debug)]
pub enum Boxed {}
#[derive(Debug)]
pub enum GuardedBoxed {}
#[derive(Debug)]
pub enum Text {}

impl<E: Error + Send + Sync + 'static> AnyError<Standard> for E {
    fn as_error(&self) -> Option<&DynError> {
        Some(self)
    }
}

impl<E> AnyError<Boxed> for E
where
    E: Deref<Target = DynError> + fmt::Display + Send + Sync + 'static,
{
    fn as_error(&self) -> Option<&DynError> {
        Some(&**self)
    }
}

/// What `run` gives for a closure whose error is boxed.
impl<E: AnyError<Boxed>> AnyError<GuardedBoxed> for seawall_core::Error<E> {
    fn as_error(&self) -> Option<&DynError> {
        match self {
            Self::Rejected(rejection) => Some(rejection),
            Self::Inner(error) => error.as_error(),
        }
    }
}

impl<E: AnyError<Text>> AnyError<Text> for seawall_core::Error<E> {
    fn as_error(&self) -> Option<&DynError> {
        match self {
            Self::Rejected(rejection) => Some(rejection),
            Self::Inner(_) => None,
        }
    }
}

impl AnyError<Text> for &'static str {}
impl AnyError<Text> for String {}
impl AnyError<Text> for http::StatusCode {}
