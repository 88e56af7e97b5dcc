use std::{io, time::Duration};

use seawall::{
    Error,
    key::PerRequest,
    limit::{Cost, Ending, Plan, PlanLookup, RateLimitBuilder, WithoutStore},
    prelude::*,
};
use seawall_testkit::{
    Job, Origin, call, cluster::Cluster, eventually, ms, redis::RedisServer, rejection, secs,
    spawn_all,
};
use tokio::time::{Instant, sleep};

use crate::limit::{admitted, shared};

/// How many scripts a server has run, less its heartbeats.
pub(crate) async fn trips(server: &RedisServer) -> usize {
    let stats = server.text("INFO commandstats").await;
    let calls = stats.lines().find_map(|line| line.strip_prefix("cmdstat_time:calls="));
    calls.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
}

#[derive(Clone, Copy)]
struct Login {
    account: u32,
    address: u32,
}

fn lockout(redis: Redis) -> RateLimit<PerRequest<Login>> {
    let accounts = RateLimit::per_hour(5).by_key(|it: &Login| it.account).reset_if(Ending::Served);
    let addresses = RateLimit::per_hour(20)
        .by_key(|it: &Login| it.address)
        .refund_if(Ending::Served)
        .name("addresses");
    accounts.and(addresses).name("login").shared(redis).build().unwrap()
}

/// Gives whether the password was looked at.
async fn log_in(limit: RateLimit<PerRequest<Login>>, login: Login, is_right: bool) -> bool {
    let check = async || if is_right { Ok(()) } else { Err(io::Error::other("wrong")) };
    !matches!(limit.run_with(login, check).await, Err(Error::Rejected(_)))
}

