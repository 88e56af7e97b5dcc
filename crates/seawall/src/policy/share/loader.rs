//! One caller's business with a cache or a coalescer.

use std::{error::Error, fmt::Display, sync::Arc, time::Duration};

use seawall_core::{
    Cause, Deadline, Outcome, Rejection, SharedFailure,
    context::SetBy,
    dispatch::take,
    protocol::{Call, Pushback},
    telemetry::Rejections,
};
use tokio::time::Instant;
use tower::{Service, ServiceExt};

use super::{Capture, Failure, LoadContext, LoadFailure, Match, Rules, Served};

/// A caller that can be answered with a value of type `V`, or sent to the origin once.
pub trait Loader<V>: Send + 'static {
    /// What the caller gets.
    type Output: Send + 'static;

    /// As [`Rules::matching`].
    fn matching(&self, _value: &V) -> Match {
        Match::Yes
    }

    /// As [`Rules::max_age`].
    fn max_age(&self) -> Option<Duration> {
        None
    }

    /// As [`Rules::needs_caller`].
    fn needs_caller(&self) -> bool {
        false
    }

    /// As [`Rules::waits_on_chance`].
    fn waits_on_chance(&self) -> bool {
        false
    }

    /// When this caller gives up, if that is no reason to give up a load that others could use.
    fn own_deadline(&self) -> Option<Instant> {
        Deadline::current().map(Deadline::instant)
    }

    /// Answers with another's value.
    fn answer(&self, value: &V, served: Served) -> Self::Output;

    /// Answers with a stored value that stands in for a load that failed.
    fn answer_despite(&self, _failure: LoadFailure, value: &V, served: Served) -> Self::Output {
        self.answer(value, served)
    }

    /// Answers with a rejection.
    fn refuse(&self, why: Rejection) -> Self::Output;

    /// Answers with a rejection of the layer's own, and counts it.
    fn refuse_as(&self, layer: &Rejections, why: Rejection) -> Self::Output {
        layer.count(&why);
        self.refuse(why)
    }

    /// Answers with the failure of the load that this caller waited for.
    fn fail(&self, failure: LoadFailure) -> Self::Output {
        self.refuse(Rejection::SharedCallFailed(failure.shared))
    }

    /// The call to the origin. It does nothing until it is polled, and may outlive the caller.
    fn run(
        &mut self,
        load: &LoadContext<'_, V>,
    ) -> impl Future<Output = Finished<Self::Output, V>> + Send + 'static + use<Self, V>;
}

/// The end of a call to the origin.
#[derive(Debug)]
pub struct Finished<Output, V> {
    pub(crate) output: Output,
    pub(crate) ending: Ending,
    pub(crate) capture: Capture<V>,
}

/// How a call to the origin ended. Unless it was answered, a stale value is a better answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Answered,
    /// A layer of ours turned it away, at no cost to the origin. It may not do so to another caller.
    Refused,
    /// The same, inside a closure, which may have done other work first.
    RefusedMidway,
    /// The origin failed or throttled it, and asked to be left alone for this long.
    Failed {
        retry_after: Duration,
    },
}

impl Ending {
    pub(crate) const FAILED: Self = Self::Failed { retry_after: Duration::ZERO };

