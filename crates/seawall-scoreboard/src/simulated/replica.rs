//! A simulated server, which does to each call what the scenario says.

use std::{
    future::pending,
    io::{self, ErrorKind},
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    HeaderMap, Request, Response,
    header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    callers::Call,
    scenario::{Protocol, Route, Scenario, Trouble},
    simulation::Run,
};

pub(super) const QUIET: Duration = Duration::from_secs(45);

/// A framed gRPC message, which serves as a body over HTTP too.
pub(super) fn message(id: u32) -> Bytes {
    [[0, 0, 0, 0, 4].as_slice(), &id.to_be_bytes()].concat().into()
}

pub(super) struct Replica {
    index: usize,
    scenario: Scenario,
    protocol: Protocol,
    start: Instant,
    length: Duration,
    rate: f64,
    patience: Duration,
    workers: Semaphore,
    state: Mutex<ReplicaState>,
}

struct ReplicaState {
    random: fastrand::Rng,
    /// A token bucket, as of when.
    tokens: (f64, Instant),
    calls: Vec<OriginCall>,
    /// The longest that a call has gone on after its caller's time was up.
    overrun: Duration,
}

/// A call that has reached a replica, at this moment of the run.
#[derive(Clone, Copy, Debug)]
pub(super) struct OriginCall {
    pub(super) route: Route,
    pub(super) id: u32,
    pub(super) moment: f64,
}

/// A replica's work on a call, until the head of its answer or until it is dropped.
struct Working<'a>(&'a Replica, Call);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        let Self(replica, call) = self;
        let overrun = replica.start.elapsed().saturating_sub(call.due + call.patience);
        replica.state(|state| state.overrun = state.overrun.max(overrun));
    }
}

impl Replica {
    pub(super) fn new(index: usize, Run { scenario, scale, protocol, seed }: Run<'_>) -> Arc<Self> {
        let (start, random) = (Instant::now(), fastrand::Rng::with_seed(!seed - index as u64));
        Arc::new(Self {
            index,
            scenario: scenario.clone(),
            protocol,
            start,
            length: scale.length,
            rate: scale.rate,
            patience: scale.patience,
            workers: Semaphore::new(scale.workers()),
            state: Mutex::new(ReplicaState {
                random,
                tokens: (0.0, start),
                calls: Vec::new(),
                overrun: Duration::ZERO,
            }),
        })
    }

    pub(super) fn calls(&self) -> Vec<OriginCall> {
        self.state(|state| state.calls.clone())
    }

    pub(super) fn overrun(&self) -> Duration {
        self.state(|state| state.overrun)
    }

