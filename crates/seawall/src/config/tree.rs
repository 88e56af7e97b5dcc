//! A config as a tree of plain values, in which a route's keys can be laid over the defaults'.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess},
};
use serde_json::Value;

pub(super) type Map = serde_json::Map<String, Value>;

/// Reads a table from any serde source. A null is the same as an absent key.
pub(super) fn read<'de, D: Deserializer<'de>>(source: D) -> Result<Map, D::Error> {
    // Asked for a struct, a flattening source would keep unknown keys to itself.
    match source.deserialize_map(TreeVisitor)? {
        Value::Object(table) => Ok(table),
        _ => Err(de::Error::custom("expected a table")),
    }
}

/// `Value`'s own visitor would let a repeated key replace the first, and turn `nan` into a null.
struct TreeVisitor;

struct Tree(Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(TreeVisitor).map(Self)
    }
}

macro_rules! visit_as_they_are {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of settings")
    }

    visit_as_they_are!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(if number.is_finite() { number.into() } else { number.to_string().into() })
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Tree(item)| item))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = Map::new();
        while let Some((key, Tree(value))) = entries.next_entry::<String, _>()? {
            if !value.is_null() && table.insert(key.clone(), value).is_some() {
                return Err(de::Error::custom(format_args!("duplicate field `{key}`")));
            }
        }
        Ok(table.into())
    }
}
