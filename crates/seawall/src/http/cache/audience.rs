//! Who a cache's responses are for, and so whose request each one is.

use std::{
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};

use http::{Extensions, HeaderMap, HeaderName, Request};
use seawall_core::{ConfigError, check::Check};

use super::{HiddenHeaders, HttpRules, NotShared, variance::digest_fields};
use crate::{
    key::{Digest, Digester},
    policy::share::{Match, Reuse},
};

/// What the user is told to do about a missing audience.
pub(super) const CHOICES: &str = "If responses are the same for everyone, use `.public()` or \
    `audience = \"public\"`. If each user has their own, use `partition_by_extension` or \
    `partition_by_header`. In a proxy or a client, where no login layer takes credentials off \
    the request, use `.audience(Audience::Headers)` or `audience = \"headers\"`";

/// Who the responses of an HTTP cache or coalescer are for.
///
/// A cache cannot see what the layers outside it know of a caller, so it must be told. The third
/// choice is one user each, with [`partition_by_extension`](super::SharingExt::partition_by_extension)
/// or [`partition_by_header`](super::SharingExt::partition_by_header). With no choice, only
/// responses that say `public` or `s-maxage` are shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audience {
    /// Responses are the same for everyone, whatever cookies, credentials and other headers a
    /// request has. `private`, `no-store`, `Set-Cookie` and `Vary` still hold.
    Public,
    /// A request's headers say all there is about its caller, as in a proxy or a client.
    /// Behind a login layer that removes credentials they do not, and users would share responses.
    Headers,
}

/// How to tell whose request it is.
#[derive(Clone)]
pub(super) enum Partition {
    Header(HeaderName),
    /// With the name of its type.
    Extension(&'static str, Arc<WriteUser>),
}

impl Partition {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Header(name) => name.as_str(),
            Self::Extension(name, _) => name,
        }
    }
}

type WriteUser = dyn Fn(&Extensions, &mut dyn Hasher) -> Option<()> + Send + Sync;

/// What makes the responses to some requests less fit for sharing than those to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class {
    /// Whether the response may be one user's own, unless it says otherwise.
    pub(super) is_personal: bool,
    pub(super) is_conditional: bool,
}

impl Class {
    /// Where the requests of this class meet, apart from the others.
    pub(super) fn elsewhere(self) -> Match {
        let flags = [self.is_personal.into(), self.is_conditional.into()];
        Match::Elsewhere(Digester::new("class").field(flags).digest())
    }
}

impl HttpRules {
    pub(super) fn check_audience(
        &self,
        check: &Check<'_>,
        reuse: Reuse,
    ) -> Result<(), ConfigError> {
        let is_extension = |partition: &Partition| matches!(partition, Partition::Extension(..));
        let contradiction = match self.audience {
            Some(Audience::Public) if !self.partitions.is_empty() => {
                "`public` cannot go with a partition. For a header that shapes a public response, use `vary_on`"
            }
            Some(Audience::Headers) if self.partitions.iter().any(is_extension) => {
                "`headers` cannot go with `partition_by_extension`"
            }
            None if self.partitions.is_empty() => return self.check_without_audience(check, reuse),
            _ => return Ok(()),
        };
        Err(check.fault("audience", contradiction))
    }

    /// These settings share responses that have not said that they are public.
    fn check_without_audience(&self, check: &Check<'_>, reuse: Reuse) -> Result<(), ConfigError> {
        let setting = match reuse {
            Reuse::InFlight => "coalescing",
            Reuse::WhileFresh { default_ttl: Some(_), .. } => "`default_ttl`",
            _ if self.freshness.heuristic => "heuristic freshness",
            _ if !self.unary_methods.is_empty() => "`unary_methods`",
            _ => return Ok(()),
        };
        let problem = format_args!("{setting} needs to know who the responses are for. {CHOICES}");
        Err(check.fault("audience", problem))
    }

    /// Names the values that a request has for the partitions. `None` if it has none.
    pub(super) fn user<B>(&self, request: &Request<B>) -> Option<Digest> {
        let users = self.partitions.iter().map(|partition| self.user_in(partition, request));
        let both = |all: Option<Digest>, next: Option<Digest>| {
            let [first, second] = [all, next].map(|user| user.unwrap_or_default().0);
            all.or(next).map(|_| Digester::new("users").field(first).field(second).digest())
        };
        users.reduce(both)?
    }

    fn user_in<B>(&self, partition: &Partition, request: &Request<B>) -> Option<Digest> {
        match partition {
            Partition::Extension(_, write) => {
                let mut digester = Digester::new("user");
                write(request.extensions(), &mut digester).map(|()| digester.digest())
            }
            Partition::Header(name) => request
                .headers()
                .contains_key(name)
                .then(|| self.with_credentials(name, request.headers())),
        }
    }

    /// The header may name a whole tenant, so any other credentials still keep users apart.
    fn with_credentials(&self, name: &HeaderName, headers: &HeaderMap) -> Digest {
        let credentials =
            headers.iter().filter(|(name, value)| self.roles.is_credential(name, value));
        let mut names: Vec<_> = credentials.map(|(name, _)| name).chain([name]).collect();
        names.sort_unstable_by_key(|name| name.as_str());
        names.dedup();
        digest_fields(headers, names, &self.roles)
    }

    fn has_every_partition<B>(&self, request: &Request<B>) -> bool {
        let has = |partition: &Partition| match partition {
            Partition::Header(name) => request.headers().contains_key(name),
            Partition::Extension(_, write) => {
                write(request.extensions(), &mut DefaultHasher::new()).is_some()
            }
        };
        !self.partitions.is_empty() && self.partitions.iter().all(has)
    }

    /// Whether the request may come from a user that its key does not tell from others.
    #[inline]
    pub(super) fn is_personal<B>(&self, request: &Request<B>, has_credentials: bool) -> bool {
        let may_have_credentials =
            || has_credentials || request.extensions().get::<HiddenHeaders>().is_some();
        let authority = request.uri().authority();
        match self.audience {
            Some(Audience::Public) => false,
            _ if authority.is_some_and(|authority| authority.as_str().contains('@')) => true,
            Some(Audience::Headers) => may_have_credentials() && !self.has_every_partition(request),
            None => !self.has_every_partition(request),
        }
    }

    /// Why a response to a personal request is not shared.
    pub(super) fn why_personal(&self) -> NotShared {
        match self.audience {
            Some(_) => NotShared::Credentials,
            None if self.partitions.is_empty() => NotShared::NoAudience,
            None => NotShared::NoPartition,
        }
    }
}
