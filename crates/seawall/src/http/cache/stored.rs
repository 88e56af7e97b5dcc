//! What a leader's call leaves for others.

use std::time::SystemTime;

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version,
    header::{AGE, DATE},
};
use seawall_core::{Rejection, SharedFailure};

use super::{audience::Class, fields::for_others, variance::Variance};
use crate::{
    http::{Body, Buffered, call::CopiedFailure, rejection::Personal},
    policy::share::{Served, Source},
};

pub(super) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
/// A header's place in its map, and the allocation of its value.
const FIELD_SIZE: usize = 160;

/// The result of an HTTP call as a cache or a flight keeps it. It is boxed, since a load moves it often.
#[derive(Debug, PartialEq, Eq)]
pub struct Stored(pub(super) Box<Content>);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Content {
    Response(Variance, Snapshot),
    Error(Variance, SharedFailure),
    /// The response to a request of this class could not be shared.
    Unshareable(Class),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Snapshot {
    pub(super) status: StatusCode,
    pub(super) version: Version,
    pub(super) headers: HeaderMap,
    pub(super) body: Buffered,
    /// Present if the response is a failure, with the rejection if it is one.
    pub(super) failure: Option<Option<Rejection>>,
    /// Present if it is a rejection that was worded for one request, and so must be anew for another.
    pub(super) personal: Option<Rejection>,
}

impl Snapshot {
    /// Everything but the body. Extensions are left behind: any may be one caller's own.
    pub(super) fn of_head<B>(response: &Response<B>, failed: bool) -> Self {
        let mut headers = for_others(response.headers());
        // Otherwise the server would date each copy anew.
        if !headers.contains_key(DATE) {
            let now = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()));
            headers.extend(now.map(|now| (DATE, now)));
        }
        Self {
            status: response.status(),
            version: response.version(),
            headers,
            body: Buffered::default(),
            failure: failed.then(|| response.extensions().get().cloned()),
            personal: response
                .extensions()
                .get::<Personal>()
                .and(response.extensions().get().cloned()),
        }
    }

    #[inline]
    pub(super) fn replay<B>(&self, served: Served) -> Response<Body<B>> {
        let mut response = Response::new(Body::buffered(self.body.clone()));
        *response.status_mut() = self.status;
        *response.version_mut() = self.version;
        let headers = response.headers_mut();
        headers.clone_from(&self.headers);
        let status = match served.source {
            Source::Flight => "seawall; fwd=miss; collapsed",
            Source::Fresh => "seawall; hit",
            Source::Stale => "seawall; hit; detail=stale",
        };
        headers.append(CACHE_STATUS, HeaderValue::from_static(status));
        if served.source != Source::Flight {
            headers.insert(AGE, served.age.as_secs().into());
        }
        if let Some(rejection) = &self.failure {
            response.extensions_mut().insert(CopiedFailure);
            if let Some(rejection) = rejection {
                response.extensions_mut().insert(rejection.clone());
            }
        }
        response
    }
}

impl Stored {
    pub(super) fn new(content: Content) -> Self {
        Self(Box::new(content))
    }

    /// A response that any request fits.
    #[cfg(test)]
    pub(super) fn of(snapshot: Snapshot) -> Self {
        let (matching, roles) =
            (super::variance::Comparison::Vary, super::fields::Roles::default());
        let variance = Variance::new(true, matching, [].into(), &HeaderMap::new(), &roles);
        Self::new(Content::Response(variance, snapshot))
    }

    pub(super) fn snapshot(&self) -> Option<&Snapshot> {
        match &*self.0 {
            Content::Response(_, snapshot) => Some(snapshot),
            Content::Error(..) | Content::Unshareable(_) => None,
        }
    }

    pub(super) fn heap_size(&self) -> usize {
        let Content::Response(variance, Snapshot { headers, body, .. }) = &*self.0 else {
            return size_of::<Content>();
        };
        let fields =
            headers.iter().chain(body.trailers.iter().flat_map(|trailers| trailers.iter()));
        let fields = fields.map(|(name, value)| name.as_str().len() + value.len() + FIELD_SIZE);
        let names = (variance.vary.len() + variance.clues.len()) * FIELD_SIZE / 2;
        size_of::<Content>() + body.data.len() + fields.sum::<usize>() + names
    }
}
