//! Three gateways and Redis under load, while one part after another is in
//! trouble. `docs/reliability.md` has the command and the method.

use std::{
    fs,
    mem::replace,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, extract::Path, routing::any};
use http::Method;
use seawall_testkit::{
    Calls, Running,
    cluster::Cluster,
    eventually,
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
const FAULT_LASTS: Duration = secs(8);
const CALM_LASTS: Duration = secs(12);
/// The bound that `docs/redis.md` promises.
const HEARD_WITHIN: Duration = secs(10);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Frozen,
    Killed,
}

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Primary(Fault),
    Upstream(Fault),
    Gateway(Fault),
    PlannedFailover,
    RestartFromSnapshot,
    RefusedWrites,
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

async fn suffer_in_redis(server: &mut RedisServer, fault: Fault) {
    match fault {
        Fault::Frozen => server.freeze(),
        Fault::Killed => server.kill(),
    }
    sleep(FAULT_LASTS).await;
    match fault {
        Fault::Frozen => server.thaw(),
        Fault::Killed => server.restart().await,
    }
}

/// Gateways under load. Others with no layers stand in for the origin's replicas, as processes that
/// can be stopped.
struct Fleet {
    gateways: Vec<Gateway>,
    upstreams: [Gateway; 2],
    ledger: Arc<Mutex<Ledger>>,
    calls: Calls,
    /// The calls that had been answered, and asked, at the last report.
    reported: (usize, usize),
    _origin: Server,
    _load: Running,
}

impl Fleet {
    async fn start(redis_url: &str) -> Self {
        let calls = Calls::default();
        let origin = origin(calls.clone()).await;
        let upstreams =
            [Gateway::start(origin.address, "").await, Gateway::start(origin.address, "").await];
        let tables = format!(
            "redis = {{ url = '{redis_url}', namespace = 'seawall' }}
             cache = {{ default_ttl = '1m', stale_if_error = '10m' }}
             timeout.response = '500ms'
             bulkhead = {{ max_concurrent = {PERMITS}, queue = 64 }}
             balancer = {{ health_path = '/0', health_every = '1s' }}
             [retry]
             [breaker]"
        );
        let mut gateways = Vec::new();
        for _ in 0..3 {
            gateways.push(
                Gateway::balancing(&upstreams.each_ref().map(|one| one.address), &tables).await,
            );
        }
        let ledger =
            Arc::new(Mutex::new(Ledger { confirmed: vec![Vec::new(); KEYS], ..Ledger::default() }));
        let _load =
            Running::spawn(load(gateways.iter().map(|one| one.address).collect(), ledger.clone()));
        sleep(CALM_LASTS).await;
        Self { gateways, upstreams, ledger, calls, reported: (0, 0), _origin: origin, _load }
    }

    async fn recover_from(&mut self, trouble: &str) {
        sleep(CALM_LASTS).await;
        let ledger = self.ledger.lock().unwrap();
        let (answered, asked) = replace(&mut self.reported, (ledger.answered, ledger.asked));
        println!(
            "{trouble:<20} {:5.1}% answered, {} wrong and {} at the origin at most so far, {:.1?} MiB",
            (ledger.answered - answered) as f64 / (ledger.asked - asked) as f64 * 100.0,
            ledger.wrong.len(),
            self.calls.peak(),
            self.gateways.iter().map(resident_mib).collect::<Vec<_>>(),
        );
    }

    fn check(self) {
        let ledger = self.ledger.lock().unwrap();
        println!("{} of {} calls were answered", ledger.answered, ledger.asked);
        assert_eq!(ledger.wrong, [""; 0]);
        assert!(ledger.answered > ledger.asked / 2);
    }
}

/// The one that the other follows.
async fn primary(pair: &mut [RedisServer; 2]) -> &mut RedisServer {
    let mut replica = None;
    eventually("one follows the other", async || {
        for (index, server) in pair.iter().enumerate() {
            if server.text("INFO replication").await.contains("master_link_status:up") {
                replica = Some(index);
            }
        }
        replica.is_some()
    })
    .await;
    &mut pair[1 - replica.unwrap()]
}

#[tokio::test]
#[ignore = "takes minutes, and needs Linux"]
async fn no_answer_is_wrong_while_parts_fail_and_redis_fails_over() {
    let first = RedisServer::start().await;
    let mut pair = [first.replica().await, first];
    let sentinel = RedisServer::sentinel(&pair[1], "sentinel failover-timeout main 3000").await;
    let mut fleet = Fleet::start(&sentinel.sentinel_url()).await;
    let faults = [Fault::Frozen, Fault::Killed].into_iter();
    let faults = faults.flat_map(|fault| {
        [Trouble::Primary(fault), Trouble::Upstream(fault), Trouble::Gateway(fault)]
    });
    let losses = [Trouble::PlannedFailover, Trouble::RestartFromSnapshot, Trouble::RefusedWrites];

    for trouble in losses.into_iter().chain(faults).chain(losses) {
        let redis = primary(&mut pair).await;
        match trouble {
            Trouble::Primary(fault) => suffer_in_redis(redis, fault).await,
            Trouble::Upstream(fault) => suffer(&mut fleet.upstreams[0], fault).await,
            Trouble::Gateway(fault) => suffer(&mut fleet.gateways[0], fault).await,
            Trouble::PlannedFailover => tokio::join!(sentinel.fail_over(), sleep(FAULT_LASTS)).1,
            Trouble::RestartFromSnapshot => {
                redis.text("SAVE").await;
                sleep(FAULT_LASTS).await;
                redis.restart().await;
            }
            Trouble::RefusedWrites => {
                redis.text("CONFIG SET min-replicas-to-write 2").await;
                sleep(FAULT_LASTS).await;
                redis.text("CONFIG SET min-replicas-to-write 0").await;
            }
        }
        fleet.recover_from(&format!("{trouble:?}")).await;
    }
    fleet.check();
}

#[tokio::test]
#[ignore = "takes minutes, and needs Linux"]
async fn no_answer_is_wrong_while_a_cluster_is_resharded() {
    let mut cluster = Cluster::start().await;
    let mut fleet = Fleet::start(&cluster.url()).await;
    for fault in [Fault::Frozen, Fault::Killed] {
        cluster.reshard().await;
        fleet.recover_from("Reshard").await;
        suffer_in_redis(&mut cluster.nodes[1], fault).await;
        fleet.recover_from(&format!("Node({fault:?})")).await;
    }
    fleet.check();
}
