//! How long a response is fresh, and how old it is (RFC 9111, section 4.2).

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{CACHE_CONTROL, DATE, EXPIRES, LAST_MODIFIED, PRAGMA},
};

use super::{directives::Directives, fields::list};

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
    Some((unchanged / HEURISTIC_DIVISOR).min(MAX_HEURISTIC))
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
