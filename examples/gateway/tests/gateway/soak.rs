//! Three gateways and Redis under load for five minutes, while one part after another is frozen or
//! killed. `docs/reliability.md` has the command and the method.

use std::{
    fs,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, extract::Path, routing::any};
use http::Method;
use seawall_testkit::{
    Calls, Running,
    http::{Answer, Server, client},
    ms,
    redis::RedisServer,
    secs,
};
use tokio::time::{Instant, interval, sleep, timeout};

use crate::process::{Gateway, ask};

const KEYS: usize = 500;
const CALL_EVERY: Duration = ms(5);
const PERMITS: usize = 16;
const ROUNDS: usize = 15;
const FAULT_LASTS: Duration = secs(8);
const CALM_LASTS: Duration = secs(12);
/// How long an instance may go without word of a write: `outage_ttl`, and the time to notice a gap.
const HEARD_WITHIN: Duration = secs(13);
const FAULTS: [(Part, Fault); 6] = [
    (Part::Redis, Fault::Frozen),
    (Part::Upstream, Fault::Frozen),
    (Part::Gateway, Fault::Frozen),
    (Part::Redis, Fault::Killed),
    (Part::Upstream, Fault::Killed),
    (Part::Gateway, Fault::Killed),
];

#[derive(Clone, Copy, Debug)]
enum Part {
    Redis,
    Upstream,
    Gateway,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Frozen,
    Killed,
}

#[derive(Default)]
struct Ledger {
    /// For each key, the versions whose writes were answered, and when.
    confirmed: Vec<Vec<(usize, Instant)>>,
    asked: usize,
    answered: usize,
    wrong: Vec<String>,
}

impl Ledger {
    fn enter(&mut self, key: usize, method: &Method, start: Instant, answer: Option<Answer>) {
        self.asked += 1;
        let Some(answer) = answer.filter(|answer| answer.status == 200) else { return };
        self.answered += 1;
        let known = self.confirmed[key].iter().filter(|(_, at)| *at + HEARD_WITHIN < start);
        let is_stale = answer
            .headers
            .get_all("cache-status")
            .iter()
            .any(|status| status.to_str().unwrap().contains("stale"));
        let least = known.map(|(version, _)| *version).max().filter(|_| !is_stale);
        match answer.text.strip_prefix(&format!("{key} ")).and_then(|version| version.parse().ok())
        {
            Some(version) if method == Method::POST => {
                self.confirmed[key].push((version, Instant::now()))
            }
            Some(version) if Some(version) >= least => {}
            _ => self.wrong.push(format!("key {key}, written up to {least:?}: {:?}", answer.text)),
        }
    }
}

async fn origin(calls: Calls) -> Server {
    let versions = Arc::new(Mutex::new([0; KEYS]));
    let item = async move |method: Method, Path(key): Path<usize>| {
        let _call = calls.enter();
        versions.lock().unwrap()[key] += usize::from(method == Method::POST);
        let text = format!("{key} {}", versions.lock().unwrap()[key]);
        sleep(ms(20)).await;
        text
    };
    Server::start(Router::new().route("/{key}", any(item))).await
}

/// Calls at a steady rate, whatever comes of them. One in twenty is a write.
async fn load(gateways: Vec<SocketAddr>, ledger: Arc<Mutex<Ledger>>) {
    let (mut ticks, mut rng) = (interval(CALL_EVERY), fastrand::Rng::with_seed(1));
    for gateway in gateways.into_iter().cycle() {
        ticks.tick().await;
        let (key, ledger) = (rng.usize(..KEYS), ledger.clone());
        let method = if rng.u8(..20) == 0 { Method::POST } else { Method::GET };
        let request = ask(gateway, method.clone(), &format!("/{key}")).header("host", "shop").0;
        tokio::spawn(async move {
            let start = Instant::now();
            let asking = async { Answer::read(client().request(request).await.ok()?).await.ok() };
            let answer = timeout(secs(3), asking).await.ok().flatten();
            ledger.lock().unwrap().enter(key, &method, start, answer);
        });
    }
}

async fn suffer(process: &mut Gateway, fault: Fault) {
    process.send(if let Fault::Frozen = fault { "STOP" } else { "KILL" }).await;
    sleep(FAULT_LASTS).await;
    match fault {
        Fault::Frozen => process.send("CONT").await,
        Fault::Killed => process.restart().await,
    }
}

fn resident_mib(process: &Gateway) -> f64 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", process.child.id().unwrap())).unwrap();
    let (_, rest) = status.split_once("VmRSS:").unwrap();
    rest.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

#[tokio::test]
#[ignore = "takes five minutes, and needs Linux"]
async fn no_answer_is_wrong_while_parts_are_frozen_and_killed() {
    let (calls, mut redis) = (Calls::default(), RedisServer::start().await);
    let origin = origin(calls.clone()).await;
    // Gateways with no layers stand in for the origin's replicas, as processes that can be stopped.
    let mut upstreams =
        [Gateway::start(origin.address, "").await, Gateway::start(origin.address, "").await];
    let tables = format!(
        "redis.url = '{}'
         cache = {{ default_ttl = '1m', stale_if_error = '10m' }}
         timeout.response = '500ms'
         bulkhead = {{ max_concurrent = {PERMITS}, queue = 64 }}
         balancer = {{ health_path = '/0', health_every = '1s' }}
         [retry]
         [breaker]",
        redis.url()
    );
    let mut gateways = Vec::new();
    for _ in 0..3 {
        gateways
            .push(Gateway::balancing(&upstreams.each_ref().map(|one| one.address), &tables).await);
    }
    let ledger =
        Arc::new(Mutex::new(Ledger { confirmed: vec![Vec::new(); KEYS], ..Ledger::default() }));
    let _load =
        Running::spawn(load(gateways.iter().map(|one| one.address).collect(), ledger.clone()));

    let mut before = (0, 0);
    for (part, fault) in FAULTS.into_iter().cycle().take(ROUNDS) {
        match (part, fault) {
            (Part::Upstream, _) => suffer(&mut upstreams[0], fault).await,
            (Part::Gateway, _) => suffer(&mut gateways[0], fault).await,
            (Part::Redis, Fault::Frozen) => {
                redis.freeze();
                sleep(FAULT_LASTS).await;
                redis.thaw();
            }
            (Part::Redis, Fault::Killed) => {
                redis.kill();
                sleep(FAULT_LASTS).await;
                redis.restart().await;
            }
        }
        sleep(CALM_LASTS).await;
        let ledger = ledger.lock().unwrap();
        let share = (ledger.answered - before.0) as f64 / (ledger.asked - before.1) as f64;
        before = (ledger.answered, ledger.asked);
        println!(
            "{:<16} {:5.1}% answered, {} wrong and {} at the origin at most so far, {:.1?} MiB",
            format!("{part:?} {fault:?}"),
            share * 100.0,
            ledger.wrong.len(),
            calls.peak(),
            gateways.iter().map(resident_mib).collect::<Vec<_>>(),
        );
    }
    let ledger = ledger.lock().unwrap();
    println!("{} of {} calls were answered", ledger.answered, ledger.asked);
    assert_eq!(ledger.wrong, [""; 0]);
    assert!(ledger.answered > ledger.asked / 2);
}
