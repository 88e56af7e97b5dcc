//! No builder drops a rule, and a handle sees what its layer sees.

use std::{error::Error, fmt, io};

use seawall::{
    Rejectable, Rejection, bulkhead::Priority, fallback::Cause, limit::Plan, prelude::*,
};
use seawall_testkit::{Job, Origin, call, secs};
use tower::BoxError;

#[test]
fn a_rule_that_cannot_apply_beside_an_earlier_one_is_refused_by_name() {
    let (limit, stack) = (|| RateLimit::per_second(1), Stack::<Job>::builder);
    let (cost, plan) = (|_: &Job| 1, |_: &Job| None);
    let (priority, time) = (|_: &Job| Priority::Low, |_: &Job| None);
    let (bulkhead, filter) = (Bulkhead::adaptive, KeyFilter::with_capacity(1).build().unwrap());
    let by_key = || filter.by_key(|job: &Job| job.key);
    let cache = Cache::<u32, u32>::builder();
    for (built, name) in [
        (stack().client_limit(limit()).client_limit(limit()).build().map(drop), "`client_limit`"),
        (stack().origin_limit(limit()).origin_limit(limit()).build().map(drop), "`origin_limit`"),
        (
            stack().breaker(Breaker::builder()).breaker(Breaker::builder()).build().map(drop),
            "`breaker`",
        ),
        (stack().timeout(secs(1)).timeout(secs(2)).build().map(drop), "`timeout`"),
        (stack().bulkhead(bulkhead()).bulkhead(bulkhead()).build().map(drop), "`bulkhead`"),
        (stack().key_filter(by_key()).key_filter(by_key()).build().map(drop), "`key_filter`"),
        (limit().cost_by(cost).cost_by(cost).build().map(drop), "cost_by"),
        (limit().plan_by(plan).plan_by(plan).build().map(drop), "plan_by"),
        (limit().leaky_bucket(1).sliding_window().build().map(drop), "sliding_window"),
        (limit().sliding_window().warm_up(secs(1)).build().map(drop), "sliding_window"),
        (bulkhead().priority_by(priority).priority_by(priority).build().map(drop), "priority_by"),
        (Timeout::builder().response_by(time).response_by(time).build().map(drop), "response_by"),
        (cache.ttl_by(|_, _| None).ttl_by(|_, _| None).build().map(drop), "ttl_by"),
    ] {
        let message = built.expect_err(name).to_string();
        assert!(message.contains(name), "{message}");
    }
}

#[tokio::test]
async fn two_lists_of_tags_or_causes_both_apply() {
    let cache = Cache::builder().tags_by(|_, _| ["a"]).tags_by(|_, _| ["b"]).build().unwrap();
    for tag in ["a", "b"] {
        cache.set(1, 1).await.unwrap();
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(cache.peek(1), None, "{tag}");
    }
    let fallback = Fallback::value(0).on([Cause::Error]).on([Cause::Timeout]).build().unwrap();
    let failing = tower::service_fn(async |()| Err::<u32, BoxError>("down".into()));
    assert_eq!(call(&fallback.layer(failing), ()).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_handle_finds_an_integer_key_of_any_type() {
    let key = |job: &Job| (u64::from(job.key), "a");
    let limit = RateLimit::per_hour(1).by_key(key).build().unwrap();
    call(&limit.layer(Origin::new()), Job::OK.key(7)).await.unwrap();
    assert_eq!([(7, "a"), (8, "a")].map(|key| limit.handle().key(key).remaining()), [0, 1]);

    let breaker = Breaker::builder().by_key(|job: &Job| job.key as u8).build().unwrap();
    breaker.handle().key(7).force_open();
    call(&breaker.layer(Origin::new()), Job::OK.key(7)).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_handle_goes_by_a_keys_plan() {
    let limit = RateLimit::per_hour(1)
        .by_key(|job: &Job| job.key)
        .plan_by(|job: &Job| (job.key > 0).then_some(Plan::per_hour(3)))
        .build()
        .unwrap();
    call(&limit.layer(Origin::new()), Job::OK.key(1)).await.unwrap();
    for (handle, tokens) in [
        (limit.handle().key(1), 2),
        (limit.handle_for(&Job::OK.key(2)), 3),
        (limit.handle_for(&Job::OK.key(0)), 1),
    ] {
        assert_eq!(handle.remaining(), tokens);
        assert_eq!((0..9).filter(|_| handle.try_acquire(1).is_ok()).count(), tokens as usize);
    }
    call(&limit.layer(Origin::new()), Job::OK.key(2)).await.unwrap_err();
}

#[test]
fn a_rejection_is_known_however_deep_it_is_wrapped() {
    #[derive(Debug)]
    struct Context(BoxError);

    impl fmt::Display for Context {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("while loading")
        }
    }

    impl Error for Context {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&*self.0)
        }
    }

    let why = Rejection::Overloaded;
    let rejected = seawall::Error::<io::Error>::Rejected(why.clone());
    let errors: [BoxError; 4] =
        [why.clone().into(), io::Error::other(why.clone()).into(), rejected.into(), "other".into()];
    for (mut error, expected) in errors.into_iter().zip([Some(&why), Some(&why), Some(&why), None])
    {
        for depth in 0..4 {
            assert_eq!(error.rejection(), expected, "{error:?} at depth {depth}");
            error = Context(error).into();
        }
    }
}
