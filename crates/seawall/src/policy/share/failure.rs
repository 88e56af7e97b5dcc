//! A failed call, as those who did not make it are told of it.

use std::{any::Any, error::Error, fmt, sync::Arc};

use seawall_core::{Rejection, SharedFailure};

pub(crate) type DynError = dyn Error + Send + Sync + 'static;

/// An error that keeps its type while it is shared.
pub(crate) trait TypedError: Any + Send + Sync {
    /// It as a standard error.
    fn as_error(&self) -> &DynError;
}

/// Why a load failed.
#[derive(Clone)]
pub struct LoadFailure {
    pub(crate) shared: SharedFailure,
    /// A service's error goes whole to its own caller, so only a closure's is here.
    pub(crate) typed: Option<Arc<dyn TypedError>>,
}

impl LoadFailure {
    /// The most exact form of it that there is.
    pub(crate) fn as_error(&self) -> &DynError {
        match (&self.typed, self.shared.rejection()) {
            (Some(typed), _) => typed.as_error(),
            (None, Some(rejection)) => rejection,
            (None, None) => &self.shared,
        }
    }
}

impl From<SharedFailure> for LoadFailure {
    fn from(shared: SharedFailure) -> Self {
        Self { shared, typed: None }
    }
}

impl From<Rejection> for LoadFailure {
    fn from(rejection: Rejection) -> Self {
        SharedFailure::from(rejection).into()
    }
}

impl PartialEq for LoadFailure {
    fn eq(&self, other: &Self) -> bool {
        self.shared == other.shared
    }
}

impl Eq for LoadFailure {}

impl fmt::Debug for LoadFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_error(), f)
    }
}
