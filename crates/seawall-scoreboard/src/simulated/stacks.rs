//! What stands between a run's callers and its replicas.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::body::Body;
use http::{HeaderValue, Request, Response, StatusCode};
use seawall::{balance::Upstream, config::StackConfig, prelude::*};
use toml::Table;
use tower::{ServiceExt, service_fn};

use super::{
    callers::{Call, Client},
    replica::Replica,
    scenario::StackKind,
    simulation::Run,
};

/// The policies of `Stack::client()`, with a cache. It says what the methods are, and tunes nothing.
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

pub(super) async fn guarded(run: Run<'_>, defaults: &str, replicas: &[Arc<Replica>]) -> Client {
    let (config, mut client) = (config(run, defaults), balanced(replicas));
    if run.scenario.stack != StackKind::ThreeTiers {
        return behind(&config, client).await;
    }
    for _ in 0..3 {
        client = across_a_network(behind(&config, client).await);
    }
    Client::new(client.map_request(with_deadline))
}

pub(super) fn in_turn(replicas: Vec<Arc<Replica>>) -> Client {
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

fn config(Run { scenario, scale, .. }: Run<'_>, defaults: &str) -> Table {
    let (workers, time) = (scale.workers(), scale.patience);
    let fixed = format!("bulkhead.max_concurrent = {workers}\nbulkhead.queue = 100000");
    let (added, removed): (_, &[_]) = match scenario.stack {
        StackKind::Client => (String::new(), &[]),
        StackKind::Server => {
            (String::new(), &["cache", "retry", "breaker", "throttle", "send_context"])
        }
        StackKind::ThreeTiers => ("caller.trusted_callers = ['10.0.0.0/8']".into(), &["cache"]),
        StackKind::Fixed => (fixed, &[]),
        StackKind::FixedWithTimes => {
            (format!("{fixed}\nbulkhead.max_wait = '{time:?}'\ntimeout.response = '{time:?}'"), &[])
        }
    };
    let [mut config, added] =
        [defaults, &added].map(|text| text.parse::<Table>().expect("it is TOML"));
    config.retain(|key, _| !removed.contains(&key));
    config.extend(added);
    config
}

fn balanced(replicas: &[Arc<Replica>]) -> Client {
    let upstream = |(index, replica): (usize, &Arc<Replica>)| {
        let (url, replica) = (format!("http://replica-{index}"), replica.clone());
        let client = service_fn(move |request| replica.clone().call(request));
        (url.clone(), Upstream::with_client(&url, client).expect("it is a base URL"))
    };
    let balancer = Balancer::least_loaded().over(replicas.iter().enumerate().map(upstream));
    let service = balancer.expect("the defaults are valid").http().service();
    Client::new(service.map_response(|response: Response<_>| response.map(Body::new)))
}

async fn behind(config: &Table, inner: Client) -> Client {
    let config: StackConfig = config.clone().try_into().expect("the keys are known");
    let service = config.build("").await.expect("the settings are valid").layer(inner);
    Client::new(service.map_response(|response: Response<_>| response.map(Body::new)))
}

/// The service runs in a task of its own, so only a request's head tells it of its caller.
fn across_a_network(service: Client) -> Client {
    Client::new(service_fn(move |request| {
        let task = tokio::spawn(service.clone().oneshot(request));
        async { task.await.expect("no tier panics") }
    }))
}

/// The first caller says how long it will wait.
fn with_deadline(mut request: Request<Body>) -> Request<Body> {
    let call: &Call = request.extensions().get().expect("a caller made it");
    let context = HeaderValue::try_from(format!("timeout={}", call.patience.as_millis()));
    request.headers_mut().insert("seawall-context", context.expect("it is text"));
    request
}
