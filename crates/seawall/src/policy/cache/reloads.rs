//! How the reloads of a stale entry have gone, and so when the next may start.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::settings::UNSHAREABLE_TTL;
use crate::{
    policy::share::LoadFailure,
    util::time::{after, doubled},
};

/// The least time between two background refreshes of one entry.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a failure, which doubles with each one that follows.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// It may have been meant for one caller alone, and the pause is for all.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Once so many callers have given up waiting for an entry, its reloads are hanging. One or two may
/// only have been impatient.
const CALLERS_LOST: u32 = 3;
/// They are taken to hang until one is answered, or none has been tried for this long.
const HANG_REMEMBERED: Duration = Duration::from_secs(60);

/// Most entries are replaced by their first reload, and so never have the state.
#[derive(Debug, Default)]
pub(super) struct Reloads(OnceLock<Arc<Mutex<ReloadState>>>);

#[derive(Debug, Default)]
struct ReloadState {
    failures: u32,
    last_failure: Option<LoadFailure>,
    not_before: Option<Instant>,
    unshareable_until: Option<Instant>,
    callers_lost: u32,
    hang_until: Option<Instant>,
    began_to_hang: Arc<Notify>,
}

impl Reloads {
    pub(super) fn refresh_is_due(&self, now: Instant) -> bool {
        !self.holds(|state| Some(now) < state.not_before)
    }

    /// Whether the origin is being left alone after a failure.
    pub(super) fn are_paused(&self, now: Instant) -> bool {
        self.holds(|state| state.failures > 0 && Some(now) < state.not_before)
    }

    /// Whether a reload has lately given a response that could not be shared.
    pub(super) fn are_unshareable(&self, now: Instant) -> bool {
        self.holds(|state| Some(now) < state.unshareable_until)
    }

    /// Ends once callers should no longer wait for a reload.
    pub(super) async fn hanging(&self) {
        let began_to_hang = self.0.get_or_init(Arc::default).lock().began_to_hang.clone();
        let notified = began_to_hang.notified();
        if !self.are_hanging() {
            notified.await;
        }
    }

    pub(super) fn lost_a_caller(&self) {
        self.change(|state| {
            state.callers_lost += 1;
            if state.callers_lost >= CALLERS_LOST {
                state.hang();
            }
        });
    }

    pub(super) fn stalled(&self) {
        self.change(ReloadState::hang);
    }

    pub(super) fn refreshing(&self) {
        self.change(|state| state.pause_for(REFRESH_PAUSE));
    }

    /// While the origin is failing, others have the stale value and do not wait for a reload.
    pub(super) fn starting(&self) {
        if self.holds(|state| state.failures > 0) {
            self.change(|state| state.pause_for(state.backoff()));
        }
        if self.are_hanging() {
            self.stalled();
        }
    }

    pub(super) fn failed(&self, retry_after: Duration) {
        self.change(|state| {
            state.failures = state.failures.saturating_add(1);
            state.pause_for(state.backoff().max(retry_after.min(LONGEST_RETRY_AFTER)));
        });
    }

    pub(super) fn remember(&self, failure: LoadFailure) {
        self.change(|state| state.last_failure = Some(failure));
    }

    /// Why the latest reload failed, unless one has been answered since.
    pub(super) fn last_failure(&self) -> Option<LoadFailure> {
        self.0.get()?.lock().last_failure.clone()
    }

    pub(super) fn answered(&self) {
        if let Some(mut state) = self.0.get().map(|state| state.lock()) {
            (state.failures, state.callers_lost, state.hang_until) = (0, 0, None);
            state.last_failure = None;
        }
    }

    pub(super) fn gave_unshareable(&self) {
        self.change(|state| state.unshareable_until = Some(after(Instant::now(), UNSHAREABLE_TTL)));
    }

    /// Goes on from those of an entry that this one replaces, and is no fresher than.
    pub(super) fn continue_from(&self, earlier: &Self) {
        if let Some(state) = earlier.0.get() {
            self.0.get_or_init(|| state.clone());
        }
    }

    fn are_hanging(&self) -> bool {
        self.holds(|state| Some(Instant::now()) < state.hang_until)
    }

    fn holds(&self, condition: impl FnOnce(&ReloadState) -> bool) -> bool {
        self.0.get().is_some_and(|state| condition(&state.lock()))
    }

    fn change(&self, change: impl FnOnce(&mut ReloadState)) {
        change(&mut self.0.get_or_init(Arc::default).lock());
    }
}

impl ReloadState {
    fn hang(&mut self) {
        (self.callers_lost, self.hang_until) = (0, Some(after(Instant::now(), HANG_REMEMBERED)));
        self.began_to_hang.notify_waiters();
    }

    fn backoff(&self) -> Duration {
        doubled(FIRST_PAUSE, self.failures.saturating_sub(1)).min(LONGEST_PAUSE)
    }

    fn pause_for(&mut self, time: Duration) {
        self.not_before = self.not_before.max(Some(after(Instant::now(), time)));
    }
}

/// Counts a caller as lost if it is dropped while it waits for a reload.
pub(super) struct WaitingCaller<'a>(pub(super) Option<&'a Reloads>);

impl Drop for WaitingCaller<'_> {
    fn drop(&mut self) {
        self.0.inspect(|reloads| reloads.lost_a_caller());
    }
}
