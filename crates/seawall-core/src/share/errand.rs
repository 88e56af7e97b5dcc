//! One caller's business with a cache or a coalescer.

use std::{fmt::Display, sync::Arc, time::Duration};

use tower::{Service, ServiceExt};

use super::{Capture, Failure, Fit, Purpose, Rules, Served};
use crate::{
    Rejection, SharedFailure,
    dispatch::take,
    fallback::Cause,
    protocol::{Call, Outcome},
};

/// A caller that can be answered with a value of type `V`, or sent to the origin once.
pub trait Errand<V>: Send + 'static {
    /// What the caller gets.
    type Output: Send + 'static;

    /// As [`Rules::fit`].
    fn fit(&self, _value: &V) -> Fit {
        Fit::Yes
    }

    /// As [`Rules::max_age`].
    fn max_age(&self) -> Option<Duration> {
        None
    }

    /// As [`Rules::waits_on_chance`].
    fn waits_on_chance(&self) -> bool {
        false
    }

    /// Answers with another's value.
    fn answer(&self, value: &V, served: Served) -> Self::Output;

    /// Answers with a rejection.
    fn refuse(&self, why: Rejection) -> Self::Output;

    /// The call to the origin. It does nothing until it is polled, and may outlive the caller.
    fn run(
        &mut self,
        purpose: Purpose,
        basis: Option<&V>,
    ) -> impl Future<Output = Ran<Self::Output, V>> + Send + 'static + use<Self, V>;
}

/// The end of a call to the origin.
#[derive(Debug)]
pub struct Ran<Output, V> {
    pub(crate) output: Output,
    /// Whether a stale value would be a better answer.
    pub(crate) failed: bool,
    pub(crate) capture: Capture<V>,
}

/// A request on its way through a layer.
pub(crate) struct Request<S, Req, R, C, W> {
    unsent: Option<(S, Req)>,
    rules: Arc<R>,
    call: C,
    /// Outlasts the request, for a stale value may answer after that has been sent.
    wish: W,
}

impl<S: Service<Req>, Req, R, C, W> Request<S, Req, R, C, W>
where
    R: Rules<Req, S::Response, S::Error, Wish = W>,
{
    #[inline]
    pub(crate) fn new(service: S, request: Req, rules: Arc<R>, call: C) -> Self {
        Self { wish: rules.wish(&request), unsent: Some((service, request)), rules, call }
    }
}

impl<S, Req, R, C, W> Errand<R::Value> for Request<S, Req, R, C, W>
where
    S: Service<Req, Response: Send, Error: Display + Send, Future: Send> + Send + 'static,
    Req: Send + 'static,
    R: Rules<Req, S::Response, S::Error, Wish = W>,
    W: Send + 'static,
    C: Call<S::Response, S::Error> + Clone + Send + 'static,
{
    type Output = Result<S::Response, S::Error>;

    fn fit(&self, value: &R::Value) -> Fit {
        self.unsent.as_ref().map_or(Fit::Alone, |(_, request)| self.rules.fit(request, value))
    }

    fn max_age(&self) -> Option<Duration> {
        self.rules.max_age(&self.unsent.as_ref()?.1)
    }

    fn waits_on_chance(&self) -> bool {
        self.unsent.as_ref().is_some_and(|(_, request)| self.rules.waits_on_chance(request))
    }

    fn answer(&self, value: &R::Value, served: Served) -> Self::Output {
        self.rules.replay(&self.wish, value, served).or_else(|why| self.call.reject(why))
    }

    fn refuse(&self, why: Rejection) -> Self::Output {
        self.call.reject(why)
    }

    #[inline]
    fn run(
        &mut self,
        purpose: Purpose,
        basis: Option<&R::Value>,
    ) -> impl Future<Output = Ran<Self::Output, R::Value>> + use<S, Req, R, C, W> {
        let ((service, mut request), rules, call) =
            (take(&mut self.unsent), self.rules.clone(), self.call.clone());
        let mut memo = rules.prepare(&mut request, purpose, basis);
        async move {
            let mut output = service.oneshot(request).await;
            if let Ok(response) = &mut output {
                rules.complete(&mut memo, response).await;
            }
            let rejection = call.rejection(&output);
            let limited = matches!(rejection, Some(Rejection::RateLimited { .. }));
            let cause = Cause::of(&call, &output);
            // A refusal of this caller, or its own deadline, must not fail the others.
            let personal = (rejection.is_some() && cause.is_none())
                || call.judge(&output) == Outcome::Abandoned;
            let failure = match (&output, rejection) {
                (Err(_), Some(rejection)) => Some(Failure::Error(rejection.clone().into())),
                (Err(error), None) => Some(Failure::Error(SharedFailure::from_error(error))),
                (Ok(_), _) => cause.map(|_| Failure::Response),
            };
            let capture = if personal {
                Capture::Nothing
            } else {
                rules.capture(&mut memo, &mut output, failure)
            };
            if let Ok(response) = &mut output {
                rules.finish(memo, response);
            }
            Ran { output, failed: cause.is_some() || limited, capture }
        }
    }
}
