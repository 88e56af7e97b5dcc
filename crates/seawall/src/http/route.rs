//! The route that a request has matched.

use std::{borrow::Cow, sync::Arc};

use http::request::Parts;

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
