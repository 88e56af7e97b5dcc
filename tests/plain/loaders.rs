//! The typed cache as an app uses it: loaders that borrow, their errors, and serde types.

use std::{collections::HashMap, io, sync::Arc};

use anyhow::{Context, anyhow};
use axum::{Router, extract::State, routing};
use seawall::{Error, Rejection, cache::AnyError, prelude::*};
use seawall_testkit::{Job, Origin, Reply, call, http::Answer, ms, secs, settle, spawn_all};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, ServiceExt};
use uuid::Uuid;

use crate::cache::{SLOW, builder, get};

#[derive(Clone, Debug, PartialEq, Serialize)]
struct User {
    id: Uuid,
    profile: Value,
}

struct App {
    users: Cache<Uuid, Option<User>>,
    database: HashMap<Uuid, User>,
}

impl App {
    fn new() -> Arc<Self> {
        let user = User { id: Uuid::max(), profile: json!({ "name": "Ada" }) };
        Arc::new(Self {
            users: Cache::serde_builder().build().unwrap(),
            database: [(user.id, user)].into(),
        })
    }

    async fn select(&self, ids: &[Uuid]) -> Result<Vec<(Uuid, User)>, BoxError> {
        tokio::task::yield_now().await;
        Ok(ids.iter().filter_map(|id| Some((*id, self.database.get(id)?.clone()))).collect())
    }

    async fn find(&self, id: &Uuid) -> anyhow::Result<Option<User>> {
        Ok(self.select(&[*id]).await.map_err(|error| anyhow!(error))?.pop().map(|(_, user)| user))
    }
}

/// Uses every method with the closures, iterators and errors whose futures are hard to prove `Send`.
async fn count_users(app: Arc<App>) -> Result<usize, BoxError> {
    let (wanted, mut loads) = ([("ada", Uuid::max()), ("nobody", Uuid::nil())], 0);
    let (users, id) = (&app.users, &wanted[0].1);

    let mut found = users
        .get_many_or_load_scoped(wanted.iter().map(|(_, id)| *id), async |missing| {
            app.select(&missing).await
        })
        .await?;
    users.invalidate_many(wanted.iter().map(|(_, id)| *id)).await?;
    let load = async || {
        loads += 1;
        app.find(id).await
    };
    found.push(users.get_or_load_scoped(*id, load).await?);
    let boxed =
        async || Ok::<_, BoxError>(app.select(&[Uuid::nil()]).await?.pop().map(|row| row.1));
    found.push(users.get_or_load_scoped(Uuid::nil(), boxed).await?);

    users.clear().await?;
    let (one, other) = (app.clone(), app.clone());
    found.push(users.get_or_load(*id, async move || one.find(&Uuid::max()).await).await?);
    let ids = wanted.iter().map(|(_, id)| *id);
    found.extend(
        users.get_many_or_load(ids, async move |missing| other.select(&missing).await).await?,
    );
    found.extend(users.get(*id).await);
    assert_eq!(loads, 1);
    Ok(found.iter().filter(|user| user.is_some()).count())
}

#[tokio::test]
async fn loaders_own_or_borrow_in_a_task_and_in_a_handler() {
    assert_eq!(tokio::spawn(count_users(App::new())).await.unwrap().unwrap(), 5);

    let handler = async |State(app)| count_users(app).await.unwrap().to_string();
    let router = Router::new().route("/", routing::get(handler)).with_state(App::new());
    let response = call(&router, http::Request::new(String::new())).await.unwrap();
    assert_eq!(Answer::read(response).await.unwrap().text, "5");
}

#[tokio::test(start_paused = true)]
async fn a_serde_type_is_weighed_and_its_none_means_not_found() {
    let users = &App::new().users;
    let large = User { id: Uuid::max(), profile: json!({ "notes": "x".repeat(100_000) }) };
    users.set(Uuid::max(), Some(large.clone())).await.unwrap();
    users.set(Uuid::nil(), None).await.unwrap();
    assert!((100_000..103_000).contains(&users.stats().size));
    sleep(secs(5)).await;
    assert_eq!([Uuid::max(), Uuid::nil()].map(|id| users.peek(id)), [Some(Some(large)), None]);
}

