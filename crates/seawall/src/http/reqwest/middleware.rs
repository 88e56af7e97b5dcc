//! The stack as middleware.
//!
//! The rest of the chain is only borrowed, and a stack needs a service that it can own. So the stack's
//! attempts are queued, and the caller's future runs them beside the stack.

use http::Extensions;
use parking_lot::Mutex;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use seawall_core::{Error, run::serving};

use super::{
    ReqwestLayer,
    attempt::{ClientError, Sender},
};
use crate::http::cache::NeedsCaller;

#[async_trait::async_trait]
impl Middleware for ReqwestLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let (origin, mut marks) = (request.url().origin(), extensions.clone());
        marks.insert(NeedsCaller);
        // A hedge's attempts overlap, so each has a copy, and gives back what the rest of the chain has left in it.
        let shared = &Mutex::new(extensions);
        let attempt = move |request: Box<Request>| async move {
            let mut own = shared.lock().clone();
            let result = next.run(*request, &mut own).await;
            shared.lock().extend(own);
            result
        };
        let result = serving(
            |attempts| self.send(request, marks, Sender::new(move |it| attempts.ask(Box::new(it)))),
            attempt,
        )
        .await;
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