async fn locks_out_exactly(fleet: [RateLimit<PerRequest<Login>>; 3]) {
    let guesses = async |count: u32, login: fn(u32) -> Login| {
        let guesses = (0..count).map(|it| log_in(fleet[it as usize % 3].clone(), login(it), false));
        spawn_all(guesses).await.into_iter().filter(|was_checked| *was_checked).count()
    };
    const ADA: Login = Login { account: 1, address: 1 };
    assert_eq!(guesses(100, |it| Login { account: 0, address: 100 + it }).await, 5);
    assert_eq!(guesses(100, |it| Login { account: 100 + it, address: 0 }).await, 20);

    assert_eq!(guesses(4, |_| ADA).await, 4);
    assert!(log_in(fleet[0].clone(), ADA, true).await);
    assert_eq!(
        fleet[0].handle_for(&ADA).available().await,
        Ok(5),
        "its own instance knows at once"
    );
    assert_eq!(guesses(100, |_| ADA).await, 5);
    let address = fleet[0].handle_for(&ADA).limit("addresses").unwrap();
    eventually("only failures count", async || address.available().await == Ok(11)).await;

    assert!(!log_in(fleet[1].clone(), ADA, true).await);
    fleet[2].handle().limit("1h").unwrap().key(1).reset().await.unwrap();
    assert!(log_in(fleet[1].clone(), ADA, true).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lockout_is_exact_across_a_fleet_and_a_success_or_an_operator_resets_it() {
    let server = RedisServer::start().await;
    locks_out_exactly(
        [server.connect().await, server.connect().await, server.connect().await].map(lockout),
    )
    .await;
}

#[tokio::test]
async fn so_it_is_in_a_cluster_where_limits_with_one_key_take_one_trip() {
    let cluster = Cluster::start().await;
    locks_out_exactly(
        [cluster.connect().await, cluster.connect().await, cluster.connect().await].map(lockout),
    )
    .await;

    let limit = RateLimit::per_minute(9)
        .and(RateLimit::per_hour(99).sliding_window())
        .and(RateLimit::per_day(99));
    let limit = limit
        .by_key(|job: &Job| job.key)
        .name("api")
        .shared(cluster.connect().await)
        .build()
        .unwrap();
    let all_trips = async || {
        futures_util::future::join_all(cluster.nodes.iter().map(trips))
            .await
            .into_iter()
            .sum::<usize>()
    };
    sleep(ms(200)).await;
    let before = all_trips().await;
    for key in 0..10 {
        call(&limit.layer(Origin::new()), Job::OK.key(key)).await.unwrap();
    }
    assert_eq!(all_trips().await - before, 10);
    limit.handle().key(3).reset().await.unwrap();
}

#[tokio::test]
async fn several_limits_take_one_trip_and_a_refusal_spends_nothing() {
    let (server, mut services) = (RedisServer::start().await, Vec::new());
    for _ in 0..2 {
        let redis = server.connect().await;
        let each = RateLimit::per_minute(1)
            .burst(5)
            .by_key(|job: &Job| job.key)
            .name("each")
            .shared(redis.clone());
        let limit = each.and(RateLimit::per_day(10).name("all").shared(redis));
        services.push(limit.build().unwrap().layer(Origin::new()));
    }
    let before = trips(&server).await;
    call(&services[0], Job::OK).await.unwrap();
    assert_eq!(trips(&server).await - before, 1);
    for (key, expected) in [(0, 4), (1, 5), (2, 0)] {
        let results = spawn_all((0..20).map(|it| call(&services[it % 2], Job::OK.key(key)))).await;
        assert_eq!(results.iter().flatten().count(), expected);
    }
    for service in &services {
        let why = rejection(&call(service, Job::OK).await).unwrap();
        assert!(why.retry_after().unwrap() > secs(86_000));
    }
}

#[tokio::test]
async fn a_limit_on_this_instance_gets_its_tokens_back_when_redis_refuses() {
    let server = RedisServer::start().await;
    let fleet_wide = RateLimit::per_day(2).name("fleet").shared(server.connect().await);
    let limit = RateLimit::per_day(9).name("here").and(fleet_wide).build().unwrap();
    assert_eq!(admitted(&limit, 6).await, 2);
    assert_eq!(limit.handle().limit("here").unwrap().remaining(), 7);
}

#[tokio::test]
async fn a_fixed_window_starts_afresh_less_the_debt_that_it_carries() {
    let (server, period) = (RedisServer::start().await, secs(2));
    let window = || shared(&server, RateLimit::per(10, period).fixed_window().metered());
    let (one, other) = (window().await, window().await);
    let early = one.handle().acquire(3).await.unwrap();
    let start = Instant::now();
    let work = async || {
        Cost::current().add(11);
        io::Result::Ok(())
    };
    one.run(work).await.unwrap();
    assert_eq!(one.handle().available().await, Ok(0));
    assert!(other.handle().acquire(1).await.unwrap_err().retry_after().unwrap() <= period);

    tokio::time::sleep_until(start + period + ms(50)).await;
    early.refund().await.unwrap();
    assert_eq!(admitted(&other, 20).await, 6);
}

#[tokio::test]
async fn a_calendar_window_ends_with_the_day_on_the_clock_of_redis() {
    let server = RedisServer::start().await;
    let handle = shared(&server, RateLimit::per_day(1).calendar_window()).await.handle();
    let wait = loop {
        if let Err(why) = handle.acquire(1).await {
            break why.retry_after().unwrap();
        }
    };
    let (now, _): (u64, u64) = server.command(["TIME"]).await.unwrap();
    assert!((now + wait.as_secs() + 5) % 86_400 <= 10, "{wait:?} from {now}");
}

#[tokio::test]
async fn a_smaller_plan_makes_no_debt_of_what_a_larger_one_allowed() {
    let server = RedisServer::start().await;
    let plan = |job: &Job| (job.key == 1).then_some(Plan::per(90, secs(2)));
    let limit = RateLimit::per(2, secs(2)).fixed_window().plan_by(plan).name("api");
    let limit = limit.shared(server.connect().await).build().unwrap();
    limit.handle_for(&Job::OK.key(1)).acquire(80).await.unwrap();
    let small = limit.handle_for(&Job::OK);
    assert!(small.acquire(1).await.unwrap_err().retry_after().unwrap() <= secs(2) + ms(5));
    eventually("the window ends", async || small.acquire(1).await.is_ok()).await;
}

#[tokio::test]
async fn tokens_spent_in_a_bucket_of_version_one_stay_spent_and_it_can_read_a_window() {
    const KEY: &str = "seawall:limit:api:all";
    let server = RedisServer::start().await;
    let (seconds, _): (u64, u64) = server.command(["TIME"]).await.unwrap();
    let interval = Duration::from_hours(24).as_nanos() / 100;
    let spent = format!("1 {seconds}000000 {} {interval}", 60 * interval);
    server.command::<()>(["SET", KEY, &spent]).await.unwrap();
    assert_eq!(admitted(&shared(&server, RateLimit::per_day(100)).await, 30).await, 30);

    let released = include_str!("fixtures/charge-v1.lua");
    let words = ["EVAL", released, "1", KEY, &interval.to_string(), "100", "10", "0", "0"]
        .map(str::to_owned);
    let (wait, debt): (u64, u64) =
        server.command(words.each_ref().map(String::as_str)).await.unwrap();
    assert_eq!((wait, u128::from(debt)), (0, 100 * interval));
    assert_eq!(admitted(&shared(&server, RateLimit::per_day(100)).await, 30).await, 0);
}

#[tokio::test]
async fn a_window_that_redis_has_lost_is_written_back() {
    let mut server = RedisServer::start().await;
    let limit = shared(&server, RateLimit::per_day(10)).await;
    assert_eq!(admitted(&limit, 7).await, 7);
    server.restart().await;
    eventually("it is back", async || !server.keys("*:limit:*").await.is_empty()).await;
    assert_eq!(admitted(&shared(&server, RateLimit::per_day(10)).await, 10).await, 3);
}

#[tokio::test]
async fn a_lockout_that_another_instance_has_reset_is_not() {
    let mut server = RedisServer::start().await;
    let [one, other] = [server.connect().await, server.connect().await].map(lockout);
    let [ada, bo] = [1, 2].map(|number| Login { account: number, address: number });
    for login in [ada, bo].repeat(5) {
        log_in(one.clone(), login, false).await;
    }
    other.handle().limit("1h").unwrap().key(ada.account).reset().await.unwrap();
    eventually("the reset is heard", async || one.handle_for(&ada).remaining() == 5).await;

    server.restart().await;
    eventually("it is back", async || server.keys("*:limit:*").await.len() == 3).await;
    assert!(log_in(one.clone(), ada, true).await);
    assert!(!log_in(one, bo, true).await);
}

#[tokio::test]
async fn a_handle_waits_for_its_turn_in_the_fleet() {
    let server = RedisServer::start().await;
    let rate = || RateLimit::per(1, ms(200));
    for (key, limit) in
        [rate(), rate().fixed_window(), rate().sliding_window()].into_iter().enumerate()
    {
        let handles = [shared(&server, limit.clone()).await, shared(&server, limit).await]
            .map(|it| it.handle().key(key));
        let start = Instant::now();
        let turn = |index: usize| {
            let handle = handles[index % 2].clone();
            async move { handle.acquire_within(1, secs(20)).await.map(|_| start.elapsed()).unwrap() }
        };
        let mut turns = spawn_all((0..5).map(turn)).await;
        turns.sort();
        assert!((0..).zip(&turns).all(|(turn, at)| *at >= ms(200) * turn), "{key}: {turns:?}");
    }
}

#[tokio::test]
async fn without_redis_a_change_holds_on_this_instance_and_says_so() {
    let mut server = RedisServer::start().await;
    let handle = shared(&server, RateLimit::per_day(10)).await.handle();
    let reservation = handle.acquire(8).await.unwrap();
    server.kill();
    reservation.settle(3).await.unwrap_err();
    handle.available().await.unwrap_err();
    assert_eq!(handle.remaining(), 7);
    handle.acquire(7).await.unwrap().refund().await.unwrap();
    assert_eq!(handle.remaining(), 7);
}

#[tokio::test]
async fn a_refund_that_is_the_first_to_find_a_key_lost_writes_the_rest_back() {
    for limit in [
        RateLimit::per_day(100),
        RateLimit::per_day(100).burst(100),
        RateLimit::per_day(100).sliding_window(),
    ] {
        let server = RedisServer::start().await;
        let handle = shared(&server, limit).await.handle();
        handle.acquire(80).await.unwrap();
        let held = handle.acquire(10).await.unwrap();
        server.text("FLUSHALL").await;
        held.settle(4).await.unwrap();
        assert_eq!(handle.available().await, Ok(16));
    }
}

#[tokio::test]
async fn a_limit_with_a_name_of_its_own_is_one_in_a_cluster_whatever_it_is_charged_with() {
    let (cluster, daily) = (Cluster::start().await, || RateLimit::per_day(10).name("daily"));
    let (redis, other) = (cluster.connect().await, |name| RateLimit::per_minute(100).name(name));
    for (limit, expected) in
        [(daily(), 10), (other("a").and(daily()), 0), (daily().and(other("b")), 0)]
    {
        assert_eq!(admitted(&limit.shared(redis.clone()).build().unwrap(), 20).await, expected);
    }
}

#[tokio::test]
async fn a_read_that_does_not_know_a_keys_plan_leaves_its_window_alone() {
    let server = RedisServer::start().await;
    let instance = async || {
        let limit = RateLimit::per_second(1000).plan_by(|_: &Job| Some(Plan::per_day(10)));
        limit.name("api").shared(server.connect().await).build().unwrap()
    };
    instance().await.handle_for(&Job::OK).acquire(10).await.unwrap();
    instance().await.handle().available().await.unwrap();
    sleep(ms(50)).await;
    assert_eq!(instance().await.handle_for(&Job::OK).available().await, Ok(0));
}

#[tokio::test]
async fn a_smaller_rate_or_plan_waits_for_one_window_at_most() {
    let planned = |limit: RateLimitBuilder| limit.plan_by(|_: &Job| None);
    let plain = |limit: RateLimitBuilder| limit.cost_by(|_: &Job| 1);
    let server = RedisServer::start().await;
    for (key, (before, after)) in [
        (plain(RateLimit::per_day(2400)), plain(RateLimit::per_hour(100))),
        (plain(RateLimit::per_day(2400)), plain(RateLimit::per_hour(101))),
        (planned(RateLimit::per_minute(2400)), planned(RateLimit::per_hour(100))),
    ]
    .into_iter()
    .enumerate()
    {
        let handle = async |limit: RateLimitBuilder<_>| {
            limit.name("api").shared(server.connect().await).build().unwrap().handle().key(key)
        };
        handle(before).await.acquire(2000).await.unwrap();
        let after = handle(after).await;
        for _ in 0..2 {
            let wait = after.acquire(1).await.unwrap_err().retry_after().unwrap();
            assert!((secs(3500)..=secs(3600)).contains(&wait), "{key}: {wait:?}");
        }
    }
}

#[tokio::test]
async fn an_instance_that_has_a_smaller_count_gives_nothing_back() {
    let server = RedisServer::start().await;
    let instance = async |count| {
        let limit = RateLimit::per_day(count).name("api").shared(server.connect().await);
        limit.build().unwrap().handle()
    };
    instance(50).await.acquire(41).await.unwrap();
    instance(5).await.acquire(1).await.unwrap_err();
    assert_eq!(instance(50).await.available().await, Ok(9));
}

#[tokio::test]
async fn a_loss_of_data_makes_no_debt_of_what_a_larger_count_allowed() {
    let mut server = RedisServer::start().await;
    let redis = server.connect().await;
    let handle = |count| {
        let limit = RateLimit::per_day(count).plan_by(|_: &Job| None).name("api");
        limit.shared(redis.clone()).build().unwrap().handle().key("ada")
    };
    handle(50).acquire(41).await.unwrap();
    let smaller = handle(5);
    smaller.acquire(1).await.unwrap_err();
    server.restart().await;
    eventually("it is restored", async || smaller.available().await == Ok(0)).await;
    let wait = smaller.acquire(1).await.unwrap_err().retry_after().unwrap();
    assert!(wait <= secs(86_400), "{wait:?}");
}

#[tokio::test]
async fn a_failed_lookup_leaves_a_keys_shared_quota_as_it_is() {
    let server = RedisServer::start().await;
    let instance = async |row: Result<u32, &'static str>| {
        let load = move |_| async move { row };
        let rows =
            PlanLookup::new(Cache::builder().build().unwrap(), |it: &Job| Some(it.key), load);
        let limit = RateLimit::per_second(1000).plan_from(&rows, |it| Some(Plan::per_day(*it)));
        let limit = limit.metered().by_key(|job: &Job| job.key).name("api");
        limit.shared(server.connect().await).build().unwrap().handle_for(&Job::OK)
    };
    let (knowing, guessing) = (instance(Ok(100)).await, instance(Err("down")).await);
    knowing.acquire(90).await.unwrap();
    guessing.acquire(1).await.unwrap().settle(2).await.unwrap();
    guessing.refund(1).await.unwrap();
    guessing.available().await.unwrap();
    sleep(ms(200)).await;
    assert_eq!(instance(Ok(100)).await.available().await, Ok(10));
}

#[tokio::test]
async fn no_series_of_smaller_rates_makes_a_debt_of_what_was_allowed() {
    let server = RedisServer::start().await;
    let (day, hour) = (RateLimit::per_day, RateLimit::per_hour);
    let series = [(vec![hour(10)], secs(3600)), (vec![day(5), day(5).burst(5)], secs(86_400))];
    for (key, (smaller, longest)) in series.into_iter().enumerate() {
        let handle = async |limit: RateLimitBuilder| {
            limit.name("api").shared(server.connect().await).build().unwrap().handle().key(key)
        };
        let first = handle(day(1000)).await;
        first.acquire(900).await.unwrap();
        // A refund keeps the record in Redis for longer than a shorter window lasts.
        first.refund(1).await.unwrap();
        for limit in smaller {
            let limit = handle(limit).await;
            for _ in 0..2 {
                let wait = limit.acquire(1).await.unwrap_err().retry_after().unwrap();
                assert!(wait <= longest, "{key}: {wait:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_limit_that_refuses_without_redis_does_so_after_a_failed_lookup_too() {
    let mut server = RedisServer::start().await;
    let load = async |_| Err::<u32, _>("down");
    let rows = PlanLookup::new(Cache::builder().build().unwrap(), |it: &Job| Some(it.key), load);
    let limit = RateLimit::per_day(9).plan_from(&rows, |it| Some(Plan::per_day(*it))).name("api");
    let limit = limit.without_store(WithoutStore::Refuse).shared(server.connect().await);
    let handle = limit.build().unwrap().handle_for(&Job::OK);
    handle.acquire(1).await.unwrap();
    server.kill();
    handle.acquire(1).await.unwrap_err();
}
