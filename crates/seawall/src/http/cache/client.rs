//! What a client such as reqwest tells the cache, in the extensions of a request or a response.
#![cfg_attr(not(feature = "reqwest"), allow(dead_code))]

use http::{
    HeaderMap, HeaderName,
    header::{ACCEPT_ENCODING, ORIGIN},
};

/// The client adds headers after the cache has seen the request, and they may be credentials.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HiddenHeaders;

/// In such a client's response: the headers of its request that the cache has seen.
#[derive(Clone, Debug)]
pub(crate) struct SeenHeaders(Vec<HeaderName>);

impl SeenHeaders {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        Self(headers.keys().cloned().collect())
    }

    /// Whether the cache can match a response that varies by this header. A client decodes what it
    /// asks to have encoded, and only a browser acts on what `Origin` changes.
    pub(super) fn can_match(&self, name: &HeaderName) -> bool {
        self.0.contains(name) || [ACCEPT_ENCODING, ORIGIN].contains(name)
    }
}

/// The client followed a redirect. The response's lifetime is not that of the redirect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Redirected;

/// The request can be sent only while its caller waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NeedsCaller;
