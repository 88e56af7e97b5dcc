use std::time::Duration;

use seawall::{hedge::HedgeBuilder, prelude::*};
use seawall_testkit::{Job, Origin, Reply, call, ms, secs, spawn_all};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service, ServiceExt};

/// An origin that does with each call, by its number from 0, what `script` says.
fn scripted(
    origin: &Origin,
    script: impl Fn(usize) -> Job + Clone + Send + 'static,
) -> impl Service<(), Response = Reply, Error = BoxError, Future: Send> + Clone + Send + 'static {
    let calls = origin.calls.clone();
    origin.clone().map_request(move |()| script(calls.count()))
}

/// The p99 of 10,000 calls, of which one in twenty takes twenty times as long, and the calls made.
async fn p99(hedge: HedgeBuilder, is_safe: bool) -> (Duration, usize) {
    let origin = Origin::new();
    let mixed = |call: usize| {
        (call as u64)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            >> 32
    };
    let script = move |call| {
        Job::OK.after(ms((9 + mixed(call) % 3) * if mixed(call) % 20 == 0 { 20 } else { 1 }))
    };
    let service =
        hedge.safe_if(move |()| is_safe).build().unwrap().layer(scripted(&origin, script));
    let timed = (0..10_000).map(|index| {
        let service = service.clone();
        async move {
            sleep(ms(index)).await;
            let start = Instant::now();
            service.oneshot(()).await.map(|_| start.elapsed()).ok()
        }
    });
    let mut latencies = spawn_all(timed).await;
    latencies.sort();
    assert!(latencies[0].is_some());
    (latencies[9_900].unwrap(), origin.calls.count())
}

#[tokio::test(start_paused = true)]
async fn the_tail_falls_fivefold_for_under_a_tenth_more_calls() {
    let (unhedged, calls) = p99(Hedge::after(ms(15)), false).await;
    assert_eq!(calls, 10_000);
    for hedge in [Hedge::after(ms(15)), Hedge::after_percentile(90.0)] {
        let (hedged, calls) = p99(hedge, true).await;
        println!("p99 {unhedged:?} without and {hedged:?} with, in {calls} calls");
        assert!(
            hedged * 5 <= unhedged && calls <= 11_000,
            "{hedged:?} of {unhedged:?}, in {calls} calls"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_success_wins_and_the_loser_is_cancelled() {
    let (slow, quick) = (secs(1), ms(10));
    for (jobs, winner, took, calls) in [
        ([Job::OK.after(quick), Job::OK], Some(1), 10, 1),
        ([Job::HANG, Job::OK.after(quick)], Some(2), 110, 2),
        ([Job::OK.after(slow), Job::HANG], Some(1), 1000, 2),
        ([Job::OK.after(slow), Job::FAIL], Some(1), 1000, 2),
        ([Job::FAIL.after(ms(200)), Job::OK.after(slow)], Some(2), 1100, 2),
        ([Job::FAIL.after(ms(200)), Job::FAIL.after(slow)], None, 1100, 2),
        ([Job::FAIL, Job::OK], None, 0, 1),
    ] {
        let (origin, start) = (Origin::new(), Instant::now());
        let hedge = Hedge::after(ms(100)).safe_if(|()| true).build().unwrap();
        let mut future = Box::pin(hedge.layer(scripted(&origin, move |call| jobs[call])).call(()));
        assert_eq!(future.as_mut().await.ok().map(|reply| reply.call), winner, "{jobs:?}");
        assert_eq!(
            (start.elapsed(), origin.calls.count(), origin.calls.in_flight()),
            (ms(took), calls, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn when_everything_is_slow_the_budget_holds() {
    let origin = Origin::new();
    let service =
        Hedge::after(ms(10)).safe_if(|_: &Job| true).build().unwrap().layer(origin.clone());
    for _ in 0..1000 {
        call(&service, Job::OK.after(secs(1))).await.unwrap();
    }
    assert!((1140..=1150).contains(&origin.calls.count()));
}
