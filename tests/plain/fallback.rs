use seawall::{Rejection, SharedFailure, fallback::Cause, prelude::*};
use seawall_testkit::{Job, Origin, Reply, call, secs};
use tower::{BoxError, ServiceExt, service_fn};

#[tokio::test]
async fn each_failure_has_its_cause_and_a_rate_limit_is_never_masked() {
    let fallback = Fallback::function(async |_, cause| Some(cause)).build().unwrap();
    let service = fallback.layer(service_fn(async |why: Rejection| Err::<Option<Cause>, _>(why)));
    let shared = |why: Rejection| Rejection::SharedCallFailed(why.into());
    for (why, cause) in [
        (Rejection::TimedOut, Some(Cause::Timeout)),
        (Rejection::Overloaded, Some(Cause::Overload)),
        (Rejection::CircuitOpen { retry_after: secs(1) }, Some(Cause::CircuitOpen)),
        (shared(Rejection::TimedOut), Some(Cause::Timeout)),
        (Rejection::SharedCallFailed(SharedFailure::from_error(&"down")), Some(Cause::Error)),
        (Rejection::RateLimited { retry_after: secs(1) }, None),
        (Rejection::Denied, None),
    ] {
        assert_eq!(call(&service, why.clone()).await, cause.map(Some).ok_or(why));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_chosen_causes_are_answered() {
    let fallback = Fallback::value(Reply::default()).on([Cause::Timeout]).build().unwrap();
    let service = fallback.layer(Timeout::after(secs(1)).build().unwrap().layer(Origin::new()));
    assert_eq!(call(&service, Job::OK).await.unwrap().call, 1);
    assert_eq!(call(&service, Job::HANG).await.unwrap(), Reply::default());
    assert_eq!(call(&service, Job::FAIL).await.unwrap_err().to_string(), "origin failed");
    assert_eq!(fallback.handle().answered(), 1);
}

#[tokio::test]
async fn a_second_service_gets_the_request_and_if_it_fails_the_first_failure_stands() {
    let second = service_fn(async |job: Job| match job.key {
        0 => Err("second failed"),
        key => Ok(Reply { key, call: 0 }),
    });
    let service = Fallback::service(second).build().unwrap().layer(Origin::new());
    assert_eq!(call(&service, Job::FAIL.key(7)).await.unwrap(), Reply { key: 7, call: 0 });
    assert_eq!(call(&service, Job::FAIL).await.unwrap_err().to_string(), "origin failed");
}

#[tokio::test]
async fn a_fixed_value_needs_no_clone_of_the_request_and_answers_for_a_readiness_error() {
    struct NotClone;
    let inner = Origin::broken().map_request(|NotClone| Job::OK);
    let result: Result<_, BoxError> =
        Fallback::value(Reply::default()).build().unwrap().layer(inner).oneshot(NotClone).await;
    assert_eq!(result.unwrap(), Reply::default());
}
