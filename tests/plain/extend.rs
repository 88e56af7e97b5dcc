//! A stack with policies and layers of the user's own, and with both a retry and a hedge.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall::{
    Outcome, Rejection,
    admin::Watched,
    admission::{Admission, AdmissionLayer, Decision, Permit},
    prelude::*,
    stack::Stage,
};
use seawall_testkit::{Job, Origin, call, ms, rejection, secs};
use tokio::time::{Instant, sleep};
use tower::util::MapResultLayer;

/// Refuses key 1, makes key 2 wait a second, and notes how each call ends.
#[derive(Clone, Default)]
struct Audit(Arc<Mutex<Vec<Outcome>>>);

impl Admission<Job> for Audit {
    type Permit = Self;

    fn admit(&self, job: &Job) -> Decision<Self> {
        let permit = self.clone();
        match job.key {
            1 => Rejection::Denied.into(),
            2 => Decision::Wait(Box::pin(async move {
                sleep(secs(1)).await;
                Ok(permit)
            })),
            _ => Decision::Admit(permit),
        }
    }
}

impl Permit for Audit {
    fn settle(&mut self, outcome: Outcome) {
        self.0.lock().push(outcome);
    }
}

impl Watched for Audit {}

fn retry() -> seawall::retry::RetryBuilder<seawall::retry::SafeIf<Job>> {
    Retry::builder().safe_if(|_: &Job| true)
}

#[tokio::test(start_paused = true)]
async fn a_policy_of_the_users_is_asked_for_each_call_or_for_each_attempt() {
    let (of_calls, of_attempts, origin) = (Audit::default(), Audit::default(), Origin::new());
    let layer = |audit: &Audit| AdmissionLayer::new("audit", audit.clone()).unwrap();
    let stack = Stack::builder().retry(retry()).admission(Stage::Call, layer(&of_calls));
    let service =
        stack.admission(Stage::Attempt, layer(&of_attempts)).build().unwrap().layer(origin.clone());

    call(&service, Job::FAIL).await.unwrap_err();
    assert_eq!(rejection(&call(&service, Job::OK.key(1)).await), Some(Rejection::Denied));
    let start = Instant::now();
    call(&service, Job::OK.key(2)).await.unwrap();
    assert_eq!((start.elapsed(), origin.calls.count()), (secs(2), 4));
    assert_eq!(*of_calls.0.lock(), [Outcome::Failure, Outcome::Success]);
    assert_eq!(of_attempts.0.lock().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_layer_round_each_attempt_sees_its_timeout() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let note = MapResultLayer::new(move |result| {
        noted.lock().push(rejection(&result));
        result
    });
    let stack = Stack::builder().retry(retry().attempts(2)).timeout(secs(1)).build().unwrap();
    call(&stack.around_attempts(note).layer(Origin::new()), Job::OK.after(secs(9)))
        .await
        .unwrap_err();
    assert_eq!(*seen.lock(), [Some(Rejection::TimedOut), Some(Rejection::TimedOut)]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_hedge_spend_one_budget() {
    let hedge = || Hedge::after(ms(10)).safe_if(|_: &Job| true);
    let stack =
        Stack::builder().retry(retry().budget(0.1).reserve(5)).hedge(hedge()).build().unwrap();
    let origin = Origin::new();
    let service = stack.layer(origin.clone());
    for _ in 0..200 {
        call(&service, Job::FAIL.after(ms(50))).await.unwrap_err();
    }
    let extra = [stack.retry().retry().unwrap().handle(), stack.retry().hedge().unwrap().handle()];
    let [retries, hedges] = extra.map(|handle| handle.extra_calls() as usize);
    assert!(
        retries > 0 && hedges > 0 && (24..=25).contains(&(retries + hedges)),
        "{retries}, {hedges}"
    );
    assert_eq!(origin.calls.count(), 200 + retries + hedges);

    let two_budgets = Stack::<Job>::builder().hedge(hedge().budget(0.5)).retry(retry()).build();
    assert_eq!(two_budgets.unwrap_err().setting(), "budget");
}
