//! Scenarios in which handlers hold real threads. A paused clock cannot show those, so they run once,
//! in real time, over loopback.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use axum::{Router, body::Body};
use http::{Request, StatusCode};
use seawall::prelude::*;
use seawall_testkit::{
    http::{Server, client},
    ms, secs,
};
use tokio::{
    runtime::Builder,
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Options,
    row::{Figures, Row, percentile},
};

/// What every server can answer in a second.
const CAPACITY: f64 = 100.0;
const POOL_THREADS: u32 = 4;

#[rustfmt::skip]
const SCENARIOS: [Scenario; 3] = [
    Scenario { name: "busy threads with room", work: Work::Spins, load: 0.7, length: secs(6), patience: secs(5), bound: Bound::AllAnswered },
    Scenario { name: "busy threads, overloaded", work: Work::Spins, load: 3.0, length: secs(15), patience: secs(1), bound: Bound::Reaches(0.85, secs(1)) },
    Scenario { name: "a pool of threads, overloaded", work: Work::Blocks, load: 2.0, length: secs(8), patience: ms(500), bound: Bound::Reaches(0.95, ms(100)) },
];

#[derive(Debug)]
struct Scenario {
    name: &'static str,
    work: Work,
    /// In multiples of the capacity.
    load: f64,
    length: Duration,
    patience: Duration,
    bound: Bound,
}

#[derive(Clone, Copy, Debug)]
enum Work {
    /// It holds the runtime's only worker, so calls queue before any layer sees them.
    Spins,
    /// It blocks one of a few threads: tokio's, or those of a pool with a long queue.
    Blocks,
}

#[derive(Debug)]
enum Bound {
    AllAnswered,
    /// This share of the capacity is answered, with a median below this time.
    Reaches(f64, Duration),
}

#[derive(Clone, Copy, Debug)]
enum Side {
    Nothing,
    Guarded,
}

pub(crate) fn rows(options: &Options) -> impl Iterator<Item = Row> {
    SCENARIOS.iter().filter(|scenario| options.wants(scenario.name, CAPACITY)).map(Scenario::row)
}

impl Scenario {
    fn row(&self) -> Row {
        let ((_, nothing), (answers, guarded)) = (self.run(Side::Nothing), self.run(Side::Guarded));
        let best = (CAPACITY * self.length.as_secs_f64() / answers.len() as f64).min(1.0);
        let median = percentile(answers.iter().flatten().copied(), 50);
        let shortfall = match self.bound {
            Bound::AllAnswered if guarded.answered < 1.0 => Some("not all are answered".into()),
            Bound::Reaches(share, _) if guarded.answered < best * share => {
                Some("short of the best".into())
            }
            Bound::Reaches(_, time) if median >= Some(time) => {
                Some(format!("a median of {median:?}"))
            }
            _ => None,
        };
        Row { name: self.name, rate: CAPACITY, nothing, guarded, best, shortfall }
    }

    fn run(&self, side: Side) -> (Vec<Option<Duration>>, Figures) {
        let mut serving = Builder::new_multi_thread();
        serving.worker_threads(1).max_blocking_threads(POOL_THREADS as usize);
        let [serving, calling] = [serving, Builder::new_current_thread()]
            .map(|mut runtime| runtime.enable_all().build().expect("a runtime can be started"));
        let started = Arc::new(AtomicUsize::new(0));
        let server = serving.block_on(Server::start(self.work.app(side, started.clone())));
        let answers = calling.block_on(self.offer(&server));
        // Dropping it waits for the threads, which would slow the next run.
        drop(serving);
        let figures = Figures::of(&answers, started.load(Relaxed));
        (answers, figures)
    }

    /// Calls come at random, and each is sent when it is due.
    async fn offer(&self, server: &Server) -> Vec<Option<Duration>> {
        let (client, start, mut random) = (client(), Instant::now(), fastrand::Rng::with_seed(0));
        let (mut calls, mut due) = (JoinSet::new(), Duration::ZERO);
        while due < self.length {
            sleep_until(start + due).await;
            let request = Request::get(server.url("/")).body(Body::empty());
            let call = timeout(self.patience, client.request(request.expect("the URL is valid")));
            calls.spawn(async move {
                (call.await.ok()?.ok()?.status() == StatusCode::OK).then(|| start.elapsed() - due)
            });
            due += secs(1).mul_f64(-(1.0 - random.f64()).ln() / (CAPACITY * self.load));
        }
        calls.join_all().await
    }
}

impl Work {
    fn app(self, side: Side, started: Arc<AtomicUsize>) -> Router {
        let work = move || {
            started.fetch_add(1, Relaxed);
            let (start, time) = (Instant::now(), secs(1).div_f64(CAPACITY));
            match self {
                Self::Spins => while start.elapsed() < time {},
                #[expect(clippy::disallowed_methods, reason = "blocking is the work")]
                Self::Blocks => thread::sleep(time * POOL_THREADS),
            }
        };
        if let (Self::Blocks, Side::Nothing) = (self, side) {
            return Router::new().fallback(async || spawn_blocking(work).await.unwrap_or_default());
        }
        let app = Router::new().fallback(async move || work());
        match (self, side) {
            (_, Side::Nothing) => app,
            (Self::Spins, _) => app.layer(Stack::server().build().expect("it is valid").http()),
            (Self::Blocks, _) => {
                let pool = IsolatedPool::threads(POOL_THREADS as usize).queue(128);
                app.layer(pool.build().expect("it is valid").http())
            }
        }
    }
}
