//! `get_many_or_load` and `invalidate_many` across a fleet.

use std::{ops::Range, time::Duration};

use seawall::{
    cache::CacheBuilder,
    prelude::*,
    store::{
        Acquire, Acquired, CacheStore, Digest, End, Lease, Listener, Place, Reading, StoreFuture,
        Target,
    },
};
use seawall_testkit::{
    ABSENT, Query, Table,
    cluster::Cluster,
    eventually, ms,
    redis::{RedisServer, connect, settings},
    relay::Relay,
    secs, spawn_all,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

type Rows = Cache<u32, Option<usize>>;

/// Long enough that a busy machine sends all of one step's commands within it.
const ROUND_TRIP: Duration = ms(400);

fn builder(store: impl CacheStore) -> CacheBuilder<u32, Option<usize>> {
    let cache = Cache::builder().name("rows").default_ttl(secs(600)).negative_ttl(secs(600));
    // No lease lapses or is renewed unless a test means it to.
    let cache = cache.lease(secs(600)).lease_wait(secs(60));
    cache.tags_by(|key: &u32, _| [format!("parity {}", key % 2)]).shared(store)
}

async fn instance(url: &str) -> Rows {
    builder(connect(settings(url)).await).build().unwrap()
}

/// Which query read each row, or 0 for one that is absent.
fn page(
    cache: &Rows,
    table: &Table,
    keys: Range<u32>,
    query: Query,
) -> impl Future<Output = Vec<usize>> + use<> {
    let (cache, load) = (cache.clone(), table.loader(query));
    async move {
        let rows = cache.get_many_or_load(keys, load).await.unwrap();
        rows.iter().map(|row| row.unwrap_or(0)).collect()
    }
}

async fn until_queried(table: &Table, times: usize) {
    eventually("the table is queried", async || table.queries().len() == times).await;
}

/// Holds at 3 however the keys are spread over fresh, absent, invalidated and stale rows.
async fn takes_three_round_trips(url: &str, relays: &[Relay]) {
    let (writer, reader, table) = (instance(url).await, instance(url).await, Table::default());
    let short_lived = builder(connect(settings(url)).await).default_ttl(ms(1));
    let short_lived = short_lived.stale_while_revalidate(secs(600)).build().unwrap();
    let most_trips = async |work: std::pin::Pin<Box<dyn Future<Output = ()> + '_>>| {
        relays.iter().for_each(|relay| relay.count_round_trips(ROUND_TRIP));
        work.await;
        // The cache's record of its servers is kept up beside the heartbeat, and is none of these.
        let trips = relays
            .iter()
            .map(|relay| relay.round_trips_with(&[":cache:rows:{", ":invalidations"]))
            .max();
        relays.iter().for_each(|relay| relay.count_round_trips(Duration::ZERO));
        trips.unwrap()
    };
    let read = |cache, keys| {
        let page = page(cache, &table, keys, Query::OK);
        Box::pin(async { drop(page.await) })
    };
    // A new connection first checks whether the servers have lost data.
    for (key, cache) in (5000..).zip([&writer, &reader]) {
        read(cache, key..key + 1).await;
    }

    assert_eq!(most_trips(read(&writer, ABSENT - 90..ABSENT + 10)).await, 3);
    for other in 0..50 {
        writer.invalidate_tag(&other.to_string()).await.unwrap();
    }
    assert_eq!(most_trips(read(&reader, ABSENT - 90..ABSENT + 10)).await, 1);
    assert_eq!(table.queries().len(), 3);

    read(&writer, 0..40).await;
    writer.invalidate_tag("parity 1").await.unwrap();
    eventually("the reader hears of it", async || reader.peek(ABSENT - 1).is_none()).await;
    read(&short_lived, 40..60).await;
    sleep(ms(5)).await;
    assert_eq!(most_trips(read(&reader, 0..100)).await, 3);
    let expected: Vec<_> = (0..100).filter(|key| key % 2 == 1 || *key >= 40).collect();
    assert_eq!(table.queries()[5..], [expected]);

    assert_eq!(
        most_trips(Box::pin(async { writer.invalidate_many(0..100).await.unwrap() })).await,
        1
    );
    eventually("all are dropped", async || (0..100).all(|key| reader.peek(key).is_none())).await;
    assert_eq!(page(&reader, &table, 0..100, Query::OK).await, [7; 100]);
    assert_eq!(reader.stats().store_errors, 0);
}

#[tokio::test]
async fn a_page_takes_at_most_three_round_trips_to_a_server() {
    let server = RedisServer::start().await;
    let relay = Relay::to(server.port, Duration::ZERO).await;
    let url = server.url().replace(&server.port.to_string(), &relay.port.to_string());
    takes_three_round_trips(&url, &[relay]).await;
}

