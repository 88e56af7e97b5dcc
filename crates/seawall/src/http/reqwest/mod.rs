//! A stack round reqwest, as its middleware or as a tower layer.

mod attempt;
mod convert;
mod middleware;
mod service;

use std::convert::Infallible;

use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body_util::combinators::BoxBody;
use seawall_core::{BoxFuture, Error};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use self::attempt::Sender;
pub(crate) use self::attempt::Transport;
pub(super) use self::convert::HostId;
pub use self::service::ReqwestService;
use crate::http::Body;

pub(crate) type StackRequest = Request<BoxBody<Bytes, BoxError>>;
pub(crate) type StackResponse = Response<Body<reqwest::Body>>;

/// A stack for reqwest. [`reqwest`](crate::stack::ReqwestExt::reqwest) makes one.
///
/// It is middleware for `reqwest-middleware`. A call that the stack refuses is an error, in which
/// [`Rejection::find`](crate::Rejection::find) finds the reason. Whatever the server answers is a
/// response.
///
/// ```
/// use reqwest_middleware::ClientBuilder;
/// use seawall::{Rejection, prelude::*};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let stack = Stack::client().build()?;
/// let web = ClientBuilder::new(reqwest::Client::new()).with(stack.reqwest()).build();
///
/// match web.get("https://api.example/items/7").send().await {
///     Ok(response) => println!("{}", response.error_for_status()?.text().await?),
///     Err(error) => match Rejection::find(&error) {
///         Some(Rejection::CircuitOpen { retry_after }) => println!("try again in {retry_after:?}"),
///         _ => return Err(error.into()),
///     },
/// }
/// # Ok(()) }
/// ```
///
/// It is also a tower layer, which makes a [`ReqwestService`]. `docs/clients.md` says what is
/// retried and cached.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReqwestLayer(BoxCloneSyncService<StackRequest, StackResponse, Infallible>);

impl ReqwestLayer {
    /// Takes a stack that is round a [`Transport`].
    pub(crate) fn new<S>(stack: S) -> Self
    where
        S: Service<StackRequest, Response = StackResponse, Error = Infallible>,
        S: Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        Self(BoxCloneSyncService::new(stack))
    }

    /// Passes a request through the stack, which gives each of its attempts to `sender`.
    fn send<E: From<reqwest::Error> + Send + 'static>(
        &self,
        request: reqwest::Request,
        mut extensions: Extensions,
        sender: Sender,
    ) -> impl Future<Output = Result<reqwest::Response, Error<E>>> + Send + use<E> {
        let (stack, url) = (self.0.clone(), request.url().clone());
        extensions.insert(sender);
        // Unboxed, the compiler cannot prove that a future which holds it is `Send`.
        let calling = convert::for_stack(request, extensions)
            .map(|request| Box::pin(stack.oneshot(request)) as BoxFuture<_>);
        async move {
            let Ok(response) = calling.map_err(|bad| Error::Inner(bad.into()))?.await;
            convert::for_caller(response, url)
        }
    }
}
