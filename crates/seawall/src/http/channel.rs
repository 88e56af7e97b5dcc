//! One type for a tonic channel, whatever layers it has.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use seawall_core::BoxFuture;
use tonic::{body::Body, transport::Error};
use tower::{BoxError, Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_layer::Layer;

use super::{HttpLayer, delivery::Unserved, render::LOCAL, request::Resender, transport::unsent};

/// A tonic channel, or a balancer over several, behind any layers.
///
/// [`HttpLayer::channel`] makes one. It fits in a field, as `ItemsClient<GuardedChannel>`.
#[derive(Clone, Debug)]
pub struct GuardedChannel(BoxCloneSyncService<Request<Body>, Response<Body>, Error>);

impl GuardedChannel {
    /// Boxes a service that has its layers already.
    pub fn new<S, B>(channel: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error = Error, Future: Send + 'static>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(BoxCloneSyncService::new(channel.map_response(|response| response.map(Body::new))))
    }
}

impl<L: Clone> HttpLayer<L> {
    /// Puts the layer round a tonic channel.
    ///
    /// Unlike `layer`, this can read the channel's errors. A call that the server never saw, as when
    /// it retires a connection, is sent again whatever its method, and no layer counts it as a failure.
    pub fn channel<S, B>(&self, channel: S) -> GuardedChannel
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Error, Future: Send + 'static>,
        S: Clone + Send + Sync + 'static,
        Self: Layer<GuardedChannel>,
        <Self as Layer<GuardedChannel>>::Service: Service<Request<Body>, Response = Response<B>, Error = Error, Future: Send + 'static>
            + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let resending = service_fn(move |request| send(channel.clone(), request));
        GuardedChannel::new(
            self.for_channel().layer(GuardedChannel(BoxCloneSyncService::new(resending))),
        )
    }
}

async fn send<S>(mut channel: S, mut request: Request<Body>) -> Result<S::Response, Error>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Error>,
{
    let mut kept = Resender::keep(&mut request);
    loop {
        let error = match channel.ready().await?.call(request).await {
            Ok(mut response) => {
                // Only the layers round this may say that a rejection is the client's own.
                response.headers_mut().remove(LOCAL);
                return Ok(response);
            }
            Err(error) => error,
        };
        let why = unsent(&error).filter(|why| *why != Unserved::Refused);
        let Some(again) = why.and_then(|why| kept.as_mut()?.again(why)) else {
            return Err(error);
        };
        request = again.await.ok_or(error)?;
    }
}

impl Service<Request<Body>> for GuardedChannel {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.0.call(request)
    }
}
