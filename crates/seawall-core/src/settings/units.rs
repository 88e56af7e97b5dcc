//! Times, sizes, numbers and switches as people write them.
//!
//! Environment variables are all text, so a number or a switch may be written as text too.

use std::{num::NonZeroU32, time::Duration};

use bytesize::ByteSize;
use serde_json::Value;

use super::{Size, Unit};

/// A value's text, trimmed. Text pasted from a web page can have spaces that do not break.
pub fn text(value: &Value) -> Option<String> {
    Some(value.as_str()?.trim().replace(char::is_whitespace, " "))
}

impl Unit for Duration {
    const EXPECTED: &str = r#"a time with its unit, such as "250ms", "2s" or "1h 30m""#;

    fn read(value: &Value) -> Option<Self> {
        // humantime reads `M` as months, where most people mean minutes.
        humantime::parse_duration(&text(value).filter(|text| !text.contains('M'))?).ok()
    }

    fn write(&self) -> Value {
        humantime::format_duration(*self).to_string().into()
    }
}

impl Unit for Size {
    const EXPECTED: &str = r#"a size with its unit, such as "512 KiB" or "64 MiB""#;

    fn read(value: &Value) -> Option<Self> {
        let text =
            text(value).filter(|text| text.ends_with(|last: char| last.is_ascii_alphabetic()))?;
        Some(Self(text.parse::<ByteSize>().ok()?.as_u64()))
    }

    fn write(&self) -> Value {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (shift, unit) = units
            .into_iter()
            .find(|(shift, _)| self.0.trailing_zeros() >= *shift)
            .unwrap_or((0, "B"));
        format!("{} {unit}", self.0 >> shift).into()
    }
}

macro_rules! numbers {
    ($($type:ty: $expected:literal;)*) => {$(
        impl Unit for $type {
            const EXPECTED: &str = $expected;

            fn read(value: &Value) -> Option<Self> {
                let number = text(value).map_or_else(|| Some(value.clone()), |text| text.parse().ok())?;
                serde_json::from_value(number).ok()
            }

            fn write(&self) -> Value {
                serde_json::json!(self)
            }
        }
    )*};
}

numbers! {
    u8: "a whole number from 0 to 255";
    u16: "a whole number from 0 to 65535";
    u32: "a whole number from 0 to 4294967295";
    NonZeroU32: "a whole number from 1 to 4294967295";
    usize: "a whole number from 0 up";
    f64: "a number";
}

impl Unit for bool {
    const EXPECTED: &str = "true or false";

    fn read(value: &Value) -> Option<Self> {
        match text(value).map(|text| text.to_ascii_lowercase()).as_deref() {
            Some("true" | "on" | "yes" | "1") => Some(true),
            Some("false" | "off" | "no" | "0") => Some(false),
            _ => value.as_bool(),
        }
    }

    fn write(&self) -> Value {
        (*self).into()
    }
}

impl Unit for String {
    const EXPECTED: &str = "text";

    fn read(value: &Value) -> Option<Self> {
        value.as_str().map(Into::into).or_else(|| Some(value.as_number()?.to_string()))
    }

    fn write(&self) -> Value {
        self.as_str().into()
    }
}

/// `false` turns a rule off, or takes back a value that a route would inherit.
impl<T: Unit> Unit for Option<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn read(value: &Value) -> Option<Self> {
        let is_off = value.is_null() || *value == false || *value == "false";
        T::read(value).map(Some).or(is_off.then_some(None))
    }

    fn write(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::write)
    }
}

impl<T: Unit> Unit for Vec<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn read(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(T::read).collect()
    }

    fn write(&self) -> Value {
        self.iter().map(T::write).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: Unit>(text: &str) -> Option<T> {
        T::read(&text.into()).and_then(|value| T::read(&value.write()))
    }

    #[test]
    fn times_sizes_and_numbers_are_read_as_people_write_them_and_read_back() {
        assert_eq!(read("1h 30m"), Some(Duration::from_mins(90)));
        assert_eq!(read::<Duration>("1.5s"), read("1500 ms"));
        assert_eq!(read("2 minutes"), Some(Duration::from_mins(2)));
        assert_eq!(read("64 MiB"), Some(Size(64 << 20)));
        assert_eq!(read("1.5kb"), Some(Size(1500)));
        assert_eq!((read(" 10"), read("0.5"), read("TRUE")), (Some(10u32), Some(0.5), Some(true)));
    }

    #[test]
    fn what_lacks_a_unit_or_could_mean_two_things_is_refused() {
        for text in ["", "30", "5M", "-1s", "1,5s", "99999999999999999999y"] {
            assert_eq!(read::<Duration>(text), None, "{text}");
        }
        for text in ["", "64", "MiB", "1,024 KiB", "-1 MiB"] {
            assert_eq!(read::<Size>(text), None, "{text}");
        }
    }
}
