use seawall::{Rejection, prelude::*};
use seawall_testkit::{Job, Origin, Reply, call, rejection};

async fn load(filter: &KeyFilter, keys: impl IntoIterator<Item = u32>) {
    let mut rebuild = filter.rebuild().await.unwrap();
    rebuild.extend(keys);
    rebuild.finish().await.unwrap();
}

#[tokio::test]
async fn few_absent_keys_reach_the_origin_and_no_existing_key_is_refused() {
    let (filter, origin) = (KeyFilter::with_capacity(50_000).build().unwrap(), Origin::new());
    let service = filter.by_key(|job: &Job| job.key).layer(origin.clone());
    load(&filter, 0..50_000).await;

    for key in 1_000_000..1_100_000 {
        let result = call(&service, Job::OK.key(key)).await;
        assert!(result.is_ok() || rejection(&result) == Some(Rejection::KnownAbsent));
    }
    assert!((500..=1500).contains(&origin.calls.count()), "{} reached it", origin.calls.count());
    assert_eq!(filter.refused() as usize, 100_000 - origin.calls.count());
    for key in 0..50_000 {
        call(&service, Job::OK.key(key)).await.unwrap();
    }
}

#[tokio::test]
async fn it_admits_everything_until_loaded_and_a_rebuild_leaves_no_gap() {
    let filter = KeyFilter::with_capacity(1000).build().unwrap();
    let admitted =
        async || futures_util::future::join_all((1..=5).map(|key| filter.may_exist(key))).await;
    assert_eq!((admitted().await, filter.is_loaded().await), (vec![true; 5], false));
    load(&filter, [1, 2]).await;

    // Its row is not committed when the rebuild reads the database.
    filter.insert("3").await.unwrap();
    let mut rebuild = filter.rebuild().await.unwrap();
    rebuild.extend([2]);
    filter.insert(4u8).await.unwrap();
    assert_eq!(admitted().await, [true, true, true, true, false]);
    rebuild.finish().await.unwrap();
    assert_eq!(admitted().await, [false, true, true, true, false]);
}

#[tokio::test]
async fn rebuilds_that_overlap_lose_no_insert() {
    let filter = KeyFilter::with_capacity(1000).build().unwrap();
    let (first, mut second) = (filter.rebuild().await.unwrap(), filter.rebuild().await.unwrap());
    filter.insert(1).await.unwrap();
    second.extend([2]);
    first.finish().await.unwrap();
    second.finish().await.unwrap();
    assert_eq!(
        [filter.may_exist(1).await, filter.may_exist(2).await, filter.may_exist(3).await],
        [true, true, false]
    );
}

#[tokio::test]
async fn in_a_stack_its_refusal_is_neither_cached_nor_masked() {
    let filter = KeyFilter::with_capacity(1000).build().unwrap();
    load(&filter, []).await;
    let stack = Stack::builder()
        .fallback(Fallback::value(Reply::default()))
        .cache(Cache::builder().build().unwrap().by_key(|job: &Job| job.key))
        .key_filter(filter.by_key(|job: &Job| job.key));
    let service = stack.build().unwrap().layer(Origin::new());
    assert_eq!(rejection(&call(&service, Job::OK.key(7)).await), Some(Rejection::KnownAbsent));
    filter.insert(7).await.unwrap();
    assert_eq!(call(&service, Job::OK.key(7)).await.unwrap().call, 1);
}

#[tokio::test(start_paused = true)]
async fn an_inserted_key_outlasts_rebuilds_for_ten_minutes_and_is_then_forgotten() {
    let filter = KeyFilter::with_capacity(1000).build().unwrap();
    filter.insert(7).await.unwrap();
    for (minutes, kept) in [(0, true), (0, true), (9, true), (1, true), (0, false)] {
        tokio::time::sleep(std::time::Duration::from_mins(minutes)).await;
        load(&filter, []).await;
        assert_eq!(filter.may_exist(7).await, kept);
    }
}
