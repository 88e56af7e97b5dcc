//! Running and waiting for tasks.

use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use tokio::{
    task::{JoinHandle, yield_now},
    time::{Instant, sleep},
};

/// Long enough for a loaded machine. A test that passes never waits this long.
const PATIENCE: Duration = Duration::from_secs(20);

/// A task that is aborted when this is dropped.
#[derive(Debug)]
pub struct Running(JoinHandle<()>);

impl Running {
    pub fn spawn(task: impl Future + Send + 'static) -> Self {
        Self(tokio::spawn(async move { drop(task.await) }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts every future at once, each in a task. The returned future collects them in order.
pub fn spawn_all<F: Future<Output: Send> + Send + 'static>(
    futures: impl IntoIterator<Item = F>,
) -> BoxFuture<'static, Vec<F::Output>> {
    let tasks = try_join_all(futures.into_iter().map(tokio::spawn));
    Box::pin(async { tasks.await.expect("a task panicked") })
}

/// Lets other tasks run as far as they can, without moving paused time.
pub async fn settle() {
    for _ in 0..200 {
        yield_now().await;
    }
}

/// Waits for something that real I/O will bring about.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        sleep(Duration::from_millis(5)).await;
    }
}
