//! `Range` (RFC 9110, section 14).

use std::ops::Range;

use http::{HeaderMap, header::RANGE};

use super::fields::list;

/// What a request selects of a body.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Selection {
    /// It has no range, several, or one that cannot be read. A server may ignore any of those.
    Whole,
    /// Never empty.
    Part(Range<usize>),
    /// Its range lies past the end.
    Nothing,
}

impl Selection {
    pub(super) fn of(request: &HeaderMap, length: usize) -> Self {
        let mut ranges = list(request, &RANGE);
        let only = ranges.next().filter(|_| ranges.next().is_none() && length > 0);
        match only.and_then(|range| bounds(str::from_utf8(range).ok()?, length)) {
            Some(part) if part.is_empty() => Self::Nothing,
            Some(part) => Self::Part(part),
            None => Self::Whole,
        }
    }
}

fn bounds(range: &str, length: usize) -> Option<Range<usize>> {
    let (_, span) = range.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    match span.trim_ascii().split_once('-')? {
        ("", suffix) => Some(length.saturating_sub(position(suffix)?)..length),
        (first, "") => Some(position(first)?..length),
        (first, last) => {
            let (first, last) = (position(first)?, position(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}

/// A number too large to hold is past the end of any body.
fn position(digits: &str) -> Option<usize> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::testing::{field, seeded};

    #[test]
    fn a_range_is_ignored_if_it_is_one_of_several_or_no_number_or_of_an_empty_body() {
        for (range, length) in
            [("bytes=0-1,3-4", 9), ("bytes=x-", 9), ("bytes=-", 9), ("bytes=0-", 0)]
        {
            assert_eq!(Selection::of(&field(RANGE, range), length), Selection::Whole, "{range}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_part_is_always_within_the_body(
            range in "(bytes=)?[0-9]{0,25}-?[0-9]{0,25}[ -~]{0,2}",
            length in 0..100usize,
        ) {
            if let Selection::Part(part) = Selection::of(&field(RANGE, range), length) {
                prop_assert!(part.start < part.end && part.end <= length);
            }
        }

        #[test]
        fn a_span_selects_the_bytes_in_it(first in 0..30usize, last in 0..30usize, length in 1..20usize) {
            let bytes: Vec<_> = (0..length).filter(|at| (first..=last).contains(at)).collect();
            let expected = match bytes[..] {
                _ if first > last => Selection::Whole,
                [] => Selection::Nothing,
                _ => Selection::Part(bytes[0]..bytes[0] + bytes.len()),
            };
            let request = field(RANGE, format!("Bytes={first}-{last}"));
            prop_assert_eq!(Selection::of(&request, length), expected);
        }
    }
}
