//! The channel between a policy and the closure that it guards.
//!
//! Both ends are nearly always in one task. Unlike a general channel, this one then wakes neither.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    mem::{replace, take},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use tower::Service;
use tracing::Span;

use crate::{CallContext, Error, Rejection};

/// The service that stands in for a closure. `In` is what the closure takes.
pub struct Attempts<T, E, In = ()>(Arc<Mutex<Channel<T, E, In>>>);

crate::opaque_debug!(Attempts<T, E, In>);

/// The end at which attempts are made.
pub(super) struct AttemptQueue<T, E, In>(Arc<Mutex<Channel<T, E, In>>>);

struct Channel<T, E, In> {
    /// In the order in which they were asked for, each with the task that waits for it.
    attempts: Vec<(Stage<T, E, In>, Option<Waker>)>,
    /// Whether one has been asked for or given up since the queue last looked.
    has_changed: bool,
    queue_task: Option<Waker>,
    is_closed: bool,
}

#[expect(clippy::large_enum_variant, reason = "every attempt starts as the large one")]
enum Stage<T, E, In> {
    Asked(In, CallContext, Span),
    Running,
    Done(Result<T, E>),
    /// Its result has been taken, or is no longer wanted.
    Over,
}

impl<T, E, In> Channel<T, E, In> {
    fn changed(&mut self) {
        self.has_changed = true;
        self.queue_task.take().into_iter().for_each(Waker::wake);
    }

    fn start_next(&mut self) -> Option<(usize, In, CallContext, Span)> {
        let index =
            self.attempts.iter().position(|(stage, _)| matches!(stage, Stage::Asked(..)))?;
        match replace(&mut self.attempts[index].0, Stage::Running) {
            Stage::Asked(input, context, span) => Some((index, input, context, span)),
            _ => None,
        }
    }
}

impl<T, E, In> Attempts<T, E, In> {
    pub(super) fn channel() -> (Self, AttemptQueue<T, E, In>) {
        let channel = Channel {
            attempts: Vec::new(),
            has_changed: false,
            queue_task: None,
            is_closed: false,
        };
        let channel = Arc::new(Mutex::new(channel));
        (Self(channel.clone()), AttemptQueue(channel))
    }

    /// Asks for an attempt, in the current context.
    pub fn ask(&self, input: In) -> AttemptFuture<T, E, In> {
        let (asked, mut channel) =
            (Stage::Asked(input, CallContext::current(), Span::current()), self.0.lock());
        channel.attempts.push((asked, None));
        channel.changed();
        AttemptFuture { channel: Some(self.0.clone()), index: channel.attempts.len() - 1 }
    }
}

impl<T, E, In> AttemptQueue<T, E, In> {
    /// Polls the policy's call beside the futures that serve its attempts, which nothing else polls.
    pub(super) fn poll_call<F: Future>(
        &self,
        mut call: Pin<&mut F>,
        servers: &mut [Pin<&mut impl Future<Output = Infallible>>],
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        loop {
            for server in &mut *servers {
                let Poll::Pending = server.as_mut().poll(cx);
            }
            if let Poll::Ready(result) = call.as_mut().poll(cx) {
                return Poll::Ready(result);
            }
            let mut channel = self.0.lock();
            if !take(&mut channel.has_changed) {
                channel.queue_task = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
    }

    pub(super) async fn serve_once<F: Future<Output = Result<T, E>>>(
        &self,
        call: impl FnOnce(In) -> F,
    ) -> Infallible {
        self.attempt(call).await;
        pending().await
    }

    pub(super) async fn serve<F: Future<Output = Result<T, E>>>(
        &self,
        call: impl FnOnce(In) -> F + Clone,
    ) -> Infallible {
        loop {
            self.attempt(call.clone()).await;
        }
    }

    /// Makes the next attempt that is asked for, and drops it if the policy gives up on it.
    async fn attempt<F: Future<Output = Result<T, E>>>(&self, call: impl FnOnce(In) -> F) {
        let next =
            |_: &mut Context<'_>| self.0.lock().start_next().map_or(Poll::Pending, Poll::Ready);
        let (index, input, context, span) = poll_fn(next).await;
        let mut running = pin!(context.scope(async { call(input).await }));
        poll_fn(|cx| {
            if matches!(self.0.lock().attempts[index].0, Stage::Running) {
                let result = ready!(span.in_scope(|| running.as_mut().poll(cx)));
                self.deliver(index, result, cx.waker());
            }
            Poll::Ready(())
        })
        .await;
    }

    fn deliver(&self, index: usize, result: Result<T, E>, this_task: &Waker) {
        if let (stage @ Stage::Running, waiting) = &mut self.0.lock().attempts[index] {
            *stage = Stage::Done(result);
            // The policy's call is polled next anyway.
            waiting
                .take()
                .filter(|task| !task.will_wake(this_task))
                .into_iter()
                .for_each(Waker::wake);
        }
    }
}

impl<T, E, In> Drop for AttemptQueue<T, E, In> {
    fn drop(&mut self) {
        let mut channel = self.0.lock();
        channel.is_closed = true;
        channel.attempts.iter_mut().filter_map(|(_, waiting)| waiting.take()).for_each(Waker::wake);
    }
}

impl<T, E, In> Clone for Attempts<T, E, In> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Req, T, E> Service<Req> for Attempts<T, E> {
    type Response = T;
    type Error = Error<E>;
    type Future = AttemptFuture<T, E>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error<E>>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _request: Req) -> Self::Future {
        self.ask(())
    }
}

/// The result of one attempt at a closure.
pub struct AttemptFuture<T, E, In = ()> {
    /// Until it has its result.
    channel: Option<Arc<Mutex<Channel<T, E, In>>>>,
    index: usize,
}

crate::opaque_debug!(AttemptFuture<T, E, In>);

impl<T, E, In> Future for AttemptFuture<T, E, In> {
    type Output = Result<T, Error<E>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut channel = crate::dispatch::take(&mut self.channel.as_ref()).lock();
        let is_closed = channel.is_closed;
        let (stage, waiting) = &mut channel.attempts[self.index];
        if !is_closed && !matches!(stage, Stage::Done(_)) {
            *waiting = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let stage = replace(stage, Stage::Over);
        drop(channel);
        self.channel = None;
        Poll::Ready(match stage {
            Stage::Done(result) => result.map_err(Error::Inner),
            // The closure goes with its caller, so a cache cannot go on with it in the background.
            _ => Err(Error::Rejected(Rejection::DeadlineExceeded)),
        })
    }
}

impl<T, E, In> Drop for AttemptFuture<T, E, In> {
    fn drop(&mut self) {
        let Some(channel) = &self.channel else { return };
        let mut channel = channel.lock();
        // A result's own `Drop` must not run under the lock.
        let unwanted = replace(&mut channel.attempts[self.index], (Stage::Over, None));
        channel.changed();
        drop((channel, unwanted));
    }
}
