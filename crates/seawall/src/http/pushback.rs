//! What a response says about calling again.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap,
    header::{DATE, RETRY_AFTER},
};
use seawall_core::protocol::Pushback;

use sfv::{List, ListEntry, Parser};

use crate::http::{grpc, render::RATE_LIMIT};

/// In the extensions of a response that asks for a pause, which a balancer's other endpoints have not.
#[derive(Clone, Copy)]
pub(super) struct OneReplicasPause;

pub(super) fn asks_for_pause(headers: &HeaderMap) -> bool {
    pushback(headers) != Pushback::Unsaid || until_quota(headers).is_some()
}

pub(crate) fn pushback(headers: &HeaderMap) -> Pushback {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().trim());
    // gRPC's way of saying never is a value that is negative or not a number.
    if let Some(millis) = text(grpc::PUSHBACK) {
        return millis
            .parse()
            .map_or(Pushback::Never, |millis| Pushback::After(Duration::from_millis(millis)));
    }
    let Some(retry_after) = text(RETRY_AFTER) else { return Pushback::Unsaid };
    let seconds = retry_after.parse().ok().filter(|seconds: &f64| *seconds >= 0.0);
    let seconds =
        seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    let date = || {
        // Against the server's own clock, where it gave that.
        let now = text(DATE)
            .and_then(|date| httpdate::parse_http_date(date).ok())
            .unwrap_or_else(SystemTime::now);
        Some(httpdate::parse_http_date(retry_after).ok()?.duration_since(now).unwrap_or_default())
    };
    seconds.or_else(date).map_or(Pushback::Unsaid, Pushback::After)
}

/// How long until there is quota again, if `RateLimit` says that any is used up.
pub(crate) fn until_quota(headers: &HeaderMap) -> Option<Duration> {
    let lists = headers
        .get_all(RATE_LIMIT)
        .iter()
        .filter_map(|line| Parser::new(line.as_bytes()).parse::<List>().ok());
    let wait = |entry| {
        let ListEntry::Item(quota) = entry else { return None };
        let number = |name| u64::try_from(i64::from(quota.params.get(name)?.as_integer()?)).ok();
        number("t").filter(|_| number("r") == Some(0))
    };
    lists.flatten().filter_map(wait).max().map(Duration::from_secs)
}
