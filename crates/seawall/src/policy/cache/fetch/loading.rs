//! What becomes of a load when its caller stops waiting.

use std::{hash::Hash, thread::panicking, time::Duration};

use seawall_core::dispatch::take;
use tokio::time::{Instant, timeout};

use crate::{
    policy::{
        cache::{background::Background, batch::Batch, engine::Engine, load::Load},
        share::Finished,
    },
    util::time::after,
};

/// The least time for which a load that has lost its caller keeps another from starting.
const LEAST_LEAD: Duration = Duration::from_secs(2);

/// Work that a caller waits for. If the caller leaves, it is given to `detach`.
pub(super) struct Detachable<T, D: Fn(T)> {
    work: Option<T>,
    detach: D,
}

impl<T, D: Fn(T)> Detachable<T, D> {
    pub(super) fn new(work: T, detach: D) -> Self {
        Self { work: Some(work), detach }
    }

    pub(super) fn work(&mut self) -> &mut T {
        take(&mut self.work.as_mut())
    }

    pub(super) fn into_work(mut self) -> T {
        take(&mut self.work)
    }
}

impl<T, D: Fn(T)> Drop for Detachable<T, D> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| !panicking()) {
            (self.detach)(work);
        }
    }
}

/// How a load lost its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CallerLeft {
    /// The key has had no value, and so may not be worth its load.
    DuringFirstLoad,
    DuringReload,
    WithStaleValue,
}

/// Goes on with a load that has lost its caller, unless it is likely to be in vain.
#[cold]
pub(super) fn abandon<K, V, T: Send + 'static>(
    load: Box<Load<K, V>>,
    run: impl Future<Output = Finished<T, V>> + Send + Unpin + 'static,
    started: Instant,
    left: CallerLeft,
) where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    let (engine, batch) = (load.engine.clone(), load.batch.clone());
    let is_alone =
        load.lead.as_ref().is_some_and(|lead| !engine.flights.has_waiters(lead.flight()));
    if left == CallerLeft::DuringFirstLoad
        && is_alone
        && engine.waste.lock().drops(load.generations.resource())
    {
        return;
    }
    // Others will be given the stale value too, so they are in no hurry for another load.
    let overdue = match left {
        CallerLeft::WithStaleValue => after(Instant::now(), engine.time_for(Background::Refresh)),
        _ => after(started, LEAST_LEAD.max(started.elapsed() * 2)),
    };
    let noted_by = engine.clone();
    detach(&engine, batch.as_deref(), Background::Abandoned, async move {
        let was_in_vain = load.without_caller(run, overdue).await;
        noted_by.waste.lock().was_in_vain = was_in_vain;
    });
}

/// The loads of a batch share one call to the origin, so they go on together, in the batch's task.
pub(super) fn detach<K, V>(
    engine: &Engine<K, V>,
    batch: Option<&Batch>,
    kind: Background,
    load: impl Future + Send + 'static,
) where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    match batch {
        Some(batch) => batch.adopt(kind, timeout(engine.time_for(kind), load)),
        None => engine.detach(kind, load),
    }
}
