//! One run of a scenario, without layers or with them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Body;
use http::{Request, Response, StatusCode};
use seawall::{balance::Upstream, config::StackConfig, prelude::*};
use tokio::{
    runtime::Builder,
    time::{Instant, sleep_until},
};
use tower::{ServiceExt, service_fn};

use super::{
    callers::{Call, Client},
    replica::Replica,
    scenario::{BulkheadKind, Protocol, Route, Scale, Scenario},
};

/// The one stack that every scenario gets: `Stack::client()`, with a cache. It says what the methods are, and tunes nothing.
pub(super) const DEFAULTS: &str = r#"
    grpc.read_only_methods = ["/shop.Shop/Item", "/shop.Shop/Report", "/shop.Shop/Page"]
    cache = { audience = "public", stale_if_error = "1d", unary_methods = ["/shop.Shop/Page"] }
    retry = {}
    breaker = {}
    throttle = {}
    send_context = {}
    timeout = {}
    bulkhead = {}
"#;

#[derive(Clone, Copy, Debug)]
pub(super) struct Run<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) scale: &'a Scale,
    pub(super) protocol: Protocol,
    pub(super) seed: u64,
}

#[derive(Debug)]
pub(super) struct Results {
    /// For each call that counts, how long its answer took, if it had one in time.
    pub(super) answers: Vec<Option<Duration>>,
    /// The route and the moment of each call that reached a replica.
    pub(super) origin_calls: Vec<(Route, f64)>,
}

impl Run<'_> {
    /// Without a config, calls go to the replicas in turn.
    pub(super) fn simulate(self, calls: &[Call], config: Option<&str>) -> Results {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        // seawall draws its jitter and its choices from this.
        fastrand::seed(self.seed);
        runtime.expect("the runtime has no I/O").block_on(async {
            let replicas: Vec<_> =
                (0..self.scenario.replicas).map(|index| Replica::new(index, self)).collect();
            let client = match config {
                Some(config) => self.guarded(config, &replicas).await,
                None => in_turn(replicas.clone()),
            };
            let (start, mut scored, mut answers) = (Instant::now(), Vec::new(), Vec::new());
            for call in calls {
                sleep_until(start + call.due).await;
                let answer = tokio::spawn(call.make(client.clone(), self.protocol));
                scored.extend(call.is_scored.then_some(answer));
            }
            for answer in scored {
                answers.push(answer.await.expect("no call panics"));
            }
            Results {
                answers,
                origin_calls: replicas.iter().flat_map(|replica| replica.calls()).collect(),
            }
        })
    }

    async fn guarded(self, config: &str, replicas: &[Arc<Replica>]) -> Client {
        let mut config: toml::Table = config.parse().expect("it is TOML");
        let (workers, time) = (self.scale.workers(), self.scale.patience);
        let fixed = format!("bulkhead.max_concurrent = {workers}\nbulkhead.queue = 100000");
        let numbers = match self.scenario.bulkhead {
            BulkheadKind::Automatic => String::new(),
            BulkheadKind::Fixed => fixed,
            BulkheadKind::FixedWithTimes => {
                format!("{fixed}\nbulkhead.max_wait = '{time:?}'\ntimeout.response = '{time:?}'")
            }
        };
        config.extend(numbers.parse::<toml::Table>().expect("it is TOML"));
        let config: StackConfig = config.try_into().expect("the keys are known");
        let stack = config.build("").await.expect("the settings are valid");
        let upstream = |(index, replica): (usize, &Arc<Replica>)| {
            let (url, replica) = (format!("http://replica-{index}"), replica.clone());
            let client = service_fn(move |request| replica.clone().call(request));
            (url.clone(), Upstream::with_client(&url, client).expect("it is a base URL"))
        };
        let balancer = Balancer::least_loaded().over(replicas.iter().enumerate().map(upstream));
        let service = stack.layer(balancer.expect("the defaults are valid").http().service());
        Client::new(service.map_response(|response: Response<_>| response.map(Body::new)))
    }
}

fn in_turn(replicas: Vec<Arc<Replica>>) -> Client {
    let turn = Arc::new(AtomicUsize::new(0));
    Client::new(service_fn(move |request: Request<Body>| {
        let call = replicas[turn.fetch_add(1, Relaxed) % replicas.len()].clone().call(request);
        async {
            Ok(call.await.unwrap_or_else(|_| {
                let mut response = Response::new(Body::empty());
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                response
            }))
        }
    }))
}
