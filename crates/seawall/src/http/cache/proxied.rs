//! What a proxy in front says of the URL that its caller asked for.
//!
//! Any caller can send these headers, so they only ever keep requests apart.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, header::FORWARDED};

use super::{fields::list, url::RequestTarget};
use crate::http::names::Names;

static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// Each thing that is said of the URL's scheme, host, port or path, after the name of its header,
/// in the order of those names.
pub(super) fn reports<'a>(
    headers: &'a HeaderMap,
    ignored: &Names,
) -> Vec<(&'a str, Cow<'a, [u8]>)> {
    let whole = headers.iter().filter_map(|(name, value)| {
        let said = match name.as_str() {
            name if is_about_the_base(name) => value.as_bytes().into(),
            name if !is_the_target(name) => return None,
            _ if let Ok(target) = value.to_str() => {
                RequestTarget::new(target, ignored).as_spelled().as_bytes().to_vec().into()
            }
            _ => value.as_bytes().into(),
        };
        Some((name.as_str(), said))
    });
    let parameters = forwarded(headers).filter(|pair| {
        ["for=", "by="].iter().all(|of_the_caller| value_after(pair, of_the_caller).is_none())
    });
    let mut reports: Vec<_> =
        whole.chain(parameters.map(|pair| ("forwarded", pair.into()))).collect();
    reports.sort_by_key(|(name, _)| *name);
    reports
}

/// Whether this header can be among the [`reports`].
#[inline]
pub(super) fn may_report(name: &HeaderName) -> bool {
    let name = name.as_str();
    name == FORWARDED.as_str() || is_about_the_base(name) || is_the_target(name)
}

/// The host that the first proxy was asked for.
pub(super) fn host(headers: &HeaderMap) -> Option<&[u8]> {
    let parameter = || forwarded(headers).find_map(|pair| value_after(pair, "host="));
    let host = list(headers, &FORWARDED_HOST).next().or_else(parameter)?;
    Some(host.strip_prefix(b"\"").and_then(|host| host.strip_suffix(b"\"")).unwrap_or(host))
}

/// What a proxy has taken off the start of the path.
pub(super) fn prefix(headers: &HeaderMap) -> Option<&str> {
    Some(headers.get(&FORWARDED_PREFIX)?.to_str().ok()?.trim_end_matches('/'))
}

#[inline]
fn is_the_target(name: &str) -> bool {
    matches!(
        name,
        "x-envoy-original-path"
            | "x-forwarded-uri"
            | "x-original-uri"
            | "x-original-url"
            | "x-rewrite-url"
    )
}

/// The scheme, the host, the port or a prefix of the path.
#[inline]
fn is_about_the_base(name: &str) -> bool {
    matches!(
        name,
        "cf-visitor"
            | "cloudfront-forwarded-proto"
            | "fastly-ssl"
            | "front-end-https"
            | "x-forwarded-host"
            | "x-forwarded-port"
            | "x-forwarded-prefix"
            | "x-forwarded-proto"
            | "x-forwarded-protocol"
            | "x-forwarded-scheme"
            | "x-forwarded-ssl"
            | "x-host"
            | "x-original-host"
            | "x-scheme"
            | "x-script-name"
    )
}

/// The parameters of `Forwarded` (RFC 7239), of every hop in turn.
fn forwarded(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(FORWARDED).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| b",;".contains(byte)))
        .map(<[u8]>::trim_ascii)
}

fn value_after<'a>(pair: &'a [u8], start: &str) -> Option<&'a [u8]> {
    let (name, value) = pair.split_at_checked(start.len())?;
    name.eq_ignore_ascii_case(start.as_bytes()).then_some(value)
}