    pub(super) async fn call(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> io::Result<Response<Body>> {
        let call: Call = *request.extensions().get().expect("a caller made it");
        let moment = self.start.elapsed().div_duration_f64(self.length);
        let fault = self.scenario.fault_at(self.index, call.route, moment);
        if fault.is_some_and(|fault| matches!(fault.trouble, Trouble::Dead | Trouble::Restarting)) {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        self.state(|state| state.calls.push(OriginCall { route: call.route, id: call.id, moment }));
        let _working = Working(&self, call);
        request.into_body().collect().await.map_err(io::Error::other)?;

        let death = self.next_death(moment);
        let (mut work, mut pause) = (call.work, Duration::ZERO);
        let mut _worker = None;
        match fault.map(|fault| (fault.trouble, fault.during.end)) {
            Some((Trouble::Fails(status, share), _))
                if self.state(|state| state.random.f64()) < share =>
            {
                return Ok(self.failure(status));
            }
            Some((Trouble::Sheds(status, load), _)) if !self.take_token(load) => {
                return Ok(self.failure(status));
            }
            Some((Trouble::Hangs, _)) => pending().await,
            Some((Trouble::HoldsWorkers, _)) => {
                _worker = self.workers.acquire().await.ok();
                pending().await
            }
            Some((Trouble::Slow(times), _)) => work = self.patience.mul_f64(times),
            Some((Trouble::Trickles(times), _)) => {
                (work, pause) = (Duration::ZERO, self.patience.mul_f64(times))
            }
            Some((Trouble::Stalls, _)) => pause = self.length * 2,
            Some((Trouble::Paused, end)) => sleep_until(self.instant(end)).await,
            Some((Trouble::Slower(times), _)) => work = work.mul_f64(times),
            Some((Trouble::QueuesForGood, _)) => {
                let (replica, time) = (self.clone(), std::mem::take(&mut work));
                let task = async move {
                    let _worker = replica.workers.acquire().await;
                    sleep(time).await;
                };
                tokio::spawn(task).await?;
            }
            Some((Trouble::Queues, _)) if !matches!(call.route, Route::Feed | Route::Upload) => {
                _worker = self.workers.acquire().await.ok()
            }
            _ => {}
        }
        let mut first = Duration::ZERO;
        match (call.route, self.protocol) {
            (Route::Feed, Protocol::Grpc) => work = QUIET,
            (Route::Feed, Protocol::Http) => (work, first) = (Duration::ZERO, QUIET),
            (Route::Watch, _) => pause = self.length * 2,
            _ => {}
        }
        wait(work, death).await?;
        let is_sized = fault.is_none_or(|fault| !matches!(fault.trouble, Trouble::Trickles(_)));
        Ok(self.answer(call, [first, pause], death, is_sized))
    }

    /// The body has two parts, each after its pause.
    fn answer(
        &self,
        call: Call,
        pauses: [Duration; 2],
        death: Instant,
        is_sized: bool,
    ) -> Response<Body> {
        let (whole, is_stream) =
            (message(call.id), matches!(call.route, Route::Watch | Route::Feed));
        let parts = if is_stream {
            [whole.clone(), whole.clone()]
        } else {
            [whole.slice(..4), whole.slice(4..)]
        };
        let data =
            stream::iter(pauses.into_iter().zip(parts)).then(move |(pause, part)| async move {
                wait(pause, death).await.map(|()| Frame::data(part))
            });
        let status = (self.protocol == Protocol::Grpc).then(|| Ok(Frame::trailers(grpc_status(0))));
        let body = Body::new(StreamBody::new(data.chain(stream::iter(status))));

        let lifetime = match call.route {
            Route::Page => format!("max-age={}", self.length.as_secs() / 20),
            _ => "no-store".into(),
        };
        let response = Response::builder().header(CACHE_CONTROL, lifetime);
        let response = match self.protocol {
            Protocol::Grpc => response.header(CONTENT_TYPE, "application/grpc"),
            Protocol::Http if is_stream => response.header(CONTENT_TYPE, "text/event-stream"),
            Protocol::Http if is_sized => response.header(CONTENT_LENGTH, whole.len()),
            Protocol::Http => response,
        };
        response.body(body).expect("the parts are valid")
    }

    fn failure(&self, status: u16) -> Response<Body> {
        let mut response = Response::new(Body::empty());
        if self.protocol == Protocol::Http {
            *response.status_mut() = status.try_into().expect("it is a status");
            return response;
        }
        *response.headers_mut() = grpc_status(match status {
            429 => 8,
            501 => 12,
            503 => 14,
            _ => 13,
        });
        response
            .headers_mut()
            .insert(CONTENT_TYPE, "application/grpc".try_into().expect("it is text"));
        response
    }

    fn take_token(&self, load: f64) -> bool {
        const BURST: f64 = 10.0;
        self.state(|ReplicaState { tokens: (tokens, then), .. }| {
            *tokens = (*tokens + then.elapsed().as_secs_f64() * self.rate * load).min(BURST);
            *then = Instant::now();
            (*tokens >= 1.0).then(|| *tokens -= 1.0).is_some()
        })
    }

    fn next_death(&self, moment: f64) -> Instant {
        let deaths = self.scenario.faults.iter().filter(|fault| {
            fault.trouble == Trouble::Dead
                && fault.replicas.contains(&self.index)
                && fault.during.start > moment
        });
        self.instant(deaths.map(|fault| fault.during.start).fold(10.0, f64::min))
    }

    fn instant(&self, moment: f64) -> Instant {
        self.start + self.length.mul_f64(moment)
    }

    fn state<T>(&self, action: impl FnOnce(&mut ReplicaState) -> T) -> T {
        action(&mut self.state.lock().expect("no holder panics"))
    }
}

async fn wait(time: Duration, death: Instant) -> io::Result<()> {
    if time.is_zero() {
        return Ok(());
    }
    timeout_at(death, sleep(time)).await.map_err(|_| ErrorKind::ConnectionReset.into())
}

fn grpc_status(code: u16) -> HeaderMap {
    HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), code.into())])
}
