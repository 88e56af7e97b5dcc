//! The key of a URL.

use http::{HeaderMap, Request, Uri, header::HOST};
use seawall_core::key::{Digest, Digester};

/// An authority, path and query. The scheme, the method and the user are variants of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource(pub(super) Digest);

impl Resource {
    pub(super) fn of_request<B>(request: &Request<B>) -> Self {
        let uri = original_uri(request);
        Self::beside(uri, request.headers(), uri)
    }

    /// The path and query of `other`, on the host of the request with this URI and these headers.
    pub(super) fn beside(uri: &Uri, headers: &HeaderMap, other: &Uri) -> Self {
        let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
        // A service may go by either, so where the two disagree both count.
        let hosts = headers.get_all(HOST).into_iter().map(|host| host.as_bytes());
        let hosts =
            hosts.filter(|host| !authority.is_some_and(|same| same.eq_ignore_ascii_case(host)));
        Self::new(other, authority.into_iter().chain(hosts))
    }

    /// `None` unless the URL has a host.
    pub(super) fn of_url(url: &Uri) -> Option<Self> {
        Some(Self::new(url, [url.authority()?.as_str().as_bytes()]))
    }

    fn new<'a>(uri: &Uri, hosts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut digester = Digester::new("url");
        digester.field(target(uri));
        for host in hosts {
            match host.iter().any(u8::is_ascii_uppercase) {
                true => digester.field(host.to_ascii_lowercase()),
                false => digester.field(host),
            };
        }
        Self(digester.digest())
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
