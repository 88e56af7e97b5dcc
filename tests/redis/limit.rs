use seawall::{
    Rejection,
    limit::{Plan, RateLimitBuilder, WithoutStore},
    prelude::*,
};
use seawall_testkit::{
    Job, Origin, call, ms,
    redis::{RedisServer, connect, settings},
    rejection, secs, spawn_all,
};
use tokio::time::Instant;

pub(crate) async fn shared(server: &RedisServer, limit: RateLimitBuilder) -> RateLimit {
    limit.name("api").shared(server.connect().await).build().unwrap()
}

pub(crate) async fn admitted(limit: &RateLimit, calls: usize) -> usize {
    let origin = Origin::new();
    spawn_all((0..calls).map(|_| call(&limit.layer(origin.clone()), Job::OK))).await;
    origin.calls.count()
}

#[tokio::test]
async fn a_limit_of_fifty_over_four_instances_admits_exactly_fifty_for_each_key() {
    let (server, mut services) = (RedisServer::start().await, Vec::new());
    for _ in 0..4 {
        let limit = RateLimit::per_hour(50)
            .by_key(|job: &Job| job.key)
            .name("api")
            .shared(server.connect().await);
        services.push(limit.build().unwrap().layer(Origin::new()));
    }
    let results = spawn_all(
        (0..1000).map(|index| call(&services[index % 4], Job::OK.key(index as u32 / 500))),
    )
    .await;
    let passed = |results: &[Result<_, _>]| results.iter().filter(|result| result.is_ok()).count();
    assert_eq!([passed(&results[..500]), passed(&results[500..])], [50, 50]);

    for key in server.keys("*").await {
        assert!(
            (3000..=3601)
                .contains(&server.text(&format!("TTL {key}")).await.parse::<u32>().unwrap())
        );
    }
}

#[tokio::test]
async fn a_key_that_is_known_to_be_refused_is_refused_without_asking_redis() {
    let server = RedisServer::start().await;
    let (one, other) = (
        shared(&server, RateLimit::per_hour(1)).await,
        shared(&server, RateLimit::per_hour(1)).await,
    );
    assert_eq!([admitted(&one, 1).await, admitted(&other, 1).await], [1, 0]);
    server.text("CONFIG RESETSTAT").await;

    let refused = rejection(&call(&other.layer(Origin::new()), Job::OK).await).unwrap();
    assert!((secs(3500)..=secs(3600)).contains(&refused.retry_after().unwrap()));
    assert!(!server.text("INFO commandstats").await.contains("cmdstat_get:"));
}

#[tokio::test]
async fn an_instance_whose_clock_is_ahead_gets_no_extra_tokens() {
    let server = RedisServer::start().await;
    let limit = shared(&server, RateLimit::per_minute(1).burst(5)).await;
    assert_eq!(admitted(&limit, 10).await, 5);
    tokio::time::pause();
    tokio::time::advance(secs(3600)).await;
    tokio::time::resume();
    assert_eq!(admitted(&shared(&server, RateLimit::per_minute(1).burst(5)).await, 10).await, 0);
}

#[tokio::test]
async fn a_changed_quota_applies_at_once_with_no_free_refill() {
    for (spent, lowered, left) in [
        (100, RateLimit::per_hour(1).burst(100), 0),
        (7, RateLimit::per_hour(10), 3),
        (60, RateLimit::per_hour(10), 0),
    ] {
        let server = RedisServer::start().await;
        assert_eq!(admitted(&shared(&server, RateLimit::per_hour(100)).await, spent).await, spent);
        assert_eq!(admitted(&shared(&server, lowered).await, 100).await, left);
    }
}

#[tokio::test]
async fn a_leaky_bucket_keeps_one_schedule_and_one_queue_for_the_fleet() {
    let (server, origin, mut services) = (RedisServer::start().await, Origin::new(), Vec::new());
    for _ in 0..3 {
        services.push(
            shared(&server, RateLimit::per_second(2).leaky_bucket(3)).await.layer(origin.clone()),
        );
    }
    let start = Instant::now();
    let results = spawn_all((0..12).map(|index| call(&services[index % 3], Job::OK))).await;
    assert_eq!(
        results
            .iter()
            .filter(|result| matches!(rejection(result), Some(Rejection::RateLimited { .. })))
            .count(),
        8
    );
    for (turn, began) in (0..).zip(origin.calls.starts()) {
        assert!(began - start >= ms(500) * turn, "call {turn} left early");
    }
}

#[tokio::test]
async fn without_redis_it_limits_locally_from_where_the_fleet_stood_or_allows_or_refuses() {
    for (then, expected) in
        [(WithoutStore::LimitLocally, 3), (WithoutStore::Allow, 20), (WithoutStore::Refuse, 0)]
    {
        let mut server = RedisServer::start().await;
        let limit = shared(&server, RateLimit::per_hour(10).without_store(then)).await;
        admitted(&shared(&server, RateLimit::per_hour(10)).await, 6).await;
        admitted(&limit, 1).await;
        server.kill();
        assert_eq!(admitted(&limit, 20).await, expected, "{then:?}");
    }
}

#[tokio::test]
async fn limiters_with_different_names_do_not_collide_and_each_needs_one() {
    let server = RedisServer::start().await;
    let redis = server.connect().await;
    for name in ["a", "b", "a:all", "rate_limit"] {
        assert_eq!(
            admitted(&RateLimit::per_hour(2).name(name).shared(redis.clone()).build().unwrap(), 5)
                .await,
            2
        );
    }
    let unnamed: Result<Stack, _> =
        Stack::builder().client_limit(RateLimit::per_hour(2).shared(redis)).build();
    assert_eq!(unnamed.unwrap_err().setting(), "name");
}

