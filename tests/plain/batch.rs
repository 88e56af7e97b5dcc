//! `get_many_or_load` on one instance.

use std::{io, ops::Range};

use seawall::{
    Error, Rejection,
    cache::{CacheBuilder, Cached, LoadError},
    prelude::*,
};
use seawall_testkit::{ABSENT, Query, Table, ms, secs, settle, spawn_all};
use tokio::time::{Instant, sleep, timeout};

type Rows = Cache<u32, Option<usize>>;
type Page = Result<Vec<Cached<Option<usize>>>, Error<LoadError<io::Error>>>;

const SLOW: Query = Query::Takes(secs(1));

fn builder() -> CacheBuilder<u32, Option<usize>> {
    Cache::builder().default_ttl(secs(10)).jitter(0.0)
}

fn page(
    cache: &Rows,
    table: &Table,
    keys: Range<u32>,
    query: Query,
) -> impl Future<Output = Page> + use<> {
    let (cache, load) = (cache.clone(), table.loader(query));
    async move { cache.get_many_or_load(keys, load).await }
}

fn scoped_page(
    cache: &Rows,
    table: &Table,
    keys: Range<u32>,
    query: Query,
) -> impl Future<Output = Page> + use<> {
    let (cache, table) = (cache.clone(), table.clone());
    async move {
        cache
            .get_many_or_load_scoped(keys, async |missing| table.select(missing, query).await)
            .await
    }
}

