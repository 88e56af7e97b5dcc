use seawall::prelude::*;
use seawall_testkit::{eventually, redis::RedisServer, spawn_all};

pub(crate) fn filter(redis: Redis) -> KeyFilter {
    KeyFilter::with_capacity(10_000).name("ids").shared(redis).build().unwrap()
}

pub(crate) async fn load(filter: &KeyFilter, keys: impl IntoIterator<Item = u32>) {
    let mut rebuild = filter.rebuild().await.unwrap();
    rebuild.extend(keys);
    rebuild.finish().await.unwrap();
}

async fn admitted(filter: &KeyFilter, keys: std::ops::Range<u32>) -> usize {
    let mut count = 0;
    for batch in keys.collect::<Vec<_>>().chunks(500) {
        count += spawn_all(batch.iter().map(|key| filter.may_exist(*key)))
            .await
            .into_iter()
            .filter(|found| *found)
            .count();
    }
    count
}

#[tokio::test]
async fn what_one_instance_loads_or_inserts_every_instance_admits() {
    let server = RedisServer::start().await;
    let (one, other) = (filter(server.connect().await), filter(server.connect().await));
    assert_eq!((admitted(&other, 0..100).await, other.is_loaded().await), (100, false));
    load(&one, 0..10_000).await;

    assert_eq!(admitted(&other, 0..10_000).await, 10_000);
    assert!((100..=300).contains(&admitted(&other, 100_000..120_000).await));
    for key in 100_000..100_100 {
        one.insert(key).await.unwrap();
        assert!(other.may_exist(key).await);
    }

    server.text("CONFIG RESETSTAT").await;
    assert_eq!(admitted(&other, 0..10_000).await, 10_000);
    assert!(!server.text("INFO commandstats").await.contains("getbit"));
}

#[tokio::test]
async fn rebuilds_leave_no_gap_forget_deleted_keys_and_may_overlap() {
    let server = RedisServer::start().await;
    let big =
        |redis| KeyFilter::with_capacity(1_000_000).name("ids").shared(redis).build().unwrap();
    let (one, other) = (big(server.connect().await), big(server.connect().await));
    load(&one, [1, 2]).await;
    assert!(other.may_exist(1).await);

    let (mut first, mut second) = (one.rebuild().await.unwrap(), other.rebuild().await.unwrap());
    other.insert(3).await.unwrap();
    first.extend([2]);
    second.extend([2, 4]);
    assert!(one.may_exist(1).await && !one.may_exist(4).await);
    first.finish().await.unwrap();
    second.finish().await.unwrap();
    for filter in [&one, &other] {
        assert_eq!(
            [
                admitted(filter, 5..6).await,
                admitted(filter, 1..2).await,
                admitted(filter, 2..5).await
            ],
            [0, 0, 3]
        );
    }
    assert_eq!(server.keys("*").await.len(), 4);
}

#[tokio::test]
async fn a_filter_that_lost_any_part_admits_everything_until_it_is_rebuilt() {
    let server = RedisServer::start().await;
    let filter = filter(server.connect().await);
    for part in ["state", "live", "recent", "earlier"] {
        load(&filter, 0..10).await;
        assert!(!filter.may_exist(99).await);
        let rebuild = filter.rebuild().await.unwrap();

        server.text(&format!("DEL seawall:filter:{{ids}}:{part}")).await;
        assert!(filter.may_exist(99).await);
        filter.insert(50).await.unwrap();
        rebuild.finish().await.unwrap_err();
        assert_eq!(
            (admitted(&filter, 0..100).await, filter.is_loaded().await),
            (100, false),
            "{part}"
        );
    }
}

#[tokio::test]
async fn a_filter_restored_from_an_older_snapshot_is_not_believed() {
    let mut server = RedisServer::start().await;
    let writer = filter(server.connect().await);
    load(&writer, []).await;
    server.text("SAVE").await;
    writer.insert(7).await.unwrap();
    server.kill();
    assert!(writer.may_exist(8).await);

    server.restart().await;
    assert_eq!(server.keys("*").await.len(), 4);
    assert!(filter(server.connect().await).may_exist(7).await);
}

#[tokio::test]
async fn an_insert_that_failed_is_delivered_later() {
    let server = RedisServer::start().await;
    let (writer, reader) = (filter(server.connect().await), filter(server.connect().await));
    load(&writer, []).await;
    server.text("ACL SETUSER shop -eval -evalsha").await;
    writer.insert(7).await.unwrap_err();
    server.text("ACL SETUSER shop +eval +evalsha").await;
    eventually("it arrives", async || reader.may_exist(7).await).await;
    assert!(!reader.may_exist(8).await);
}

#[tokio::test]
async fn an_insert_from_an_instance_with_another_size_unloads_it() {
    let server = RedisServer::start().await;
    let old = filter(server.connect().await);
    load(&old, []).await;
    let new = KeyFilter::with_capacity(20_000)
        .name("ids")
        .shared(server.connect().await)
        .build()
        .unwrap();
    new.insert(7).await.unwrap();
    assert!(old.may_exist(7).await);
}

#[tokio::test]
async fn a_key_inserted_before_its_row_is_committed_survives_rebuilds_even_of_an_unloaded_filter() {
    let server = RedisServer::start().await;
    let (writer, reader) = (filter(server.connect().await), filter(server.connect().await));
    writer.insert(7).await.unwrap();
    for _ in 0..3 {
        load(&reader, []).await;
        assert!(!reader.may_exist(8).await && reader.may_exist(7).await);
    }
}
