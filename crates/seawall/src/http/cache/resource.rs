//! The key of a URL, and the tags by which a purge finds it.

use http::{HeaderMap, Request, Uri, header::HOST};

use super::{
    proxied,
    url::{RequestTarget, normal_host},
};
use crate::{
    http::names::Names,
    key::{Digest, Reach},
    policy::cache::Named,
};

/// An authority, path and query. The scheme, the method and the user are variants of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource(pub(super) Digest);

/// How URLs become keys.
#[derive(Clone, Debug)]
pub(super) struct Keys {
    pub(super) reach: Reach,
    pub(super) ignored_query: Names,
}

impl Keys {
    pub(super) fn new(reach: Reach) -> Self {
        Self { reach, ignored_query: Names::default() }
    }

    pub(super) fn of_request<B>(&self, request: &Request<B>) -> Resource {
        let uri = original_uri(request);
        self.beside(uri, request.headers(), uri)
    }

    /// The path and query of `other`, on the host of the request with this URI and these headers.
    pub(super) fn beside(&self, uri: &Uri, headers: &HeaderMap, other: &Uri) -> Resource {
        self.key(&RequestTarget::of(other, &self.ignored_query), hosts(uri, headers))
    }

    /// The path and query, and the URL as a proxy in front has it where that differs.
    pub(super) fn tags(&self, uri: &Uri, headers: &HeaderMap) -> Vec<String> {
        let target = RequestTarget::of(uri, &self.ignored_query);
        let prefixed =
            proxied::prefix(headers).map(|prefix| format!("{prefix}{}", target.normal()));
        let outer = prefixed.as_ref().map(|target| RequestTarget::new(target, &self.ignored_query));
        let own_host = || hosts(uri, headers).next();
        let host = proxied::host(headers).or_else(|| outer.as_ref().and(own_host()));
        let url = host.map(|host| url_tag(host, outer.as_ref().unwrap_or(&target)));
        [&target]
            .into_iter()
            .chain(&outer)
            .map(|target| target.normal().into())
            .chain(url)
            .collect()
    }

    /// What a user means by a whole URL, or by a path and query, as they would type it.
    pub(super) fn named(&self, name: &str) -> Named<Resource> {
        let name = name.trim().split('#').next().unwrap_or_default();
        let url = name.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?']));
        let Some((_, url)) = url else {
            return Named {
                key: None,
                tag: RequestTarget::new(name, &self.ignored_query).normal().into(),
            };
        };
        let (host, target) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
        let (host, target) = (host.as_bytes(), RequestTarget::new(target, &self.ignored_query));
        Named { key: Some(self.key(&target, [host])), tag: url_tag(host, &target) }
    }

    pub(super) fn key<'a>(
        &self,
        target: &RequestTarget<'_>,
        hosts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Resource {
        Resource(self.reach.digest("url", |field| {
            field(target.normal().as_bytes());
            hosts.into_iter().for_each(|host| field(&normal_host(host)));
        }))
    }
}

fn url_tag(host: &[u8], target: &RequestTarget<'_>) -> String {
    format!("http://{}{}", String::from_utf8_lossy(&normal_host(host)), target.normal())
}

/// A service may go by the URI's authority or by `Host`, so where the two disagree both count.
#[inline]
pub(super) fn hosts<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> impl Iterator<Item = &'a [u8]> {
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    let differs =
        move |host: &&[u8]| authority.is_none_or(|own| normal_host(own) != normal_host(host));
    let lines = headers.get_all(HOST).into_iter().map(|host| host.as_bytes());
    authority.into_iter().chain(lines.filter(differs))
}

/// axum's `nest` strips its prefix from the URI, which would make two resources one.
pub(super) fn original_uri<B>(request: &Request<B>) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions().get() {
        return uri;
    }
    request.uri()
}
