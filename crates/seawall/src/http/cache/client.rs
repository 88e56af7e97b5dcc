//! What a client such as reqwest tells the cache, in the extensions of a request or a response.
#![cfg_attr(not(feature = "reqwest"), allow(dead_code))]

use http::HeaderName;

/// The client adds headers after the cache has seen the request, and they may be credentials.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HiddenHeaders;

impl HiddenHeaders {
    /// Whether a response that varies by this header may be one user's own.
    pub(super) fn may_name_user(name: &HeaderName) -> bool {
        let is_about_format = name.as_str().starts_with("accept");
        !is_about_format && !matches!(name.as_str(), "origin" | "user-agent")
    }
}

/// The client followed a redirect. The response's lifetime is not that of the redirect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Redirected;

/// The request can be sent only while its caller waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NeedsCaller;
