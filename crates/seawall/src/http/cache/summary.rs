//! What one pass over a request's headers finds, so that no later step needs another.

use http::{
    HeaderMap, HeaderValue, Request,
    header::{
        ACCEPT, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE,
        UPGRADE,
    },
};
use memchr::memchr_iter;

use super::{
    Audience, HttpRules, NotShared, audience::Class, fields::list, preconditions::Preconditions,
    proxied, verdict::names_event_stream,
};

/// What a request's headers mean for sharing.
#[derive(Debug)]
pub struct Summary {
    pub(super) class: Class,
    pub(super) preconditions: Preconditions,
    /// Whether a proxy in front may have said what URL it was asked for.
    pub(super) is_proxied: bool,
    /// Why a GET or a HEAD with these headers can be given no other caller's response.
    pub(super) bypass: Option<NotShared>,
}

impl HttpRules {
    pub(super) fn summarise<B>(&self, request: &Request<B>) -> Summary {
        let headers = request.headers();
        let (mut has_credentials, mut is_conditional, mut is_proxied) = (false, false, false);
        let (mut is_upgrade, mut is_for_the_origin) = (false, false);
        let minds_credentials = self.audience != Some(Audience::Public);
        for (name, value) in headers {
            has_credentials |= minds_credentials && self.roles.is_credential(name, value);
            match *name {
                UPGRADE => is_upgrade = true,
                // Only the origin may judge these (RFC 9111, section 4.3.2).
                IF_MATCH | IF_UNMODIFIED_SINCE => {
                    (is_conditional, is_for_the_origin) = (true, true)
                }
                IF_MODIFIED_SINCE | IF_NONE_MATCH | IF_RANGE | RANGE => is_conditional = true,
                _ => is_proxied |= proxied::may_report(name),
            }
        }
        let is_stream = is_upgrade || asks_for_event_stream(headers);
        let class =
            Class { is_personal: self.is_personal(request, has_credentials), is_conditional };
        Summary {
            class,
            preconditions: Preconditions::of(request, class),
            is_proxied,
            bypass: (is_stream.then_some(NotShared::Stream))
                .or(is_for_the_origin.then_some(NotShared::Request)),
        }
    }
}

/// A browser's `Accept` is long, so it is split only if it has the end of that type's name.
fn asks_for_event_stream(headers: &HeaderMap) -> bool {
    const END: &[u8] = b"-stream";
    let has_end = |line: &HeaderValue| {
        let line = line.as_bytes();
        let mut parts = memchr_iter(END[0], line).filter_map(|at| line[at..].get(..END.len()));
        parts.any(|part| part.eq_ignore_ascii_case(END))
    };
    headers.get_all(ACCEPT).iter().any(has_end) && list(headers, &ACCEPT).any(names_event_stream)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::testing::fields;

    #[test]
    fn only_the_whole_type_asks_for_an_event_stream() {
        for (headers, expected) in [
            ("accept: text/x-a, TEXT/Event-Stream ; q=1", true),
            ("accept: text/html | accept: text/event-stream", true),
            ("accept: application/octet-stream, text/event-streams", false),
            ("accept: a;b=\", text/event-stream,\"", false),
            ("accept: text/event-", false),
        ] {
            assert_eq!(asks_for_event_stream(&fields(headers)), expected, "{headers}");
        }
    }
}