#[tokio::test]
async fn the_question_mark_keeps_an_errors_text_and_sources() {
    #[derive(Debug)]
    struct OnlyText;
    impl std::fmt::Display for OnlyText {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("down")
        }
    }
    impl AnyError<()> for OnlyText {}

    async fn through_anyhow<E: AnyError<Kind> + std::fmt::Debug, Kind>(
        error: E,
    ) -> anyhow::Result<u8> {
        Ok(*Cache::builder().build()?.get_or_load(0, async || Err(error)).await?)
    }
    let text = |result: anyhow::Result<u8>| format!("{:#}", result.unwrap_err());
    let failed = || Err::<(), _>(io::Error::other("reset")).context("no user").unwrap_err();

    assert_eq!(text(through_anyhow(failed()).await), "no user: reset");
    assert_eq!(text(through_anyhow(BoxError::from(failed())).await), "no user: reset");
    assert_eq!(text(through_anyhow(io::Error::other(failed())).await), "no user: reset");
    assert_eq!(text(through_anyhow(Error::Inner(failed())).await), "no user: reset");
    assert_eq!(text(through_anyhow("down").await), "down");
    assert_eq!(text(through_anyhow(OnlyText).await), "down");
    assert_eq!(text(through_anyhow(Error::Inner("down".to_owned())).await), "down");
    assert_eq!(text(through_anyhow(http::StatusCode::GONE).await), "410 Gone");
}

#[tokio::test]
async fn a_rejection_inside_a_loader_is_still_known_for_one() {
    let cache = Cache::<u8, u8>::builder().build().unwrap();
    let error = cache.get_or_load(0, async || Err(BoxError::from(Rejection::Overloaded))).await;
    assert_eq!(Rejection::find(&*error.unwrap_err().into_boxed()), Some(&Rejection::Overloaded));
}

#[tokio::test(start_paused = true)]
async fn waiters_get_the_error_itself_or_its_text_if_their_loader_has_another_type() {
    let cache = Cache::<u8, u8>::builder().build().unwrap();
    let fail = async || {
        sleep(secs(1)).await;
        Err(io::Error::from(io::ErrorKind::BrokenPipe))
    };
    let (leader, waiter, stranger) = tokio::join!(
        biased;
        cache.get_or_load(0, fail),
        cache.get_or_load_scoped(0, fail),
        cache.get_or_load(0, async || Err("unused"))
    );
    let (Err(Error::Inner(leader)), Err(Error::Inner(waiter))) = (leader, waiter) else {
        panic!("both get the loader's error");
    };
    assert!(std::ptr::eq::<io::Error>(&*leader, &*waiter));
    let Err(Error::Rejected(Rejection::SharedCallFailed(text))) = stranger else {
        panic!("it cannot be given an `io::Error`");
    };
    assert_eq!((text.to_string(), cache.stats().load_errors), (leader.to_string(), 1));
}

