use recipes::{
    database::Users,
    pool::{Pool, User},
};
use seawall::Rejection;
use seawall_testkit::{ms, secs};
use tokio::time::sleep;

fn named(name: &str) -> User {
    User { name: name.into() }
}

async fn with_ada() -> (Users, Pool) {
    let pool = Pool::default();
    pool.upsert(7, named("Ada")).await.unwrap();
    pool.state().queries = 0;
    pool.state().latency = ms(10);
    (Users::new(pool.clone()).unwrap(), pool)
}

#[tokio::test(start_paused = true)]
async fn concurrent_reads_share_one_query_and_its_retry() {
    let (users, pool) = with_ada().await;
    pool.state().lost_replies = 1;

    // Spawning shows that the future is `Send`, as a handler's must be.
    let read = |users: Users| tokio::spawn(async move { users.find(7).await.unwrap() });
    for task in vec![users; 50].into_iter().map(read).collect::<Vec<_>>() {
        assert_eq!(task.await.unwrap(), Some(named("Ada")));
    }
    assert_eq!(pool.state().queries, 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_made_once_and_is_read_back_even_if_its_reply_is_lost() {
    let (users, pool) = with_ada().await;
    users.find(7).await.unwrap();
    pool.state().lost_replies = 1;

    let writer = users.clone();
    assert!(tokio::spawn(async move { writer.save(7, named("Bo")).await }).await.unwrap().is_err());
    assert_eq!(pool.state().queries, 2);
    assert_eq!(users.find(7).await.unwrap(), Some(named("Bo")));
}

#[tokio::test(start_paused = true)]
async fn a_hung_database_gives_the_stale_row_or_a_timeout() {
    let (users, pool) = with_ada().await;
    users.find(7).await.unwrap();
    sleep(secs(60)).await;
    pool.state().latency = secs(3600);

    assert_eq!(users.find(7).await.unwrap(), Some(named("Ada")));
    assert!(pool.state().queries > 1);
    let error = users.find(8).await.unwrap_err();
    assert_eq!(Rejection::find(&*error), Some(&Rejection::TimedOut), "{error:?}");
}
