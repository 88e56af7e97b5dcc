use std::{error::Error, ops::Deref, time::Duration};

use crate::policy::share::{LoadFailure, Served, Source};

/// A value from a [`Cache`](super::Cache), and how it came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cached<V> {
    pub(super) value: V,
    pub(super) served: Option<Served>,
    pub(super) failure: Option<LoadFailure>,
}

impl<V> Cached<V> {
    /// The value.
    pub fn into_inner(self) -> V {
        self.value
    }

    /// Whether it is past its TTL.
    pub fn is_stale(&self) -> bool {
        self.served.is_some_and(|served| served.source == Source::Stale)
    }

    /// The time since it was loaded.
    pub fn age(&self) -> Duration {
        self.served.map_or(Duration::ZERO, |served| served.age)
    }

    /// The failure that a stale value stands in for: the error of the key's latest load on this
    /// instance, or the [`Rejection`](crate::Rejection) that ended the wait for one. Use
    /// `downcast_ref` to get at its type.
    ///
    /// It is `None` for a fresh value, and for a stale one whose reload is only slow.
    pub fn error(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.failure.as_ref().map(LoadFailure::as_error)
    }
}

impl<V> Deref for Cached<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

/// As its value alone.
impl<V: serde::Serialize> serde::Serialize for Cached<V> {
    fn serialize<S: serde::Serializer>(&self, sink: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(sink)
    }
}