#[tokio::test]
async fn a_burst_past_the_cap_on_commands_waits_its_turn_and_is_still_limited_exactly() {
    let (server, mut fleet) = (RedisServer::start().await, Vec::new());
    for _ in 0..4 {
        let redis = connect(settings(&server.url()).max_in_flight(4)).await;
        fleet.push(RateLimit::per_hour(50).name("api").shared(redis).build().unwrap());
    }
    let counts =
        futures_util::future::join_all(fleet.iter().map(|limit| admitted(limit, 500))).await;
    assert_eq!(counts.iter().sum::<usize>(), 50);
}

#[tokio::test]
async fn a_sliding_window_is_shared_and_frees_each_call_one_period_after_it() {
    let server = RedisServer::start().await;
    let window = || shared(&server, RateLimit::per(5, secs(2)).sliding_window());
    let (one, other) = (window().await, window().await);
    assert_eq!(admitted(&one, 2).await, 2);
    tokio::time::sleep(secs(1)).await;
    assert_eq!([admitted(&other, 9).await, admitted(&one, 9).await], [3, 0]);
    tokio::time::sleep(ms(1050)).await;
    assert_eq!([admitted(&other, 9).await, admitted(&one, 9).await], [2, 0]);
}

#[tokio::test]
async fn a_shared_window_gives_waiters_their_turns_and_plans_apply() {
    let (server, origin, start) = (RedisServer::start().await, Origin::new(), Instant::now());
    let limit = RateLimit::per_hour(1)
        .sliding_window()
        .max_wait(ms(1500))
        .plan_by(|_: &Job| Some(Plan::per_second(2)));
    let service =
        limit.name("api").shared(server.connect().await).build().unwrap().layer(origin.clone());
    spawn_all((0..9).map(|_| call(&service, Job::OK))).await;
    assert_eq!(
        origin.calls.starts().iter().map(|at| *at - start >= secs(1)).collect::<Vec<_>>(),
        [false, false, true, true]
    );
}

#[tokio::test]
async fn a_call_on_a_smaller_plan_refills_nothing() {
    for (limit, small) in [
        (RateLimit::per_hour(20), Plan::per_hour(1)),
        (RateLimit::per_hour(20).sliding_window(), Plan::per(1, ms(20))),
    ] {
        let server = RedisServer::start().await;
        // Each is a new instance, so that only Redis knows what was spent.
        let instance = async || {
            let limit = limit.clone().plan_by(move |job: &Job| (job.key == 1).then_some(small));
            limit.name("api").shared(server.connect().await).build().unwrap().layer(Origin::new())
        };
        for expected in [20, 0, 0] {
            let service = instance().await;
            let results = spawn_all((0..30).map(|_| call(&service, Job::OK))).await;
            assert_eq!(results.iter().flatten().count(), expected, "{small:?}");
            tokio::time::sleep(ms(30)).await;
            _ = call(&instance().await, Job::OK.key(1)).await;
            tokio::time::sleep(ms(30)).await;
        }
    }
}

#[tokio::test]
async fn a_shared_shadow_admits_everything_and_counts_what_the_fleet_would_refuse() {
    for limit in [RateLimit::per_hour(5), RateLimit::per_hour(5).sliding_window()] {
        let server = RedisServer::start().await;
        for (calls, refused) in [(3, 0), (10, 8)] {
            let shadow = shared(&server, limit.clone().shadow()).await;
            assert_eq!(
                (admitted(&shadow, calls).await, shadow.handle().refused()),
                (calls, refused)
            );
        }
    }
}

#[tokio::test]
async fn the_handle_finds_a_keys_bucket_as_redis_last_told_it() {
    let server = RedisServer::start().await;
    let limit = RateLimit::per_hour(5).by_key(|job: &Job| format!("user {}", job.key)).name("api");
    let limit = limit.shared(server.connect().await).build().unwrap();
    call(&limit.layer(Origin::new()), Job::OK.key(7)).await.unwrap();
    assert_eq!(["user 7", "user 8"].map(|key| limit.handle().key(key).remaining()), [4, 5]);
}

#[tokio::test]
async fn a_handle_on_a_shared_limiter_finds_an_integer_key_of_any_type() {
    let server = RedisServer::start().await;
    let limit = RateLimit::per_hour(1).name("api").by_key(|job: &Job| u64::from(job.key));
    let limit = limit.shared(server.connect().await).build().unwrap();
    call(&limit.layer(Origin::new()), Job::OK.key(7)).await.unwrap();
    let handle = limit.handle();
    let found = [handle.key(7), handle.key(7u8), handle.key(7u64), handle.key(8)];
    assert_eq!(found.map(|handle| handle.remaining()), [0, 0, 0, 1]);
}

#[tokio::test]
async fn a_shared_window_tells_when_its_oldest_call_leaves() {
    let server = RedisServer::start().await;
    let limit = RateLimit::per(2, secs(4)).name("api").sliding_window().quota_headers();
    let limit = limit.shared(server.connect().await).build().unwrap();
    let app = axum::Router::new().fallback(async || "ok").layer(limit.http());
    let ask = async || call(&app, http::Request::new(String::new())).await.unwrap();
    assert_eq!(ask().await.headers()["ratelimit"], r#""api";r=1;t=4"#);
    tokio::time::sleep(secs(1)).await;
    assert_eq!(ask().await.headers()["ratelimit"], r#""api";r=0;t=3"#);
}
