//! Why a response is kept from other callers, and telling the user of it.

use std::{
    fmt,
    sync::{Arc, Once},
};

use seawall_core::telemetry::ByCause;

use super::audience::{CHOICES, Partition};
use crate::util::metrics::NOT_SHARED;

/// Why a response was not given to other callers.
///
/// It is in the response's extensions and in the `detail` of its `Cache-Status`, unless it came to
/// light only in the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NotShared {
    /// There is no [`Audience`](super::Audience), and the response says neither `public` nor `s-maxage`.
    NoAudience,
    /// The same, for a request that lacks the header or extension of a partition.
    NoPartition,
    /// The same, for a request with credentials.
    Credentials,
    /// The response says `private`.
    Private,
    /// The response says `no-store`.
    NoStore,
    /// The response sets a cookie.
    SetCookie,
    /// The response says `Vary: *`.
    VaryAll,
    /// The response has no lifetime: it says `no-cache`, or says nothing and no TTL applies.
    NoLifetime,
    /// The status is about one request, as a 206, 401 or 429 is.
    Status,
    /// The response is a failure.
    Failure,
    /// A fallback made the response.
    Fallback,
    /// The client followed a redirect to get the response.
    Redirected,
    /// The request or the response is for a stream or an upgrade.
    Stream,
    /// The body is in a transfer coding other than `chunked`.
    TransferCoding,
    /// The body is larger than `max_body_size`.
    TooLarge,
    /// The body took too long.
    TooSlow,
    /// The bodies that callers are still reading have taken all the memory that is allowed.
    OverBudget,
    /// The request has a body, or a condition or range that the origin had to judge.
    Request,
    /// The request says `no-store`.
    RequestNoStore,
}

impl NotShared {
    /// The reason in a word, as `Cache-Status` and metrics give it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoAudience => "no_audience",
            Self::NoPartition => "no_partition",
            Self::Credentials => "credentials",
            Self::Private => "private",
            Self::NoStore => "no_store",
            Self::SetCookie => "set_cookie",
            Self::VaryAll => "vary_all",
            Self::NoLifetime => "no_lifetime",
            Self::Status => "status",
            Self::Failure => "failure",
            Self::Fallback => "fallback",
            Self::Redirected => "redirected",
            Self::Stream => "stream",
            Self::TransferCoding => "transfer_coding",
            Self::TooLarge => "too_large",
            Self::TooSlow => "too_slow",
            Self::OverBudget => "over_budget",
            Self::Request => "request",
            Self::RequestNoStore => "request_no_store",
        }
    }
}

impl fmt::Display for NotShared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Counts and logs one layer's reasons.
#[derive(Debug)]
pub(super) struct Reporter {
    layer: Arc<str>,
    partitions: Vec<String>,
    counts: ByCause,
    warning: Once,
}

impl Reporter {
    pub(super) fn new(layer: &Arc<str>, partitions: &[Partition]) -> Arc<Self> {
        let partitions = partitions.iter().map(|partition| partition.name().into()).collect();
        let counts = ByCause::new(NOT_SHARED, layer);
        Arc::new(Self { layer: layer.clone(), partitions, counts, warning: Once::new() })
    }

    pub(super) fn report(&self, reason: NotShared) {
        let layer = &*self.layer;
        self.counts.increment(reason.as_str());
        tracing::debug!(layer, %reason, "response not shared");
        let advice = match reason {
            NotShared::NoAudience => CHOICES,
            NotShared::NoPartition => {
                "Its request lacks a partition's header or extension. Unless its caller was \
                anonymous, check the extension's exact type, and that its layer is outside this one"
            }
            _ => return,
        };
        self.warning.call_once(|| {
            tracing::warn!(layer, partitions = ?self.partitions, "a response that does not say `public` was not shared. {advice}");
        });
    }
}
