//! A bulkhead with no numbers beside no layer at all, in trouble that looks like an overload and is none.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use seawall::{Rejection, prelude::*};
use seawall_testkit::{ms, secs};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::{ServiceExt, service_fn, util::option_layer};

const WORKERS: usize = 4;
const WORK: Duration = ms(40);
const USUAL_LOAD: f64 = 0.6;
/// Before the trouble, and after it.
const CALM: Duration = secs(3);

#[derive(Clone, Copy, Debug)]
struct Trouble {
    lasts: Duration,
    /// In multiples of the capacity.
    load: f64,
    /// This share of calls holds a worker for this long, or until its caller leaves.
    hangs: (f64, Duration),
    patience: Duration,
}

impl Trouble {
    fn burst(load: f64, lasts: Duration, patience: Duration) -> Self {
        Self { lasts, load, hangs: (0.0, WORK), patience }
    }

    fn hang(share: f64, lasts: Duration, patience: Duration) -> Self {
        Self { lasts, load: USUAL_LOAD, hangs: (share, secs(3600)), patience }
    }

    /// The share of calls that is answered.
    async fn answered(self, bulkhead: Option<Bulkhead>, seed: u64) -> f64 {
        let (workers, start) = (Arc::new(Semaphore::new(WORKERS)), Instant::now());
        let service = option_layer(bulkhead).layer(service_fn(move |time| {
            let workers = workers.clone();
            async move {
                let _worker = workers.acquire().await;
                sleep(time).await;
                Ok::<_, Rejection>(())
            }
        }));
        let (mut random, mut calls) = (fastrand::Rng::with_seed(seed), Vec::new());
        let mut due = Duration::ZERO;
        while due < CALM + self.lasts + CALM {
            sleep_until(start + due).await;
            let is_in_trouble = (CALM..CALM + self.lasts).contains(&due);
            let (load, (share, hang)) =
                if is_in_trouble { (self.load, self.hangs) } else { (USUAL_LOAD, (0.0, WORK)) };
            let time = if random.f64() < share { hang } else { WORK.mul_f64(0.5 + random.f64()) };
            calls.push(tokio::spawn(timeout(self.patience, service.clone().oneshot(time))));
            due += WORK.mul_f64(-(1.0 - random.f64()).ln() / (WORKERS as f64 * load));
        }
        let results = join_all(calls).await;
        let answered = results.iter().filter(|result| matches!(result, Ok(Ok(Ok(())))));
        answered.count() as f64 / results.len() as f64
    }

    /// The share of calls that the bulkhead costs, over several seeds.
    async fn harm(self) -> f64 {
        const SEEDS: u64 = 12;
        let mut harm = 0.0;
        for seed in 0..SEEDS {
            let bulkhead = Bulkhead::builder().build().unwrap();
            harm += self.answered(None, seed).await - self.answered(Some(bulkhead), seed).await;
        }
        harm / SEEDS as f64
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_takes_seconds_to_arrive_is_served_whole() {
    for (load, lasts, patience) in
        [(1.3, 8, 30), (2.0, 1, 2), (2.0, 3, 5), (3.0, 2, 30), (5.0, 3, 30)]
    {
        let burst = Trouble::burst(load, secs(lasts), secs(patience));
        for seed in 0..6 {
            let answered = burst.answered(Bulkhead::builder().build().ok(), seed).await;
            assert_eq!(answered, 1.0, "{burst:?} with seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_and_hold_the_workers_cost_under_a_point_more_than_with_no_layer() {
    for (share, lasts, patience) in
        [(0.33, 2, 1), (0.33, 20, 1), (0.1, 20, 1), (0.02, 20, 1), (0.1, 20, 5), (0.05, 60, 30)]
    {
        let hang = Trouble::hang(share, secs(lasts), secs(patience));
        let harm = hang.harm().await;
        assert!(harm < 0.01, "{harm} in {hang:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_hold_the_workers_for_seconds_cost_patient_callers_nothing() {
    let slow = Trouble { hangs: (0.03, secs(3)), ..Trouble::hang(0.0, secs(10), secs(30)) };
    assert_eq!(slow.harm().await, 0.0);
}
