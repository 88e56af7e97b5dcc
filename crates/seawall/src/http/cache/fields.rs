//! What each header means for sharing.

use std::{borrow::Cow, iter, sync::LazyLock};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, COOKIE},
};
use smallvec::SmallVec;

use crate::{http::names::Names, key::Reach};

const CREDENTIALS: &[&str] = &[
    "authorization",
    "proxy-authorization",
    "cookie",
    "api-key",
    "apikey",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-amz-security-token",
    "x-api-key",
    "x-api-token",
    "x-apikey",
    "x-auth-token",
    "x-functions-key",
    "x-goog-api-key",
];

/// These tell of the caller or the connection, and are taken not to shape the response.
const HARMLESS: &[&str] = &[
    "seawall-context",
    "cache-control",
    "content-length",
    "dnt",
    "grpc-previous-rpc-attempts",
    "grpc-timeout",
    // It is part of the key.
    "host",
    "pragma",
    "priority",
    "purpose",
    "referer",
    "sec-ch-ua",
    "sec-ch-ua-mobile",
    "sec-ch-ua-platform",
    "sec-fetch-dest",
    "sec-fetch-mode",
    "sec-fetch-site",
    "sec-fetch-storage-access",
    "sec-fetch-user",
    "sec-gpc",
    "sec-purpose",
    "trailer",
    "upgrade-insecure-requests",
    "user-agent",
];

/// CDNs and load balancers add these, to tell of the caller's address and of their own work. What
/// some of them say of the URL is part of the key.
const FROM_PROXIES: &[&str] = &[
    "akamai-origin-hop",
    "cdn-loop",
    "cf-connecting-ip",
    "cf-connecting-ipv6",
    "cf-pseudo-ipv4",
    "client-ip",
    "cloudfront-viewer-address",
    "connect-time",
    "fastly-client-ip",
    "fastly-ff",
    "fly-client-ip",
    "fly-region",
    "forwarded",
    "total-route-time",
    "true-client-ip",
    "via",
    "x-azure-clientip",
    "x-azure-requestchain",
    "x-azure-socketip",
    "x-client-ip",
    "x-client-port",
    "x-envoy-attempt-count",
    "x-envoy-expected-rq-timeout-ms",
    "x-envoy-external-address",
    "x-envoy-original-path",
    "x-envoy-peer-metadata-id",
    "x-forwarded-for",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-original-forwarded-for",
    "x-original-uri",
    "x-original-url",
    "x-queue-start",
    "x-real-ip",
    "x-request-start",
    "x-rewrite-url",
    "x-timer",
    "x-vercel-forwarded-for",
    "x-vercel-proxied-for",
];

/// Each of these names one call, so a copy of a response leaves them out too.
const TRACING: &[&str] = &[
    "b3",
    "baggage",
    "cf-ray",
    "correlation-context",
    "elastic-apm-traceparent",
    "fly-request-id",
    "grpc-tags-bin",
    "grpc-trace-bin",
    "newrelic",
    "ot-tracer-sampled",
    "ot-tracer-spanid",
    "ot-tracer-traceid",
    "request-context",
    "request-id",
    "rndr-id",
    "sentry-trace",
    "sw8",
    "sw8-correlation",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "x-amz-cf-id",
    "x-amzn-trace-id",
    "x-appgw-trace-id",
    "x-arr-log-id",
    "x-azure-ref",
    "x-b3-flags",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-spanid",
    "x-b3-traceid",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-origin",
    "x-datadog-parent-id",
    "x-datadog-sampling-priority",
    "x-datadog-tags",
    "x-datadog-trace-id",
    "x-dynatrace",
    "x-instana-l",
    "x-instana-s",
    "x-instana-t",
    "x-kong-request-id",
    "x-newrelic-id",
    "x-newrelic-transaction",
    "x-nf-request-id",
    "x-ot-span-context",
    "x-request-id",
    "x-varnish",
    "x-vercel-id",
];

/// The cache judges these itself, and shares no response that the origin has shaped by them.
const CONDITIONS: &[&str] =
    &["if-match", "if-modified-since", "if-none-match", "if-range", "if-unmodified-since", "range"];

