//! What a rejection tells of itself, beyond its status.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Request, Response,
    header::{CONTENT_TYPE, RETRY_AFTER},
    request::Parts,
};
use seawall_core::Rejection;
use serde_json::json;

use super::{Buffered, Http, HttpSettings, render};

static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// In the extensions of a rejection's response, beside the [`Rejection`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectedBy {
    /// The layer's name.
    pub layer: Arc<str>,
    /// The pattern of the stack's route or of axum's, or else the host and the path, without ids.
    pub route: Option<String>,
}

/// For [`render_with`](super::HttpLayer::render_with): answers in `application/problem+json` (RFC 9457).
///
/// Besides `title`, `status` and `detail` it has the rejection's `cause`, and where there is one
/// its `retry_after` in seconds and the request's `X-Request-Id` as `request_id`.
pub fn problem_json(why: &Rejection, head: &Parts, response: &mut Response<Bytes>) {
    let status = response.status();
    let mut problem = json!({
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": why.to_string(),
        "cause": why.as_str(),
    });
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    if let Some(seconds) =
        response.headers().get(RETRY_AFTER).and_then(|it| text(it).parse::<u64>().ok())
    {
        problem["retry_after"] = seconds.into();
    }
    if let Some(id) = head.headers.get(&REQUEST_ID) {
        problem["request_id"] = text(id).into();
    }
    *response.body_mut() = problem.to_string().into();
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
}

/// The response that a layer would give for a rejection, for one that you have from `run` or a handle.
/// An axum handler can return it.
pub fn response_for(why: &Rejection) -> Response<Buffered> {
    render::http(why).map(Buffered::from)
}

/// In the extensions of a request: a copy of its head, made once for all the layers that have these
/// settings, and for those further in that word no rejections of their own.
#[derive(Clone, Debug)]
pub(super) struct KeptHead {
    pub(super) settings: Arc<HttpSettings>,
    pub(super) head: Arc<Parts>,
}

/// In the extensions of a rejection's response that may hold something of its request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Personal;

impl Http {
    /// The settings that want a copy of each request's head, if any do.
    #[inline]
    fn head_keeper(&self) -> Option<&Arc<HttpSettings>> {
        self.custom.as_ref().filter(|custom| custom.keeps_head)
    }

    #[inline]
    pub(super) fn keep_head(&self, head: &mut Parts) {
        if let Some(own) = self.head_keeper()
            && head.extensions.get().is_none_or(|kept: &KeptHead| !Arc::ptr_eq(&kept.settings, own))
        {
            head.extensions
                .insert(KeptHead { settings: own.clone(), head: Arc::new(head.clone()) });
        }
    }

    #[inline]
    pub(super) fn kept_head<B>(&self, request: &Request<B>) -> Option<KeptHead> {
        let own = self.head_keeper()?;
        let kept =
            request.extensions().get().filter(|kept: &&KeptHead| Arc::ptr_eq(&kept.settings, own));
        let anew = || KeptHead { settings: own.clone(), head: Arc::new(head_of(request)) };
        Some(kept.cloned().unwrap_or_else(anew))
    }
}

fn head_of<B>(request: &Request<B>) -> Parts {
    let (mut head, ()) = Request::new(()).into_parts();
    (head.method, head.uri, head.version) =
        (request.method().clone(), request.uri().clone(), request.version());
    (head.headers, head.extensions) = (request.headers().clone(), request.extensions().clone());
    head
}
