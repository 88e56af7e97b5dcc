//! The bulkhead against a model of first come, first served.

use std::time::Duration;

use proptest::{collection::vec, prelude::*};
use seawall_core::Rejection;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, service_fn};

use super::Bulkhead;
use crate::util::testing::{paused, seeded};

/// Arrivals fall on different last digits from ends and timeouts, so the model has no ties to break.
const GRID: u64 = 1000;

/// When each call starts, if it does.
fn model(limit: usize, queue: usize, max_wait: u64, calls: &[(u64, u64)]) -> Vec<Option<u64>> {
    let (mut free_at, mut waits_until) = (vec![0; limit], Vec::new());
    let start = |&(arrives, takes): &(u64, u64)| {
        waits_until.retain(|until| *until > arrives);
        let permit = free_at.iter_mut().min()?;
        let starts = arrives.max(*permit);
        if starts > arrives {
            (waits_until.len() < queue)
                .then(|| waits_until.push(starts.min(arrives + max_wait)))?;
        }
        (starts < arrives + max_wait).then(|| *permit = starts + takes).map(|()| starts)
    };
    calls.iter().map(start).collect()
}

async fn real(limit: usize, queue: usize, max_wait: u64, calls: &[(u64, u64)]) -> Vec<Option<u64>> {
    let (ms, epoch) = (Duration::from_millis, Instant::now());
    let bulkhead =
        Bulkhead::max_concurrent(limit).queue(queue).max_wait(ms(max_wait)).build().unwrap();
    let service = bulkhead.layer(service_fn(move |takes| async move {
        let started = epoch.elapsed().as_millis() as u64;
        sleep(ms(takes)).await;
        Ok::<_, Rejection>(started)
    }));
    let mut tasks = Vec::new();
    for &(arrives, takes) in calls {
        sleep_until(epoch + ms(arrives)).await;
        tasks.push(tokio::spawn(service.clone().oneshot(takes)));
    }
    let mut starts = Vec::new();
    for task in tasks {
        starts.push(task.await.unwrap().ok());
    }
    assert_eq!((bulkhead.handle().in_flight(), bulkhead.handle().queued()), (0, 0));
    starts
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_agrees_with_the_model(
        limit in 1..4usize, queue in 0..5usize, max_wait in 1..10u64, calls in vec((0..3u64, 1..8u64), 1..50),
    ) {
        let mut now = 0;
        let on_grid = |(pause, takes)| {
            now += pause * GRID + 1;
            (now, takes * GRID)
        };
        let (calls, max_wait): (Vec<_>, _) = (calls.into_iter().map(on_grid).collect(), max_wait * GRID + GRID / 2);
        prop_assert_eq!(paused(real(limit, queue, max_wait, &calls)), model(limit, queue, max_wait, &calls));
    }
}
