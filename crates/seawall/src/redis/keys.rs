//! The names of keys and channels. `docs/redis.md` lists them.
//!
//! Names that users chose are percent-encoded, so they cannot hold a separator or the braces that
//! decide a key's slot in a cluster.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::store::{Digest, Place};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) fn escaped(name: &str) -> impl Display {
    utf8_percent_encode(name, RESERVED)
}

pub(crate) struct KeyNames {
    namespace: String,
}

impl KeyNames {
    pub(crate) fn new(namespace: &str) -> Self {
        Self { namespace: escaped(namespace).to_string() }
    }

    pub(crate) fn events(&self) -> String {
        format!("{}:events", self.namespace)
    }

    pub(crate) fn heartbeat(&self, session: Digest) -> String {
        format!("{}:heartbeat:{session}", self.namespace)
    }

    pub(crate) fn resource(&self, cache: &str, resource: Digest) -> String {
        format!("{}:cache:{}:{{{resource}}}", self.namespace, escaped(cache))
    }

    pub(crate) fn place(&self, place: &Place) -> String {
        self.resource(&place.cache, place.resource)
    }

    pub(crate) fn invalidations(&self, cache: &str) -> String {
        format!("{}:cache:{}:invalidations", self.namespace, escaped(cache))
    }

    pub(crate) fn servers(&self, cache: &str) -> String {
        format!("{}:cache:{}:servers", self.namespace, escaped(cache))
    }

    /// `beside` is the limiter whose bucket for the same key decides the slot.
    pub(crate) fn bucket(&self, limiter: &str, beside: &str, key: Option<Digest>) -> String {
        let name = |limiter, key: &dyn Display| {
            format!("{}:limit:{}:{key}", self.namespace, escaped(limiter))
        };
        let first = name(beside, key.as_ref().map_or(&"all", |key| key));
        // A key without braces is in the same slot as one that has all of it in braces.
        if limiter == beside { first } else { name(limiter, &format_args!("{{{first}}}")) }
    }

    pub(crate) fn filter(&self, filter: &str, part: impl Display) -> String {
        format!("{}:filter:{{{}}}:{part}", self.namespace, escaped(filter))
    }
}
