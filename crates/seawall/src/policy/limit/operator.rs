//! An operator's command to reset a key, which names it in JSON.

use std::{
    hash::{Hash, Hasher},
    net::IpAddr,
};

use seawall_core::watch::CommandError;
use serde_json::Value;

use super::RateLimitHandle;
use crate::{key::missing_part, store::StoreError};

/// One part of a key, as its limiter may have hashed it.
#[derive(Clone, PartialEq)]
enum Part {
    Text(String),
    Address(IpAddr),
    /// The address that takes the place of the part at this index, for a request that lacks that.
    StandIn(usize, IpAddr),
    Number(u64),
}

/// The parts of a key, which hash as a tuple of them does.
struct Key(Vec<Part>);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for part in &self.0 {
            match part {
                Part::Text(text) => text.hash(state),
                Part::Address(address) => address.hash(state),
                Part::StandIn(index, address) => (missing_part(*index), address).hash(state),
                Part::Number(number) => number.hash(state),
            }
        }
    }
}

/// `null` or an object stands for the limits that have no key. If none has one, so does anything.
pub(super) async fn reset(handle: RateLimitHandle, key: Value) -> Result<(), CommandError> {
    let unavailable = |error: StoreError| CommandError::Unavailable(error.to_string());
    let (keyed, keyless): (Vec<_>, Vec<_>) =
        handle.buckets().into_iter().partition(|bucket| bucket.buckets.settings.has_key);
    let names_no_key = key.is_object() || key.is_null();
    if !keyless.is_empty() && (names_no_key || keyed.is_empty()) {
        RateLimitHandle::on(keyless).reset().await.map_err(unavailable)?;
        // A handle can give even such a limiter keys.
        if names_no_key {
            return Ok(());
        }
    }
    if let Some(number) = key.as_i64() {
        handle.key(number).reset().await.map_err(unavailable)?;
        // A header's digits are text.
        return handle.key(number.to_string()).reset().await.map_err(unavailable);
    }
    let part = |value: &Value| match value {
        Value::String(text) => Some(Part::Text(text.clone())),
        other => other.as_u64().map(Part::Number),
    };
    let parts = key.as_array().map_or(std::slice::from_ref(&key), Vec::as_slice);
    let as_written: Vec<_> = parts.iter().map(part).collect::<Option<_>>().ok_or_else(|| {
        CommandError::Invalid("a key is a text, a whole number, or a list of these".into())
    })?;
    // Nothing says how an address was hashed, so it is reset in each way.
    let with_addresses = |hashed: fn(usize, IpAddr) -> Part| {
        let part = |(index, part): (usize, &Part)| match part {
            Part::Text(text) if let Ok(address) = text.parse() => hashed(index, address),
            other => other.clone(),
        };
        as_written.iter().enumerate().map(part).collect()
    };
    let mut keys =
        vec![with_addresses(|_, it| Part::Address(it)), with_addresses(Part::StandIn), as_written];
    // They are all alike for a key that has no address.
    keys.dedup();
    for parts in keys {
        handle.key(Key(parts)).reset().await.map_err(unavailable)?;
    }
    Ok(())
}
