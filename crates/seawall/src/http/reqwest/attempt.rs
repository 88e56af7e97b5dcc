//! The innermost service of a stack for reqwest, which has each attempt sent.

use std::{
    convert::Infallible,
    error::Error as StdError,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use http::Response;
use seawall_core::{BoxFuture, Error, Rejection, SharedFailure, protocol::Call};
use tower::Service;

use super::{
    StackRequest,
    convert::{self, Failed},
};
use crate::http::{
    Body, Http, HttpCall,
    cache::SeenHeaders,
    delivery::{Repeated, Unserved},
    transport::{describe, unsent},
};

type Answer = Response<reqwest::Body>;
type Sending = BoxFuture<Result<Answer, Infallible>>;

/// In the extensions of a request: what sends its attempts.
#[derive(Clone)]
pub(super) struct Sender(Arc<dyn Fn(StackRequest) -> Sending + Send + Sync>);

impl Sender {
    pub(super) fn new<E: ClientError, Fut>(
        send: impl Fn(reqwest::Request) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<reqwest::Response, Error<E>>> + Send + 'static,
    {
        Self(Arc::new(move |request| {
            let (call, uri) = (HttpCall::new(&Http::default(), &request), request.uri().clone());
            let seen = SeenHeaders::of(request.headers());
            let sending = convert::for_client(request).map(|(request, it)| (send(request), it));
            Box::pin(async move {
                let (sending, body_broke) = match sending {
                    Ok(sending) => sending,
                    Err(bad) => return Ok(failure(&call, E::from(bad), false)),
                };
                Ok(match sending.await {
                    Ok(response) => convert::from_client(response, &uri, seen),
                    Err(Error::Rejected(why)) => refusal(&call, why),
                    Err(Error::Inner(error)) => {
                        failure(&call, error, body_broke.is_some_and(|it| it.load(Relaxed)))
                    }
                })
            })
        }))
    }
}

/// The error of reqwest, or of the middleware round it.
pub(super) trait ClientError: StdError + From<reqwest::Error> + Send + 'static {
    fn of_reqwest(&self) -> Option<&reqwest::Error>;
}

/// The layers judge a call by its response, so an error crosses them inside one.
fn failure<E: ClientError>(call: &HttpCall, error: E, body_broke: bool) -> Answer {
    let (text, own) = (SharedFailure::from_error(&describe(&error)), error.of_reqwest());
    let why = match own {
        _ if body_broke => Rejection::UploadBroken,
        Some(own) if own.is_builder() || own.is_redirect() => Rejection::Unsendable(text),
        Some(_) => Rejection::Unreachable(text),
        None => Rejection::find(&error).cloned().unwrap_or(Rejection::Unsendable(text)),
    };
    let is_unsent = own.is_some_and(|own| own.is_connect() || unsent(own).is_some());
    let mut response = refusal(call, why);
    let marks = response.extensions_mut();
    if is_unsent && !body_broke {
        marks.insert(Unserved::Refused);
    }
    // The server may have acted before a redirect failed, and the error need not say that there was one.
    marks.insert(Repeated);
    marks.insert(Failed::new(error));
    response
}

fn refusal(call: &HttpCall, why: Rejection) -> Answer {
    let Ok::<Response<Body<reqwest::Body>>, Infallible>(response) = call.reject(why);
    response.map(reqwest::Body::wrap)
}

/// Gives each request to the sender that came with it.
#[derive(Clone, Copy, Debug)]
pub struct Transport;

impl Service<StackRequest> for Transport {
    type Response = Answer;
    type Error = Infallible;
    type Future = Sending;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: StackRequest) -> Self::Future {
        match request.extensions_mut().remove() {
            Some(Sender(send)) => send(request),
            None => {
                let call = HttpCall::new(&Http::default(), &request);
                Box::pin(std::future::ready(Ok(refusal(&call, Rejection::NoEndpoint))))
            }
        }
    }
}
