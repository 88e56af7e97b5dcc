use seawall::{
    Rejection,
    breaker::State,
    cache::{CacheBuilder, Cached, LoadError},
    prelude::*,
};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::time::{sleep, timeout};
use tower::{BoxError, ServiceExt, service_fn};

pub(crate) const SLOW: Job = Job::OK.after(secs(1));

/// A cache whose entries last exactly ten seconds.
pub(crate) fn builder() -> CacheBuilder<u32, Reply> {
    Cache::builder().default_ttl(secs(10)).jitter(0.0)
}

pub(crate) fn get(
    cache: &Cache<u32, Reply>,
    origin: &Origin,
    job: Job,
) -> impl Future<Output = Result<Cached<Reply>, seawall::Error<LoadError<BoxError>>>> + use<> {
    let (cache, origin) = (cache.clone(), origin.clone());
    async move { cache.get_or_load(job.key, move || origin.oneshot(job)).await }
}

#[tokio::test(start_paused = true)]
async fn a_value_is_loaded_once_and_served_until_its_ttl() {
    let (cache, origin) = (builder().build().unwrap(), Origin::new());
    let service = cache.by_key(|job: &Job| job.key).layer(origin.clone());
    let cold = spawn_all((0..1000).map(|_| call(&service, SLOW))).await;
    assert!(cold.into_iter().all(|reply| reply.unwrap().call == 1));

    sleep(ms(9_999)).await;
    assert_eq!(call(&service, SLOW).await.unwrap().call, 1);
    assert_eq!(get(&cache, &origin, SLOW).await.unwrap().age(), ms(9_999));
    sleep(ms(1)).await;
    assert_eq!(call(&service, SLOW).await.unwrap().call, 2);

    let stats = cache.stats();
    assert_eq!((stats.hits, stats.coalesced, stats.misses, stats.entries), (2, 999, 2, 1));
    assert_eq!(stats.hit_rate(), 2.0 / 1003.0);
}

