//! Invalidating the URLs that the response to a write names, in the caches of their own routes.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{Request, Response};
use pin_project::pin_project;
use seawall_core::{BoxFuture, dispatch::take, opaque_debug};

use super::RouteTable;
use crate::http::cache::WriteTarget;

pub(super) struct Write {
    table: Arc<RouteTable>,
    target: WriteTarget,
}

impl Write {
    pub(super) fn new<B>(table: &Arc<RouteTable>, request: &Request<B>) -> Box<Self> {
        Box::new(Self { table: table.clone(), target: WriteTarget::of(request) })
    }

    fn invalidate<B>(self, response: &Response<B>) -> BoxFuture<()> {
        let locations = self.target.locations_in(response);
        Box::pin(async move {
            for url in locations {
                if let Some(cache) = self.table.cache_for(self.target.path_in_router(&url)) {
                    self.target.invalidate(cache, &url).await;
                }
            }
        })
    }
}

/// The response future of an [`HttpStack`](super::HttpStack).
#[pin_project]
pub struct RouteFuture<F: Future> {
    #[pin]
    call: F,
    write: Option<Box<Write>>,
    /// The response is held back until a caller who follows it would not get an old page.
    invalidating: Option<Box<(BoxFuture<()>, F::Output)>>,
}

opaque_debug!(RouteFuture<F> where F: Future);

impl<F: Future> RouteFuture<F> {
    pub(super) fn new(call: F, write: Option<Box<Write>>) -> Self {
        Self { call, write, invalidating: None }
    }
}

impl<F: Future<Output = Result<Response<B>, Err>>, B, Err> Future for RouteFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        if this.invalidating.is_none() {
            let result = ready!(this.call.poll(cx));
            let (Some(write), Ok(response)) = (this.write.take(), &result) else {
                return Poll::Ready(result);
            };
            *this.invalidating = Some(Box::new((write.invalidate(response), result)));
        }
        ready!(take(&mut this.invalidating.as_mut()).0.as_mut().poll(cx));
        Poll::Ready(take(this.invalidating).1)
    }
}
