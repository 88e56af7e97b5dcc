//! Typed keys and values in a shared store, as CBOR.

use std::{
    any::type_name,
    hash::Hash,
    sync::{
        Once,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use serde::{Serialize, de::DeserializeOwned};

use super::{CacheBuilder, Codec, Reader, Writer};
use crate::store::CacheStore;

/// So many of the first values are read back, so that even a lone instance finds out if they cannot be.
const CHECKED_WRITES: u32 = 16;

impl<K, V> CacheBuilder<K, V>
where
    K: Serialize + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// Adds a shared tier, such as Redis, behind the local one. The cache needs a
    /// [`name`](Self::name).
    pub fn shared(self, store: impl CacheStore) -> Self {
        let type_name = without_paths(type_name::<V>());
        self.shared_with(
            store,
            Cbor { type_name, checked_writes: AtomicU32::new(0), warning: Once::new() },
        )
    }
}

/// In a rolling deploy, instances disagree on what a value is. serde is lenient: it drops fields
/// that it does not know and fills in some that are missing. So a value is accepted only if its
/// type has the same name, and writing it again gives what was read.
struct Cbor {
    type_name: String,
    checked_writes: AtomicU32,
    warning: Once,
}

impl<K: Serialize, V: Serialize + DeserializeOwned> Codec<K, V> for Cbor {
    fn key(&self, key: &K) -> Option<Vec<u8>> {
        self.or_warn(to_cbor(key), "its key cannot be serialized")
    }

    fn encode(&self, value: &V) -> Option<Vec<u8>> {
        let cbor = self.or_warn(to_cbor(value), "it cannot be serialized")?;
        let count = |checked| (checked < CHECKED_WRITES).then(|| checked + 1);
        if self.checked_writes.fetch_update(Relaxed, Relaxed, count).is_ok() {
            self.or_warn(from_cbor::<V>(&cbor), "it does not deserialize to what was serialized");
        }
        let mut writer = Writer::default();
        writer.bytes(self.type_name.as_bytes()).bytes(&cbor);
        Some(writer.0)
    }

    fn decode(&self, bytes: &[u8]) -> Option<V> {
        let mut reader = Reader(bytes);
        reader.bytes().filter(|name| *name == self.type_name.as_bytes())?;
        let problem = "it does not deserialize to what was serialized, or its type has changed";
        self.or_warn(from_cbor(reader.bytes()?), problem)
    }
}

impl Cbor {
    /// serde's own error is left out, since it may quote the value.
    fn or_warn<T>(&self, result: Option<T>, problem: &str) -> Option<T> {
        if result.is_none() {
            let value_type = &*self.type_name;
            self.warning.call_once(|| {
                tracing::warn!(value_type, "a value misses in the shared tier: {problem}");
            });
        }
        result
    }
}

/// `None` unless the value writes back what was read.
fn from_cbor<V: Serialize + DeserializeOwned>(cbor: &[u8]) -> Option<V> {
    let value = ciborium::from_reader(cbor).ok()?;
    let mut again = Vec::with_capacity(cbor.len());
    ciborium::into_writer(&value, &mut again).ok()?;
    // Counts are compared, for a hash map comes out in another order each time.
    (again == cbor || byte_counts(&again) == byte_counts(cbor)).then_some(value)
}

fn to_cbor(value: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).ok().map(|()| bytes)
}

fn byte_counts(bytes: &[u8]) -> [usize; 256] {
    let mut counts = [0; 256];
    for byte in bytes {
        counts[usize::from(*byte)] += 1;
    }
    counts
}

/// `Option<User>` for `core::option::Option<app::User>`, so that moving a type changes nothing.
fn without_paths(name: &str) -> String {
    let ends_path =
        |letter: char| !(letter.is_alphanumeric() || matches!(letter, '_' | ':' | '{' | '}'));
    name.split_inclusive(ends_path).filter_map(|path| path.rsplit("::").next()).collect()
}
