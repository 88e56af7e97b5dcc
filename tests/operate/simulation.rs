//! Random stacks under random delays, failures, cancellations, writes and changes of config.
//!
//! `SIMULATION_SEEDS=0..2000` runs a million calls. A failure prints the value that repeats it.

use std::{
    env,
    panic::resume_unwind,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use axum::body::Body;
use fastrand::Rng;
use http::{Method, Request, Response, StatusCode};
use seawall::{config::LiveStack, prelude::*};
use seawall_testkit::{Calls, call, http::Answer, ms, secs};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, service_fn};

use crate::config;

const CALLS: usize = 500;
const KEYS: usize = 6;
const MAX_RATE: u32 = 100;
const BURST: u32 = 5;
const BULKHEAD_WAIT: Duration = ms(100);

#[derive(Default)]
struct World {
    calls: Calls,
    versions: [AtomicU64; KEYS],
    /// The latest version of each key whose write has been answered.
    confirmed: [AtomicU64; KEYS],
    /// Each limit of the bulkhead, and when it came into force.
    limits: Mutex<Vec<(Instant, usize)>>,
    overruns: AtomicUsize,
}

impl World {
    /// The highest limit in force at this instant, for a call that has its permit keeps it through a change.
    fn permits(&self) -> usize {
        let limits = self.limits.lock().unwrap();
        let now = Instant::now();
        let first = limits.iter().rposition(|(since, _)| *since < now).unwrap_or(0);
        limits[first..].iter().map(|(_, permits)| *permits).max().unwrap()
    }
}

/// Which tables a stack has. Their live keys are drawn anew for each change.
struct Shape {
    sharing: u8,
    repeating: u8,
    has: [bool; 6],
}

impl Shape {
    fn has_origin_limit(&self) -> bool {
        self.has[3]
    }

    /// The config, and how many calls it lets be in flight.
    fn draw(&self, rng: &mut Rng) -> (String, usize) {
        let (permits, queue) = (rng.usize(1..12), rng.usize(0..20));
        let mut time = |most: u32| format!("'{}ms'", rng.u32(1..most));
        let (ttl, swr, sie, soft) = (time(900), time(300), time(3000), time(200));
        let (backoff, open, response, overall) = (time(50), time(500), time(400), time(900));
        let (client, origin) = (rng.u32(50..500), rng.u32(20..=MAX_RATE));
        let optional = [
            format!("client_limit = {{ rate = '{client}/s', key = 'route', queue = {queue} }}"),
            "fallback = { status = 203 }".into(),
            format!("breaker = {{ consecutive_failures = 4, open_for = {open} }}"),
            format!("origin_limit = {{ rate = '{origin}/s', burst = {BURST}, queue = {queue} }}"),
            format!("timeout = {{ response = {response}, overall = {overall} }}"),
            format!(
                "bulkhead = {{ max_concurrent = {permits}, queue = {queue}, max_wait = '{BULKHEAD_WAIT:?}' }}"
            ),
        ];
        let sharing = match self.sharing {
            0 => String::new(),
            1 => "coalesce = { audience = 'headers', max_waiters = 8 }".into(),
            2 => format!("cache = {{ audience = 'headers', default_ttl = {ttl} }}"),
            _ => format!(
                "cache = {{ audience = 'headers', default_ttl = {ttl}, stale_while_revalidate = {swr}, stale_if_error = {sie}, soft_timeout = {soft} }}"
            ),
        };
        let repeating = match self.repeating {
            0 => String::new(),
            1 => format!("retry.backoff = {backoff}"),
            _ => format!("hedge.after = {backoff}"),
        };
        let present =
            optional.into_iter().zip(self.has).filter_map(|(table, has)| has.then_some(table));
        let text = present.chain([sharing, repeating]).collect::<Vec<_>>().join("\n");
        (text, if self.has[5] { permits } else { usize::MAX })
    }
}

/// Reads or writes its key on arrival, so that a slow answer can be overtaken by a write.
async fn origin(world: Arc<World>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let _call = world.calls.enter();
    world.overruns.fetch_add((world.calls.in_flight() > world.permits()).into(), SeqCst);
    let key: usize = request.uri().path()[1..].parse()?;
    let step = u64::from(request.method() == Method::POST);
    let text = format!("{key} {}", world.versions[key].fetch_add(step, SeqCst) + step);
    sleep(ms(if fastrand::u8(..10) == 0 { fastrand::u64(..2000) } else { fastrand::u64(..40) }))
        .await;
    let response = Response::builder();
    Ok(match fastrand::u8(..20) {
        0 => return Err("the origin failed".into()),
        1 => resume_unwind(Box::new("the origin panicked")),
        2 | 3 => response.status(StatusCode::SERVICE_UNAVAILABLE).body(Body::empty())?,
        4..8 => {
            let late = async {
                sleep(ms(fastrand::u64(..100))).await;
                Ok::<_, BoxError>(text)
            };
            response.body(Body::from_stream(futures_util::stream::once(late)))?
        }
        _ => response.body(text.into())?,
    })
}

