//! Makes calls on one thread, and checks each.

use std::{
    future::poll_fn,
    hint::black_box,
    marker::PhantomData,
    ops::Range,
    pin::pin,
    task::{Context, Poll, Waker},
};

use tower::{BoxError, Service};

use super::origin;

pub(super) const KEYS: u32 = 1_000;

/// The request for a key.
pub(super) trait Question {
    fn about(key: u32) -> Self;
}

/// A response, which is read to its end to see whether it is the origin's for that key.
pub(super) trait Answer {
    fn checks_out_for(self, key: u32) -> bool;
}

/// What must become of every call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expect {
    Admitted,
    /// Admitted, and no two threads have a key in common.
    AdmittedAlone,
    Hit,
    /// Admitted, with a key that no call has had before.
    Miss,
}

/// A service with its types erased. Calls go in batches, so that this costs them nothing.
pub(super) trait Caller: Send {
    fn call_each(&mut self, keys: Range<u32>, expect: Expect) -> Result<(), BoxError>;

    /// Clones the service. Some peers make their state in `layer()`, so that is called only once.
    fn share(&self) -> Box<dyn Caller>;
}

pub(super) fn caller<S, Req>(service: S) -> Box<dyn Caller>
where
    S: Service<Req, Response: Answer> + Clone + Send + 'static,
    Req: Question + 'static,
{
    Box::new(Driver { service, request: PhantomData })
}

// The alignment keeps two threads' services off one cache line.
#[repr(align(128))]
struct Driver<S, Req> {
    service: S,
    request: PhantomData<fn(Req)>,
}

impl<S, Req> Caller for Driver<S, Req>
where
    S: Service<Req, Response: Answer> + Clone + Send + 'static,
    Req: Question + 'static,
{
    fn call_each(&mut self, keys: Range<u32>, expect: Expect) -> Result<(), BoxError> {
        let origin_calls_due = u64::from(expect != Expect::Hit);
        for key in keys {
            let before = origin::calls();
            if finish(poll_fn(|cx| self.service.poll_ready(cx))).is_err() {
                return Err("the service failed to become ready".into());
            }
            let result = finish(self.service.call(black_box(Req::about(key))));
            if !result.is_ok_and(|response| response.checks_out_for(key)) {
                return Err("a call was refused or wrongly answered".into());
            }
            let made = origin::calls() - before;
            if made != origin_calls_due {
                return Err(format!("{made} calls to the origin, not {origin_calls_due}").into());
            }
        }
        Ok(())
    }

    fn share(&self) -> Box<dyn Caller> {
        caller(self.service.clone())
    }
}

/// Polls until the future is ready. Nothing measured here waits for more than its next poll.
#[inline]
pub(super) fn finish<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let mut cx = Context::from_waker(Waker::noop());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut cx) {
            return output;
        }
    }
}
