//! The calls of a run, and how a caller makes one.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use axum::body::Body;
use fastrand::Rng;
use http::{Method, Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use seawall_testkit::http::trickle;
use tokio::time::{Instant, sleep, timeout};
use tower::{ServiceExt, util::BoxCloneSyncService};

use super::{
    replica::{QUIET, message},
    scenario::{Flow, Protocol, Route, Volume},
    simulation::Run,
};

pub(super) type Client = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// One call. It also travels in its request, for the replica to read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) due: Duration,
    pub(super) route: Route,
    pub(super) id: u32,
    pub(super) work: Duration,
    pub(super) patience: Duration,
    pub(super) is_scored: bool,
    caller: u8,
}

/// In order of arrival, and the same for every side of a run.
pub(super) fn calls(run: Run<'_>) -> Vec<Call> {
    let (mut random, mut calls) = (Rng::with_seed(run.seed), Vec::new());
    for flow in &run.scenario.flows {
        add_calls(flow, run, &mut random, &mut calls);
    }
    calls.sort_by_key(|call| call.due);
    calls
}

fn add_calls(flow: &Flow, Run { scale, .. }: Run<'_>, random: &mut Rng, calls: &mut Vec<Call>) {
    let span = flow.during.end - flow.during.start;
    let count = match flow.volume {
        Volume::Load(load) => (load * scale.rate * scale.length.as_secs_f64() * span) as u32,
        Volume::Calls(count) => count,
        Volume::Seconds(seconds) => (seconds * scale.rate) as u32,
    };
    for _ in 0..(count / flow.burst).max(1) {
        let due = whole_millis(scale.length.mul_f64(flow.during.start + span * random.f64()));
        calls.extend((0..flow.burst.min(count)).map(|_| Call {
            due,
            route: flow.route,
            id: random.u32(..flow.urls.unwrap_or(u32::MAX)),
            work: whole_millis(scale.latency.mul_f64(
                flow.work
                    * if flow.has_long_tail {
                        -(1.0 - random.f64()).ln()
                    } else {
                        0.5 + random.f64()
                    },
            )),
            patience: scale.patience.mul_f64(flow.patience),
            is_scored: flow.is_scored,
            caller: random.u8(flow.callers.clone()),
        }));
    }
}

/// tokio's timer has no finer step.
fn whole_millis(time: Duration) -> Duration {
    Duration::from_millis((time.as_secs_f64() * 1000.0).round() as u64)
}

impl Call {
    /// How long its answer took, if that came in time.
    pub(super) async fn make(self, client: Client, protocol: Protocol) -> Option<Duration> {
        let (start, patience) = match self.route {
            Route::Watch => loop {
                self.ask(client.clone(), protocol).await;
                sleep(self.work).await;
            },
            Route::Feed => (Instant::now() + QUIET, QUIET + self.patience),
            _ => (Instant::now(), self.patience),
        };
        let until = Instant::now() + patience;
        timeout(patience, self.ask(client, protocol)).await.ok()??;
        // The clock moves in whole milliseconds, so a tie is not in time.
        (Instant::now() < until).then(|| start.elapsed())
    }

    async fn ask(self, client: Client, protocol: Protocol) -> Option<()> {
        let Ok(response) = client.oneshot(self.request(protocol)).await;
        let is_ok = response.status().is_success();
        let body = response.into_body().collect().await.ok()?;
        let status = body.trailers().and_then(|trailers| trailers.get("grpc-status"));
        let is_ok =
            is_ok && (protocol == Protocol::Http || status.is_some_and(|status| status == "0"));
        (is_ok && body.to_bytes().starts_with(&message(self.id))).then_some(())
    }

    fn request(self, protocol: Protocol) -> Request<Body> {
        let (Self { route, id, .. }, peer) = (self, SocketAddr::from(([10, 0, 0, self.caller], 1)));
        let request = Request::builder().extension(self).extension(peer);
        let request = match protocol {
            Protocol::Http => {
                let is_write = matches!(route, Route::Order | Route::Upload);
                let method = if is_write { Method::POST } else { Method::GET };
                request
                    .method(method)
                    .uri(format!("/{route:?}/{id}"))
                    .body(self.body(Body::empty()))
            }
            Protocol::Grpc => {
                let mut request = request.method(Method::POST).uri(format!("/shop.Shop/{route:?}"));
                if !matches!(route, Route::Watch | Route::Feed) {
                    request =
                        request.header("grpc-timeout", format!("{}m", self.patience.as_millis()));
                }
                request.header(CONTENT_TYPE, "application/grpc").body(self.body(message(id).into()))
            }
        };
        request.expect("the parts are valid")
    }

    fn body(self, usual: Body) -> Body {
        const CHUNKS: u32 = 9;
        if self.route == Route::Upload { trickle(CHUNKS as usize, QUIET / CHUNKS) } else { usual }
    }
}
