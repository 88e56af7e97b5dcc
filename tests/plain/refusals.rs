//! A caller that waits for another's load does not get a refusal that was meant for that other.

use std::time::Duration;

use seawall::{Error, Rejection, prelude::*};
use seawall_testkit::{Calls, Job, Origin, call, ms, secs, spawn_all};
use tokio::time::{Instant, sleep};
use tower::{BoxError, service_fn, util::BoxCloneSyncService};

/// A job, and whether its caller is to be refused.
type Asked = (Job, bool);

const QUEUE_TIME: Duration = secs(1);
const REFUSALS: [Rejection; 3] = [
    Rejection::CircuitOpen { retry_after: secs(1) },
    Rejection::RateLimited { retry_after: secs(1) },
    Rejection::Overloaded,
];

/// A cache and a coalescer, each round an origin whose guard takes a while to refuse.
fn sharing(why: &Rejection) -> [(BoxCloneSyncService<Asked, u32, BoxError>, Calls); 2] {
    let guarded = || {
        let (origin, why) = (Origin::new(), why.clone());
        let calls = origin.calls.clone();
        let service = service_fn(move |(job, is_refused): Asked| {
            let (origin, why) = (origin.clone(), why.clone());
            async move {
                sleep(QUEUE_TIME).await;
                if is_refused {
                    Err(BoxError::from(why))
                } else {
                    Ok(call(&origin, job).await?.key)
                }
            }
        });
        (service, calls)
    };
    let (key, [one, other]) = (|(job, _): &Asked| job.key, [guarded(), guarded()]);
    let cache = Cache::<u32, u32>::builder().build().unwrap().by_key(key);
    let coalesce = Coalesce::by_key(key).build().unwrap();
    [
        (BoxCloneSyncService::new(cache.layer(one.0)), one.1),
        (BoxCloneSyncService::new(coalesce.layer(other.0)), other.1),
    ]
}

#[tokio::test(start_paused = true)]
async fn the_waiters_of_a_refused_leader_share_another_call() {
    for (service, calls) in REFUSALS.iter().flat_map(sharing) {
        let results = spawn_all((0..50).map(|index| call(&service, (Job::OK, index == 0)))).await;
        assert_eq!((results.iter().flatten().count(), calls.count()), (49, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn one_among_many_that_are_refused_is_answered_and_none_waits_for_them_all() {
    for (service, _) in [&REFUSALS[0], &REFUSALS[2]].into_iter().flat_map(sharing) {
        let start = Instant::now();
        let results = spawn_all((0..50).map(|index| call(&service, (Job::OK, index < 49)))).await;
        assert!(results[49].is_ok());
        assert_eq!(start.elapsed(), QUEUE_TIME * 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_a_new_value_where_its_refused_leader_gets_the_stale_one() {
    let cache = Cache::<u32, u32>::builder().stale_if_error(secs(600)).build().unwrap();
    cache.set(1, 1).await.unwrap();
    sleep(secs(120)).await;
    let origin = service_fn(async |result: Result<u32, Rejection>| {
        sleep(ms(10)).await;
        result.map_err(BoxError::from)
    });
    let service = cache.by_key(|_: &Result<u32, Rejection>| 1).layer(origin);
    let answers =
        spawn_all([Err(Rejection::Overloaded), Ok(2), Ok(3)].map(|it| call(&service, it)));
    assert_eq!(Vec::from_iter(answers.await.into_iter().flatten()), [1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_is_refused_is_left_alone_while_a_stale_value_answers() {
    let cache = Cache::<u32, u32>::builder().stale_if_error(secs(600)).build().unwrap();
    cache.set(1, 1).await.unwrap();
    sleep(secs(120)).await;
    for _ in 0..20 {
        let load = async || Err::<u32, _>(Rejection::Overloaded);
        assert_eq!(*cache.get_or_load(1, load).await.unwrap(), 1);
    }
    assert_eq!(cache.stats().load_errors, 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_inside_a_loader_is_not_shared_either() {
    for why in REFUSALS {
        let cache = Cache::<u32, u32>::builder().build().unwrap();
        let lookups = (0..2).map(|index| {
            let (cache, why) = (cache.clone(), why.clone());
            let load = async move || {
                sleep(ms(10)).await;
                if index == 0 { Err(Error::<BoxError>::Rejected(why)) } else { Ok(7) }
            };
            async move { cache.get_or_load(1, load).await.ok().map(|value| *value) }
        });
        assert_eq!(spawn_all(lookups).await, [None, Some(7)]);
    }
}
