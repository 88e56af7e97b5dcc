use std::{sync::Arc, time::Duration};

use futures_util::{future::join_all, poll};
use seawall::{Rejection, bulkhead::Priority, prelude::*};
use seawall_testkit::{Job, Origin, call, ms, secs, settle, spawn_all};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::{Service, ServiceExt, service_fn};

/// Work takes 80 to 120 ms, so 100 ms on average.
const UNLOADED: Duration = ms(100);

/// An origin that works on so many calls at once, and queues the rest without limit.
fn origin(
    workers: &Arc<Semaphore>,
) -> impl Service<u32, Response = (), Error = Rejection, Future: Send> + Clone + Send + use<> {
    let workers = workers.clone();
    service_fn(move |index: u32| {
        let workers = workers.clone();
        async move {
            let _worker = workers.acquire().await;
            sleep(ms(80 + u64::from(index.wrapping_mul(2_654_435_761) >> 16) % 41)).await;
            Ok(())
        }
    })
}

/// The latency of each call that was admitted, by its index.
async fn load<S>(service: &S, per_second: u32, seconds: u32) -> Vec<(u32, Duration)>
where
    S: Service<u32, Response = (), Error = Rejection, Future: Send> + Clone + Send + 'static,
{
    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for index in 0..per_second * seconds {
        sleep_until(start + secs(index.into()) / per_second).await;
        let (mut call, sent) = (Box::pin(service.clone().oneshot(index)), Instant::now());
        // Most are refused at once, and need no task.
        if poll!(call.as_mut()).is_pending() {
            calls.spawn(async move { call.await.ok().map(|()| (index, sent.elapsed())) });
        }
    }
    calls.join_all().await.into_iter().flatten().collect()
}

