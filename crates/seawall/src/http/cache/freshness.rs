//! How long a response is fresh, and how old it is (RFC 9111, section 4.2).

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{AGE, CACHE_CONTROL, DATE, EXPIRES, LAST_MODIFIED, PRAGMA},
};

use super::{
    directives::{Directives, seconds},
    fields::list,
};

/// A guessed lifetime is the time since the last change, divided by this.
const HEURISTIC_DIVISOR: u32 = 10;
const MAX_HEURISTIC: Duration = Duration::from_hours(24);

/// Where the user lets a lifetime come from, besides `Cache-Control` and `Expires`.
#[derive(Clone, Debug, Default)]
pub(super) struct Sources {
    pub(super) heuristic: bool,
    pub(super) targeted: Option<HeaderName>,
}

impl Sources {
    /// The directives that bind this cache, and the lifetime if there is one.
    pub(super) fn read(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> (Directives, Option<Duration>) {
        let general = Directives::parse(headers);
        let targeted = self.targeted.as_ref().and_then(|name| Directives::targeted(headers, name));
        let (directives, lifetime) = match targeted {
            Some(targeted) => (
                Directives { private: targeted.private || general.bans_sharing(), ..targeted },
                directed(&targeted),
            ),
            None if has_old_no_cache(headers) => (general, Some(Duration::ZERO)),
            None => (general, directed(&general).or_else(|| until_expiry(headers))),
        };
        let may_guess = self.heuristic && (directives.public || is_cacheable_by_default(status));
        (directives, lifetime.or_else(|| may_guess.then(|| guessed(headers))?))
    }
}

/// The first `Age`. One that cannot be read is ignored (RFC 9111, section 5.1).
pub(super) fn stated_age(headers: &HeaderMap) -> Duration {
    list(headers, &AGE).next().and_then(seconds).unwrap_or_default()
}

/// The age of a response that has just come after this delay (RFC 9111, section 4.2.3).
pub(super) fn corrected_age(headers: &HeaderMap, delay: Duration) -> Duration {
    let apparent = date(headers, &DATE).and_then(|made| made.elapsed().ok()).unwrap_or_default();
    // `Date` has no finer unit, so a fraction would be mostly its rounding.
    Duration::from_secs(apparent.max(stated_age(headers).saturating_add(delay)).as_secs())
}

fn directed(directives: &Directives) -> Option<Duration> {
    directives.no_cache.then_some(Duration::ZERO).or(directives.s_maxage).or(directives.max_age)
}

pub(super) fn has_old_no_cache(headers: &HeaderMap) -> bool {
    !headers.contains_key(CACHE_CONTROL)
        && list(headers, &PRAGMA).any(|item| item.eq_ignore_ascii_case(b"no-cache"))
}

/// An `Expires` that cannot be read has passed.
fn until_expiry(headers: &HeaderMap) -> Option<Duration> {
    headers.get(EXPIRES)?;
    let left = date(headers, &EXPIRES).and_then(|end| end.duration_since(made(headers)).ok());
    Some(left.unwrap_or_default())
}

fn guessed(headers: &HeaderMap) -> Option<Duration> {
    let unchanged = made(headers).duration_since(date(headers, &LAST_MODIFIED)?).ok()?;
    Some((unchanged / HEURISTIC_DIVISOR).min(MAX_HEURISTIC)).filter(|guess| !guess.is_zero())
}

/// RFC 9110, section 15.1.
fn is_cacheable_by_default(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}

fn made(headers: &HeaderMap) -> SystemTime {
    date(headers, &DATE).unwrap_or_else(SystemTime::now)
}

/// A date in any of HTTP's three formats and in any case. Lines that disagree are no date.
pub(super) fn date(headers: &HeaderMap, name: &HeaderName) -> Option<SystemTime> {
    let mut dates = headers.get_all(name).iter().map(|line| parse_date(line.to_str().ok()?));
    let first = dates.next()??;
    dates.all(|other| other == Some(first)).then_some(first)
}

fn parse_date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok().or_else(|| {
        // The parser wants `Sun`, `Nov` and `GMT` in just that case.
        let mut in_word = false;
        let recase = |letter: char| match std::mem::replace(&mut in_word, letter.is_alphabetic()) {
            true => letter.to_ascii_lowercase(),
            false => letter.to_ascii_uppercase(),
        };
        let text: String = text.chars().map(recase).collect();
        httpdate::parse_http_date(&text.replace("Gmt", "GMT")).ok()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::testing::{field, fields, seeded};

    #[test]
    fn the_three_formats_of_a_date_read_alike() {
        let expected = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_777));
        for text in [
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "SUNDAY, 06-nov-94 08:49:37 gmt",
            "Sun Nov  6 08:49:37 1994",
        ] {
            assert_eq!(parse_date(text), expected, "{text}");
        }
    }

    #[test]
    fn pragma_no_cache_counts_only_without_cache_control() {
        for (headers, expected) in [
            ("pragma: No-Cache", Some(Duration::ZERO)),
            ("pragma: no-cache | cache-control: public", None),
            ("pragma: other", None),
        ] {
            assert_eq!(
                Sources::default().read(StatusCode::OK, &fields(headers)).1,
                expected,
                "{headers}"
            );
        }
    }

    #[test]
    fn a_repeated_date_counts_only_if_its_lines_agree() {
        for (second, is_read) in [(37, true), (38, false)] {
            let lines =
                [37, second].map(|second| format!("date: Sun, 06 Nov 1994 08:49:{second} GMT"));
            assert_eq!(date(&fields(&lines.join("|")), &DATE).is_some(), is_read);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_date_is_read_in_any_case(seconds in 0..1u64 << 37) {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            let text = httpdate::fmt_http_date(time);
            prop_assert_eq!(parse_date(&text.to_lowercase()), Some(time));
            prop_assert_eq!(parse_date(&text.to_uppercase()), Some(time));
        }

        #[test]
        fn an_expiry_that_is_no_date_has_passed(junk in "(Sun, 06 Nov )?[ -~é]{0,20}") {
            let (_, lifetime) = Sources::default().read(StatusCode::OK, &field(EXPIRES, junk));
            prop_assert_eq!(lifetime, Some(Duration::ZERO));
        }

        #[test]
        fn only_the_first_age_counts_and_only_if_it_is_a_number(age in 0..1u64 << 31, junk in "[ -~]{0,20}") {
            prop_assert_eq!(stated_age(&field(AGE, format!("{age},{junk}"))).as_secs(), age);
            prop_assert_eq!(stated_age(&field(AGE, format!("{age};{junk}"))), Duration::ZERO);
        }
    }
}
