//! Whose request it is, and which variant of a resource it starts at.

use std::{hash::Hasher, sync::Arc};

use http::{Extensions, HeaderName, Method, Request, uri::Authority};
use seawall_core::key::{Digest, Digester};

use super::{
    HttpRules,
    audience::{Class, digest_fields},
    fields::Role,
    resource::{original_uri, target},
};

/// How to tell whose request it is.
#[derive(Clone)]
pub(super) enum Partition {
    Header(HeaderName),
    Extension(Arc<WriteUser>),
}

type WriteUser = dyn Fn(&Extensions, &mut dyn Hasher) -> Option<()> + Send + Sync;

impl HttpRules {
    fn user<B>(&self, request: &Request<B>) -> Option<Digest> {
        let headers = request.headers();
        match self.partition.as_ref()? {
            Partition::Extension(write) => {
                let mut digester = Digester::new("user");
                write(request.extensions(), &mut digester).map(|()| digester.digest())
            }
            // The header may name a whole tenant, so any other credentials still keep users apart.
            Partition::Header(name) => headers.contains_key(name).then(|| {
                let credentials =
                    headers.iter().filter(|(name, value)| self.roles.is_credential(name, value));
                let mut names: Vec<_> = credentials.map(|(name, _)| name).chain([name]).collect();
                names.sort_unstable_by_key(|name| name.as_str());
                names.dedup();
                digest_fields(headers, names)
            }),
        }
    }

    /// Within a user's own partition, credentials give nothing away.
    pub(super) fn has_credentials<B>(&self, request: &Request<B>) -> bool {
        let in_url =
            request.uri().authority().is_some_and(|authority| authority.as_str().contains('@'));
        let in_headers =
            || request.headers().iter().any(|(name, value)| self.roles.is_credential(name, value));
        in_url || (in_headers() && self.user(request).is_none())
    }

    pub(super) fn class<B>(&self, request: &Request<B>) -> Class {
        let is_condition = |name| self.roles.get(name) == Some(Role::Condition);
        Class {
            has_credentials: self.has_credentials(request),
            is_conditional: request.headers().keys().any(is_condition),
        }
    }

    pub(super) fn variant<B>(&self, request: &Request<B>, method: &Method) -> Option<Digest> {
        let (uri, user) = (request.uri(), self.user(request));
        let scheme = uri.scheme_str().unwrap_or("http");
        // A proxy may send one incoming request, extensions and all, to several places.
        let is_rewritten = uri != original_uri(request);
        (method != Method::GET || scheme != "http" || user.is_some() || is_rewritten).then(|| {
            let mut digester = Digester::new("request");
            digester.field(method.as_str()).field(scheme).field(user.unwrap_or_default().0);
            if is_rewritten {
                digester.field(uri.authority().map_or("", Authority::as_str)).field(target(uri));
            }
            digester.digest()
        })
    }
}

#[cfg(test)]
mod tests;
