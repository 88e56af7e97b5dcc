//! The permits that one call holds, and its waits for them.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Instant;

use super::{Permit, Refusal};
use crate::{
    BoxFuture, CallContext,
    context::{AttemptEnd, Blame, Inherited},
    protocol::{Call, Upload},
};

/// What a call holds of each policy in a [`Chain`](super::Chain): `()`, or a [`Held`].
///
/// They end from the last to the first, as they would if each policy were a layer round the next.
pub trait Permits: Default {
    /// Whether it has no permit, and has waited for none.
    fn is_empty(&self) -> bool;

    /// Ready once the policy that has queued the call has decided.
    fn poll_decision(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>>;

    /// [Starts](Permit::start) those that are new.
    fn start(&mut self, upload: &mut dyn FnMut() -> Option<Upload>);

    /// Runs `work` in the context that the permits give to what is inside them.
    fn scope<T>(&self, work: impl FnOnce() -> T) -> T;

    /// Shows each permit the result, and has it settled when the call is over.
    fn settle<Res, Err>(&mut self, call: &impl Call<Res, Err>, result: &mut Result<Res, Err>);

    /// Drops them, for a call that has no result.
    fn abandon(&mut self);
}

/// One policy's permit `T`, if it has given one, and what the call holds of the policies after it.
pub struct Held<T, R = ()> {
    permit: Option<T>,
    wait: Option<Box<Wait<T>>>,
    stage: Stage,
    rest: R,
}

crate::opaque_debug!(Held<T, R>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unasked,
    Asked,
    Started,
}

enum Wait<T> {
    Since(Instant, BoxFuture<Result<T, Refusal>>),
    Took(Duration),
}

impl<T, R: Default> Default for Held<T, R> {
    #[inline]
    fn default() -> Self {
        Self { permit: None, wait: None, stage: Stage::Unasked, rest: R::default() }
    }
}

impl<T: Permit, R: Default> Held<T, R> {
    #[inline]
    pub(super) fn started(permit: Option<T>) -> Self {
        Self { permit, wait: None, stage: Stage::Started, rest: R::default() }
    }

    /// False if the policy has been asked before.
    #[inline]
    pub(super) fn begin_asking(&mut self) -> bool {
        let is_first = self.stage == Stage::Unasked;
        if is_first {
            self.stage = Stage::Asked;
        }
        is_first
    }

    #[inline]
    pub(super) fn admit(&mut self, permit: T) {
        self.permit = Some(permit);
    }

    #[cold]
    pub(super) fn queue(&mut self, decision: BoxFuture<Result<T, Refusal>>) {
        self.wait = Some(Box::new(Wait::Since(Instant::now(), decision)));
    }

    /// The later policies are inside this one, and so see its context.
    #[inline]
    pub(super) fn with_rest<U>(&mut self, work: impl FnOnce(&mut R) -> U) -> U {
        inside(self.permit.as_ref(), || work(&mut self.rest))
    }

    /// Tells the permits further out, so that they do not take a wait for the service's slowness.
    #[inline]
    fn report_wait(&mut self) {
        match self.wait.take().as_deref() {
            None => {}
            Some(Wait::Since(..)) => AttemptEnd::blame(Blame::Queue),
            Some(Wait::Took(time)) => AttemptEnd::add_queued(*time),
        }
    }
}

#[inline]
fn inside<T>(permit: Option<&impl Permit>, work: impl FnOnce() -> T) -> T {
    let said = Inherited { is_probe: permit.is_some_and(Permit::is_probe), ..Inherited::NONE };
    CallContext::metered(permit.and_then(Permit::cost_sink), || CallContext::hinted(said, work))
}

impl<T: Permit, R: Permits> Permits for Held<T, R> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.permit.is_none() && self.wait.is_none() && self.rest.is_empty()
    }

    fn poll_decision(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let Some(Wait::Since(start, decision)) = self.wait.as_deref_mut() else {
            return self.with_rest(|rest| rest.poll_decision(cx));
        };
        let decided = ready!(decision.as_mut().poll(cx));
        self.wait = decided.is_ok().then(|| Box::new(Wait::Took(start.elapsed())));
        Poll::Ready(decided.map(|permit| self.admit(permit)))
    }

    #[inline]
    fn start(&mut self, upload: &mut dyn FnMut() -> Option<Upload>) {
        if let (Some(permit), Stage::Asked) = (&mut self.permit, self.stage) {
            permit.start(upload);
            self.stage = Stage::Started;
        }
        self.rest.start(upload);
    }

    #[inline]
    fn scope<U>(&self, work: impl FnOnce() -> U) -> U {
        inside(self.permit.as_ref(), || self.rest.scope(work))
    }

    #[inline]
    fn settle<Res, Err>(&mut self, call: &impl Call<Res, Err>, result: &mut Result<Res, Err>) {
        self.rest.settle(call, result);
        let Some(mut permit) = self.permit.take() else { return };
        if let Some(why) = call.rejection(result) {
            permit.rejected(why);
        }
        permit.answered(&|| call.backpressure(result));
        permit.ended(&|| call.ending(result));
        for usage in permit.quotas() {
            call.report_quota(result, usage);
        }
        call.watch(result, permit);
        self.report_wait();
    }

    fn abandon(&mut self) {
        self.rest.abandon();
        self.permit = None;
        self.report_wait();
    }
}

impl Permits for () {
    #[inline]
    fn is_empty(&self) -> bool {
        true
    }

    fn poll_decision(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn start(&mut self, _: &mut dyn FnMut() -> Option<Upload>) {}

    #[inline]
    fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline]
    fn settle<Res, Err>(&mut self, _: &impl Call<Res, Err>, _: &mut Result<Res, Err>) {}

    fn abandon(&mut self) {}
}