/// Which query read each row.
fn sources(page: Page) -> Vec<usize> {
    page.unwrap().iter().map(|row| row.unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn only_the_missing_keys_are_loaded_each_once_and_answers_keep_the_order_given() {
    let (cache, table) = (builder().build().unwrap(), Table::default());
    cache.set(2, Some(77)).await.unwrap();
    let keys = [3, ABSENT, 2, 3, 1, 2, ABSENT];
    for _ in 0..2 {
        let rows = cache.get_many_or_load(keys, table.loader(SLOW)).await.unwrap();
        let rows: Vec<_> = rows.into_iter().map(Cached::into_inner).collect();
        assert_eq!(rows, [Some(1), None, Some(77), Some(1), Some(1), Some(77), None]);
    }
    assert!(cache.get_many_or_load([], table.loader(SLOW)).await.unwrap().is_empty());
    assert_eq!(table.queries(), [[1, 3, ABSENT]]);
    assert_eq!((cache.stats().misses, cache.stats().hits), (3, 9));

    sleep(secs(5)).await;
    cache.get_many_or_load(keys, table.loader(SLOW)).await.unwrap();
    assert_eq!(table.queries()[1], [ABSENT]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_was_not_asked_for_is_not_stored() {
    let cache = builder().build().unwrap();
    let rows = cache.get_many_or_load([1], async |_| io::Result::Ok([(1, 10), (2, 20)])).await;
    assert_eq!((sources(rows), cache.peek(2)), (vec![10], None));
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_keys_make_one_call() {
    let (cache, table) = (builder().build().unwrap(), Table::default());
    let pages = spawn_all([0, 1].map(|_| page(&cache, &table, 0..10_000, SLOW))).await;
    assert!(pages.into_iter().all(|page| sources(page) == [1; 10_000]));
    assert_eq!((table.queries().len(), cache.stats().loading), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn batches_and_single_loads_that_overlap_share_their_keys_and_load_side_by_side() {
    let (cache, table, start) = (builder().build().unwrap(), Table::default(), Instant::now());
    let single = cache.get_or_load(3, async || io::Result::Ok(None));
    let (first, second, single) = tokio::join!(biased; page(&cache, &table, 0..3, SLOW), scoped_page(&cache, &table, 1..5, SLOW), single);
    assert_eq!(
        (sources(first), sources(second), *single.unwrap()),
        (vec![1; 3], vec![1, 1, 2, 2], Some(2))
    );
    assert_eq!((table.queries(), start.elapsed()), (vec![vec![0, 1, 2], vec![3, 4]], secs(1)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn batches_that_race_on_threads_load_each_key_once_in_one_call_each() {
    for _ in 0..20 {
        let (cache, table) = (Cache::builder().build().unwrap(), Table::default());
        let pages =
            (0..8).map(|index| page(&cache, &table, index * 20..index * 20 + 200, Query::OK));
        assert!(spawn_all(pages).await.into_iter().all(|page| page.unwrap().len() == 200));
        let mut loaded = table.queries().concat();
        loaded.sort_unstable();
        assert!(loaded.into_iter().eq(0..340) && table.queries().len() <= 8);
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_during_the_load_wins_for_its_own_keys() {
    for (kind, kept) in
        [("many", vec![0, 3]), ("tag", vec![0, 2]), ("clear", vec![]), ("set", vec![0, 2, 3])]
    {
        let cache = builder().tags_by(|key, _| [(key % 2).to_string()]).build().unwrap();
        let loading = tokio::spawn(page(&cache, &Table::default(), 0..4, SLOW));
        settle().await;
        match kind {
            "many" => cache.invalidate_many([1, 2]).await.unwrap(),
            "tag" => cache.invalidate_tag("1").await.unwrap(),
            "clear" => cache.clear().await.unwrap(),
            _ => cache.set(1, Some(77)).await.unwrap(),
        }
        assert_eq!(sources(loading.await.unwrap()), [1; 4], "{kind}");
        assert!((0..4).filter(|key| cache.peek(*key) == Some(Some(1))).eq(kept), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_every_waiter_and_is_not_taken_for_absence() {
    let (cache, table) = (builder().build().unwrap(), Table::default());
    let failing = [0..4, 2..4].map(|keys| page(&cache, &table, keys, Query::FailsAfter(secs(1))));
    for page in spawn_all(failing).await {
        assert!(
            matches!(page, Err(Error::Inner(error)) if error.kind() == io::ErrorKind::ConnectionReset)
        );
    }
    assert_eq!((table.queries().len(), cache.stats().load_errors), (1, 4));
    assert_eq!(sources(page(&cache, &table, 0..4, SLOW).await), [2; 4]);
}

#[tokio::test(start_paused = true)]
async fn stale_rows_answer_for_a_failure_unless_one_row_has_none() {
    let (cache, table) = (builder().stale_if_error(secs(60)).build().unwrap(), Table::default());
    page(&cache, &table, 0..3, SLOW).await.unwrap();
    sleep(secs(10)).await;
    let rows = page(&cache, &table, 0..3, Query::FailsAfter(secs(1))).await.unwrap();
    assert!(rows.iter().all(|row| row.is_stale() && row.error().unwrap().is::<io::Error>()));
    page(&cache, &table, 0..4, Query::FailsAfter(secs(1))).await.unwrap_err();
    assert_eq!(table.queries()[2], [3], "the others are left alone after a failure");
}

#[tokio::test(start_paused = true)]
async fn stale_rows_are_served_at_once_and_refreshed_in_one_call_that_counts_as_one_refresh() {
    let cache = builder().stale_while_revalidate(secs(60)).max_refreshes(1).build().unwrap();
    let table = Table::default();
    page(&cache, &table, 0..100, SLOW).await.unwrap();
    sleep(secs(10)).await;
    let rows = timeout(ms(1), page(&cache, &table, 0..100, SLOW)).await.unwrap();
    assert_eq!(sources(rows), [1; 100]);
    sleep(ms(1001)).await;
    assert!((0..100).all(|key| cache.peek(key) == Some(Some(2))));

    sleep(secs(10)).await;
    assert_eq!(sources(page(&cache, &table, 98..101, SLOW).await), [2, 2, 3]);
    assert_eq!((&table.queries()[2..], cache.peek(98)), (&[vec![98, 99, 100]][..], Some(Some(3))));
}

#[tokio::test(start_paused = true)]
async fn a_load_goes_on_after_a_soft_timeout_or_when_its_caller_leaves_but_only_for_so_long() {
    let cache = builder().stale_if_error(secs(60)).soft_timeout(ms(100)).build().unwrap();
    let table = Table::default();
    timeout(ms(500), page(&cache, &table, 0..100, SLOW)).await.unwrap_err();
    assert_eq!(sources(page(&cache, &table, 0..100, SLOW).await), [1; 100]);

    sleep(secs(10)).await;
    assert_eq!(
        sources(timeout(ms(101), page(&cache, &table, 0..100, SLOW)).await.unwrap()),
        [1; 100]
    );
    sleep(secs(1)).await;
    assert!((0..100).all(|key| cache.peek(key) == Some(Some(2))));

    timeout(ms(500), page(&cache, &table, 200..300, Query::Hangs)).await.unwrap_err();
    assert_eq!(sources(page(&cache, &table, 200..300, SLOW).await), [4; 100]);
    assert_eq!((table.queries().len(), cache.stats().loading), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_caller_is_given_up_at_its_deadline_while_its_load_has_longer() {
    let (cache, table) = (builder().build().unwrap(), Table::default());
    let (outer, inner) =
        (Timeout::after(ms(500)).build().unwrap(), Timeout::builder().build().unwrap());
    let select = table.loader(SLOW);
    let load = async move |missing| inner.run(async || select(missing).await).await;
    let result = outer.run(async || cache.get_many_or_load(0..3, load).await).await;
    assert!(Rejection::find(&result.unwrap_err()).is_some());
    sleep(ms(501)).await;
    assert_eq!(cache.peek(2), Some(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn if_a_loader_panics_or_is_dropped_a_waiter_takes_its_keys_over_in_one_more_call() {
    for query in [Query::PanicsAfter(secs(2)), Query::Hangs] {
        let (cache, table) = (builder().build().unwrap(), Table::default());
        let leader = tokio::spawn(timeout(secs(3), scoped_page(&cache, &table, 0..4, query)));
        settle().await;
        assert_eq!(sources(page(&cache, &table, 2..6, SLOW).await), [3, 3, 2, 2]);
        assert_eq!(table.queries()[1..], [[4, 5], [2, 3]]);
        assert!(!matches!(leader.await, Ok(Ok(_))));
        assert_eq!(cache.stats().loading, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_in_the_background_ends_with_its_time_or_with_the_cache() {
    for drops_cache in [false, true] {
        let (cache, held) = (builder().build().unwrap(), std::sync::Arc::new(()));
        let in_use = held.clone();
        let hang = async move |_| {
            let _in_use = in_use;
            std::future::pending::<io::Result<Vec<_>>>().await
        };
        timeout(secs(1), cache.get_many_or_load(0..3, hang)).await.unwrap_err();
        sleep(secs(29)).await;
        assert!(std::sync::Arc::strong_count(&held) > 1);
        if drops_cache {
            drop(cache)
        } else {
            sleep(ms(1001)).await
        }
        settle().await;
        assert_eq!(std::sync::Arc::strong_count(&held), 1);
    }
}
