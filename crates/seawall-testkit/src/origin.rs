//! A plain service that does what each request tells it to.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use seawall::{Rejectable, Rejection, cache::Cacheable};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service, ServiceExt, util::Oneshot};

/// A request to an [`Origin`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub key: u32,
    pub takes: Duration,
    end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Reply,
    Error,
    Panic,
}

impl Job {
    pub const OK: Self = Self { key: 0, takes: Duration::ZERO, end: End::Reply };
    pub const FAIL: Self = Self { end: End::Error, ..Self::OK };
    pub const PANIC: Self = Self { end: End::Panic, ..Self::OK };
    pub const HANG: Self = Self::OK.after(Duration::from_hours(24 * 365));

    pub const fn after(self, takes: Duration) -> Self {
        Self { takes, ..self }
    }

    pub const fn key(self, key: u32) -> Self {
        Self { key, ..self }
    }
}

/// The answer of an [`Origin`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub key: u32,
    /// Which of the origin's calls made it, from 1.
    pub call: usize,
}

impl Cacheable for Reply {
    fn heap_size(&self) -> usize {
        0
    }
}

/// A record of the calls that reached a service.
#[derive(Clone, Debug, Default)]
pub struct Calls(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    starts: Vec<Instant>,
    in_flight: usize,
    peak: usize,
}

/// Keeps a call counted as in flight.
#[derive(Debug)]
pub struct InFlight {
    calls: Calls,
    pub number: usize,
}

impl Calls {
    pub fn enter(&self) -> InFlight {
        let mut record = self.0.lock();
        record.starts.push(Instant::now());
        record.in_flight += 1;
        record.peak = record.peak.max(record.in_flight);
        InFlight { calls: self.clone(), number: record.starts.len() }
    }

    pub fn count(&self) -> usize {
        self.0.lock().starts.len()
    }

    pub fn starts(&self) -> Vec<Instant> {
        self.0.lock().starts.clone()
    }

    pub fn in_flight(&self) -> usize {
        self.0.lock().in_flight
    }

    pub fn peak(&self) -> usize {
        self.0.lock().peak
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.calls.0.lock().in_flight -= 1;
    }
}

/// Panics if an instance is called that was not readied.
#[derive(Debug, Default)]
pub struct Origin {
    pub calls: Calls,
    readiness: Readiness,
    is_ready: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum Readiness {
    #[default]
    Always,
    Never,
    Broken,
}

impl Origin {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn never_ready() -> Self {
        Self { readiness: Readiness::Never, ..Self::default() }
    }

    pub fn broken() -> Self {
        Self { readiness: Readiness::Broken, ..Self::default() }
    }
}

impl Clone for Origin {
    fn clone(&self) -> Self {
        Self { calls: self.calls.clone(), readiness: self.readiness, is_ready: false }
    }
}

impl Service<Job> for Origin {
    type Response = Reply;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Reply, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        match self.readiness {
            Readiness::Never => return Poll::Pending,
            Readiness::Broken => return Poll::Ready(Err("origin is broken".into())),
            Readiness::Always => self.is_ready = true,
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, job: Job) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called without being readied");
        let in_flight = self.calls.enter();
        Box::pin(async move {
            let in_flight = in_flight;
            if !job.takes.is_zero() {
                sleep(job.takes).await;
            }
            match job.end {
                End::Reply => Ok(Reply { key: job.key, call: in_flight.number }),
                End::Error => Err("origin failed".into()),
                End::Panic => std::panic::resume_unwind(Box::new("scripted panic")),
            }
        })
    }
}

/// One call through a clone of a service.
pub fn call<S: Service<Req> + Clone, Req>(service: &S, request: Req) -> Oneshot<S, Req> {
    service.clone().oneshot(request)
}

/// The rejection that a plain call ended with, if it did.
pub fn rejection<T, E: Rejectable>(result: &Result<T, E>) -> Option<Rejection> {
    result.as_ref().err()?.rejection().cloned()
}
