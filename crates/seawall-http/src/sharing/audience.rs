//! The requests that may be given one response.

use http::{
    HeaderMap, HeaderName,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE},
};
use seawall_core::{
    key::{Digest, Digester},
    share::Fit,
};
use tracing::Level;

use super::fields::{Roles, pieces};

/// What makes the responses to some requests less fit for sharing than those to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class {
    pub(super) has_credentials: bool,
    pub(super) is_conditional: bool,
}

impl Class {
    /// Where the requests of this class meet, apart from the others.
    pub(super) fn elsewhere(self) -> Fit {
        let flags = [self.has_credentials.into(), self.is_conditional.into()];
        Fit::Elsewhere(Digester::new("class").field(flags).digest())
    }
}

/// Which of a request's headers must be the same as the first request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    /// Those that `Vary` names. The response declared its freshness, and so has thought of caches.
    Vary,
    /// Also all that are not known to be harmless. The response promised nothing.
    AllHeaders,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Audience {
    /// Whether requests with credentials belong.
    pub(super) is_public: bool,
    pub(super) matching: Match,
    pub(super) vary: Box<[HeaderName]>,
    /// Of the first request's headers, which are not kept because any may be a secret.
    pub(super) digest: Digest,
    /// Just enough of each header to tell in a log which one differs. It never leaves the process.
    pub(super) clues: Box<[(HeaderName, u8)]>,
}

impl Audience {
    pub(super) fn new(
        is_public: bool,
        matching: Match,
        vary: Box<[HeaderName]>,
        request: &HeaderMap,
        roles: &Roles,
    ) -> Self {
        let mut audience =
            Self { is_public, matching, vary, digest: Digest::default(), clues: Box::default() };
        audience.digest = audience.digest_of(request, roles);
        if matching == Match::AllHeaders && tracing::enabled!(Level::DEBUG) {
            audience.clues = audience.clues_of(request, roles).into();
        }
        audience
    }

    #[inline]
    pub(super) fn fit(&self, request: &HeaderMap, roles: &Roles) -> Fit {
        let digest = self.digest_of(request, roles);
        if digest == self.digest {
            return Fit::Yes;
        }
        if self.matching == Match::AllHeaders && tracing::enabled!(Level::DEBUG) {
            let clues = self.clues_of(request, roles);
            let differs =
                |clue: &&(HeaderName, u8)| !(clues.contains(clue) && self.clues.contains(clue));
            let header =
                clues.iter().chain(&self.clues).find(differs).map(|(name, _)| name.as_str());
            tracing::debug!(header, "a request header keeps this response from being shared");
        }
        Fit::Elsewhere(digest)
    }

    fn names<'a>(&'a self, request: &'a HeaderMap, roles: &Roles) -> Vec<&'a HeaderName> {
        let mut names: Vec<_> = self.vary.iter().collect();
        if self.matching == Match::AllHeaders {
            names.extend(request.keys().filter(|name| roles.may_shape_response(name)));
            names.sort_unstable_by_key(|name| name.as_str());
        }
        names
    }

    #[inline]
    fn digest_of(&self, request: &HeaderMap, roles: &Roles) -> Digest {
        let names = self.names(request, roles);
        match self.matching {
            _ if names.is_empty() => Digest::default(),
            Match::Vary => digest_normalised(request, names, roles),
            Match::AllHeaders => digest_fields(request, names),
        }
    }

    fn clues_of(&self, request: &HeaderMap, roles: &Roles) -> Vec<(HeaderName, u8)> {
        let clue = |name: &HeaderName| (name.clone(), digest_fields(request, [name]).0[0]);
        self.names(request, roles).into_iter().map(clue).collect()
    }
}

/// As [`digest_fields`], but blind to how a list is spaced and split into lines, and to case where
/// that has no meaning (RFC 9111, section 4.1). A credential is taken as it is.
fn digest_normalised(headers: &HeaderMap, names: Vec<&HeaderName>, roles: &Roles) -> Digest {
    let mut digester = Digester::new("vary");
    for name in names {
        if headers.get_all(name).iter().any(|value| roles.is_credential(name, value)) {
            digester.field("").field(digest_fields(headers, [name]).0);
            continue;
        }
        digester.field(name).field((pieces(headers, name).count() as u64).to_le_bytes());
        let ignores_case = name == ACCEPT_ENCODING || name == ACCEPT_LANGUAGE;
        for piece in pieces(headers, name) {
            match ignores_case && piece.iter().any(u8::is_ascii_uppercase) {
                true => digester.field(piece.to_ascii_lowercase()),
                false => digester.field(piece),
            };
        }
    }
    digester.digest()
}

/// An absent header differs from an empty one.
pub(super) fn digest_fields<'a>(
    headers: &HeaderMap,
    names: impl IntoIterator<Item = &'a HeaderName>,
) -> Digest {
    let mut digester = Digester::new("headers");
    for name in names {
        let values = headers.get_all(name);
        digester.field(name).field((values.iter().count() as u32).to_le_bytes());
        for value in values {
            digester.field(value);
        }
    }
    digester.digest()
}

#[cfg(test)]
mod tests {
    use http::header::ACCEPT;
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::testing::{field, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lists_match_just_when_their_items_do(
            one in vec("[aA]?|\"a, ?a\"", 1..3),
            other in vec("[aA]?|\"a, ?a\"", 1..3),
        ) {
            let (roles, in_one_line) = (Roles::default(), field(ACCEPT, one.join(" , ")));
            let audience = Audience::new(false, Match::Vary, [ACCEPT].into(), &in_one_line, &roles);
            let in_lines = other.iter().map(|item| (ACCEPT, item.parse().unwrap())).collect();
            prop_assert_eq!(audience.fit(&in_lines, &roles) == Fit::Yes, one == other);
        }
    }
}
