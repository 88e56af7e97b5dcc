//! One model of reserving, settling, refunding and resetting, which memory and Redis must both follow.

use proptest::{collection::vec, prelude::*, strategy::ValueTree, test_runner::TestRunner};
use seawall::{
    limit::{RateLimitBuilder, RateLimitHandle, Reservation},
    prelude::*,
};
use seawall_testkit::redis::RedisServer;

const COUNTS: [u32; 2] = [12, 20];

/// The first number of each says which instance does it.
#[derive(Clone, Copy, Debug)]
enum Step {
    Acquire(usize, u32),
    /// Settles one of the reservations that are held.
    Settle(usize, u32),
    RefundByHand(usize, u32),
    /// Resets the first limit alone.
    Reset(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => (0..2usize, 1..8u32).prop_map(|(instance, cost)| Step::Acquire(instance, cost)),
        4 => (0..8usize, 0..9u32).prop_map(|(which, cost)| Step::Settle(which, cost)),
        1 => (0..2usize, 1..9u32).prop_map(|(instance, tokens)| Step::RefundByHand(instance, tokens)),
        1 => (0..2usize).prop_map(Step::Reset),
    ];
    vec(step, 1..30)
}

/// No time passes in the model, since a run is far shorter than a token's interval.
async fn follow(instances: [RateLimitHandle; 2], steps: &[Step]) {
    let (mut spent, mut held) = ([0u32; 2], Vec::<(Reservation, u32)>::new());
    for (number, step) in steps.iter().enumerate() {
        let place = format!("step {number} of {steps:?}");
        match *step {
            Step::Acquire(instance, cost) => {
                let fits = spent.iter().zip(COUNTS).all(|(spent, count)| spent + cost <= count);
                let taken = instances[instance].acquire(cost).await;
                assert_eq!(taken.is_ok(), fits, "{place}");
                spent = spent.map(|spent| spent + if fits { cost } else { 0 });
                held.extend(taken.map(|reservation| (reservation, cost)));
            }
            Step::Settle(..) if held.is_empty() => {}
            Step::Settle(which, cost) => {
                let (reservation, estimate) = held.remove(which % held.len());
                reservation.settle(cost).await.unwrap();
                spent = spent.map(|spent| spent + cost - estimate);
            }
            // After these, a reservation's tokens may be gone already, so it is left as it is.
            Step::RefundByHand(instance, tokens) => {
                instances[instance].refund(tokens).await.unwrap();
                (spent, held) = (spent.map(|spent| spent.saturating_sub(tokens)), Vec::new());
            }
            Step::Reset(instance) => {
                instances[instance].limit("first").unwrap().reset().await.unwrap();
                (spent[0], held) = (0, Vec::new());
            }
        }
        for (index, name) in ["first", "second"].into_iter().enumerate() {
            let left = instances[number % 2].limit(name).unwrap().available().await;
            assert_eq!(left, Ok(COUNTS[index].saturating_sub(spent[index])), "{name}, {place}");
        }
    }
}

#[tokio::test]
async fn memory_and_redis_follow_one_model() {
    let (server, mut runner) = (RedisServer::start().await, TestRunner::deterministic());
    let stores = [server.connect().await, server.connect().await];
    let shapes: [fn(u32) -> RateLimitBuilder; 3] = [
        RateLimit::per_day,
        |count| RateLimit::per_day(count).burst(count),
        |count| RateLimit::per_day(count).sliding_window(),
    ];
    for case in 0..90 {
        let steps = steps().new_tree(&mut runner).unwrap().current();
        let (first, second) = (shapes[case % 3](COUNTS[0]), shapes[case / 3 % 3](COUNTS[1]));
        let limit = first.name("first").and(second.name("second"));
        let local = limit.clone().build().unwrap().handle();
        follow([local.clone(), local], &steps).await;
        let instance = |redis| limit.clone().shared(redis).build().unwrap().handle().key(case);
        follow(stores.clone().map(instance), &steps).await;
    }
}
