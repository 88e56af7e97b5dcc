//! The protocol of ordinary typed services.

use std::time::Duration;

use super::{Adopt, Call, Inspect, Outcome, Protocol, Resend};
use crate::{Rejectable, Rejection, fallback::Cause};

/// The default protocol: a rejection is an error, and a call is over when its future is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain<C = ErrorsFail>(pub(super) C);

/// Judges the results of a plain service.
pub trait Classify<Res, Err>: Clone {
    /// What the result says of the service's health.
    fn classify(&self, result: &Result<Res, Err>) -> Outcome;
}

/// The default classifier: every `Err` is a failure, and every `Ok` a success.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorsFail;

impl<Res, Err> Classify<Res, Err> for ErrorsFail {
    fn classify(&self, result: &Result<Res, Err>) -> Outcome {
        if result.is_ok() { Outcome::Success } else { Outcome::Failure }
    }
}

impl<Res, Err, F: Fn(&Result<Res, Err>) -> Outcome + Clone> Classify<Res, Err> for F {
    fn classify(&self, result: &Result<Res, Err>) -> Outcome {
        self(result)
    }
}

impl<Req, Res, Err: Rejectable, C: Classify<Res, Err>> Protocol<Req, Res, Err> for Plain<C> {
    type Call = Self;

    fn begin(&self, _request: &Req) -> Self {
        self.clone()
    }
}

impl<Res, Err: Rejectable, C: Classify<Res, Err>> Call<Res, Err> for Plain<C> {
    fn reject(&self, why: Rejection) -> Result<Res, Err> {
        Err(Err::from_rejection(why))
    }

    fn rejection<'a>(&self, result: &'a Result<Res, Err>) -> Option<&'a Rejection> {
        result.as_ref().err()?.rejection()
    }

    fn judge(&self, result: &Result<Res, Err>) -> Outcome {
        self.rejection(result).map_or_else(|| self.0.classify(result), Rejection::outcome)
    }
}

impl<Req, C> Inspect<Req> for Plain<C> {
    type Head = Req;

    fn inspect<T>(request: Req, read: impl FnOnce(&Req) -> T) -> (Req, T) {
        let found = read(&request);
        (request, found)
    }
}

impl<Req: Clone, C> Resend<Req> for Plain<C> {
    type Spare = Req;

    fn keep(&self, request: Req) -> (Req, Req) {
        (request.clone(), request)
    }

    fn resend(spare: &Req, _delay: Duration) -> Option<Req> {
        Some(spare.clone())
    }
}

impl<Res, C> Adopt<Res, Res> for Plain<C> {
    fn adopt(&self, answer: Res, _cause: Cause) -> Res {
        answer
    }
}
