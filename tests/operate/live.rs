use std::convert::Infallible;

use axum::body::Body;
use http::{Request, Response, StatusCode};
use seawall::{Rejection, Stack, breaker::State, config::LiveStack, prelude::*};
use seawall_testkit::{
    Calls, Job, Origin, call, ms, redis::RedisServer, rejection, secs, spawn_all,
};
use tokio::time::{Instant, sleep};
use tower::{Service, service_fn};

use crate::config;

async fn plain(text: &str) -> LiveStack<Stack<Job>> {
    config(text).build_plain("").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_rate_and_a_bulkhead_shrink_under_load_with_no_call_lost_and_no_permit_leaked() {
    let settings = |rate: u32, permits: u32| {
        format!(
            "origin_limit = {{ rate = '{rate}/s', burst = 1, queue = 100, max_wait = '1m' }}
             bulkhead = {{ max_concurrent = {permits}, queue = 100, max_wait = '1m' }}"
        )
    };
    let (live, origin, start) = (plain(&settings(200, 16)).await, Origin::new(), Instant::now());
    let (service, bulkhead) =
        (live.stack().layer(origin.clone()), live.stack().bulkhead().unwrap());
    let callers = spawn_all((0..50).map(|_| {
        let service = service.clone();
        async move {
            for _ in 0..20 {
                call(&service, Job::OK.after(ms(100))).await.unwrap();
            }
        }
    }));
    let started_in = |from, to| {
        let window = start + secs(from)..start + secs(to);
        origin.calls.starts().iter().filter(|at| window.contains(at)).count()
    };

    sleep(secs(2)).await;
    assert_eq!((bulkhead.in_flight(), started_in(1, 2)), (16, 160));
    live.apply(&config(&settings(200, 4))).unwrap();
    assert_eq!(bulkhead.in_flight(), 16, "calls in flight go on");
    sleep(secs(2)).await;
    assert_eq!((bulkhead.in_flight(), started_in(3, 4)), (4, 40));
    live.apply(&config(&settings(20, 4))).unwrap();
    sleep(secs(6)).await;
    assert_eq!(started_in(9, 10), 20);

    callers.await;
    assert_eq!((origin.calls.count(), bulkhead.in_flight(), bulkhead.queued()), (1000, 0, 0));
    let permits: Vec<_> = (0..5).filter_map(|_| bulkhead.try_acquire().ok()).collect();
    assert_eq!(permits.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn handles_follow_the_policies_that_take_the_place_of_theirs() {
    let live = plain("client_limit.rate = '10/m'\nbreaker = {}\nbulkhead = {}").await;
    let (stack, service) = (live.stack(), live.stack().layer(Origin::new()));
    let (limit, breaker, bulkhead) =
        (stack.client_limit().unwrap(), stack.breaker().unwrap(), stack.bulkhead().unwrap());
    let mut transitions = breaker.transitions();
    for window in [50, 60] {
        live.apply(&config(&format!(
            "client_limit = {{ rate = '{window}/m', algorithm = 'sliding_window' }}
             breaker.window = '{window} calls'
             bulkhead.max_concurrent = 3"
        )))
        .unwrap();
    }
    call(&service, Job::OK).await.unwrap();
    assert_eq!((limit.remaining(), bulkhead.limit()), (59, 3));
    breaker.key("bad").force_open();
    breaker.force_open();
    assert_eq!(transitions.next().await.unwrap().to, State::ForcedOpen);

    live.apply(&config("breaker = {}")).unwrap();
    let refused = rejection(&call(&service, Job::OK).await);
    assert!(matches!(refused, Some(Rejection::CircuitOpen { .. })), "it stays forced");
    assert_eq!(breaker.key("bad").state(), State::ForcedOpen);
}

#[tokio::test]
async fn a_breaker_stays_open_under_a_new_window_and_closes_under_a_new_key() {
    let live = config("breaker.consecutive_failures = 1").build("").await.unwrap();
    let breaker = live.stack().breaker().unwrap();
    breaker.try_acquire().unwrap().record(seawall::Outcome::Failure);
    let mut transitions = breaker.transitions();
    live.apply(&config("breaker = { consecutive_failures = 1, window = '5s' }")).unwrap();
    assert_eq!(breaker.state(), State::Open);
    live.apply(&config("breaker = { consecutive_failures = 1, key = 'route' }")).unwrap();
    assert_eq!(transitions.next().await.unwrap().to, State::Closed);
    breaker.key("/").force_open();
    live.apply(&config("breaker.key = 'header:x-user'")).unwrap();
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_new_cap_on_keys_keeps_their_counts() {
    let limit = |keys: u32| format!("client_limit = {{ rate = '1/d', max_keys = {keys} }}");
    let live = plain(&limit(2)).await;
    let admitted = |keys: u32| {
        let handle = live.stack().client_limit().unwrap();
        (0..keys).filter(|key| handle.key(key).try_acquire(1).is_ok()).count()
    };
    assert_eq!(admitted(2), 2);
    live.apply(&config(&limit(100))).unwrap();
    assert_eq!(admitted(50), 48);
    live.apply(&config(&limit(2))).unwrap();
    sleep(secs(60)).await;
    assert_eq!(admitted(50), 0);

    let live = plain(&limit(1_000_000)).await;
    live.apply(&config(&limit(100))).unwrap();
    let handle = live.stack().client_limit().unwrap();
    assert!((0..50).all(|key| handle.key(key).try_acquire(1).is_ok()));
}

#[tokio::test(start_paused = true)]
async fn spent_tokens_stay_spent() {
    let live = plain("client_limit.rate = '10/h'").await;
    let limit = live.stack().client_limit().unwrap();
    limit.try_acquire(8).unwrap();
    live.apply(&config("client_limit.rate = '20/h'")).unwrap();
    assert_eq!(limit.remaining(), 12);
    live.apply(&config("client_limit.rate = '5/h'")).unwrap();
    assert_eq!(limit.remaining(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_keeps_its_state_and_takes_new_thresholds() {
    let live = plain("breaker.consecutive_failures = 5").await;
    let (service, breaker) = (live.stack().layer(Origin::new()), live.stack().breaker().unwrap());
    call(&service, Job::FAIL).await.unwrap_err();
    live.apply(&config("breaker.consecutive_failures = 2")).unwrap();
    call(&service, Job::FAIL).await.unwrap_err();
    live.apply(&config("breaker.consecutive_failures = 9")).unwrap();
    assert_eq!(breaker.state(), State::Open);

    sleep(secs(5)).await;
    call(&service, Job::OK).await.unwrap();
    assert_eq!(breaker.state(), State::HalfOpen);
    live.apply(&config("breaker.probes = 1")).unwrap();
    assert_eq!(breaker.state(), State::Closed, "enough probes have succeeded already");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_can_come_change_and_go_while_calls_keep_their_own() {
    let live = plain("").await;
    let (service, slow) = (live.stack().layer(Origin::new()), Job::OK.after(secs(3)));
    let earlier = tokio::spawn(call(&service, slow));
    sleep(ms(1)).await;
    live.apply(&config("timeout.response = '1s'")).unwrap();
    assert_eq!(rejection(&call(&service, slow).await), Some(Rejection::TimedOut));
    earlier.await.unwrap().unwrap();
    live.apply(&config("timeout.overall = '2s'")).unwrap();
    assert_eq!(rejection(&call(&service, slow).await), Some(Rejection::TimedOut));
    live.apply(&config("")).unwrap();
    call(&service, slow).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn entries_are_kept_and_new_ttls_and_attempts_apply() {
    let settings = |ttl, attempts| {
        config(&format!(
            "cache.audience = 'public'\ncache.default_ttl = '{ttl}'\nretry.attempts = {attempts}"
        ))
    };
    let (live, calls) = (settings("1h", 1).build("").await.unwrap(), Calls::default());
    let counted = calls.clone();
    let service = live.http().layer(service_fn(move |request: Request<Body>| {
        let (_, mut response) = (counted.enter(), Response::new(Body::empty()));
        if request.uri() == "/broken" {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
        async { Ok::<_, Infallible>(response) }
    }));
    let calls_for = async |path| {
        let before = calls.count();
        call(&service, Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
        calls.count() - before
    };

    assert_eq!((calls_for("/old").await, calls_for("/broken").await), (1, 1));
    live.apply(&settings("10s", 3)).unwrap();
    assert_eq!((calls_for("/new").await, calls_for("/broken").await), (1, 3));
    sleep(secs(11)).await;
    assert_eq!((calls_for("/old").await, calls_for("/new").await), (0, 1));
}

#[tokio::test]
async fn a_change_that_is_wrong_is_named_and_nothing_applies() {
    let live =
        config("bulkhead.max_concurrent = 8\n[cache]\n[breaker]").build("api").await.unwrap();
    for (rest, named) in [
        ("[cache]\n[breaker]\nprobes = 0", "`api.breaker.probes`: must be more than zero"),
        ("cache.max_size = '1 KiB'", "`api.cache.max_size`"),
        ("bulkhead.max_total = 1", "`api.bulkhead.max_total`"),
        ("routes = [{ match = 'items' }]", "`routes.match`"),
        ("[redis]", "`redis.namespace`"),
    ] {
        let error =
            live.apply(&config(&format!("bulkhead.max_concurrent = 2\n{rest}"))).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
        assert_eq!(live.stack().bulkhead().unwrap().limit(), 8);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_stack_gains_replaces_and_loses_a_policy_under_a_running_service() {
    let live = plain("").await;
    let service = live.stack().layer(Origin::new());
    for (text, is_second_refused) in [
        ("client_limit.rate = '1/m'", true),
        ("client_limit = { rate = '1/m', algorithm = 'sliding_window' }", true),
        ("breaker.consecutive_failures = 1", true),
        ("", false),
    ] {
        live.apply(&config(text)).unwrap();
        assert_eq!(rejection(&call(&service, Job::FAIL).await), None, "{text}");
        assert_eq!(
            rejection(&call(&service, Job::OK).await).is_some(),
            is_second_refused,
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_higher_rate_reaches_the_calls_that_wait() {
    let settings =
        |rate| format!("origin_limit = {{ rate = '{rate}', max_wait = '1h', burst = 1 }}");
    let (live, start) = (plain(&settings("1/m")).await, Instant::now());
    let service = live.stack().layer(Origin::new());
    let calls = spawn_all([Job::OK; 4].map(|job| call(&service, job)));
    sleep(secs(1)).await;
    live.apply(&config(&settings("100/s"))).unwrap();
    assert!(calls.await.iter().all(Result::is_ok));
    assert!((ms(1020)..ms(1040)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test]
async fn an_adaptive_bulkhead_takes_a_new_range_and_starts_again_from_a_new_start() {
    let live = plain("bulkhead.adapt_within = [1, 100]").await;
    live.apply(&config("bulkhead.adapt_within = [1, 5]")).unwrap();
    assert_eq!(live.stack().bulkhead().unwrap().limit(), 5);
    let restarted = config("bulkhead = { adapt_within = [1, 5], max_concurrent = 2 }");
    live.apply(&restarted).unwrap();
    assert_eq!(live.stack().bulkhead().unwrap().limit(), 2);
}

#[tokio::test]
async fn a_lowered_quota_gives_no_free_refill_to_a_key_that_is_idle_in_redis() {
    let redis = RedisServer::start().await;
    let check = async |algorithm: &str| {
        let settings = |rate| {
            config(&format!(
                "redis = {{ namespace = 'seawall', url = '{}', command_timeout = '5s' }}
                 client_limit = {{ rate = '{rate}', algorithm = '{algorithm}', key = 'host' }}",
                redis.url()
            ))
        };
        let ok = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        let request =
            |host: &str| Request::get("/").header("host", host).body(Body::empty()).unwrap();
        let admitted = async |live: &LiveStack, host: &str, calls| {
            let (service, mut admitted) = (live.http().layer(ok), 0);
            for _ in 0..calls {
                admitted += u32::from(call(&service, request(host)).await.unwrap().status() == 200);
            }
            admitted
        };
        let first = settings("2/4s").build(algorithm).await.unwrap();
        assert_eq!(admitted(&first, "spent", 2).await, 2);
        assert_eq!(admitted(&first, "straddled", 1).await, 1);
        let straddling = first.http().layer(ok).call(request("straddled"));
        first.apply(&settings("2/h")).unwrap();
        sleep(ms(100)).await;
        assert_eq!(straddling.await.unwrap().status(), 200);
        sleep(ms(4100)).await;

        // This instance knows only what Redis tells it.
        let second = settings("2/h").build(algorithm).await.unwrap();
        assert_eq!(admitted(&second, "spent", 2).await, 0, "{algorithm}");
        assert_eq!(admitted(&second, "straddled", 2).await, 0, "{algorithm}");
        assert_eq!(admitted(&second, "unspent", 3).await, 2, "{algorithm}");
    };
    tokio::join!(check("token_bucket"), check("sliding_window"));
}

#[tokio::test]
async fn an_answer_from_redis_in_the_old_quota_does_not_hold_back_a_raised_one() {
    let redis = RedisServer::start().await;
    let settings = |rate| {
        let url = redis.url();
        config(&format!(
            "redis = {{ namespace = 'seawall', url = '{url}', command_timeout = '5s' }}\nclient_limit.rate = '{rate}'"
        ))
    };
    let live = settings("2/h").build_plain::<Job>("").await.unwrap();
    let mut service = live.stack().layer(Origin::new());
    let straddling = service.call(Job::OK);
    live.apply(&settings("100/s")).unwrap();
    straddling.await.unwrap();
    assert!(live.stack().client_limit().unwrap().remaining() >= 99);
}
