//! Values as people write them in text.

use std::{fmt, marker::PhantomData, time::Duration};

use bytesize::ByteSize;
use http::HeaderName;
use serde::{
    Deserialize, Deserializer,
    de::{self, Unexpected},
};

use crate::breaker::Window;

/// A key's value, which a builder takes in another form.
pub(super) trait Setting {
    type Value;

    fn get(&self) -> Self::Value;
}

impl Setting for Vec<String> {
    type Value = Self;

    fn get(&self) -> Self {
        self.clone()
    }
}

/// A value that is written as text.
pub(super) trait Parse: Sized {
    const EXPECTED: &str;

    fn parse(text: &str) -> Option<Self>;
}

/// A value read by [`Parse`].
#[derive(Clone, PartialEq)]
pub(super) struct Text<T>(pub(super) T);

pub(super) type Time = Text<Duration>;

impl<T: Clone> Setting for Text<T> {
    type Value = T;

    fn get(&self) -> T {
        self.0.clone()
    }
}

impl<'de, T: Parse> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_str(TextVisitor(PhantomData)).map(Self)
    }
}

struct TextVisitor<T>(PhantomData<T>);

impl<T: Parse> de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        // Text pasted from a web page can have spaces that do not break.
        let spaced = text.trim().replace(char::is_whitespace, " ");
        T::parse(&spaced).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

impl Parse for Duration {
    const EXPECTED: &str = r#"a time with its unit, such as "250ms", "2s" or "1h 30m""#;

    fn parse(text: &str) -> Option<Self> {
        // humantime reads `M` as months, where most people mean minutes.
        humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))
    }
}

/// A number of bytes, in the type that its builder takes.
pub(super) type Size<T> = Text<T>;

macro_rules! sizes {
    ($($type:ty),*) => {$(
        impl Parse for $type {
            const EXPECTED: &str = r#"a size with its unit, such as "512 KiB" or "64 MiB""#;

            fn parse(text: &str) -> Option<Self> {
                let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
                text.parse::<ByteSize>().ok().filter(|_| has_unit)?.as_u64().try_into().ok()
            }
        }
    )*};
}
sizes!(u64, usize);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rate {
    pub(super) count: u32,
    pub(super) period: Duration,
}

impl Parse for Rate {
    const EXPECTED: &str = r#"a whole count for a time, such as "100/s", "5/m" or "10/30s""#;

    fn parse(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/')?;
        let period = period.trim();
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let period = Duration::parse(&format!("{one}{period}"))?;
        Some(Self { count: count.trim().parse().ok()?, period })
    }
}

impl Parse for Window {
    const EXPECTED: &str = r#"a number of calls or a time, such as "100 calls" or "30s""#;

    fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix("calls") {
            Some(count) => count.trim().parse().ok().map(Self::Calls),
            None => Duration::parse(text).map(Self::Time),
        }
    }
}

impl Parse for HeaderName {
    const EXPECTED: &str = "the name of a header";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct GrpcMethod(String);

impl Parse for GrpcMethod {
    const EXPECTED: &str = r#"a method such as "/package.Service/Method""#;

    fn parse(text: &str) -> Option<Self> {
        let (service, method) = text.trim_start_matches('/').split_once('/')?;
        let is_name = |name: &str| !name.is_empty() && !name.contains(['/', ' ', '*']);
        (is_name(service) && is_name(method)).then(|| Self(format!("/{service}/{method}")))
    }
}

impl Setting for Vec<Text<GrpcMethod>> {
    type Value = Vec<String>;

    fn get(&self) -> Vec<String> {
        self.iter().map(|Text(GrpcMethod(path))| path.clone()).collect()
    }
}

/// Implements [`Parse`] for an enum whose values are written as words.
macro_rules! words {
    ($type:ty { $first:literal => $first_value:ident $(, $word:literal => $value:ident)* $(,)? }) => {
        impl $crate::config::units::Parse for $type {
            const EXPECTED: &str = concat!("one of \"", $first, "\"" $(, ", \"", $word, "\"")*);

            fn parse(text: &str) -> Option<Self> {
                match text.to_ascii_lowercase().replace('-', "_").as_str() {
                    $first => Some(Self::$first_value),
                    $($word => Some(Self::$value),)*
                    _ => None,
                }
            }
        }
    };
}
pub(super) use words;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_sizes_and_rates_are_read_as_people_write_them() {
        assert_eq!(Duration::parse("1h 30m"), Some(Duration::from_mins(90)));
        assert_eq!(Duration::parse("1.5s"), Duration::parse("1500 ms"));
        assert_eq!(Duration::parse("2 minutes"), Some(Duration::from_mins(2)));
        assert_eq!(u64::parse("64 MiB"), Some(64 << 20));
        assert_eq!(u64::parse("1.5kb"), Some(1500));
        let rate = |text| Rate::parse(text).map(|rate| (rate.count, rate.period.as_secs()));
        assert_eq!(
            ["100/s", "5/m", "5 / minute", "2/h", "1/d", "10/30s"].map(rate),
            [(100, 1), (5, 60), (5, 60), (2, 3600), (1, 86_400), (10, 30)].map(Some)
        );
    }

    #[test]
    fn what_lacks_a_unit_or_could_mean_two_things_is_refused() {
        for text in ["", "30", "5M", "-1s", "1,5s", "99999999999999999999y"] {
            assert_eq!(Duration::parse(text), None, "{text}");
        }
        for text in ["", "64", "MiB", "1,024 KiB", "-1 MiB"] {
            assert_eq!(u64::parse(text), None, "{text}");
        }
        for text in ["100", "100/", "/s", "100/60", "100/M", "0.5/s", "1,000/s"] {
            assert!(Rate::parse(text).is_none(), "{text}");
        }
    }
}
