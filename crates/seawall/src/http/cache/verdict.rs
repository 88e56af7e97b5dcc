//! Whether a response may be shared, with whom, and for how long, as its head says.

use std::time::Duration;

use http::{
    HeaderMap, HeaderName, Response, StatusCode,
    header::{CONTENT_TYPE, SET_COOKIE, TRANSFER_ENCODING, VARY},
};
use seawall_core::Rejection;

use super::{
    Audience, HttpRules, NotShared, Redirected, SeenHeaders,
    audience::Class,
    directives::Directives,
    fields::list,
    freshness::{corrected_age, stated_age},
};
use crate::{
    http::FallbackUsed,
    policy::share::{CacheMeta, Kind},
};

const CACHE_TAG: HeaderName = HeaderName::from_static("cache-tag");

/// Put this in a response's extensions to tag it for `invalidate_tag`. A `Cache-Tag` header with
/// a list of tags does the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheTags(Vec<String>);

impl CacheTags {
    /// These tags.
    pub fn new(tags: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(tags.into_iter().map(Into::into).collect())
    }
}

/// Whether a response may be shared, and on what terms.
pub(super) type Verdict = Result<Permission, NotShared>;

#[derive(Debug)]
pub(super) struct Permission {
    pub(super) is_public: bool,
    pub(super) declares_freshness: bool,
    pub(super) vary: Vec<HeaderName>,
    pub(super) meta: CacheMeta,
}

impl HttpRules {
    /// `delay` is how long the response took to come.
    pub(super) fn verdict<B>(
        &self,
        response: &Response<B>,
        class: Class,
        delay: Duration,
    ) -> Verdict {
        let (status, headers) = (response.status(), response.headers());
        // A rejection says `no-store` to other caches. Its waiters would only meet the same.
        let is_rejection = response.extensions().get::<Rejection>().is_some();
        let (directives, ttl) = if is_rejection {
            (Directives::default(), None)
        } else {
            self.freshness.read(status, headers)
        };
        let declares_freshness = ttl.is_some_and(|ttl| !ttl.is_zero());
        let is_not_found = matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE);
        let is_public = directives.public || directives.s_maxage.is_some();

        if response.extensions().get::<FallbackUsed>().is_some() {
            return Err(NotShared::Fallback);
        }
        if response.extensions().get::<Redirected>().is_some() {
            return Err(NotShared::Redirected);
        }
        if is_about_the_request(status)
            || (status.is_client_error() && !is_not_found && !declares_freshness)
            || (directives.must_understand && status.canonical_reason().is_none())
        {
            return Err(NotShared::Status);
        }
        check_bans(&directives, headers)?;
        let vary = vary(headers).ok_or(NotShared::VaryAll)?;
        if is_event_stream(headers) {
            return Err(NotShared::Stream);
        }
        if has_transfer_coding(headers) {
            return Err(NotShared::TransferCoding);
        }
        if class.is_personal && !is_public {
            return Err(self.why_personal());
        }
        if self.audience != Some(Audience::Public)
            && let Some(seen) = response.extensions().get::<SeenHeaders>()
            && !vary.iter().all(|name| seen.can_match(name))
        {
            return Err(NotShared::Credentials);
        }

        let default_applies = is_not_found || matches!(status.as_u16(), 200 | 203 | 204);
        let never_stale = status.is_server_error()
            || directives.must_revalidate
            || directives.no_cache
            || directives.s_maxage.is_some();
        let stale = |window| if never_stale { Some(Duration::ZERO) } else { window };
        let meta = CacheMeta {
            kind: if is_not_found { Kind::NotFound } else { Kind::Found },
            ttl: if default_applies { ttl } else { ttl.or(Some(Duration::ZERO)) },
            // The user's TTL runs from now, whatever the origin's clock says.
            age: if ttl.is_some() { corrected_age(headers, delay) } else { stated_age(headers) },
            stale_while_revalidate: stale(directives.stale_while_revalidate),
            stale_if_error: stale(directives.stale_if_error),
            tags: tags(response),
            ..CacheMeta::default()
        };
        Ok(Permission { is_public, declares_freshness, vary, meta })
    }
}

pub(super) fn check_bans(directives: &Directives, fields: &HeaderMap) -> Result<(), NotShared> {
    match directives {
        Directives { no_store: true, .. } => Err(NotShared::NoStore),
        Directives { private: true, .. } => Err(NotShared::Private),
        _ if fields.contains_key(SET_COOKIE) => Err(NotShared::SetCookie),
        _ => Ok(()),
    }
}

/// These answer one request's range, condition, credentials or rate, whatever their headers say.
fn is_about_the_request(status: StatusCode) -> bool {
    status.is_informational()
        || matches!(
            status.as_u16(),
            206 | 304 | 401 | 407 | 408 | 412 | 416 | 428 | 429 | 431 | 511
        )
}

/// `None` for `*`, or for anything else that is not a header's name.
fn vary(headers: &HeaderMap) -> Option<Vec<HeaderName>> {
    let name = |name: &[u8]| HeaderName::from_bytes(name).ok().filter(|name| name != "*");
    list(headers, &VARY).map(name).collect()
}

/// Only chunking is undone before a body comes here, and a copy would not name any other coding.
fn has_transfer_coding(headers: &HeaderMap) -> bool {
    list(headers, &TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    list(headers, &CONTENT_TYPE).any(names_event_stream)
}

#[inline]
pub(super) fn names_event_stream(media_type: &[u8]) -> bool {
    const ESSENCE: &[u8] = b"text/event-stream";
    media_type.split_at_checked(ESSENCE.len()).is_some_and(|(essence, parameters)| {
        essence.eq_ignore_ascii_case(ESSENCE) && matches!(parameters.trim_ascii(), [] | [b';', ..])
    })
}

fn tags<B>(response: &Response<B>) -> Vec<String> {
    let in_extension =
        response.extensions().get::<CacheTags>().into_iter().flat_map(|tags| tags.0.clone());
    tags_in(response.headers()).chain(in_extension).collect()
}

pub(super) fn tags_in(fields: &HeaderMap) -> impl Iterator<Item = String> {
    list(fields, &CACHE_TAG).map(|tag| String::from_utf8_lossy(tag).into())
}

#[cfg(test)]
mod tests;
