//! Keys that are loaded on a schedule and never expire.

use std::{hash::Hash, sync::Arc, time::Duration};

use seawall_core::{ConfigError, check::Check};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{engine::Engine, entry::Entry, load::Load};
use crate::policy::share::{Loader, Purpose, VariantKey};

/// The first pause after a refresh that left no new value. It doubles up to the schedule's own.
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// A key that is kept warm. That goes on when this is dropped, for as long as the cache lives.
#[derive(Debug)]
pub struct HotKey {
    loaded: watch::Receiver<bool>,
    stop: Arc<Notify>,
}

impl HotKey {
    /// Waits until the key has had a value, or is no longer kept warm. While the origin fails
    /// that can take any time.
    pub async fn loaded(&self) {
        let _ = self.loaded.clone().wait_for(|loaded| *loaded).await;
    }

    /// Makes it an ordinary key again.
    pub fn stop(self) {
        self.stop.notify_one();
    }
}

struct Pinned<K: Hash + Eq + Clone, V> {
    engine: Arc<Engine<K, V>>,
    slot: VariantKey<K>,
}

impl<K: Hash + Eq + Clone, V> Drop for Pinned<K, V> {
    fn drop(&mut self) {
        self.engine.local.unpin(&self.slot);
    }
}

impl<K, V> Engine<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub(super) fn keep_warm<E: Loader<V>>(
        self: &Arc<Self>,
        slot: VariantKey<K>,
        every: Duration,
        loader: impl FnMut() -> E + Send + 'static,
    ) -> Result<HotKey, ConfigError> {
        let check = Check::layer(&self.name)?;
        check.positive("keep_warm", Some(every))?;
        check.in_runtime("keep_warm")?;

        self.local.pin(&slot);
        let pinned = Pinned { engine: self.clone(), slot };
        let (tell, loaded) = watch::channel(false);
        let stop = Arc::new(Notify::new());
        let stopped = stop.clone().notified_owned();
        self.owner.spawn(async move {
            tokio::select! {
                () = pinned.refresh_for_ever(every, loader, tell) => {}
                () = stopped => {}
            }
        });
        Ok(HotKey { loaded, stop })
    }
}

impl<K, V> Pinned<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Every instance runs this. The schedule counts from the load, whoever made it, so the first
    /// to find the value due takes the lease and the others read what it loads.
    async fn refresh_for_ever<E: Loader<V>>(
        self,
        every: Duration,
        mut loader: impl FnMut() -> E,
        loaded: watch::Sender<bool>,
    ) {
        let Self { engine, slot } = &self;
        let due_in = move |entry: &Entry<V>| {
            let now = Instant::now();
            every
                .checked_sub(entry.since_load(now))
                .filter(|left| !left.is_zero() && !entry.is_in_doubt(now))
        };
        let mut retry = FIRST_RETRY;
        loop {
            if engine.local.pinned(slot).and_then(|entry| due_in(&entry)).is_none()
                && let Ok(_permit) = engine.refreshes.acquire().await
                && let Some(mut load) = Load::leading(engine, slot, None)
            {
                load.schedule = Some(every);
                let run = load.send(&mut loader(), Purpose::Refresh, load.held());
                let load = load.in_background(run, move |entry| due_in(entry).is_some());
                // In a task of its own, so that a panic is only a refresh that failed.
                let mut task =
                    JoinSet::from_iter([timeout(engine.settings().refresh_timeout, load)]);
                task.join_next().await;
            }

            let entry = engine.local.pinned(slot);
            if entry.is_some() {
                loaded.send_replace(true);
            }
            let (pause, next_retry) = match entry.and_then(|entry| due_in(&entry)) {
                Some(left) => (left, FIRST_RETRY),
                None => (retry.min(every), retry.saturating_mul(2)),
            };
            retry = next_retry;
            sleep(pause).await;
        }
    }
}
