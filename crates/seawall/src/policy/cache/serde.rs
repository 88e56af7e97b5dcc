//! Typed keys and values in a shared store, as CBOR.

use std::{any::type_name, hash::Hash};

use serde::{Serialize, de::DeserializeOwned};

use super::{CacheBuilder, Codec, Reader, Writer};
use crate::store::CacheStore;

impl<K, V> CacheBuilder<K, V>
where
    K: Serialize + Hash + Eq + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// Adds a shared tier, such as Redis, behind the local one. The cache needs a
    /// [`name`](Self::name).
    pub fn shared(self, store: impl CacheStore) -> Self {
        self.shared_with(store, Cbor { type_name: without_paths(type_name::<V>()) })
    }
}

/// In a rolling deploy, instances disagree on what a value is. serde is lenient: it drops fields
/// that it does not know and fills in some that are missing. So a value is accepted only if its
/// type has the same name, and writing it again gives what was read.
struct Cbor {
    type_name: String,
}

impl<K: Serialize, V: Serialize + DeserializeOwned> Codec<K, V> for Cbor {
    fn key(&self, key: &K) -> Option<Vec<u8>> {
        to_cbor(key)
    }

    fn encode(&self, value: &V) -> Option<Vec<u8>> {
        let mut writer = Writer::default();
        writer.bytes(self.type_name.as_bytes()).bytes(&to_cbor(value)?);
        Some(writer.0)
    }

    fn decode(&self, bytes: &[u8]) -> Option<V> {
        let mut reader = Reader(bytes);
        reader.bytes().filter(|name| *name == self.type_name.as_bytes())?;
        let cbor = reader.bytes()?;
        let value = ciborium::from_reader(cbor).ok()?;
        // Counts are compared, for a hash map comes out in another order each time.
        (byte_counts(&to_cbor(&value)?) == byte_counts(cbor)).then_some(value)
    }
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