/// One call. Gives whether it got a value, or what was wrong with that.
async fn caller(
    world: Arc<World>,
    live: LiveStack,
    key: usize,
    method: Method,
) -> Result<bool, String> {
    let (at_start, inside) = (world.confirmed[key].load(SeqCst), world.clone());
    let service = live.http().layer(service_fn(move |request| origin(inside.clone(), request)));
    let request = Request::builder().method(&method).uri(format!("/{key}")).body(Body::empty());
    let Ok(response) = call(&service, request.unwrap()).await else { return Ok(false) };
    let Some(answer) = Answer::read(response).await.ok().filter(|answer| answer.status == 200)
    else {
        return Ok(false);
    };
    let version =
        answer.text.strip_prefix(&format!("{key} ")).and_then(|version| version.parse().ok());
    let Some(version) = version.filter(|version| *version >= at_start) else {
        return Err(format!(
            "key {key}, written up to {at_start}, was answered with {:?}",
            answer.text
        ));
    };
    if method == Method::POST {
        world.confirmed[key].fetch_max(version, SeqCst);
    }
    Ok(true)
}

/// Gives how many calls got a value.
async fn simulate(seed: u64) -> usize {
    fastrand::seed(seed);
    let (mut rng, world) = (Rng::with_seed(seed), Arc::new(World::default()));
    let shape =
        Shape { sharing: rng.u8(..4), repeating: rng.u8(..3), has: [(); 6].map(|()| rng.bool()) };
    let draw = |rng: &mut Rng| {
        let (text, permits) = shape.draw(rng);
        world.limits.lock().unwrap().push((Instant::now(), permits));
        config(&text)
    };
    let live = draw(&mut rng).build("").await.unwrap();

    let mut callers = Vec::new();
    for _ in 0..CALLS {
        let method = if rng.u8(..12) == 0 { Method::POST } else { Method::GET };
        let patience = if rng.u8(..5) == 0 { ms(rng.u64(..150)) } else { Duration::MAX };
        let asking = caller(world.clone(), live.clone(), rng.usize(..KEYS), method);
        callers.push(tokio::spawn(timeout(patience, asking)));
        if rng.u8(..60) == 0 {
            live.apply(&draw(&mut rng)).unwrap();
        }
        if rng.bool() {
            sleep(ms(rng.u64(..25))).await;
        }
    }
    let mut answered = 0;
    for caller in callers {
        match timeout(secs(600), caller).await.expect("a call never ended") {
            Ok(Ok(got_a_value)) => answered += usize::from(got_a_value.unwrap()),
            Ok(Err(_gave_up)) => {}
            Err(panic) => {
                assert_eq!(panic.into_panic().downcast_ref(), Some(&"the origin panicked"))
            }
        }
    }

    sleep(secs(15)).await;
    assert_nothing_is_held(&live, &world);
    assert_eq!(world.overruns.load(SeqCst), 0, "calls passed the bulkhead's limit");
    if shape.has_origin_limit() {
        assert_rate_was_kept(&world.calls);
    }
    answered
}

fn assert_nothing_is_held(live: &LiveStack, world: &World) {
    let stack = live.stack();
    let limits = [stack.client_limit(), stack.origin_limit()];
    let held = [
        world.calls.in_flight(),
        stack.bulkhead().map_or(0, |bulkhead| bulkhead.in_flight() + bulkhead.queued()),
        limits.iter().flatten().map(|limit| limit.queued()).sum(),
        live.cache().map_or(0, |cache| cache.stats().loading),
    ];
    assert_eq!(held, [0; 4], "held at the origin, the bulkhead, the limiters and the cache");
}

/// The bulkhead's queue comes after the limiter, and can bunch up calls for as long as its wait.
fn assert_rate_was_kept(calls: &Calls) {
    let room = f64::from(BURST + 1) + f64::from(MAX_RATE) * BULKHEAD_WAIT.as_secs_f64();
    calls.starts().windows(2).fold(1.0, |debt: f64, pair| {
        let debt = (debt - (pair[1] - pair[0]).as_secs_f64() * f64::from(MAX_RATE)).max(0.0) + 1.0;
        assert!(debt <= room, "calls passed the origin's rate limit");
        debt
    });
}

struct PrintOnFailure(u64);

impl Drop for PrintOnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("failed with SIMULATION_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

#[test]
fn random_stacks_end_every_call_keep_their_limits_and_give_no_wrong_value() {
    let seeds = env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..60".into());
    let (from, to) = seeds.split_once("..").expect("SIMULATION_SEEDS is a range, such as 0..60");
    let (mut made, mut answered) = (0, 0);
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        let _seed = PrintOnFailure(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        answered += runtime.unwrap().block_on(simulate(seed));
        made += CALLS;
    }
    println!("{answered} of {made} calls got a value");
    assert!(answered > 0, "no value was checked");
}