const HOP_BY_HOP: &[&str] = &[
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// A stored response has room for `Date`, `Age` and `Cache-Status`, so that no hit must rehash it.
const ADDED_FIELDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HeaderRole {
    Credential,
    Harmless,
}

/// The request headers whose meaning is known. Any other may shape the response.
#[derive(Clone, Debug)]
pub(super) struct Roles {
    by_name: HashMap<Cow<'static, str>, HeaderRole>,
    added_credentials: Vec<HeaderName>,
    pub(super) ignored_cookies: Names,
    /// Who must agree on the digests of their values.
    pub(super) reach: Reach,
}

impl Default for Roles {
    fn default() -> Self {
        let mut roles = HashMap::default();
        let lists = [
            (HARMLESS, HeaderRole::Harmless),
            (FROM_PROXIES, HeaderRole::Harmless),
            (TRACING, HeaderRole::Harmless),
            (HOP_BY_HOP, HeaderRole::Harmless),
            (CONDITIONS, HeaderRole::Harmless),
            (CREDENTIALS, HeaderRole::Credential),
        ];
        for (names, role) in lists {
            roles.extend(names.iter().map(|name| (Cow::from(*name), role)));
        }
        Self {
            by_name: roles,
            added_credentials: Vec::new(),
            ignored_cookies: Names::default(),
            reach: Reach::Fleet,
        }
    }
}

impl Roles {
    pub(super) fn add_credential(&mut self, name: HeaderName) {
        self.by_name.insert(name.to_string().into(), HeaderRole::Credential);
        self.added_credentials.push(name);
    }

    pub(super) fn add_harmless(&mut self, name: HeaderName) {
        if !self.added_credentials.contains(&name) {
            self.by_name.insert(name.to_string().into(), HeaderRole::Harmless);
        }
    }

    #[inline]
    fn get(&self, name: &HeaderName) -> Option<HeaderRole> {
        self.by_name.get(name.as_str()).copied()
    }

    #[inline]
    pub(super) fn is_credential(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        (value.is_sensitive() || self.get(name) == Some(HeaderRole::Credential))
            && self.parts_of(name, value).next().is_some()
    }

    pub(super) fn may_shape_response(&self, headers: &HeaderMap, name: &HeaderName) -> bool {
        matches!(self.get(name), None | Some(HeaderRole::Credential))
            && (name != COOKIE || self.values(headers, name).next().is_some())
    }

    /// A header's lines, or where some cookies are ignored, the other cookies.
    pub(super) fn values<'a>(
        &'a self,
        headers: &'a HeaderMap,
        name: &'a HeaderName,
    ) -> impl Iterator<Item = &'a [u8]> {
        headers.get_all(name).into_iter().flat_map(move |line| self.parts_of(name, line))
    }

    /// One line of those.
    #[inline]
    pub(super) fn parts_of<'a>(
        &'a self,
        name: &HeaderName,
        line: &'a HeaderValue,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (line, is_split) =
            (line.as_bytes(), name == COOKIE && !self.ignored_cookies.is_empty());
        let cookies = is_split.then(|| line.split(|byte| *byte == b';')).into_iter().flatten();
        let cookies = cookies.map(<[u8]>::trim_ascii).filter(|cookie| !self.ignores(cookie));
        (!is_split).then_some(line).into_iter().chain(cookies)
    }

    /// Some servers split at these bytes too, and would find another cookie behind an ignored one.
    fn ignores(&self, cookie: &[u8]) -> bool {
        let name = cookie.split(|byte| *byte == b'=').next().unwrap_or_default();
        let is_one = !cookie.iter().any(|byte| b" \t,\"".contains(byte));
        cookie.is_empty() || (is_one && self.ignored_cookies.contains(name))
    }
}

/// The items of a comma-separated field, over all its lines. A comma inside quotes is text.
pub(crate) fn list<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(pieces_of).filter(|item| !item.is_empty())
}

/// The items of one line, with the empty ones too.
#[inline]
pub(super) fn pieces_of(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(line.as_bytes());
    iter::from_fn(move || {
        let (item, after) = rest?.split_at(end_of_item(rest?));
        rest = after.get(1..);
        Some(item.trim_ascii())
    })
}

/// Where the first comma outside quotes is, or else the end of the text.
#[inline]
fn end_of_item(text: &[u8]) -> usize {
    let (mut from, mut quoted) = (0, false);
    loop {
        let special = if quoted { b'\\' } else { b',' };
        let found = text
            .get(from..)
            .and_then(|rest| rest.iter().position(|byte| *byte == b'"' || *byte == special));
        let Some(at) = found.map(|offset| from + offset) else { return text.len() };
        match text[at] {
            b',' => return at,
            b'"' => (from, quoted) = (at + 1, !quoted),
            _ => from = at + 2,
        }
    }
}

#[inline]
pub(super) fn lower_case(text: &[u8]) -> Cow<'_, [u8]> {
    if text.iter().any(u8::is_ascii_uppercase) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

/// Whether a header is for this hop only, whatever `Connection` says.
pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    HOP_BY_HOP.contains(&name.as_str())
}

/// The headers that `Connection` says are for this hop only.
pub(crate) fn nominated(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    list(headers, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok())
}

/// A copy without what was meant for one connection or one caller.
///
/// The values get a buffer of their own, or they would keep a connection's whole read buffer alive.
pub(super) fn for_others(headers: &HeaderMap) -> HeaderMap {
    static FOR_ONE_CALL: LazyLock<HashSet<&str>> =
        LazyLock::new(|| HOP_BY_HOP.iter().chain(TRACING).copied().collect());
    let nominated: HashSet<_> = nominated(headers).collect();
    let is_personal = |name: &HeaderName| {
        let text = name.as_str();
        FOR_ONE_CALL.contains(text)
            || ["ratelimit", "x-ratelimit", "x-rate-limit"]
                .iter()
                .any(|start| text.starts_with(start))
            || nominated.contains(name)
    };
    let mut all = Vec::with_capacity(headers.values().map(HeaderValue::len).sum());
    let kept: SmallVec<[_; 16]> = headers.iter().filter(|(name, _)| !is_personal(name)).collect();
    kept.iter().for_each(|(_, value)| all.extend_from_slice(value.as_bytes()));
    let mut all = Bytes::from(all.into_boxed_slice());
    let mut copy = HeaderMap::try_with_capacity(kept.len() + ADDED_FIELDS).unwrap_or_default();
    for (name, value) in kept {
        if let Ok(value) = HeaderValue::from_maybe_shared(all.split_to(value.len())) {
            copy.append(name, value);
        }
    }
    copy
}

#[cfg(test)]
mod tests;
