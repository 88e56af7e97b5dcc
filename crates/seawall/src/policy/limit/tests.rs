use std::time::Duration;

use proptest::{collection::vec, prelude::*};
use seawall_core::Rejection;
use tokio::time::{Instant, advance, sleep, timeout};
use tower::{Layer, service_fn};

use super::{RateLimit, RateLimitBuilder};
use crate::util::testing::{paused, seeded};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Sends calls `(pause before, cost, patience)`, and gives the time and cost of those that passed.
async fn passed(limit: RateLimitBuilder, calls: &[(u64, u32, u64)]) -> Vec<(Instant, u32)> {
    let limit = limit.cost_by(|cost: &u32| *cost).build().unwrap();
    let service = limit.layer(service_fn(async |cost| Ok::<_, Rejection>((Instant::now(), cost))));
    let mut tasks = Vec::new();
    for &(pause, cost, patience) in calls {
        sleep(ms(pause)).await;
        tasks.push(tokio::spawn(timeout(ms(patience), service.clone().oneshot(cost))));
    }
    let mut passed = Vec::new();
    for task in tasks {
        passed.extend(task.await.unwrap().ok().and_then(Result::ok));
    }
    assert_eq!(limit.handle().queued(), 0);
    passed
}

fn calls() -> impl Strategy<Value = Vec<(u64, u32, u64)>> {
    vec((prop_oneof![3 => 0..3u64, 1 => 0..100u64], 1..4u32, 1..300u64), 1..60)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_admits_exactly_what_a_bucket_of_tokens_would(
        interval in 1..50u64, burst in 1..10u32, calls in calls(),
    ) {
        paused(async {
            let handle = RateLimit::per(1, ms(interval)).burst(burst).build().unwrap().handle();
            // Counted in the milliseconds that they took to gain, tokens are whole numbers.
            let full = u64::from(burst) * interval;
            let mut tokens = full;
            for (pause, cost, _) in calls {
                advance(ms(pause)).await;
                tokens = full.min(tokens + pause);
                let left = tokens.checked_sub(u64::from(cost) * interval);
                assert_eq!(handle.try_acquire(cost).is_ok(), left.is_some());
                tokens = left.unwrap_or(tokens);
                assert_eq!(u64::from(handle.remaining()), tokens / interval);
            }
        });
    }

    #[test]
    fn no_interval_has_more_than_burst_plus_rate_times_its_length(
        interval in 1..50u64, burst in 1..10u32, queue in 0..10usize, calls in calls(),
    ) {
        let limit = RateLimit::per(1, ms(interval)).burst(burst).queue(queue);
        let passed = paused(passed(limit, &calls));
        prop_assert!(passed.is_sorted_by_key(|call| call.0), "a call overtook another");
        for (first, (from, _)) in passed.iter().enumerate() {
            let mut total = 0;
            for (to, cost) in &passed[first..] {
                total += cost;
                prop_assert!(ms(interval) * total <= ms(interval) * burst + (*to - *from));
            }
        }
    }

    #[test]
    fn no_stretch_of_a_sliding_window_has_more_than_its_count(
        period in 1..200u64, count in 1..10u32, queue in 0..10usize, calls in calls(),
    ) {
        let passed = paused(passed(RateLimit::per(count, ms(period)).sliding_window().queue(queue), &calls));
        for (first, (from, _)) in passed.iter().enumerate() {
            let within = passed[first..].iter().take_while(|(at, _)| *at < *from + ms(period));
            prop_assert!(within.map(|(_, cost)| cost).sum::<u32>() <= count);
        }
    }

    #[test]
    fn a_sliding_window_refuses_only_what_would_not_fit(period in 1..200u64, count in 1..10u32, calls in calls()) {
        paused(async {
            let handle = RateLimit::per(count, ms(period)).sliding_window().build().unwrap().handle();
            let mut window = Vec::<(Instant, u32)>::new();
            for (pause, cost, _) in calls {
                advance(ms(pause)).await;
                window.retain(|(at, _)| at.elapsed() < ms(period));
                let fits = window.iter().map(|(_, cost)| cost).sum::<u32>() + cost <= count;
                assert_eq!(handle.try_acquire(cost).is_ok(), fits);
                window.extend(fits.then(|| (Instant::now(), cost)));
            }
        });
    }

    #[test]
    fn a_leaky_bucket_spaces_calls_by_their_cost(interval in 1..50u64, queue in 0..10usize, calls in calls()) {
        let passed = paused(passed(RateLimit::per(1, ms(interval)).leaky_bucket(queue), &calls));
        prop_assert!(!passed.is_empty());
        for [(earlier, cost), (later, _)] in passed.array_windows() {
            prop_assert!(*later >= *earlier + ms(interval) * *cost);
        }
    }
}
