//! The key filter: a Bloom filter that refuses keys known not to exist.

mod bits;
mod builder;
mod rebuild;
mod state;

use std::{fmt::Display, sync::Arc};

pub use self::{builder::KeyFilterBuilder, rebuild::Rebuild, state::FilterState};
use crate::{
    dispatch::opaque_debug,
    gate::{Door, Gated, Station},
    key::{Digest, Digester, PerRequest, Reader},
    protocol::{Pattern, plain_layer},
    store::StoreError,
};

/// The set of keys that exist, in about ten bits a key. It is its own handle.
///
/// A key is its `Display` text, so `7u32`, `7i64` and `"7"` are one key. Until it has been
/// [rebuilt](Self::rebuild), a filter admits every key.
#[derive(Clone, Debug)]
pub struct KeyFilter(Arc<FilterState>);

impl KeyFilter {
    /// A filter sized for this many keys. With more it admits more absent keys, but never
    /// refuses one that exists.
    pub fn with_capacity(keys: u64) -> KeyFilterBuilder {
        KeyFilterBuilder::new(keys)
    }

    /// A layer that refuses reads of absent keys. Writes pass.
    ///
    /// The closure must give a key as it was inserted: parse an id, so that `007` is `7`.
    pub fn by_key<T, K: Display>(
        &self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> KeyFilterLayer<T> {
        self.by_optional_key(move |head| Some(key(head)))
    }

    /// As [`by_key`](Self::by_key), but requests without a key pass.
    pub fn by_optional_key<T, K: Display>(
        &self,
        key: impl Fn(&T) -> Option<K> + Send + Sync + 'static,
    ) -> KeyFilterLayer<T> {
        let mut reader = PerRequest::default();
        reader.set_key(move |head, hasher| {
            key(head).map(|key| hasher.write(key.to_string().as_bytes()))
        });
        reader.read_digests();
        KeyFilterLayer(Door::new(&self.0.shape.name, self.0.clone(), reader))
    }

    /// False only if the key surely does not exist.
    pub fn may_exist(&self, key: impl Display) -> impl Future<Output = bool> + Send + 'static {
        self.0.clone().may_exist(digest(key))
    }

    /// Adds a key. Do it before the key can be read, as in the transaction that creates it. A store
    /// that loses data loses inserts too, so with a shared filter insert it again after the commit.
    ///
    /// Once this returns `Ok`, every instance admits the key. After an error this instance admits
    /// every key until it has told the store, but others may refuse this one until then.
    pub fn insert(
        &self,
        key: impl Display,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + 'static {
        self.0.clone().insert(digest(key))
    }

    /// Starts to load the filter anew. Read the keys that exist *after* this has returned.
    ///
    /// The old filter answers until the new one is finished. Keys inserted since the last rebuild,
    /// or in the last ten minutes, are kept whether or not they are among those read.
    pub async fn rebuild(&self) -> Result<Rebuild, StoreError> {
        Rebuild::begin(self.0.clone()).await
    }

    /// Whether it can refuse anything. If not, it needs a rebuild or cannot reach its store.
    pub async fn is_loaded(&self) -> bool {
        self.0.is_loaded().await
    }

    /// How many keys it has said do not exist.
    pub fn refused(&self) -> u64 {
        self.0.refused.get()
    }
}

/// The same as a layer's reader makes of the key.
fn digest(key: impl Display) -> Digest {
    Digester::of_key().field(key.to_string()).digest()
}

/// A layer that refuses requests of type `T` for keys that a [`KeyFilter`] knows to be absent.
pub struct KeyFilterLayer<T>(Arc<Door<FilterState, PerRequest<T>>>);

opaque_debug!(KeyFilterLayer<T>);

impl<T> KeyFilterLayer<T> {
    #[doc(hidden)]
    pub fn in_stack(&self) -> Station<FilterState, T> {
        self.0.in_stack()
    }
}

impl<T> Station<FilterState, T> {
    /// The filter in this place.
    pub fn handle(&self) -> Option<KeyFilter> {
        self.gate().map(KeyFilter)
    }
}

impl<T> Clone for KeyFilterLayer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Pattern for KeyFilterLayer<T> {
    type Service<S, P> = Gated<S, FilterState, PerRequest<T>, P>;

    fn apply<S, P: Clone>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        Gated::new(inner, Some(self.0.clone()), protocol)
    }
}

plain_layer!(KeyFilterLayer<T>);
