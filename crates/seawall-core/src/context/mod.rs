//! What the layers of a call tell each other, and the code inside them.
//!
//! A plain request has nowhere to carry such facts. So each layer sets them in a thread-local while
//! it calls or polls what is inside it, and takes them out again afterwards.

mod attempt;
mod cost;
mod deadline;
mod end;
mod hints;

use std::{
    borrow::BorrowMut,
    cell::RefCell,
    future::poll_fn,
    marker::PhantomData,
    mem::swap,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

pub use self::{
    attempt::Attempt,
    cost::{Cost, CostSink},
    deadline::{Deadline, PendingDeadline, SetBy},
    end::{AttemptEnd, Blame},
    hints::{Hints, Inherited, Priority, Recipients},
};
use crate::Outcome;

thread_local!(static CURRENT: RefCell<CallContext> = const { RefCell::new(CallContext::NONE) });

/// What is known of the call that this code runs inside.
///
/// A spawned task runs inside no call. To carry the context there, wrap its future in
/// [`scope`](Self::scope).
#[derive(Clone, Debug)]
pub struct CallContext {
    deadline: Option<Deadline>,
    pending_deadline: Option<Arc<dyn PendingDeadline>>,
    attempt: Attempt,
    hints: Inherited,
    timed_out_after: Option<Duration>,
    body_cut: Option<Outcome>,
    ending: AttemptEnd,
    /// It is weak, so that a context that is kept does not hold up the settling of its call.
    cost: Option<Weak<dyn CostSink>>,
}

impl CallContext {
    const NONE: Self = Self {
        deadline: None,
        pending_deadline: None,
        attempt: Attempt::FIRST,
        hints: Inherited::NONE,
        timed_out_after: None,
        body_cut: None,
        ending: AttemptEnd::NONE,
        cost: None,
    };

    /// The context as it stands here.
    pub fn current() -> Self {
        read(Self::clone).unwrap_or(Self::NONE)
    }

    /// When the call will be given up. While a request body is still arriving, only an overall or
    /// caller's deadline is known.
    #[inline]
    pub fn deadline(&self) -> Option<Deadline> {
        Deadline::earlier(
            self.deadline,
            self.pending_deadline.as_ref().and_then(|pending| pending.settled()),
        )
    }

    /// 1 for the first attempt, and one more for each retry or hedge.
    pub fn attempt(&self) -> u32 {
        self.attempt.number
    }

    /// What a route or a trusted caller has said of how much the call matters.
    pub fn priority(&self) -> Option<Priority> {
        self.hints.priority
    }

    /// The same context, for calls of this priority.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.hints.priority = Some(priority);
        self
    }

    /// Makes this the current context inside a closure: in blocking work, or while a stream is polled.
    pub fn sync_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        with(|current| current, &mut self.clone(), work)
    }

    /// What the callers of the current call have said.
    #[inline]
    pub fn inherited() -> Inherited {
        read(|current| current.hints).unwrap_or(Inherited::NONE)
    }

    /// What to tell the service that the current attempt goes to.
    pub fn outgoing() -> Hints {
        let hints = |current: &Self| Hints {
            timeout: current.deadline().map(Deadline::remaining),
            is_retried: current.hints.is_retried || current.attempt.can_be_repeated,
            priority: current.hints.priority,
            is_probe: current.hints.is_probe,
            ..Hints::default()
        };
        read(hints).unwrap_or_default()
    }

    /// For a permit: has costs reported to `sink`, if there is one, while `work` runs.
    #[inline]
    pub(crate) fn metered<T>(sink: Option<Weak<dyn CostSink>>, work: impl FnOnce() -> T) -> T {
        let _sink = sink.map(|sink| Lent::new(|current| &mut current.cost, Some(sink)));
        work()
    }

    /// Adds what a request or a permit has said while `work` runs.
    #[inline]
    pub fn hinted<T>(said: Inherited, work: impl FnOnce() -> T) -> T {
        let add = || Lent::new(|current| &mut current.hints, said.or(Self::inherited()));
        let _hints = (said != Inherited::NONE).then(add);
        work()
    }

    /// Makes this the current context inside a future, wherever that is polled.
    pub async fn scope<F: Future>(mut self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| with(|current| current, &mut self, || future.as_mut().poll(cx))).await
    }

    /// For a timeout: the deadline further out that waits for a request's body.
    pub fn pending_deadline() -> Option<Arc<dyn PendingDeadline>> {
        read(|current| current.pending_deadline.clone())?
    }

    /// For a timeout: sets those of the deadlines that it has, while `work` runs.
    #[inline]
    pub fn limited<T>(
        deadline: Option<Deadline>,
        pending: Option<Arc<dyn PendingDeadline>>,
        work: impl FnOnce() -> T,
    ) -> T {
        let _deadline = deadline.map(|it| Lent::new(|current| &mut current.deadline, Some(it)));
        let _pending =
            pending.map(|it| Lent::new(|current| &mut current.pending_deadline, Some(it)));
        work()
    }

    /// For a timeout: drops an attempt that has used up all the time that it was `allowed`, and
    /// tells its permits so.
    pub fn time_out(mut allowed: Option<Duration>, drop_attempt: impl FnOnce()) {
        with(|current| &mut current.timed_out_after, &mut allowed, drop_attempt);
    }

    /// For a permit that is being dropped: the time that its attempt was allowed, if it has run out of that.
    pub fn timed_out_after() -> Option<Duration> {
        read(|current| current.timed_out_after)?
    }

    /// Drops a response's body that is being cut short, and tells the permits inside it the outcome.
    pub fn cut_body(outcome: Outcome, drop_body: impl FnOnce()) {
        with(|current| &mut current.body_cut, &mut Some(outcome), drop_body);
    }

    /// For a body that is being dropped: its outcome, if it is being cut short.
    pub fn body_cut() -> Option<Outcome> {
        read(|current| current.body_cut)?
    }
}