    /// For a closure that has failed.
    pub(crate) fn of_error(error: &(dyn Error + 'static)) -> Self {
        if Rejection::find(error).is_some_and(is_refusal) {
            Self::RefusedMidway
        } else {
            Self::FAILED
        }
    }

    fn of<Res, Err>(call: &impl Call<Res, Err>, result: &Result<Res, Err>) -> Self {
        match Cause::of(call, result) {
            _ if call.rejection(result).is_some_and(is_refusal) => Self::Refused,
            None if !call.is_throttled(result) => Self::Answered,
            _ => match call.pushback(result) {
                Pushback::After(retry_after) => Self::Failed { retry_after },
                Pushback::Unsaid | Pushback::Never => Self::FAILED,
            },
        }
    }
}

/// Whether a layer has kept a call from the origin.
fn is_refusal(why: &Rejection) -> bool {
    match why {
        Rejection::SharedCallFailed(failure) => failure.rejection().is_some_and(is_refusal),
        Rejection::CircuitOpen { .. } | Rejection::Overloaded | Rejection::RateLimited { .. } => {
            true
        }
        _ => false,
    }
}

/// A request on its way through a layer.
pub(crate) struct ServiceLoader<S, Req, R, C, W> {
    unsent: Option<(S, Req)>,
    rules: Arc<R>,
    call: C,
    /// Outlasts the request, for a stale value may answer after that has been sent.
    summary: W,
}

impl<S: Service<Req>, Req, R, C, W> ServiceLoader<S, Req, R, C, W>
where
    R: Rules<Req, S::Response, S::Error, Summary = W>,
{
    #[inline]
    pub(crate) fn new(service: S, request: Req, summary: W, rules: Arc<R>, call: C) -> Self {
        Self { summary, unsent: Some((service, request)), rules, call }
    }
}

impl<S, Req, R, C, W> Loader<R::Value> for ServiceLoader<S, Req, R, C, W>
where
    S: Service<Req, Response: Send, Error: Display + Send, Future: Send> + Send + 'static,
    Req: Send + 'static,
    R: Rules<Req, S::Response, S::Error, Summary = W>,
    W: Send + 'static,
    C: Call<S::Response, S::Error> + Clone + Send + 'static,
{
    type Output = Result<S::Response, S::Error>;

    fn matching(&self, value: &R::Value) -> Match {
        self.unsent
            .as_ref()
            .map_or(Match::Alone, |(_, request)| self.rules.matching(request, &self.summary, value))
    }

    fn max_age(&self) -> Option<Duration> {
        self.rules.max_age(&self.unsent.as_ref()?.1)
    }

    fn needs_caller(&self) -> bool {
        self.unsent.as_ref().is_some_and(|(_, request)| self.rules.needs_caller(request))
    }

    fn waits_on_chance(&self) -> bool {
        self.unsent.is_some() && self.rules.waits_on_chance(&self.summary)
    }

    /// A stack's own `overall` is a limit on the origin, and so holds for every load.
    fn own_deadline(&self) -> Option<Instant> {
        match Deadline::current() {
            Some(deadline) => (deadline.set_by() != SetBy::Service).then(|| deadline.instant()),
            None => self.call.caller_deadline(),
        }
    }

    fn answer(&self, value: &R::Value, served: Served) -> Self::Output {
        self.rules
            .replay(&self.summary, value, served)
            .or_else(|why| self.call.reject_as_another_was(why))
    }

    fn refuse(&self, why: Rejection) -> Self::Output {
        self.call.reject(why)
    }

    fn refuse_as(&self, layer: &Rejections, why: Rejection) -> Self::Output {
        layer.reject(&self.call, why)
    }

    #[inline]
    fn run(
        &mut self,
        load: &LoadContext<'_, R::Value>,
    ) -> impl Future<Output = Finished<Self::Output, R::Value>> + use<S, Req, R, C, W> {
        let ((mut service, mut request), rules, call) =
            (take(&mut self.unsent), self.rules.clone(), self.call.clone());
        let mut request_meta = rules.prepare(&mut request, &self.summary, load);
        async move {
            let mut output = loop {
                let output = (&mut service).oneshot(request).await;
                match output
                    .as_ref()
                    .ok()
                    .and_then(|reply| rules.ask_again(&mut request_meta, reply))
                {
                    Some(again) => request = again,
                    None => break output,
                }
            };
            if let Ok(response) = &mut output {
                rules.complete(&mut request_meta, response).await;
            }
            let rejection = call.rejection(&output);
            let ending = Ending::of(&call, &output);
            // A refusal of this caller, or its own deadline, must not fail the others.
            let personal = (rejection.is_some() && Cause::of(&call, &output).is_none())
                || call.judge(&output) == Outcome::Abandoned;
            let failure = match (&output, rejection) {
                (Err(_), Some(rejection)) => Some(Failure::Error(rejection.clone().into())),
                (Err(error), None) => Some(Failure::Error(SharedFailure::from_error(error))),
                (Ok(_), _) => (ending != Ending::Answered).then_some(Failure::Response),
            };
            let capture = if personal {
                Capture::Nothing
            } else {
                rules.capture(&mut request_meta, &mut output, failure)
            };
            if let Ok(response) = &mut output {
                rules.finish(request_meta, response);
            }
            Finished { output, ending, capture }
        }
    }
}
