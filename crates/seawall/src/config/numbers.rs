//! Values that are written as numbers.

use std::{fmt, marker::PhantomData, num::NonZeroU32};

use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, Unexpected},
};

use super::units::Setting;

/// A number whose errors say what is wanted in words, where serde's would name a Rust type.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Number<T>(pub(super) T);

impl<T: Copy> Setting for Number<T> {
    type Value = T;

    fn get(&self) -> T {
        self.0
    }
}

macro_rules! numbers {
    ($($type:ty: $read:ident, $expected:literal;)*) => {$(
        impl<'de> Deserialize<'de> for Number<$type> {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                source.$read(NumberVisitor($expected, PhantomData)).map(Self)
            }
        }
    )*};
}
numbers! {
    u8: deserialize_u64, "a whole number from 0 to 255";
    u16: deserialize_u64, "a whole number from 0 to 65535";
    u32: deserialize_u64, "a whole number from 0 to 4294967295";
    NonZeroU32: deserialize_u64, "a whole number from 1 to 4294967295";
    usize: deserialize_u64, "a whole number from 0 up";
    f64: deserialize_f64, "a number";
}

struct NumberVisitor<T>(&'static str, PhantomData<T>);

impl<'de, T: Deserialize<'de>> NumberVisitor<T> {
    fn convert<E: de::Error>(
        self,
        number: impl IntoDeserializer<'de, E>,
        found: Unexpected<'_>,
    ) -> Result<T, E> {
        T::deserialize(number.into_deserializer()).map_err(|_| E::invalid_value(found, &self))
    }
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for NumberVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.convert(number, Unexpected::Signed(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.convert(number, Unexpected::Unsigned(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.convert(number, Unexpected::Float(number))
    }
}

/// A number, or `false` to turn its rule off.
#[derive(Clone, PartialEq)]
pub(super) struct OrOff<T>(Option<T>);

impl<T: Clone> Setting for OrOff<T> {
    type Value = Option<T>;

    fn get(&self) -> Option<T> {
        self.0.clone()
    }
}

impl<'de, T> Deserialize<'de> for OrOff<T>
where
    Number<T>: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(OrOffVisitor(PhantomData)).map(Self)
    }
}

struct OrOffVisitor<T>(PhantomData<T>);

impl<'de, T> de::Visitor<'de> for OrOffVisitor<T>
where
    Number<T>: Deserialize<'de>,
{
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, or false to turn the rule off")
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Option<T>, E> {
        if is_on { Err(E::invalid_value(Unexpected::Bool(true), &self)) } else { Ok(None) }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Option<T>, E> {
        Number::deserialize(number.into_deserializer()).map(|Number(number)| Some(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Option<T>, E> {
        Number::deserialize(number.into_deserializer()).map(|Number(number)| Some(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Option<T>, E> {
        Number::deserialize(number.into_deserializer()).map(|Number(number)| Some(number))
    }
}