#[tokio::test(start_paused = true)]
async fn an_error_behind_a_stale_value_can_be_read_and_is_counted() {
    for revalidate in [secs(0), secs(60)] {
        let cache =
            builder().stale_if_error(secs(60)).stale_while_revalidate(revalidate).build().unwrap();
        let lookup = || {
            cache.get_or_load(0, async || {
                sleep(ms(100)).await;
                Err(anyhow!(io::Error::from(io::ErrorKind::BrokenPipe)))
            })
        };
        let kind = |found: &seawall::cache::Cached<Reply>| {
            found.error().map(|error| error.downcast_ref::<io::Error>().unwrap().kind())
        };
        cache.set(0, Reply::default()).await.unwrap();
        sleep(secs(10)).await;

        let (leader, waiter) = tokio::join!(lookup(), lookup());
        let known = revalidate.is_zero().then_some(io::ErrorKind::BrokenPipe);
        assert_eq!([leader, waiter].map(|found| kind(&found.unwrap())), [known; 2]);
        sleep(ms(200)).await;
        assert_eq!(kind(&lookup().await.unwrap()), Some(io::ErrorKind::BrokenPipe));
        assert_eq!(cache.stats().load_errors, 1);

        sleep(secs(5)).await;
        get(&cache, &Origin::new(), Job::OK).await.unwrap();
        settle().await;
        assert_eq!(kind(&lookup().await.unwrap()), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_refused_sees_why_beside_the_stale_value() {
    let cache = builder().stale_if_error(secs(60)).max_wait(ms(100)).build().unwrap();
    cache.set(0, Reply::default()).await.unwrap();
    sleep(secs(10)).await;
    let origin = Origin::new();
    let waiter = spawn_all([SLOW; 2].map(|job| get(&cache, &origin, job))).await.pop().unwrap();
    assert_eq!(waiter.unwrap().error().unwrap().downcast_ref(), Some(&Rejection::TimedOut));
}

#[tokio::test(start_paused = true)]
async fn get_gives_what_may_be_served_and_never_waits_for_a_load() {
    let cache = builder().stale_while_revalidate(secs(5)).stale_if_error(secs(60)).build().unwrap();
    let is_stale = async || cache.get(0).await.map(|found| found.is_stale());
    let loading = tokio::spawn(get(&cache, &Origin::new(), SLOW));
    settle().await;
    assert_eq!(is_stale().await, None);
    loading.await.unwrap().unwrap();
    assert_eq!(is_stale().await, Some(false));
    sleep(secs(10)).await;
    assert_eq!(is_stale().await, Some(true));
    sleep(secs(5)).await;
    assert_eq!(is_stale().await, None);
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.stale, stats.misses), (1, 1, 3));
}

/// Which of the origin's calls answered a borrowing loader, and after how many milliseconds.
async fn scoped(cache: &Cache<u32, Reply>, origin: &Origin, job: Job) -> (usize, u128) {
    let start = Instant::now();
    let found = cache.get_or_load_scoped(job.key, || origin.clone().oneshot(job)).await;
    (found.unwrap().call, start.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn a_borrowing_caller_waits_for_its_own_reload_while_the_others_get_stale() {
    let revalidating = builder().stale_while_revalidate(secs(60));
    let soft = builder().stale_if_error(secs(60)).soft_timeout(ms(100));
    for (cache, others_wait) in [(revalidating, 0), (soft, 100)] {
        let (cache, origin) = (cache.build().unwrap(), Origin::new());
        scoped(&cache, &origin, Job::OK).await;
        sleep(secs(10)).await;
        let both =
            tokio::join!(biased; scoped(&cache, &origin, SLOW), scoped(&cache, &origin, SLOW));
        assert_eq!(both, ((2, 1000), (1, others_wait)));
        sleep(secs(10)).await;
        assert_eq!(scoped(&cache, &origin, Job::FAIL.after(secs(1))).await, (2, 1000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrowing_caller_is_given_stale_in_time_for_its_deadline() {
    for cache in [builder().stale_while_revalidate(secs(60)), builder().stale_if_error(secs(60))] {
        let (cache, origin) = (cache.build().unwrap(), Origin::new());
        scoped(&cache, &origin, Job::OK).await;
        sleep(secs(10)).await;
        let limit = Timeout::after(secs(1)).build().unwrap();
        let found =
            limit.run(async || io::Result::Ok(scoped(&cache, &origin, Job::HANG).await)).await;
        assert_eq!((found.unwrap(), origin.calls.in_flight()), ((1, 900), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrowing_load_ends_with_its_caller_and_a_waiter_takes_over() {
    let (cache, origin) = (builder().build().unwrap(), Origin::new());
    let leaving = timeout(ms(500), scoped(&cache, &origin, SLOW));
    let (left, waiter) = tokio::join!(biased; leaving, scoped(&cache, &origin, SLOW));
    assert_eq!((left.ok(), waiter, origin.calls.in_flight()), (None, (2, 1500), 0));
}
