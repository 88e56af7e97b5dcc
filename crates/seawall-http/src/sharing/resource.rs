//! The key of a URL.

use http::{HeaderMap, Request, Uri, header::HOST};
use seawall_core::key::{Digest, Reach};

/// An authority, path and query. The scheme, the method and the user are variants of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource(pub(super) Digest);

impl Resource {
    pub(super) fn of_request<B>(request: &Request<B>, reach: Reach) -> Self {
        let uri = original_uri(request);
        Self::beside(uri, request.headers(), uri, reach)
    }

    /// The path and query of `other`, on the host of the request with this URI and these headers.
    pub(super) fn beside(uri: &Uri, headers: &HeaderMap, other: &Uri, reach: Reach) -> Self {
        let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
        // A service may go by either, so where the two disagree both count.
        let hosts = headers.get_all(HOST).into_iter().map(|host| host.as_bytes());
        let hosts =
            hosts.filter(|host| !authority.is_some_and(|same| same.eq_ignore_ascii_case(host)));
        Self::new(other, authority.into_iter().chain(hosts), reach)
    }

    /// `None` unless the URL has a host.
    pub(super) fn of_url(url: &Uri, reach: Reach) -> Option<Self> {
        Some(Self::new(url, [url.authority()?.as_str().as_bytes()], reach))
    }

    fn new<'a>(uri: &Uri, hosts: impl IntoIterator<Item = &'a [u8]>, reach: Reach) -> Self {
        Self(reach.digest("url", |field| {
            field(target(uri).as_bytes());
            for host in hosts {
                match host.iter().any(u8::is_ascii_uppercase) {
                    true => field(&host.to_ascii_lowercase()),
                    false => field(host),
                }
            }
        }))
    }
}

/// The path and query.
pub(super) fn target(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |target| target.as_str())
}

/// axum's `nest` strips its prefix from the URI, which would make two resources one.
pub(super) fn original_uri<B>(request: &Request<B>) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions().get() {
        return uri;
    }
    request.uri()
}
