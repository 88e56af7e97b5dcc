//! What a caller wants of a whole response: its head, a range of it, or word that it is unchanged.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE,
        CONTENT_TYPE, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE, TRAILER,
        TRANSFER_ENCODING,
    },
};

use super::{audience::Class, range::Selection, validators};
use crate::http::{Body, Buffered};

/// These are true only of a message that carries the whole body.
const CHECKSUMS: [&str; 2] = ["content-digest", "content-md5"];

/// What a request asks of a response, beyond the response itself.
#[derive(Debug)]
pub(super) struct Preconditions {
    is_head: bool,
    /// `None` for a plain request, which so costs no allocation.
    conditions: Option<Box<HeaderMap>>,
}

impl Preconditions {
    #[inline]
    pub(super) fn of<B>(request: &Request<B>, class: Class) -> Self {
        let (method, headers) = (request.method(), request.headers());
        let has_any = class.is_conditional && method.is_safe() && headers.keys().any(is_condition);
        let conditions = has_any.then(|| {
            let fields = headers.iter().filter(|(name, _)| is_condition(name));
            Box::new(fields.map(|(name, value)| (name.clone(), value.clone())).collect())
        });
        Self { is_head: method == Method::HEAD, conditions }
    }

    pub(super) fn is_head(&self) -> bool {
        self.is_head
    }

    /// The names of the request's conditions.
    pub(super) fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.conditions.iter().flat_map(|conditions| conditions.keys())
    }

    /// Cuts a whole response down to what was asked. A range needs the body in memory.
    #[inline]
    pub(super) fn grant<B>(&self, response: &mut Response<Body<B>>, whole: Option<&Buffered>) {
        let conditions = self.conditions.as_deref().filter(|_| response.status().is_success());
        if conditions.is_some_and(|asked| validators::caller_has(asked, response.headers())) {
            return without_content(response, StatusCode::NOT_MODIFIED);
        }
        match (whole, conditions) {
            (Some(whole), _) if self.is_head => head_only(response, whole),
            (Some(whole), Some(asked)) => cut_to_range(response, whole, asked),
            _ => {}
        }
    }
}

#[inline]
fn is_condition(name: &HeaderName) -> bool {
    matches!(*name, IF_NONE_MATCH | IF_MODIFIED_SINCE | RANGE | IF_RANGE)
}

fn head_only<B>(response: &mut Response<Body<B>>, whole: &Buffered) {
    // An empty body may be that of a response to another HEAD, which tells nothing of the length.
    if !whole.data.is_empty() {
        response.headers_mut().insert(CONTENT_LENGTH, whole.data.len().into());
    }
    *response.body_mut() = Body::default();
}

fn cut_to_range<B>(response: &mut Response<Body<B>>, whole: &Buffered, asked: &HeaderMap) {
    let length = whole.data.len();
    let can_be_cut = response.status() == StatusCode::OK
        && whole.trailers.is_none()
        && validators::range_applies(asked, response.headers());
    let content_range = match Selection::of(asked, length) {
        Selection::Part(part) if can_be_cut => {
            let content_range = format!("bytes {}-{}/{length}", part.start, part.end - 1);
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            response.headers_mut().insert(CONTENT_LENGTH, part.len().into());
            *response.body_mut() = Body::buffered(whole.data.slice(part).into());
            content_range
        }
        Selection::Nothing if can_be_cut => {
            without_content(response, StatusCode::RANGE_NOT_SATISFIABLE);
            // The resource's freshness is not this refusal's.
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            format!("bytes */{length}")
        }
        _ => return,
    };
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(content_range).map(|value| (CONTENT_RANGE, value)));
    for name in CHECKSUMS {
        headers.remove(name);
    }
}

fn without_content<B>(response: &mut Response<Body<B>>, status: StatusCode) {
    *response.status_mut() = status;
    *response.body_mut() = Body::default();
    let headers = response.headers_mut();
    for name in [
        CONTENT_ENCODING,
        CONTENT_LANGUAGE,
        CONTENT_LENGTH,
        CONTENT_TYPE,
        TRAILER,
        TRANSFER_ENCODING,
    ] {
        headers.remove(name);
    }
    for name in CHECKSUMS {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests;
