//! The protocol of ordinary typed services.

use std::time::Duration;

use super::{Adopt, Call, Inspect, Protocol, ProtocolKind, Resend};
use crate::{Cause, Outcome, Rejectable, Rejection};

/// The default protocol: a rejection is an error, and a call is over when its future is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain<C = ErrorsFail>(pub(crate) C);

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

impl<C: Clone> ProtocolKind for Plain<C> {}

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

    fn inspect<T>(&self, request: Req, read: impl FnOnce(&Req) -> T) -> (Req, T) {
        let found = read(&request);
        (request, found)
    }
}

#[diagnostic::do_not_recommend]
impl<Req: Clone, C> Resend<Req> for Plain<C> {
    type Replay = Req;

    fn keep(&self, request: Req) -> (Req, Req) {
        (request.clone(), request)
    }

    fn resend(replay: &Req, _delay: Duration) -> Option<Req> {
        Some(replay.clone())
    }
}

impl<Res, C> Adopt<Res, Res> for Plain<C> {
    fn adopt(&self, answer: Res, _cause: Cause) -> Res {
        answer
    }
}
