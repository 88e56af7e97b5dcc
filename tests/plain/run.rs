//! Async closures, with no service in sight.

use std::{io, sync::Arc};

use axum::{Router, extract::State, routing::get};
use seawall::{CallContext, Deadline, Error, Outcome, Rejection, prelude::*, stack::Guard};
use seawall_testkit::{Calls, ms, secs};
use tokio::time::{Instant, sleep};
use tower::BoxError;

/// Neither it nor its error can be cloned.
#[derive(Default)]
struct Transaction(Vec<String>);

impl Transaction {
    /// Fails the first time.
    async fn execute(&mut self, statement: &str) -> io::Result<usize> {
        sleep(ms(10)).await;
        self.0.push(statement.into());
        if self.0.len() == 1 { Err(io::ErrorKind::TimedOut.into()) } else { Ok(self.0.len()) }
    }
}

fn database() -> Guard {
    let stack =
        Stack::builder().retry(Retry::builder()).breaker(Breaker::builder()).timeout(secs(1));
    stack.bulkhead(Bulkhead::max_concurrent(1)).build().unwrap().into()
}

#[tokio::test(start_paused = true)]
async fn a_closure_may_borrow_and_runs_in_a_spawned_task_and_a_handler() {
    async fn handler(State(database): State<Arc<Guard>>) -> String {
        let (mut transaction, statement) = (Transaction::default(), String::from("select 1"));
        database.run(async || transaction.execute(&statement).await).await.unwrap_err();
        let rows = database.run(async || transaction.execute(&statement).await).await.unwrap();
        let word = database
            .run_idempotent(async || Ok::<_, BoxError>(statement[..6].to_owned()))
            .await
            .unwrap();
        format!("{word} {rows} {}", transaction.0.len())
    }
    let _: Router = Router::new().route("/", get(handler)).with_state(Arc::new(database()));
    assert_eq!(tokio::spawn(handler(State(Arc::new(database())))).await.unwrap(), "select 2 2");
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_times_out_is_dropped_before_the_next_and_each_knows_its_context() {
    let (calls, seen) = (Calls::default(), parking_lot::Mutex::new(Vec::new()));
    let hang = async || {
        let _call = calls.enter();
        seen.lock()
            .push((CallContext::current().attempt(), Deadline::current().unwrap().remaining()));
        std::future::pending::<io::Result<()>>().await
    };
    let database = database();
    assert!(matches!(
        database.run_idempotent(hang).await,
        Err(Error::Rejected(Rejection::TimedOut))
    ));
    assert_eq!(
        (seen.into_inner(), calls.peak()),
        (vec![(1, secs(1)), (2, secs(1)), (3, secs(1))], 1)
    );
    assert_eq!((calls.in_flight(), database.bulkhead().unwrap().in_flight()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn each_policy_guards_a_closure_by_itself() {
    let (ok, fail) = (async || Ok::<_, &str>(1), async || Err::<u32, _>("down"));
    let is_rejected = |result| matches!(result, Err(Error::Rejected(_)));

    let limit = RateLimit::per_hour(1).by_key(|user: &&str| user.to_string()).build().unwrap();
    let results = [
        limit.run_with("ada", ok).await,
        limit.run_with("bo", ok).await,
        limit.run_with("ada", ok).await,
    ];
    assert_eq!(results.map(is_rejected), [false, false, true]);

    let breaker = Breaker::builder().consecutive_failures(1).build().unwrap();
    let lenient = breaker.classify(|_: &Result<u32, Error<&str>>| Outcome::Success);
    let results = [lenient.run(fail).await, breaker.run(fail).await, breaker.run(ok).await];
    assert_eq!(results.map(is_rejected), [false, false, true]);

    let bulkhead = Bulkhead::max_concurrent(1).build().unwrap();
    assert!(matches!(
        bulkhead.run(async || bulkhead.run(ok).await).await,
        Err(Error::Inner(Error::Rejected(_)))
    ));
    let (calls, retry) =
        (Calls::default(), Retry::builder().safe_if(|(): &()| true).build().unwrap());
    let counted = async || Err::<(), _>(calls.enter().number);
    assert_eq!(
        [
            retry.run(counted).await,
            Guard::from(Stack::builder().retry(retry.clone()).build().unwrap()).run(counted).await
        ],
        [3, 4].map(|call| Err(Error::Inner(call)))
    );
    assert_eq!(Fallback::value(7).build().unwrap().run(fail).await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_races_two_attempts_only_where_the_closure_allows() {
    let (calls, hedge) = (Calls::default(), Hedge::after(ms(100)).build().unwrap());
    let odd_calls_are_slow = async || {
        let call = calls.enter();
        sleep(if call.number % 2 == 1 { secs(1) } else { ms(10) }).await;
        Ok::<_, ()>(call.number)
    };
    let start = Instant::now();
    assert_eq!((hedge.run(odd_calls_are_slow).await, start.elapsed()), (Ok(2), ms(110)));
    let stack: Guard = Stack::builder().hedge(hedge).build().unwrap().into();
    assert_eq!((stack.run(odd_calls_are_slow).await, calls.count()), (Ok(3), 3));
}

#[tokio::test(start_paused = true)]
async fn the_context_can_be_carried_into_a_spawned_task() {
    let in_task = async || {
        let left = async { Deadline::current().map(Deadline::remaining) };
        tokio::spawn(CallContext::current().scope(left)).await
    };
    assert_eq!(Timeout::after(secs(3)).build().unwrap().run(in_task).await.unwrap(), Some(secs(3)));
    assert_eq!(Deadline::current(), None);
}

#[tokio::test(start_paused = true)]
async fn retries_and_hedges_number_their_attempts_in_one_series() {
    let stack =
        Stack::builder().retry(Retry::builder()).hedge(Hedge::after(ms(10))).timeout(ms(100));
    let numbers = std::sync::Mutex::new(Vec::new());
    let hang = async || {
        numbers.lock().unwrap().push(seawall::CallContext::current().attempt());
        std::future::pending::<Result<(), ()>>().await
    };
    stack.build().unwrap().run_idempotent(hang).await.unwrap_err();
    assert_eq!(*numbers.lock().unwrap(), [1, 2, 3, 4, 5, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_runs_in_a_spawned_task_though_its_error_is_boxed_or_borrowed() {
    let task = tokio::spawn(async {
        let (retry, calls, text) =
            (Retry::builder().build().unwrap(), Calls::default(), String::from("no"));
        let fail = async || {
            let _call = calls.enter();
            sleep(ms(1)).await;
            Err::<(), _>(text.as_str())
        };
        retry.run(fail).await.unwrap_err();
        retry.run(async || fail().await.map_err(BoxError::from)).await.unwrap_err();
        calls.count()
    });
    assert_eq!(task.await.unwrap(), 6);
}
