//! The stack as a tower layer round reqwest's client.

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::TryFutureExt;
use http::Extensions;
use reqwest::{Request, Response};
use seawall_core::{BoxFuture, Error};
use tower::{Service, ServiceExt};
use tower_layer::Layer;

use super::{
    ReqwestLayer,
    attempt::{ClientError, Sender},
};

/// reqwest's `Client` behind a stack, as a tower service. It is always ready.
///
/// ```
/// use seawall::{Error, prelude::*};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let client = reqwest::Client::new();
/// let web = Stack::client().build()?.reqwest().layer(client.clone());
///
/// match web.execute(client.get("https://api.example/items/7").build()?).await {
///     Ok(response) => println!("{}", response.text().await?),
///     Err(Error::Rejected(why)) => println!("the stack says: {why}"),
///     Err(Error::Inner(error)) => println!("reqwest says: {error}"),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ReqwestService {
    stack: ReqwestLayer,
    sender: Sender,
}

impl ReqwestService {
    /// Sends a request, as the client's method of this name does.
    pub fn execute(&self, request: Request) -> BoxFuture<Result<Response, Error<reqwest::Error>>> {
        Box::pin(self.stack.send(request, Extensions::new(), self.sender.clone()))
    }
}

impl<S> Layer<S> for ReqwestLayer
where
    S: Service<Request, Response = Response, Error = reqwest::Error, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    type Service = ReqwestService;

    fn layer(&self, client: S) -> ReqwestService {
        let send = move |request| client.clone().oneshot(request).map_err(Error::Inner);
        ReqwestService { stack: self.clone(), sender: Sender::new(send) }
    }
}

impl Service<Request> for ReqwestService {
    type Response = Response;
    type Error = Error<reqwest::Error>;
    type Future = BoxFuture<Result<Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.execute(request)
    }
}

impl fmt::Debug for ReqwestService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestService").finish_non_exhaustive()
    }
}

impl ClientError for reqwest::Error {
    fn of_reqwest(&self) -> Option<&reqwest::Error> {
        Some(self)
    }
}
