//! What the response to a write says of the URLs that it may have changed.

use http::{HeaderMap, Request, Response, StatusCode, Uri, header::HOST};
use seawall_core::protocol::Delivery;

use super::{
    HttpCache,
    forward::RequestMeta,
    location,
    resource::{Keys, Resource, original_uri},
};
use crate::{
    http::delivery::{Repeated, delivery},
    policy::share::Effect,
};

pub(super) fn effect<B>(
    key: Resource,
    request_meta: &RequestMeta,
    response: &Response<B>,
    keys: &Keys,
) -> Effect<Resource> {
    let status = response.status();
    match delivery(response) {
        Delivery::Unknown => Effect::Unknown,
        Delivery::Answered if has_worked(status) => {
            let RequestMeta { uri, headers, .. } = request_meta;
            let urls = location::named_in(response.headers(), uri, headers);
            let mut changed: Vec<_> =
                urls.iter().map(|url| keys.beside(uri, headers, url)).collect();
            changed.retain(|other| *other != key);
            changed.push(key);
            Effect::Changed(changed)
        }
        // Envoy gives this for a connection that was reset.
        Delivery::Answered if status == StatusCode::SERVICE_UNAVAILABLE => Effect::Unknown,
        _ if response.extensions().get::<Repeated>().is_some() => Effect::Unknown,
        Delivery::Answered if status.is_server_error() => Effect::Failed,
        // Any other error from the origin says that nothing was done (RFC 9111, section 4.4).
        Delivery::Answered | Delivery::NotSent => Effect::Changed(Vec::new()),
    }
}

fn has_worked(status: StatusCode) -> bool {
    status.is_success() || status.is_redirection()
}

/// Where a write was sent, for caches that it does not pass through.
pub(crate) struct WriteTarget {
    uri: Uri,
    hosts: HeaderMap,
    /// What axum's `nest` has taken off its path.
    prefix: String,
}

impl WriteTarget {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let uri = original_uri(request).clone();
        let hosts =
            request.headers().get_all(HOST).iter().map(|host| (HOST, host.clone())).collect();
        let prefix = uri.path().strip_suffix(request.uri().path()).unwrap_or_default().into();
        Self { uri, hosts, prefix }
    }

    pub(crate) fn locations_in<B>(&self, response: &Response<B>) -> Vec<Uri> {
        if !has_worked(response.status()) {
            return Vec::new();
        }
        location::named_in(response.headers(), &self.uri, &self.hosts)
    }

    pub(crate) fn path_in_router<'a>(&self, url: &'a Uri) -> &'a str {
        url.path().strip_prefix(&self.prefix).unwrap_or(url.path())
    }

    pub(crate) async fn invalidate(&self, cache: &HttpCache, url: &Uri) {
        cache.invalidate_key(|rules| rules.keys.beside(&self.uri, &self.hosts, url)).await;
    }
}
