//! One table, whose keys are the fields of one or more structs of settings.

use std::fmt::Display;

use seawall_core::{ConfigError, watch::join};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::tree::Map;

/// Gives all the keys of one struct, with the values that a table at some path gives them.
pub(super) type Part = fn(&str, &Map) -> Result<Map, ConfigError>;

pub(super) fn part<S: Default + Serialize + DeserializeOwned>(
    path: &str,
    table: &Map,
) -> Result<Map, ConfigError> {
    read::<S>(path, table).map(|settings| keys_of(&settings))
}

/// Reads those of a table's keys that are the fields of `S`.
pub(super) fn read<S: Default + Serialize + DeserializeOwned>(
    path: &str,
    table: &Map,
) -> Result<S, ConfigError> {
    let fields = keys_of(&S::default());
    read_all(path, table.clone().into_iter().filter(|(key, _)| fields.contains_key(key)).collect())
}

pub(super) fn read_all<S: DeserializeOwned>(path: &str, table: Map) -> Result<S, ConfigError> {
    serde_path_to_error::deserialize(Value::Object(table)).map_err(|error| {
        fault(&join(path, error.path().to_string().trim_matches('.')), error.inner())
    })
}

pub(super) fn keys_of(settings: &impl Serialize) -> Map {
    match serde_json::to_value(settings) {
        Ok(Value::Object(keys)) => keys,
        _ => Map::new(),
    }
}

/// Checks each key's name and form. The values come back spelled in one way, so that equal tables
/// compare equal.
pub(super) fn tidy(path: &str, table: &Value, parts: &[Part]) -> Result<Map, ConfigError> {
    let (table, mut all) = (as_table(path, table)?, Map::new());
    for part in parts {
        all.extend(part(path, table)?);
    }
    let tidied = table.keys().map(|key| match all.get(key) {
        Some(Value::Null) => Ok((key.clone(), false.into())),
        Some(value) => Ok((key.clone(), value.clone())),
        None => Err(unknown(path, key, all.keys())),
    });
    tidied.collect()
}

/// The error does not show the value, which may be a URL with a password.
pub(super) fn as_table<'a>(path: &str, value: &'a Value) -> Result<&'a Map, ConfigError> {
    value.as_object().ok_or_else(|| fault(path, "expected a table"))
}

pub(super) fn unknown(
    path: &str,
    key: &str,
    known: impl IntoIterator<Item: Display>,
) -> ConfigError {
    let known: Vec<_> = known.into_iter().map(|key| format!("`{key}`")).collect();
    if known.is_empty() {
        return fault(&join(path, key), "this table has no keys");
    }
    fault(
        &join(path, key),
        format_args!("unknown field `{key}`, expected one of {}", known.join(", ")),
    )
}

pub(super) fn fault(path: &str, problem: impl Display) -> ConfigError {
    ConfigError::new(&path.replace(|letter: char| !(' '..='~').contains(&letter), "?"), "", problem)
}
