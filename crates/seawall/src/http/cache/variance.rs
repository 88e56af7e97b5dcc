//! The requests that may be given one response.

use http::{
    HeaderMap, HeaderName,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE},
};
use smallvec::SmallVec;
use tracing::Level;

use super::{
    fields::{Roles, lower_case, pieces_of},
    negotiation,
};
use crate::{key::Digest, policy::share::Match};

/// A list that seldom needs the heap.
type Few<T> = SmallVec<[T; 8]>;

/// Which of a request's headers must be the same as the first request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    /// Those that `Vary` names. The response declared its freshness, and so has thought of caches,
    /// or the audience is public.
    Vary,
    /// Also all that are not known to be harmless. The response promised nothing.
    AllHeaders,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Variance {
    /// Whether personal requests belong.
    pub(super) is_public: bool,
    pub(super) matching: Comparison,
    pub(super) vary: Box<[HeaderName]>,
    /// Of the first request's headers, which are not kept because any may be a secret.
    pub(super) digest: Digest,
    /// Just enough of each header to tell in a log which one differs. It never leaves the process.
    pub(super) clues: Box<[(HeaderName, u8)]>,
}

impl Variance {
    pub(super) fn new(
        is_public: bool,
        matching: Comparison,
        vary: Box<[HeaderName]>,
        request: &HeaderMap,
        roles: &Roles,
    ) -> Self {
        let mut variance =
            Self { is_public, matching, vary, digest: Digest::default(), clues: Box::default() };
        variance.digest = variance.digest_of(request, roles);
        if matching == Comparison::AllHeaders && tracing::enabled!(Level::DEBUG) {
            variance.clues = variance.clues_of(request, roles).into();
        }
        variance
    }

    #[inline]
    pub(super) fn matching(&self, request: &HeaderMap, roles: &Roles) -> Match {
        let digest = self.digest_of(request, roles);
        if digest == self.digest {
            return Match::Yes;
        }
        if self.matching == Comparison::AllHeaders && tracing::enabled!(Level::DEBUG) {
            let clues = self.clues_of(request, roles);
            let differs =
                |clue: &&(HeaderName, u8)| !(clues.contains(clue) && self.clues.contains(clue));
            let header =
                clues.iter().chain(&self.clues).find(differs).map(|(name, _)| name.as_str());
            tracing::debug!(header, "a request header keeps this response from being shared");
        }
        Match::Elsewhere(digest)
    }

    fn names<'a>(&'a self, request: &'a HeaderMap, roles: &Roles) -> Few<&'a HeaderName> {
        let mut names: Few<_> = self.vary.iter().collect();
        if self.matching == Comparison::AllHeaders {
            names.extend(request.keys().filter(|name| roles.may_shape_response(request, name)));
            names.sort_unstable_by_key(|name| name.as_str());
        }
        names
    }

    #[inline]
    fn digest_of(&self, request: &HeaderMap, roles: &Roles) -> Digest {
        let names = self.names(request, roles);
        match self.matching {
            _ if names.is_empty() => Digest::default(),
            Comparison::Vary => digest_normalised(request, names, roles),
            Comparison::AllHeaders => self.digest_meanings(request, names, roles),
        }
    }

    /// As [`digest_fields`], but browsers that ask for the same in other words are alike.
    fn digest_meanings<'a>(
        &self,
        request: &HeaderMap,
        names: impl IntoIterator<Item = &'a HeaderName>,
        roles: &Roles,
    ) -> Digest {
        roles.reach.digest("headers", |field| {
            for name in names {
                let wording = negotiation::usual_wording(request, name);
                match wording.filter(|_| !self.vary.contains(name)) {
                    Some(wording) => write_values(field, name, &[&wording]),
                    None => write_field(field, request, name, roles),
                }
            }
        })
    }

    fn clues_of(&self, request: &HeaderMap, roles: &Roles) -> Vec<(HeaderName, u8)> {
        let clue =
            |name: &HeaderName| (name.clone(), self.digest_meanings(request, [name], roles).0[0]);
        self.names(request, roles).into_iter().map(clue).collect()
    }
}

/// Where the requests meet that cannot decode the response in a slot.
pub(super) fn by_codings(request: &HeaderMap, roles: &Roles) -> Match {
    Match::Elsewhere(digest_normalised(request, [&ACCEPT_ENCODING], roles))
}

fn digest_normalised<'a>(
    headers: &HeaderMap,
    names: impl IntoIterator<Item = &'a HeaderName>,
    roles: &Roles,
) -> Digest {
    roles.reach.digest("vary", |field| write_normalised(headers, names, roles, field))
}

/// Writes headers blind to how a list is spaced and split into lines, and to case where that has
/// no meaning (RFC 9111, section 4.1). A credential is taken as it is.
pub(super) fn write_normalised<'a>(
    headers: &HeaderMap,
    names: impl IntoIterator<Item = &'a HeaderName>,
    roles: &Roles,
    field: &mut dyn FnMut(&[u8]),
) {
    for name in names {
        let lines = headers.get_all(name);
        if lines.iter().any(|line| roles.is_credential(name, line)) {
            field(b"");
            field(&digest_fields(headers, [name], roles).0);
            continue;
        }
        let is_present = lines.iter().any(|line| roles.parts_of(name, line).next().is_some());
        let mut pieces = Few::new();
        lines
            .iter()
            .filter(|_| is_present)
            .flat_map(pieces_of)
            .for_each(|piece| pieces.push(piece));
        field(name.as_ref());
        field(&(pieces.len() as u64).to_le_bytes());
        let ignores_case = matches!(*name, ACCEPT_ENCODING | ACCEPT_LANGUAGE);
        for piece in pieces {
            if ignores_case { field(&lower_case(piece)) } else { field(piece) }
        }
    }
}

/// An absent header differs from an empty one.
pub(super) fn digest_fields<'a>(
    headers: &HeaderMap,
    names: impl IntoIterator<Item = &'a HeaderName>,
    roles: &Roles,
) -> Digest {
    roles.reach.digest("headers", |field| {
        names.into_iter().for_each(|name| write_field(field, headers, name, roles));
    })
}

fn write_field(
    field: &mut dyn FnMut(&[u8]),
    headers: &HeaderMap,
    name: &HeaderName,
    roles: &Roles,
) {
    write_values(field, name, &roles.values(headers, name).collect::<Few<_>>());
}

fn write_values(field: &mut dyn FnMut(&[u8]), name: &HeaderName, values: &[&[u8]]) {
    field(name.as_ref());
    field(&(values.len() as u32).to_le_bytes());
    values.iter().for_each(|value| field(value));
}

#[cfg(test)]
mod tests {
    use http::header::ACCEPT;
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::http::testing::{field, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lists_match_just_when_their_items_do(
            one in vec("[aA]?|\"a, ?a\"", 1..3),
            other in vec("[aA]?|\"a, ?a\"", 1..3),
        ) {
            let (roles, in_one_line) = (Roles::default(), field(ACCEPT, one.join(" , ")));
            let variance = Variance::new(false, Comparison::Vary, [ACCEPT].into(), &in_one_line, &roles);
            let in_lines = other.iter().map(|item| (ACCEPT, item.parse().unwrap())).collect();
            prop_assert_eq!(variance.matching(&in_lines, &roles) == Match::Yes, one == other);
        }
    }
}