#[tokio::test]
async fn a_page_takes_at_most_three_round_trips_to_each_node_of_a_cluster() {
    let (cluster, mut relays) = (Cluster::start().await, Vec::new());
    for node in &cluster.nodes {
        let relay = Relay::to(node.port, Duration::ZERO).await;
        node.text(&format!("CONFIG SET cluster-announce-port {}", relay.port)).await;
        relays.push(relay);
    }
    for node in &cluster.nodes {
        eventually("it names the relays", async || {
            let known = node.text("CLUSTER NODES").await;
            relays.iter().all(|relay| known.contains(&format!(":{}@", relay.port)))
        })
        .await;
    }
    takes_three_round_trips(&cluster.url(), &relays).await;
}

#[tokio::test]
async fn in_a_cluster_a_tag_holds_however_many_were_invalidated_after_it() {
    let (cluster, table) = (Cluster::start().await, Table::default());
    let writer = instance(&cluster.url()).await;
    page(&writer, &table, 0..4, Query::OK).await;
    writer.invalidate_tag("parity 1").await.unwrap();
    for other in 0..100 {
        writer.invalidate_tag(&other.to_string()).await.unwrap();
    }
    assert_eq!(page(&instance(&cluster.url()).await, &table, 0..4, Query::OK).await, [1, 2, 1, 2]);
}

