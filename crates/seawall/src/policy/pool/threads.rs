use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, mpsc},
    thread,
};

use parking_lot::Mutex;
use seawall_core::CallContext;
use tokio::{runtime::Handle, sync::oneshot};

use crate::policy::bulkhead::Permit;

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when this is dropped and their jobs are done.
#[derive(Debug)]
pub(super) struct Threads(mpsc::Sender<Job>);

impl Threads {
    pub(super) fn start(name: &str, count: usize) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        for index in 0..count {
            let jobs = jobs.clone();
            let next = move || jobs.lock().recv().ok();
            thread::Builder::new()
                .name(format!("{name}-{index}"))
                .spawn(|| std::iter::from_fn(next).for_each(|job| job()))?;
        }
        Ok(Self(sender))
    }

    /// Runs a future on a thread, with the caller's runtime for its timers and I/O. If the caller
    /// leaves, the future is dropped at its next await, and only then is the permit given back.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        permit: Permit,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (mut reply, result) = oneshot::channel();
        let (runtime, work) = (Handle::current(), CallContext::current().scope(work));
        let job = move || {
            let until_abandoned = async {
                tokio::select! {
                    biased;
                    () = reply.closed() => None,
                    done = work => Some(done),
                }
            };
            let done = catch_unwind(AssertUnwindSafe(|| runtime.block_on(until_abandoned)));
            drop(permit);
            let _ = reply.send(done);
        };
        self.0.send(Box::new(job)).ok()?;
        // The panic is the caller's, as it would be without a pool.
        result.await.ok()?.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
