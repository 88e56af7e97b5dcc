//! The route that a request has matched.

use std::{borrow::Cow, fmt, sync::Arc};

use http::{Request, Uri, request::Parts};
use seawall_core::protocol::Route;

use super::{Http, grpc, subject::is_id};

const LONGEST_WORD: usize = 20;
const LONGEST_NAME: usize = 128;

/// In the extensions of a request that one of a stack's routes has matched: the path in its pattern.
#[derive(Clone)]
pub(crate) struct MatchedRoute(pub(crate) Arc<str>);

/// axum's route, or else the stack's, or else the path.
pub(crate) fn route(head: &Parts) -> Cow<'_, str> {
    #[cfg(feature = "axum")]
    if let Some(route) = in_axum::route(head) {
        return route;
    }
    head.extensions.get().map_or(head.uri.path(), |MatchedRoute(path)| path).into()
}

/// A call's route, as kept for a rejection.
#[derive(Clone, Debug)]
pub(super) enum RouteName {
    Declared(Arc<str>),
    #[cfg(feature = "axum")]
    Axum(axum::extract::MatchedPath),
    Target(Box<Uri>),
    GrpcMethod(Box<Uri>),
}

impl RouteName {
    #[inline]
    pub(super) fn of<B>(protocol: &Http, request: &Request<B>) -> Self {
        if let Some(pattern) = protocol.configured.as_ref().and_then(|own| own.route.clone()) {
            return Self::Declared(pattern);
        }
        // One of tonic's routes is all the methods of a service.
        if grpc::is_call(request) {
            return Self::GrpcMethod(Box::new(request.uri().clone()));
        }
        #[cfg(feature = "axum")]
        if let Some(path) = request.extensions().get() {
            return Self::Axum(axum::extract::MatchedPath::clone(path));
        }
        Self::Target(Box::new(request.uri().clone()))
    }

    pub(super) fn as_route(&self) -> Route<'_> {
        if let Self::Declared(pattern) = self {
            Route::Declared(pattern)
        } else {
            Route::Other(self)
        }
    }
}

impl fmt::Display for RouteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declared(pattern) => f.write_str(pattern),
            #[cfg(feature = "axum")]
            Self::Axum(path) => f.write_str(path.as_str()),
            Self::Target(uri) | Self::GrpcMethod(uri) => {
                // What comes before an `@` is a user and a password.
                let host = uri.authority().and_then(|it| it.as_str().rsplit('@').next());
                let path = without_ids(uri.path(), matches!(self, Self::GrpcMethod(_)));
                write!(f, "{}{path}", shortened(host.unwrap_or_default()))
            }
        }
    }
}

/// A path as a log may show it. Any segment but a plain word could be a secret or a person's name,
/// and becomes `{id}`.
pub(super) fn without_ids(path: &str, is_grpc: bool) -> String {
    let is_word = |segment: &str| {
        let is_letter = |letter: u8| letter.is_ascii_lowercase() || b"-_".contains(&letter);
        let name = segment.trim_end_matches(|it: char| it.is_ascii_digit());
        name.bytes().all(is_letter) && segment.len() <= LONGEST_WORD && !is_id(segment)
    };
    let is_shown = |segment: &str| is_grpc || segment.starts_with('{') || is_word(segment);
    let segments = path.split('/').map(|segment| if is_shown(segment) { segment } else { "{id}" });
    shortened(&segments.take(LONGEST_NAME).collect::<Vec<_>>().join("/"))
}

/// A caller can send a name of any length.
pub(super) fn shortened(name: &str) -> String {
    name.chars().take(LONGEST_NAME).collect()
}

#[cfg(feature = "axum")]
mod in_axum {
    use std::{
        borrow::Cow,
        convert::Infallible,
        future::ready,
        pin::pin,
        sync::LazyLock,
        task::{Context, Poll, Waker},
    };

    use axum::{
        Router,
        extract::{MatchedPath, OriginalUri, Request},
        response::Response,
    };
    use http::{Extensions, request::Parts};
    use tower::{Service, service_fn};

    use crate::http::grpc;

    pub(super) fn route(head: &Parts) -> Option<Cow<'_, str>> {
        let route: Cow<'_, str> = match head.extensions.get::<MatchedPath>() {
            Some(route) => route.as_str().into(),
            None if head.extensions.get::<OriginalUri>().is_some() => {
                let prefix = nested_prefix(&head.extensions)?;
                format!("/{}", prefix.as_str().trim_matches('/')).into()
            }
            None => return None,
        };
        // tonic's services have routes of this shape, and each method is a key. The content type
        // alone would not do: a caller could forge it to get a key for each path.
        (!route.ends_with("/{*rest}") || !grpc::is_content(&head.headers)).then_some(route)
    }

    /// axum shows the prefix of a `nest_service` only to a router inside it, so one is asked.
    fn nested_prefix(extensions: &Extensions) -> Option<MatchedPath> {
        static ECHO: LazyLock<Router> = LazyLock::new(|| {
            let echo = service_fn(|request: Request| {
                let mut response = Response::<axum::body::Body>::default();
                *response.extensions_mut() = request.into_parts().0.extensions;
                ready(Ok::<_, Infallible>(response))
            });
            Router::new().route_service("/", echo)
        });
        let mut request = <Request>::default();
        request.extensions_mut().clone_from(extensions);
        match pin!(ECHO.clone().call(request)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(mut response)) => response.extensions_mut().remove(),
            Poll::Pending => None,
        }
    }
}
