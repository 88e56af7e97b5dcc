//! Refuses keys that are known not to exist, so that requests for them reach no cache or origin.
//!
//! ```
//! use axum::{Router, routing::get};
//! use seawall::{http::Parts, prelude::*};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let items = KeyFilter::with_capacity(1_000_000).build()?;
//!
//! let mut rebuild = items.rebuild().await?;
//! rebuild.extend(1..=1000); // every id in the database
//! rebuild.finish().await?;
//! items.insert(1001).await?; // each new id, before its row is committed
//!
//! assert!(items.may_exist(1001).await);
//! assert!(!items.may_exist(5000).await);
//!
//! let id = |head: &Parts| head.uri.path().strip_prefix("/items/")?.parse::<u64>().ok();
//! let app: Router = Router::new().route("/items/{id}", get(async || "item")).layer(items.by_optional_key(id).http());
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `error_rate` | 1% of absent keys are admitted, at 1.2 bytes a key for each of three bitmaps |
//! | `shared` | no: each instance has its own filter, and must be given every insert |
//!
//! A filter never refuses a key that it was given. Whenever it cannot be sure of that, it admits
//! everything: before its first rebuild, while its store cannot be reached, and from an eviction, a
//! restart or a failover of that store until the next rebuild. Rebuild when
//! [`is_loaded`](KeyFilter::is_loaded) is false, and now and then to forget deleted keys.
//!
//! The layer refuses with [`Rejection::KnownAbsent`](crate::Rejection), which over HTTP is a 404. A
//! gRPC method's key is in its message, so call [`may_exist`](KeyFilter::may_exist) in the handler.

mod bits;
mod builder;
mod rebuild;
mod state;

use std::{fmt::Display, sync::Arc};

use seawall_core::{
    admission::{Admission, AdmissionLayer, AdmissionService, Decision, ForReads},
    opaque_debug,
    policy::Policy,
    protocol::ProtocolKind,
    run_methods,
    watch::Watched,
};
use serde_json::{Value, json};

pub(crate) use self::state::FilterState;
pub use self::{builder::KeyFilterBuilder, rebuild::Rebuild};
use crate::{
    key::{Digest, Digester, Extract, Extractor, Naming, PerRequest},
    store::StoreError,
    util::plain_layer,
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
        let mut extractor = PerRequest::default();
        extractor.add_key(move |head, hasher| {
            key(head).map(|key| hasher.write(key.to_string().as_bytes()))
        });
        extractor.name_keys(Naming::Digest);
        let layer = AdmissionLayer::with_causes(
            &self.0.shape.name,
            KeyedFilter { filter: self.clone(), extractor },
            &["known_absent"],
        );
        KeyFilterLayer(layer.expect("the name was checked when the filter was built"))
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

    /// Waits, for 10 s at most, until the shared store has the inserts that this instance has kept
    /// for it. Call it before the program ends, or they are lost.
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        let Some(shared) = &self.0.shared else { return Ok(()) };
        shared.backlog.drained(async { Ok(()) }).await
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

impl Watched for KeyFilter {
    fn snapshot(&self) -> Option<Value> {
        Some(json!({ "type": "key_filter", "refused": self.refused() }))
    }
}

/// A layer that refuses requests of type `T` for keys that a [`KeyFilter`] knows to be absent.
pub struct KeyFilterLayer<T>(AdmissionLayer<KeyedFilter<T>>);

opaque_debug!(KeyFilterLayer<T>);

struct KeyedFilter<T> {
    filter: KeyFilter,
    extractor: PerRequest<T>,
}

impl<T> Admission<T> for KeyedFilter<T> {
    type Permit = ();

    fn admit(&self, request: &T) -> Decision<()> {
        self.filter.0.admit(self.extractor.key(request).digest)
    }
}

impl<T> KeyFilterLayer<T> {
    run_methods!();

    pub(crate) fn filter(&self) -> KeyFilter {
        self.0.policy().filter.clone()
    }
}

impl<T> Clone for KeyFilterLayer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Admission<T> for KeyFilterLayer<T> {
    type Permit = ();

    fn admit(&self, request: &T) -> Decision<()> {
        self.0.admit(request)
    }

    fn add_route(&self, route: &str) {
        self.0.add_route(route);
    }
}

impl<T> Policy for KeyFilterLayer<T> {
    type Service<S, P> = AdmissionService<S, (), P, ForReads<(Self, ())>>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        AdmissionService::chained(inner, ((), ForReads(Some((self.clone(), ())))), protocol)
    }
}

plain_layer!(KeyFilterLayer<T>);
