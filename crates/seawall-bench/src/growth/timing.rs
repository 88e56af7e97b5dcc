//! The ways to time an operation. Each operation gives whether it did what its case says.

use std::time::Duration;

use seawall_testkit::{ms, secs, spawn_all};
use tokio::{sync::watch, task::yield_now, time::Instant};
use tower::BoxError;

const PASSES: usize = 7;
const SHORTEST_PASS: Duration = ms(15);
const LONGEST_WAIT: Duration = secs(5);

/// The time of one operation.
pub(super) type Timed = Result<Duration, BoxError>;

pub(super) fn check(holds: bool) -> Result<(), BoxError> {
    if holds { Ok(()) } else { Err("it did not time what its name says".into()) }
}

pub(super) async fn median(mut pass: impl AsyncFnMut() -> Timed) -> Timed {
    let mut times = [Duration::ZERO; PASSES];
    for time in &mut times {
        *time = pass().await?;
    }
    times.sort();
    Ok(times[PASSES / 2])
}

/// Gives each operation a new number, from zero up.
pub(super) async fn time_each(mut operation: impl AsyncFnMut(u32) -> bool) -> Timed {
    let mut next = 0;
    median(async || {
        let (start, mut done) = (Instant::now(), 0);
        while start.elapsed() < SHORTEST_PASS {
            // The batches double, so that reading the clock adds next to nothing.
            let batch = done + 1;
            for number in next..next + batch {
                check(operation(number).await)?;
            }
            (next, done) = (next + batch, done + batch);
        }
        Ok(start.elapsed() / done)
    })
    .await
}

/// Takes the keys in turn, after a round that is neither timed nor checked, which makes their state.
pub(super) async fn time_keys(keys: u32, mut operation: impl AsyncFnMut(u32) -> bool) -> Timed {
    for key in 0..keys {
        operation(key).await;
    }
    time_each(async |number| operation(number % keys).await).await
}

/// Holds a service's calls until others have queued behind them.
#[derive(Clone, Default)]
pub(super) struct Gate(watch::Sender<bool>);

impl Gate {
    pub(super) async fn pass<T>(self, answer: T) -> Result<T, BoxError> {
        self.0.subscribe().wait_for(|is_open| *is_open).await?;
        Ok(answer)
    }

    /// One call waits at the gate and the rest behind it. The time includes each waiter's task.
    pub(super) async fn time_waiters<F: Future<Output = bool> + Send + 'static>(
        &self,
        waiters: u32,
        queued: impl Fn() -> usize,
        call: impl Fn(u32) -> F,
    ) -> Timed {
        median(async || {
            self.0.send_replace(false);
            let start = Instant::now();
            let calls = spawn_all((0..=waiters).map(&call));
            while queued() < waiters as usize {
                check(start.elapsed() < LONGEST_WAIT)?;
                yield_now().await;
            }
            self.0.send_replace(true);
            check(!calls.await.contains(&false))?;
            Ok(start.elapsed() / waiters)
        })
        .await
    }
}
