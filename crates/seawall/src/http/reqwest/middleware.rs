//! The stack as middleware.
//!
//! The rest of the chain is only borrowed, and a stack needs a service that it can own. So the stack's
//! attempts are queued, and the caller's future runs them beside the stack.

use std::pin::pin;

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use seawall_core::{CallContext, Error, Rejection};
use tokio::sync::{mpsc, oneshot};
use tracing::{Instrument, Span};

use super::{
    ReqwestLayer,
    attempt::{ClientError, Sender},
};
use crate::http::cache::NeedsCaller;

struct QueuedAttempt {
    request: Request,
    context: CallContext,
    span: Span,
    reply: oneshot::Sender<reqwest_middleware::Result<Response>>,
}

impl QueuedAttempt {
    /// Gives the extensions as the rest of the chain has left them, unless the stack lost interest.
    async fn run(self, next: Next<'_>, mut extensions: Extensions) -> Option<Extensions> {
        let Self { request, context, span, mut reply } = self;
        let sending = context.scope(next.run(request, &mut extensions)).instrument(span);
        let result = tokio::select! {
            biased;
            () = reply.closed() => return None,
            result = sending => result,
        };
        reply.send(result).ok().map(|()| extensions)
    }
}

fn queueing(queue: mpsc::UnboundedSender<Box<QueuedAttempt>>) -> Sender {
    Sender::new(move |request| {
        let (reply, result) = oneshot::channel();
        let (context, span) = (CallContext::current(), Span::current());
        _ = queue.send(Box::new(QueuedAttempt { request, context, span, reply }));
        async move {
            // If the caller has left, nobody is blamed, and one who waits for the same load takes over.
            let result = result.await.map_err(|_| Error::Rejected(Rejection::DeadlineExceeded))?;
            result.map_err(Error::Inner)
        }
    })
}

#[async_trait::async_trait]
impl Middleware for ReqwestLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (origin, mut marks) = (request.url().origin(), extensions.clone());
        marks.insert(NeedsCaller);
        let mut call = pin!(self.send(request, marks, queueing(queue)));
        let mut attempts = FuturesUnordered::new();
        let result = loop {
            tokio::select! {
                biased;
                Some(left) = attempts.next() => extensions.extend(Option::unwrap_or_default(left)),
                result = &mut call => break result,
                Some(attempt) = queued.recv() => {
                    attempts.push(attempt.run(next.clone(), extensions.clone()));
                }
            }
        };
        result.map_err(|error| match error {
            Error::Inner(error) => error,
            // As the source of a context, it is found by `Rejection::find` and by a downcast alike.
            Error::Rejected(why) => {
                let context = format!("no response from {}: {why}", origin.ascii_serialization());
                anyhow::Error::new(why).context(context).into()
            }
        })
    }
}

impl ClientError for reqwest_middleware::Error {
    fn of_reqwest(&self) -> Option<&reqwest::Error> {
        match self {
            Self::Reqwest(error) => Some(error),
            // Its own calls, as for a token, say nothing of this host.
            Self::Middleware(_) => None,
        }
    }
}