/// `None` while the thread is ending.
#[inline]
fn read<T>(read: impl FnOnce(&CallContext) -> T) -> Option<T> {
    CURRENT.try_with(|current| read(&current.borrow())).ok()
}

/// Lends `value` to a field of the current context while `work` runs, and takes back what that leaves there.
#[inline]
fn with<F, T>(
    field: impl Fn(&mut CallContext) -> &mut F,
    value: &mut F,
    work: impl FnOnce() -> T,
) -> T {
    let _lent = Lent::<F, _, _>::borrowing(field, value);
    work()
}

/// Puts a value, held as a `V`, in a field of the current context until it is dropped, even by a panic.
struct Lent<T, V: BorrowMut<T>, F: Fn(&mut CallContext) -> &mut T> {
    field: F,
    value: V,
    of: PhantomData<T>,
}

impl<T, F: Fn(&mut CallContext) -> &mut T> Lent<T, T, F> {
    #[inline]
    fn new(field: F, value: T) -> Self {
        Self::borrowing(field, value)
    }
}

impl<T, V: BorrowMut<T>, F: Fn(&mut CallContext) -> &mut T> Lent<T, V, F> {
    #[inline]
    fn borrowing(field: F, value: V) -> Self {
        let mut lent = Self { field, value, of: PhantomData };
        lent.exchange();
        lent
    }

    #[inline]
    fn exchange(&mut self) {
        let (field, value) = (&self.field, self.value.borrow_mut());
        _ = CURRENT.try_with(|current| swap(field(&mut RefCell::borrow_mut(current)), value));
    }
}

impl<T, V: BorrowMut<T>, F: Fn(&mut CallContext) -> &mut T> Drop for Lent<T, V, F> {
    #[inline]
    fn drop(&mut self) {
        self.exchange();
    }
}
