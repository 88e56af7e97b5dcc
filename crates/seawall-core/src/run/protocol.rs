//! The protocol of closures.

use std::time::Duration;

use super::Repeat;
use crate::{
    Cause, Outcome, Rejectable, Rejection,
    protocol::{
        Adopt, Call, Classify, ErrorsFail, HasMethods, Inspect, Plain, Protocol, ProtocolKind,
        Resend,
    },
};

/// As [`Plain`], except that each call says whether it may be repeated.
#[derive(Clone, Debug)]
pub struct Closures<C> {
    pub(super) plain: Plain<C>,
    pub(super) repeat: Repeat,
}

impl Closures<ErrorsFail> {
    /// With the default classifier.
    pub fn new(repeat: Repeat) -> Self {
        Self { plain: Plain::default(), repeat }
    }
}

impl<C: Clone> ProtocolKind for Closures<C> {}

impl<C> HasMethods for Closures<C> {}

impl<Req, Res, Err: Rejectable, C: Classify<Res, Err>> Protocol<Req, Res, Err> for Closures<C> {
    type Call = Self;

    fn begin(&self, _request: &Req) -> Self {
        self.clone()
    }
}

impl<Res, Err: Rejectable, C: Classify<Res, Err>> Call<Res, Err> for Closures<C> {
    fn reject(&self, why: Rejection) -> Result<Res, Err> {
        self.plain.reject(why)
    }

    fn rejection<'a>(&self, result: &'a Result<Res, Err>) -> Option<&'a Rejection> {
        self.plain.rejection(result)
    }

    fn judge(&self, result: &Result<Res, Err>) -> Outcome {
        self.plain.judge(result)
    }

    fn is_idempotent(&self) -> bool {
        self.repeat == Repeat::Allowed
    }

    fn is_single_use(&self) -> bool {
        self.repeat == Repeat::Never
    }
}

impl<Req, C> Inspect<Req> for Closures<C> {
    type Head = Req;

    fn inspect<T>(&self, request: Req, read: impl FnOnce(&Req) -> T) -> (Req, T) {
        self.plain.inspect(request, read)
    }
}

impl<Req: Clone, C> Resend<Req> for Closures<C> {
    type Replay = Req;

    fn keep(&self, request: Req) -> (Req, Req) {
        self.plain.keep(request)
    }

    fn resend(replay: &Req, delay: Duration) -> Option<Req> {
        Plain::<C>::resend(replay, delay)
    }
}

impl<Res, C> Adopt<Res, Res> for Closures<C> {
    fn adopt(&self, answer: Res, _cause: Cause) -> Res {
        answer
    }
}