#[tokio::test(start_paused = true)]
async fn at_five_times_overload_it_finds_the_capacity_and_finds_it_again_when_that_halves() {
    for capacity in [4, 16, 40] {
        let workers = Arc::new(Semaphore::new(capacity as usize));
        let service = Bulkhead::adaptive().build().unwrap().layer(origin(&workers));
        for capacity in [capacity, capacity / 2] {
            workers.forget_permits(workers.available_permits() - capacity as usize);
            let rate = capacity * 10;
            // The first ten seconds are for finding it.
            let mut admitted = load(&service, 5 * rate, 50).await;
            admitted.retain(|(index, _)| *index >= 5 * rate * 10);
            admitted.sort_by_key(|(_, latency)| *latency);
            let (goodput, p99) = (
                admitted.len() as f64 / f64::from(rate * 40),
                admitted[admitted.len() * 99 / 100].1,
            );
            println!("capacity {capacity}: goodput {goodput:.3}, p99 {p99:?}");
            assert!(
                goodput >= 0.9 && p99 <= UNLOADED * 3,
                "capacity {capacity}: goodput {goodput}, p99 {p99:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_origin_with_room_to_spare_is_soon_refused_nothing() {
    let bulkhead = Bulkhead::adaptive().build().unwrap();
    let service = bulkhead.layer(origin(&Arc::new(Semaphore::new(10_000))));
    load(&service, 1000, 5).await;
    assert_eq!(load(&service, 1000, 10).await.len(), 10_000);
    assert!((100..400).contains(&bulkhead.handle().limit()));
}

#[tokio::test(start_paused = true)]
async fn when_every_call_hangs_the_limit_falls_and_quick_failures_leave_it_alone() {
    for (job, expected) in [(Job::HANG, 1..3), (Job::FAIL, 20..31)] {
        let stack =
            Stack::builder().timeout(secs(1)).bulkhead(Bulkhead::adaptive()).build().unwrap();
        let service = stack.layer(Origin::new());
        spawn_all((0..20).map(|_| call(&service, Job::OK.after(ms(10))))).await;
        spawn_all((0..20).map(|_| call(&service, Job::OK.after(ms(10))))).await;
        for _ in 0..60 {
            spawn_all((0..100).map(|_| call(&service, job))).await;
        }
        let limit = stack.bulkhead().unwrap().limit();
        assert!(expected.contains(&limit), "{limit} after {job:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn low_priority_work_is_shed_first() {
    let priority =
        |index: &u32| if index.is_multiple_of(10) { Priority::High } else { Priority::Low };
    let service = Bulkhead::adaptive()
        .priority_by(priority)
        .build()
        .unwrap()
        .layer(origin(&Arc::new(Semaphore::new(16))));
    let admitted = load(&service, 800, 30).await;
    let high = admitted.iter().filter(|(index, _)| priority(index) == Priority::High).count();
    assert!(
        high >= 2400 * 95 / 100 && admitted.len() >= 4800 * 9 / 10,
        "{high} of {}",
        admitted.len()
    );
}

#[tokio::test(start_paused = true)]
async fn each_priority_has_its_share_of_a_fixed_limit_and_only_low_never_queues() {
    let priority = |job: &Job| [Priority::Low, Priority::Normal, Priority::High][job.key as usize];
    let bulkhead = Bulkhead::max_concurrent(20).queue(100).priority_by(priority).build().unwrap();
    let service = bulkhead.layer(Origin::new());
    for (key, in_flight, queued) in [(0, 12, 0), (1, 17, 15), (2, 20, 32)] {
        for _ in 0..20 {
            tokio::spawn(call(&service, Job::HANG.key(key)));
        }
        settle().await;
        assert_eq!(
            (bulkhead.handle().in_flight(), bulkhead.handle().queued()),
            (in_flight, queued)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_becomes_slower_without_queueing_is_soon_admitted_again() {
    let slowing = service_fn(async |index: u32| {
        let doublings = u32::from(index >= 200 * 60) + u32::from(index >= 200 * 65);
        sleep(ms((80 + u64::from(index) % 41) << doublings)).await;
        Ok(())
    });
    let admitted = load(&Bulkhead::adaptive().build().unwrap().layer(slowing), 200, 120).await;
    let late = admitted.iter().filter(|(index, _)| *index >= 200 * 80).count();
    println!("{late} of 8000 admitted from 15 s after the second slowdown");
    assert!(late >= 7600, "{late} of 8000");
}

/// Bursts of calls that arrive at random, at a load of so many times the capacity.
#[derive(Clone, Copy)]
struct Phase {
    load: f64,
    burst: u32,
    seconds: u64,
}

const fn phase(load: f64, seconds: u64) -> Phase {
    Phase { load, burst: 1, seconds }
}

/// Offers the phases to five workers behind a bulkhead with no numbers. They finish every call that they
/// are given. Gives the share of the last phase's calls that was answered, or of its capacity if that is less.
async fn goodput(phases: &[Phase], work: fn(f64) -> f64, patience: Duration, seed: u64) -> f64 {
    const WORKERS: usize = 5;
    let workers = Arc::new(Semaphore::new(WORKERS));
    let service = Bulkhead::builder().build().unwrap().layer(service_fn(move |time| {
        let workers = workers.clone();
        let task = tokio::spawn(async move {
            let _worker = workers.acquire().await;
            sleep(time).await;
        });
        async { task.await.map_err(|_| Rejection::Overloaded) }
    }));
    let (mut random, mut share) = (fastrand::Rng::with_seed(seed), 0.0);
    for &Phase { load, burst, seconds } in phases {
        let gap = UNLOADED.mul_f64(f64::from(burst) / load / WORKERS as f64);
        let (mut due, end) = (Instant::now(), Instant::now() + secs(seconds));
        let mut calls = Vec::new();
        while due < end {
            sleep_until(due).await;
            calls.extend((0..burst).map(|_| {
                let call = service.clone().oneshot(UNLOADED.mul_f64(work(random.f64())));
                tokio::spawn(timeout(patience, call))
            }));
            due += gap.mul_f64(long_tail(random.f64()));
        }
        let results = join_all(calls).await;
        let answered = results.iter().filter(|result| matches!(result, Ok(Ok(Ok(()))))).count();
        share = answered as f64 / results.len() as f64 * load.max(1.0);
    }
    share
}

/// These two turn an even chance into a factor whose mean is one.
fn even(chance: f64) -> f64 {
    0.5 + chance
}

fn long_tail(chance: f64) -> f64 {
    -(1.0 - chance).ln()
}

#[tokio::test(start_paused = true)]
async fn the_limit_stays_near_the_capacity_when_calls_differ_widely() {
    for seed in 0..4 {
        let share = goodput(&[phase(0.5, 20), phase(3.0, 120)], long_tail, secs(5), seed).await;
        assert!(share > 0.9, "{share} with seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn patient_bursts_are_not_refused_by_a_service_that_has_room_for_them() {
    for seed in 0..10 {
        let bursts = [Phase { burst: 20, ..phase(0.6, 120) }];
        assert_eq!(goodput(&bursts, even, secs(30), seed).await, 1.0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_and_hold_the_workers_do_not_bring_a_limit_that_starves_the_rest() {
    let origin = tower::limit::ConcurrencyLimit::new(Origin::new(), 4);
    let service = Bulkhead::builder().build().unwrap().layer(origin);
    let (mut random, mut calls) = (fastrand::Rng::with_seed(0), Vec::new());
    for index in 0..3600 {
        let hangs = index > 300 && index % 4 == 0;
        let job = if hangs { Job::HANG } else { Job::OK.after(ms(40)) };
        let call = tokio::spawn(timeout(secs(1), call(&service, job)));
        calls.extend((!hangs).then_some(call));
        sleep(ms(random.u64(8..24))).await;
    }
    let results = join_all(calls).await;
    let answered = results.iter().filter(|result| matches!(result, Ok(Ok(Ok(_))))).count();
    assert!(answered >= results.len() * 9 / 10, "{answered} of {}", results.len());
}

#[tokio::test(start_paused = true)]
async fn an_overload_that_comes_in_bursts_is_survived() {
    for seed in 0..4 {
        let phases = [phase(0.5, 20), Phase { burst: 20, ..phase(3.0, 60) }];
        let share = goodput(&phases, even, secs(2), seed).await;
        assert!(share > 0.9, "{share} with seed {seed}");
    }
}

/// Offers 50 calls a second for 40 s to one worker, which finishes every call that it is given. `work` and
/// `patience` go by the call's number. Gives how many of the last 500 are answered within a second.
async fn answered_by_one_worker(work: fn(u32) -> Duration, patience: fn(u32) -> Duration) -> usize {
    let worker = Arc::new(Semaphore::new(1));
    let service = Bulkhead::builder().build().unwrap().layer(service_fn(move |time| {
        let worker = worker.clone();
        let task = tokio::spawn(async move {
            let _worker = worker.acquire().await;
            sleep(time).await;
        });
        async { task.await.map_err(|_| Rejection::Overloaded) }
    }));
    let mut calls = Vec::new();
    for number in 0..2000 {
        let (call, start) =
            (timeout(patience(number), service.clone().oneshot(work(number))), Instant::now());
        calls.push(tokio::spawn(async move {
            matches!(call.await, Ok(Ok(()))) && start.elapsed() < secs(1)
        }));
        sleep(ms(20)).await;
    }
    join_all(calls.split_off(1500))
        .await
        .into_iter()
        .flatten()
        .filter(|is_answered| *is_answered)
        .count()
}

#[tokio::test(start_paused = true)]
async fn work_that_becomes_ten_times_slower_is_not_taken_for_a_hang() {
    let work = |number| ms(if number < 200 { 10 } else { 100 });
    let answered = answered_by_one_worker(work, |_| secs(2)).await;
    assert!(answered >= 90, "{answered} of the 100 that it can do");
}

#[tokio::test(start_paused = true)]
async fn an_overload_is_noticed_after_a_stall_in_which_a_caller_left() {
    let work = |number| {
        ms(match number {
            ..200 => 10,
            200 => 500,
            _ => 40,
        })
    };
    let patience = |number| if number == 200 { ms(400) } else { secs(30) };
    let answered = answered_by_one_worker(work, patience).await;
    assert!(answered >= 225, "{answered} of the 250 that it can do");
}
