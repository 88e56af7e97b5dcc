//! Which variant of a resource a request starts at.

use std::ptr;

use http::{Method, Request, uri::Authority};
use seawall_core::protocol::ServiceId;

use super::{
    HttpRules, proxied,
    resource::{Resource, hosts, original_uri},
    summary::Summary,
    url::{RequestTarget, split_default_port},
    variance::write_normalised,
};
use crate::{http::key::is_unaddressed, key::Digest, policy::share::VariantKey};

impl HttpRules {
    /// Where a request starts to look, as if it had this method.
    #[inline]
    pub(super) fn slot<B>(
        &self,
        request: &Request<B>,
        summary: &Summary,
        method: &Method,
        service: ServiceId,
    ) -> VariantKey<Resource> {
        let original = original_uri(request);
        let target = RequestTarget::of(original, &self.keys.ignored_query);
        let key = self.keys.key(&target, hosts(original, request.headers()));
        VariantKey::new(key, self.variant(request, target, summary, method, service))
    }

    /// `None` for a plain GET of a URL in its usual spelling. An invalidation drops all variants.
    fn variant<B>(
        &self,
        request: &Request<B>,
        target: RequestTarget<'_>,
        summary: &Summary,
        method: &Method,
        service: ServiceId,
    ) -> Option<Digest> {
        let (uri, headers, original) = (request.uri(), request.headers(), original_uri(request));
        let (scheme, user) = (uri.scheme_str().unwrap_or("http"), self.user(request));

        // A proxy may send one incoming request, extensions and all, to several places.
        let rewritten = (!ptr::eq(uri, original) && uri != original)
            .then(|| RequestTarget::of(uri, &self.keys.ignored_query));
        // A router may not take two spellings for one, and the answer to the rarer would then
        // stand for both.
        let spelling = Some(target).filter(RequestTarget::is_respelled);
        let own_port = if scheme == "https" { ":443" } else { ":80" };
        let port = hosts(original, headers)
            .map(|host| split_default_port(host).1)
            .find(|port| port.len() > 1 && *port != own_port.as_bytes());
        let client = is_unaddressed(method, uri, headers, request.extensions())
            .then(|| self.services.name(service))
            .flatten();
        let reports = match summary.is_proxied {
            true => proxied::reports(headers, &self.keys.ignored_query),
            false => Vec::new(),
        };

        let is_plain = method == Method::GET
            && scheme == "http"
            && (user, client, port) == (None, None, None)
            && (rewritten.is_none() && spelling.is_none() && reports.is_empty())
            && self.vary_on.is_empty();
        (!is_plain).then(|| {
            self.keys.reach.digest("request", |field| {
                field(method.as_str().as_bytes());
                field(scheme.as_bytes());
                field(&user.unwrap_or_default().0);
                if let Some(rewritten) = rewritten {
                    field(uri.authority().map_or("", Authority::as_str).as_bytes());
                    field(rewritten.normal().as_bytes());
                }
                let parts = [
                    ("spelling", spelling.as_ref().map(|target| target.as_spelled().as_bytes())),
                    ("port", port),
                    ("client", client.as_ref().map(|client| &client.0[..])),
                ];
                let parts = parts.into_iter().filter_map(|(name, value)| Some((name, value?)));
                for (name, value) in
                    parts.chain(reports.iter().map(|(name, value)| (*name, &**value)))
                {
                    field(name.as_bytes());
                    field(value);
                }
                write_normalised(headers, &self.vary_on, &self.roles, field);
            })
        })
    }
}

#[cfg(test)]
mod tests;
