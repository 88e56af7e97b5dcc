//! One struct of settings for each policy: its builder's state, its table in a config, and what the
//! admin service shows.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall_core::settings::unit;
//!
//! #[derive(Default, serde::Serialize, serde::Deserialize)]
//! #[serde(default, deny_unknown_fields)]
//! struct Settings {
//!     #[serde(with = "unit")]
//!     pause: Duration,
//! }
//!
//! let settings: Settings = serde_json::from_str(r#"{"pause": "1m 30s"}"#)?;
//! assert_eq!(settings.pause, Duration::from_secs(90));
//! # Ok::<(), serde_json::Error>(())
//! ```

mod units;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

pub use self::units::text;

/// A policy that a config can make, and change while it runs.
///
/// A reload builds the policy anew, which checks its settings. If they are as before, or the
/// running policy [can take them](Self::can_update), that one stays with all its state. Otherwise
/// the new one takes its place.
pub trait Configurable {
    /// Its table. The default is what an empty table means.
    type Settings: Default + Serialize + de::DeserializeOwned;

    /// The settings in force.
    fn settings(&self) -> Self::Settings;

    /// Whether it can take these settings and keep its state.
    fn can_update(&self, _new: &Self::Settings) -> bool {
        false
    }

    /// Takes settings that [`can_update`](Self::can_update) has accepted.
    fn update(&self, _new: Self::Settings) {}
}

/// The value of a setting, in the form that people write.
pub trait Unit: Sized {
    /// Completes "expected …" in an error.
    const EXPECTED: &str;

    /// `None` if the value is not one of these.
    fn read(value: &Value) -> Option<Self>;

    /// A value that reads back as this one.
    fn write(&self) -> Value;
}

/// A [`Unit`] as serde sees it.
struct Written<T>(T);

impl<'de, T: Unit> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(source)?;
        let error = || {
            // A list or a table may hold a URL with a password.
            let text = value.to_string();
            let found = match value {
                Value::Array(_) if text.contains("://") || text.contains('@') => "a list".into(),
                Value::Object(_) => "a table".into(),
                _ => format!("`{text}`"),
            };
            de::Error::custom(format_args!("found {found}, expected {}", T::EXPECTED))
        };
        T::read(&value).map(Self).ok_or_else(error)
    }
}

/// `#[serde(with = "unit")]`, for a field that is a [`Unit`].
#[expect(missing_docs, reason = "only serde calls these")]
pub mod unit {
    use super::{Deserialize, Deserializer, Serialize, Serializer, Unit, Written};

    pub fn serialize<S: Serializer>(value: &impl Unit, sink: S) -> Result<S::Ok, S::Error> {
        value.write().serialize(sink)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Unit>(source: D) -> Result<T, D::Error> {
        Written::deserialize(source).map(|Written(value)| value)
    }
}

/// `#[serde(with = "list")]`, for a `Vec` of [`Unit`]s. An error names the item at fault.
#[expect(missing_docs, reason = "only serde calls these")]
pub mod list {
    use super::{Deserialize, Deserializer, Serializer, Unit, Written};

    pub fn serialize<S: Serializer, T: Unit>(items: &[T], sink: S) -> Result<S::Ok, S::Error> {
        sink.collect_seq(items.iter().map(Unit::write))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Unit>(source: D) -> Result<Vec<T>, D::Error> {
        Ok(Vec::deserialize(source)?.into_iter().map(|Written(item)| item).collect())
    }
}

/// A number of bytes, which is written with its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

/// Implements [`Unit`] for an enum whose values are written as words.
#[macro_export]
macro_rules! words {
    ($type:ty { $first:literal => $first_value:ident $(, $word:literal => $value:ident)* $(,)? }) => {
        impl $crate::settings::Unit for $type {
            const EXPECTED: &str = concat!("one of \"", $first, "\"" $(, ", \"", $word, "\"")*);

            fn read(value: &serde_json::Value) -> Option<Self> {
                match $crate::settings::text(value)?.to_ascii_lowercase().replace('-', "_").as_str() {
                    $first => Some(Self::$first_value),
                    $($word => Some(Self::$value),)*
                    _ => None,
                }
            }

            fn write(&self) -> serde_json::Value {
                match self {
                    Self::$first_value => $first.into(),
                    $(Self::$value => $word.into(),)*
                }
            }
        }
    };
}