#[tokio::test(start_paused = true)]
async fn a_hit_does_not_wait_for_readiness() {
    let cache = builder().build().unwrap();
    cache.set(0, Reply::default()).await.unwrap();
    let service = cache.by_key(|job: &Job| job.key).layer(Origin::never_ready());
    timeout(ms(1), service.oneshot(Job::OK)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_with_waiters_and_not_stored() {
    let (cache, origin) = (builder().build().unwrap(), Origin::new());
    let results = spawn_all((0..100).map(|_| get(&cache, &origin, Job::FAIL.after(secs(1))))).await;
    for (caller, result) in results.iter().enumerate() {
        assert!(
            matches!(result, Err(seawall::Error::Inner(error)) if error.is_coalesced() == (caller > 0))
        );
    }
    assert_eq!(get(&cache, &origin, Job::OK).await.unwrap().call, 2);
}

#[tokio::test(start_paused = true)]
async fn the_store_keeps_within_its_size_in_bytes() {
    let cache = Cache::builder().max_size(1 << 20).build().unwrap();
    for key in 0..1000u32 {
        cache.set(key, vec![0u8; 10_000]).await.unwrap();
    }
    cache.set(1000, vec![0u8; 2 << 20]).await.unwrap();
    let (stats, kept) =
        (cache.stats(), (0..=1000).filter_map(|key| cache.peek(key)).collect::<Vec<_>>());
    assert!(stats.size <= 1 << 20 && stats.entries == kept.len(), "{stats:?}");
    assert!((800_000..1 << 20).contains(&kept.iter().map(Vec::len).sum::<usize>()));
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_invalidation_beats_a_load_in_flight() {
    for kind in ["key", "tag", "clear"] {
        let (cache, origin) = (builder().tags_by(|_, _| ["all"]).build().unwrap(), Origin::new());
        let early = spawn_all((0..2).map(|_| get(&cache, &origin, Job::OK.after(secs(5)))));
        settle().await;
        match kind {
            "key" => cache.invalidate(0).await.unwrap(),
            "tag" => cache.invalidate_tag("all").await.unwrap(),
            _ => cache.clear().await.unwrap(),
        }
        let late = spawn_all((0..100).map(|_| get(&cache, &origin, SLOW))).await;

        assert!(late.into_iter().all(|reply| reply.unwrap().call == 2), "{kind}");
        assert!(early.await.into_iter().all(|reply| reply.unwrap().call == 1), "{kind}");
        assert_eq!((cache.peek(0).unwrap().call, origin.calls.count()), (2, 2), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_after_an_invalidation_does_not_wait_for_the_old_load() {
    let (cache, origin) = (builder().build().unwrap(), Origin::new());
    tokio::spawn(get(&cache, &origin, Job::HANG));
    settle().await;
    cache.invalidate(0).await.unwrap();
    assert_eq!(timeout(ms(1), get(&cache, &origin, Job::OK)).await.unwrap().unwrap().call, 2);
}

#[tokio::test(start_paused = true)]
async fn set_beats_a_load_in_flight() {
    let (cache, origin) = (builder().build().unwrap(), Origin::new());
    let load = tokio::spawn(get(&cache, &origin, SLOW));
    settle().await;
    cache.set(0, Reply::default()).await.unwrap();
    load.await.unwrap().unwrap();
    assert_eq!(cache.peek(0), Some(Reply::default()));
}

#[tokio::test(start_paused = true)]
async fn ttl_and_tags_can_depend_on_the_value_and_a_tag_drops_only_its_own() {
    let cache = builder()
        .ttl_by(|_, reply| (reply.key != 1).then(|| secs(reply.key.into())))
        .tags_by(|_, reply| [if reply.key % 2 == 0 { "even" } else { "odd" }])
        .build()
        .unwrap();
    let origin = Origin::new();
    spawn_all((0..6).map(|key| get(&cache, &origin, Job::OK.key(key)))).await;
    let kept = || (0..6).filter(|key| cache.peek(*key).is_some()).collect::<Vec<_>>();

    assert_eq!(kept(), [1, 2, 3, 4, 5]);
    sleep(secs(3)).await;
    assert_eq!(kept(), [1, 4, 5]);
    cache.invalidate_tag("odd").await.unwrap();
    assert_eq!(kept(), [4]);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_slept_through_more_tag_invalidations_than_are_remembered_is_not_stored() {
    let (cache, origin) = (builder().tags_by(|_, _| ["mine"]).build().unwrap(), Origin::new());
    let load = tokio::spawn(get(&cache, &origin, SLOW));
    settle().await;
    cache.invalidate_tag("mine").await.unwrap();
    for other in 0..5000 {
        cache.invalidate_tag(&other.to_string()).await.unwrap();
    }
    load.await.unwrap().unwrap();
    assert_eq!(cache.peek(0), None);
}

#[tokio::test(start_paused = true)]
async fn foreign_types_are_weighed_by_a_closure() {
    #[derive(Clone)]
    struct Foreign;
    let cache = Cache::weighed_by(|_, Foreign| 100_000).build().unwrap();
    let service =
        cache.by_key(|key: &u8| *key).layer(service_fn(async |_| Ok::<_, Rejection>(Foreign)));
    service.oneshot(1).await.unwrap();
    assert!((100_000..101_000).contains(&cache.stats().size));
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_counts_once_for_a_breaker_though_the_question_mark_boxes_each_copy() {
    let (cache, breaker) = (builder().build().unwrap(), Breaker::builder().build().unwrap());
    let fail = async || {
        sleep(secs(1)).await;
        Err(std::io::Error::other("down"))
    };
    let service = breaker.layer(service_fn(move |key: u32| {
        let cache = cache.clone();
        async move { Ok::<_, BoxError>(cache.get_or_load(key, fail).await?.into_inner()) }
    }));
    let results = spawn_all((0..30).map(|_| call(&service, 1))).await;
    assert_eq!(results.iter().filter(|result| rejection(result).is_some()).count(), 29);
    assert_eq!(breaker.handle().state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_cache_of_any_type_can_be_told_which_values_mean_not_found() {
    let builder = Cache::<u32, &str>::weighed_by(|_, _| 0).not_found_if(|name| name.is_empty());
    let cache = builder.build().unwrap();
    cache.set(1, "one").await.unwrap();
    cache.set(2, "").await.unwrap();
    assert_eq!([1, 2].map(|key| cache.peek(key)), [Some("one"), Some("")]);
    sleep(secs(5)).await;
    assert_eq!([1, 2].map(|key| cache.peek(key)), [Some("one"), None]);
}