async fn overlapping_batches_load_each_key_once(url: &str) {
    let fleet =
        [instance(url).await, instance(url).await, instance(url).await, instance(url).await];
    for round in 0..5 {
        let table = Table::default();
        let batches = (0..12).map(|index| {
            let (cache, load) = (fleet[index % 4].clone(), table.loader(Query::Takes(ms(20))));
            let start = round * 1000 + index as u32 * 10;
            let mut keys: Vec<_> = (start..start + 100).collect();
            fastrand::Rng::with_seed(start.into()).shuffle(&mut keys);
            async move { (keys.clone(), cache.get_many_or_load(keys, load).await.unwrap()) }
        });
        let (batches, queries) = (spawn_all(batches).await, table.queries());
        for (key, row) in batches.iter().flat_map(|(keys, rows)| keys.iter().zip(rows)) {
            assert!(queries[row.unwrap() - 1].contains(key));
        }
        assert_eq!(queries.concat().len(), 210);
        assert!(queries.len() <= 12, "{} queries", queries.len());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn overlapping_batches_on_four_instances_load_each_key_once() {
    overlapping_batches_load_each_key_once(&RedisServer::start().await.url()).await;
    overlapping_batches_load_each_key_once(&Cluster::start().await.url()).await;
}

#[tokio::test]
async fn a_batch_loads_its_own_keys_while_it_waits_for_anothers() {
    let (server, table) = (RedisServer::start().await, Table::default());
    let (one, other) = (instance(&server.url()).await, instance(&server.url()).await);
    let (holder, hang) = (one.clone(), table.loader(Query::Hangs));
    let holding =
        tokio::spawn(async move { holder.get_many_or_load_scoped(0..50, hang).await.is_ok() });
    until_queried(&table, 1).await;
    let waiting = tokio::spawn(page(&other, &table, 0..100, Query::OK));
    eventually("its own are stored", async || other.peek(99).is_some()).await;
    assert!(table.queries()[1].iter().copied().eq(50..100));

    holding.abort();
    let rows = timeout(secs(30), waiting).await.expect("the leases are given back");
    assert_eq!(rows.unwrap()[50..], [2; 50]);
    assert_eq!(table.queries()[2..].concat().len(), 50);
}

#[tokio::test]
async fn an_invalidation_on_another_instance_wins_over_a_batch() {
    for (kind, expected) in [("many", [1, 2, 2, 1]), ("tag", [1, 2, 1, 2]), ("clear", [2; 4])] {
        let (server, table) = (RedisServer::start().await, Table::default());
        let (loader, writer) = (instance(&server.url()).await, instance(&server.url()).await);
        let (commit, mut committed) = watch::channel(false);
        let select = table.loader(Query::OK);
        let load = async move |missing| {
            let rows = select(missing).await;
            committed.wait_for(|committed| *committed).await.unwrap();
            rows
        };
        let write = async {
            until_queried(&table, 1).await;
            match kind {
                "many" => writer.invalidate_many([1, 2]).await.unwrap(),
                "tag" => writer.invalidate_tag("parity 1").await.unwrap(),
                _ => writer.clear().await.unwrap(),
            }
            commit.send_replace(true);
        };
        tokio::join!(loader.get_many_or_load(0..4, load), write).0.unwrap();
        assert!(
            (0..4).all(|key| loader.peek(key).is_none() || expected[key as usize] == 1),
            "{kind}"
        );
        assert_eq!(page(&writer, &table, 0..4, Query::OK).await, expected, "{kind}");
    }
}

#[tokio::test]
async fn after_a_load_that_a_tag_outdated_one_waiting_instance_takes_over() {
    let (server, table) = (RedisServer::start().await, Table::default());
    let url = server.url();
    let fleet = [instance(&url).await, instance(&url).await, instance(&url).await];
    let outdated = tokio::spawn(page(&fleet[0], &table, 0..1, Query::Takes(secs(2))));
    until_queried(&table, 1).await;
    fleet[1].invalidate_tag("parity 0").await.unwrap();
    let later = fleet[1..].iter().map(|cache| page(cache, &table, 0..1, Query::Takes(ms(300))));
    assert_eq!((spawn_all(later).await, outdated.await.unwrap()), (vec![vec![2]; 2], vec![1]));
}

#[tokio::test]
async fn the_leases_of_a_slow_batch_are_renewed() {
    let (server, table) = (RedisServer::start().await, Table::default());
    let slow = builder(server.connect().await).lease(secs(2)).build().unwrap();
    let loading = tokio::spawn(page(&slow, &table, 0..100, Query::Takes(secs(4))));
    until_queried(&table, 1).await;
    assert_eq!(page(&instance(&server.url()).await, &table, 0..100, Query::OK).await, [1; 100]);
    loading.await.unwrap();
}

#[tokio::test]
async fn ten_thousand_keys_are_loaded_once_shared_and_invalidated() {
    let (server, cluster) = (RedisServer::start().await, Cluster::start().await);
    for url in [server.url(), cluster.url()] {
        let (one, other, table) = (instance(&url).await, instance(&url).await, Table::default());
        let [first, second] = [&one, &other].map(|cache| page(cache, &table, 0..10_000, Query::OK));
        let (first, second) = tokio::join!(first, second);
        assert!(first == second && table.queries().len() <= 2);
        assert_eq!(table.queries().concat().len(), 10_000);

        one.invalidate_many(0..10_000).await.unwrap();
        page(&one, &table, 0..10_000, Query::OK).await;
        assert_eq!(table.queries().pop().unwrap().len(), 10_000);
        assert_eq!(one.stats().store_errors + other.stats().store_errors, 0);
    }
}

#[tokio::test]
async fn without_redis_a_batch_still_makes_one_call_and_its_invalidations_are_kept() {
    let (server, table) = (RedisServer::start().await, Table::default());
    let relay = Relay::to(server.port, Duration::ZERO).await;
    let cut_off =
        instance(&server.url().replace(&server.port.to_string(), &relay.port.to_string())).await;
    page(&cut_off, &table, 0..100, Query::OK).await;

    relay.cut();
    assert_eq!(page(&cut_off, &table, 100..2100, Query::OK).await, [2; 2000]);
    assert_eq!(cut_off.stats().store_errors, 1);
    cut_off.invalidate_many(0..50).await.unwrap_err();
    assert_eq!(cut_off.peek(0), None);

    relay.mend();
    cut_off.shutdown().await.unwrap();
    let rows = page(&instance(&server.url()).await, &table, 0..100, Query::OK).await;
    assert_eq!(rows, [[3; 50], [1; 50]].concat());
}

#[tokio::test]
async fn get_reads_the_shared_tier_and_takes_no_lease() {
    let server = RedisServer::start().await;
    let (one, other) = (instance(&server.url()).await, instance(&server.url()).await);
    assert_eq!((other.get(1).await, server.keys("*{*").await.len()), (None, 0));
    page(&one, &Table::default(), 1..2, Query::OK).await;
    assert_eq!((other.get(1).await.as_deref(), other.peek(1)), (Some(&Some(1)), Some(Some(1))));
    assert_eq!((other.stats().misses, other.stats().shared_hits), (1, 1));
}

/// A store with only the methods that are required.
struct OneAtATime(Redis);

impl CacheStore for OneAtATime {
    fn subscribe(&self, cache: &str, listener: Listener) {
        CacheStore::subscribe(&self.0, cache, listener);
    }

    fn read<'a>(&'a self, place: &'a Place) -> StoreFuture<'a, Reading> {
        self.0.read(place)
    }

    fn acquire<'a>(
        &'a self,
        place: &'a Place,
        owner: Digest,
        time: Duration,
        when: Acquire,
    ) -> StoreFuture<'a, Acquired> {
        self.0.acquire(place, owner, time, when)
    }

    fn renew<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        time: Duration,
    ) -> StoreFuture<'a, bool> {
        self.0.renew(place, lease, time)
    }

    fn release<'a>(
        &'a self,
        place: &'a Place,
        lease: &'a Lease,
        end: End,
    ) -> StoreFuture<'a, bool> {
        self.0.release(place, lease, end)
    }

    fn invalidate<'a>(&'a self, cache: &'a str, target: Target) -> StoreFuture<'a, ()> {
        self.0.invalidate(cache, target)
    }
}

#[tokio::test]
async fn a_store_with_no_methods_for_batches_serves_them_too() {
    let (server, table) = (RedisServer::start().await, Table::default());
    let one = builder(OneAtATime(server.connect().await)).build().unwrap();
    page(&one, &table, 0..4, Query::OK).await;
    one.invalidate_many([0, 3]).await.unwrap();
    let other = builder(OneAtATime(server.connect().await)).build().unwrap();
    assert_eq!(page(&other, &table, 0..5, Query::OK).await, [2, 1, 1, 2, 2]);
}
