//! reqwest's requests and responses as `http`'s, and back, with nothing lost on the way.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use foldhash::fast::FixedState;
use http::{Extensions, Request, Response, Uri};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::{ResponseBuilderExt, Url};
use seawall_core::Error;

use super::{StackRequest, StackResponse};
use crate::http::{
    cache::{HiddenHeaders, Redirected, SeenHeaders},
    request::{Replayable, in_memory},
};

/// In the extensions of a request: a hash of its host and port.
#[derive(Clone, Copy)]
pub(in crate::http) struct HostId(pub(in crate::http) u64);

/// In the extensions of the response that stands for an error inside the stack.
pub(super) struct Failed<E>(Arc<Mutex<Option<E>>>);

impl<E> Failed<E> {
    pub(super) fn new(error: E) -> Self {
        Self(Arc::new(Mutex::new(Some(error))))
    }
}

impl<E> Clone for Failed<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(super) fn for_stack(
    request: reqwest::Request,
    extensions: Extensions,
) -> reqwest::Result<StackRequest> {
    let mut request = Request::<reqwest::Body>::try_from(request)?;
    let is_in_memory = request.body().as_bytes().is_some();
    let host = HostId(FixedState::default().hash_one(request.uri().authority()));
    let marks = request.extensions_mut();
    marks.extend(extensions);
    marks.insert(host);
    marks.insert(if is_in_memory { Replayable::Always } else { Replayable::UntilRead });
    marks.insert(HiddenHeaders);
    Ok(request.map(|body| body.map_err(Into::into).boxed()))
}

/// Also gives, for a stream, a flag that is set if it breaks. Over HTTP/2 the error does not say so.
pub(super) fn for_client(
    request: StackRequest,
) -> reqwest::Result<(reqwest::Request, Option<Arc<AtomicBool>>)> {
    let is_stream = request.extensions().get() == Some(&Replayable::UntilRead);
    let body_broke = is_stream.then(Arc::<AtomicBool>::default);
    let request = request.map(|body| match body_broke.clone() {
        Some(broke) => reqwest::Body::wrap(body.map_err(move |error| {
            broke.store(true, Relaxed);
            error
        })),
        // reqwest follows a 307 or a 308 only with a body that it can clone.
        None => in_memory(body).into(),
    });
    let mut request = reqwest::Request::try_from(request)?;
    request.body_mut().take_if(|body| body.as_bytes().is_some_and(<[u8]>::is_empty));
    Ok((request, body_broke))
}

pub(super) fn from_client(
    response: reqwest::Response,
    asked: &Uri,
    seen: SeenHeaders,
) -> Response<reqwest::Body> {
    let redirected = (asked != response.url().as_str()).then(|| response.url().clone());
    let mut response = Response::from(response);
    response.extensions_mut().insert(seen);
    if let Some(url) = redirected {
        response.extensions_mut().insert(Redirected);
        set_url(&mut response, url);
    }
    response
}

pub(super) fn for_caller<E: Send + 'static>(
    mut response: StackResponse,
    mut asked: Url,
) -> Result<reqwest::Response, Error<E>> {
    let marks = response.extensions_mut();
    if let Some(error) = marks.remove().and_then(|Failed(error)| error.lock().take()) {
        return Err(Error::Inner(error));
    }
    if let Some(why) = marks.remove() {
        return Err(Error::Rejected(why));
    }
    if marks.remove::<Redirected>().is_none() {
        // reqwest leaves it out too.
        asked.set_fragment(None);
        set_url(&mut response, asked);
    }
    Ok(response.map(reqwest::Body::wrap).into())
}

/// reqwest reads the URL from an extension that only its builder's method can make.
fn set_url<B>(response: &mut Response<B>, url: Url) {
    let marks = Response::builder().url(url).extensions_mut().map(std::mem::take);
    response.extensions_mut().extend(marks.unwrap_or_default());
}
