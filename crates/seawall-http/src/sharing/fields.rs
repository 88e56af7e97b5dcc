//! What each header means for sharing.

use std::collections::HashSet;

use http::{HeaderMap, HeaderName, HeaderValue, header::CONNECTION};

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
    "cache-control",
    "content-length",
    "grpc-timeout",
    // It is part of the key.
    "host",
    "pragma",
    "priority",
    "referer",
    "sec-fetch-dest",
    "sec-fetch-mode",
    "sec-fetch-site",
    "sec-fetch-storage-access",
    "sec-fetch-user",
    "trailer",
    "user-agent",
    "x-forwarded-for",
];

const TRACING: &[&str] = &[
    "b3",
    "grpc-trace-bin",
    "request-id",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-flags",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-spanid",
    "x-b3-traceid",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-parent-id",
    "x-datadog-sampling-priority",
    "x-datadog-trace-id",
    "x-request-id",
];

/// A response to a request with one of these may be only a part, or only "not modified".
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Credential,
    Harmless,
    Condition,
}

/// The request headers whose meaning is known. Any other may shape the response.
#[derive(Clone, Debug)]
pub(super) struct Roles(HeaderMap<Role>);

impl Default for Roles {
    fn default() -> Self {
        let mut roles = HeaderMap::default();
        let lists = [
            (HARMLESS, Role::Harmless),
            (TRACING, Role::Harmless),
            (HOP_BY_HOP, Role::Harmless),
            (CONDITIONS, Role::Condition),
            (CREDENTIALS, Role::Credential),
        ];
        for (names, role) in lists {
            for name in names {
                roles.insert(HeaderName::from_static(name), role);
            }
        }
        Self(roles)
    }
}

impl Roles {
    pub(super) fn set(&mut self, name: HeaderName, role: Role) {
        self.0.insert(name, role);
    }

    pub(super) fn get(&self, name: &HeaderName) -> Option<Role> {
        self.0.get(name).copied()
    }

    pub(super) fn is_credential(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        value.is_sensitive() || self.get(name) == Some(Role::Credential)
    }

    pub(super) fn may_shape_response(&self, name: &HeaderName) -> bool {
        matches!(self.get(name), None | Some(Role::Credential))
    }
}

/// The items of a comma-separated field, over all its lines. A comma inside quotes is text.
pub(crate) fn list<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    pieces(headers, name).filter(|item| !item.is_empty())
}

/// As [`list`], with the empty items too.
pub(super) fn pieces<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().flat_map(|line| {
        let (mut quoted, mut escaped) = (false, false);
        let is_separator = move |byte: &u8| {
            let was_escaped = std::mem::replace(&mut escaped, false);
            match byte {
                b'\\' if quoted && !was_escaped => escaped = true,
                b'"' if !was_escaped => quoted = !quoted,
                _ => {}
            }
            *byte == b',' && !quoted
        };
        line.as_bytes().split(is_separator).map(<[u8]>::trim_ascii)
    })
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
/// Each value gets memory of its own, or it would keep a connection's whole read buffer alive.
pub(super) fn for_others(headers: &HeaderMap) -> HeaderMap {
    let nominated: HashSet<_> = nominated(headers).collect();
    let is_personal = |name: &HeaderName| {
        let text = name.as_str();
        is_hop_by_hop(name)
            || TRACING.contains(&text)
            || ["ratelimit", "x-ratelimit", "x-rate-limit"]
                .iter()
                .any(|start| text.starts_with(start))
            || nominated.contains(name)
    };
    headers
        .iter()
        .filter(|(name, _)| !is_personal(name))
        .filter_map(|(name, value)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        })
        .collect()
}

#[cfg(test)]
mod tests;
