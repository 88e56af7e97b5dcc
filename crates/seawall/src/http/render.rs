//! Rejections and quotas as responses and headers.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER},
};
use seawall_core::{QuotaUsage, Rejection};

use crate::{
    http::grpc::{self, code},
    key::Digest,
};

pub(super) const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATE_LIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
pub(super) const CAUSE: HeaderName = HeaderName::from_static("seawall-rejection");
pub(super) const LOCAL: HeaderName = HeaderName::from_static("seawall-local");
/// What a client's own rejections are marked with. It is random, so that no server can claim one.
pub(super) static PROCESS: LazyLock<HeaderValue> = LazyLock::new(|| {
    HeaderValue::try_from(Digest::unique().to_string()).expect("hex digits are a header value")
});

fn statuses(why: &Rejection) -> (StatusCode, i32) {
    match why {
        Rejection::RateLimited { .. } => (StatusCode::TOO_MANY_REQUESTS, code::RESOURCE_EXHAUSTED),
        Rejection::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, code::RESOURCE_EXHAUSTED),
        Rejection::TimedOut | Rejection::DeadlineExceeded => {
            (StatusCode::GATEWAY_TIMEOUT, code::DEADLINE_EXCEEDED)
        }
        Rejection::UploadStalled => (StatusCode::REQUEST_TIMEOUT, code::CANCELLED),
        Rejection::UploadBroken => (StatusCode::BAD_REQUEST, code::CANCELLED),
        Rejection::OutsideBasePath => (StatusCode::BAD_REQUEST, code::INVALID_ARGUMENT),
        Rejection::KnownAbsent => (StatusCode::NOT_FOUND, code::NOT_FOUND),
        Rejection::Denied => (StatusCode::FORBIDDEN, code::PERMISSION_DENIED),
        Rejection::SharedCallFailed(_) | Rejection::Unreachable(_) | Rejection::Unsendable(_) => {
            (StatusCode::BAD_GATEWAY, code::UNAVAILABLE)
        }
        _ => (StatusCode::SERVICE_UNAVAILABLE, code::UNAVAILABLE),
    }
}

/// The body names the kind of rejection and no more: a cause may hold what callers must not see.
pub(crate) fn http(why: &Rejection) -> Response<Bytes> {
    let mut response = Response::new(format!("{why}\n").into());
    *response.status_mut() = statuses(why).0;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(wait) = why.retry_after() {
        headers.insert(RETRY_AFTER, whole_seconds(wait).max(1).into());
    }
    response
}

/// A trailers-only response.
pub(crate) fn grpc(why: &Rejection) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.headers_mut() = grpc_trailers(why);
    response.headers_mut().insert(CONTENT_TYPE, grpc::CONTENT);
    response
}

pub(crate) fn grpc_trailers(why: &Rejection) -> HeaderMap {
    let mut trailers = HeaderMap::from_iter([(grpc::STATUS, statuses(why).1.into())]);
    trailers.extend(HeaderValue::try_from(why.to_string()).map(|message| (grpc::MESSAGE, message)));
    if let Some(wait) = why.retry_after() {
        // Clients read it as a signed 32-bit number.
        let millis = wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX);
        trailers.insert(grpc::PUSHBACK, millis.into());
    }
    trailers
}

/// Lets a gRPC client read the rejection back, since a `Status` keeps nothing but fields.
pub(super) fn label_grpc(fields: &mut HeaderMap, why: &Rejection, is_outgoing: bool) {
    fields.insert(CAUSE, HeaderValue::from_static(why.as_str()));
    if is_outgoing {
        fields.insert(LOCAL, PROCESS.clone());
    }
}

/// As in draft-ietf-httpapi-ratelimit-headers-11. Both are lists, with an item for each limiter.
pub(crate) fn quota(headers: &mut HeaderMap, usage: &QuotaUsage) {
    let name = usage.name.replace('\\', r"\\").replace('"', r#"\""#);
    // The window must be whole seconds, so the count is scaled to it.
    let window = whole_seconds(usage.period);
    let count =
        u128::from(usage.count) * Duration::from_secs(window).as_nanos() / usage.period.as_nanos();
    let policy = format!(r#""{name}";q={count};w={window}"#);
    let state = format!(r#""{name}";r={};t={}"#, usage.remaining, whole_seconds(usage.reset));
    for (header, value) in [(RATE_LIMIT_POLICY, policy), (RATE_LIMIT, state)] {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.append(header, value);
        }
    }
}

/// Rounded up, so that a caller who waits this long is not early.
fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}
