//! Noticing that Redis may have lost what it was told.
//!
//! A restart, a failover or a restored backup can bring back records that had been invalidated. A
//! clock that steps ages them wrongly, and refills buckets.

use std::{collections::HashMap, fmt, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::StoreError;

/// A change of the server's clock that is smaller than this is not told from delay and drift.
const LEAST_STEP: Duration = Duration::from_secs(1);

/// Names the history of writes that a server holds. `lua/filter.lua` reads it in the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    run_id: String,
    replication_id: String,
}

/// What a server says of itself with a heartbeat.
#[derive(Clone, Debug)]
pub(crate) struct Status {
    pub(crate) identity: Identity,
    /// Whether it has been a replica, and so holds what another server had sent it by then.
    was_replica: bool,
    clock: Duration,
    /// The clock was read between these.
    asked: (Instant, Instant),
}

impl Status {
    pub(crate) fn read(info: String, sent: Instant) -> Result<Self, StoreError> {
        let fields: HashMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
        let field = |name| fields.get(name).copied().unwrap_or_default();
        if field("role") == "slave" {
            return Err(StoreError::new("the server is a replica"));
        }
        Ok(Self {
            identity: Identity {
                run_id: field("run_id").into(),
                replication_id: field("master_replid").into(),
            },
            was_replica: field("master_replid2").contains(|digit| digit != '0'),
            clock: Duration::from_micros(field("server_time_usec").parse().unwrap_or_default()),
            asked: (sent, Instant::now()),
        })
    }

    /// Whether it holds all the writes of the server that had its place, as last seen. A primary
    /// also takes a new replication id for its first replica or backup, which loses nothing.
    pub(crate) fn continues(&self, earlier: Option<&Identity>) -> bool {
        let Some(earlier) = earlier else { return !self.was_replica };
        *earlier == self.identity || (earlier.run_id == self.identity.run_id && !self.was_replica)
    }

    fn clock_has_stepped_since(&self, earlier: &Self) -> bool {
        let (least, most) = (self.asked.0 - earlier.asked.1, self.asked.1 - earlier.asked.0);
        let expected =
            (earlier.clock + least).saturating_sub(LEAST_STEP)..earlier.clock + most + LEAST_STEP;
        !self.clock.is_zero() && !expected.contains(&self.clock)
    }
}

impl Identity {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (run_id, replication_id) = text.split_once(' ')?;
        Some(Self { run_id: run_id.into(), replication_id: replication_id.into() })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.run_id, self.replication_id)
    }
}

/// What this instance has seen of the servers, over all its connections.
#[derive(Default)]
pub(crate) struct ServerHistory(Mutex<Observed>);

#[derive(Default)]
struct Observed {
    /// By node id.
    servers: HashMap<String, Status>,
    now: Version,
    /// The version that each cache's records were last checked against.
    caches: HashMap<String, Version>,
    /// Until the first session is open, every server is new.
    has_started: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    changes: u64,
    losses: u64,
}

/// What a cache's records must be checked against.
pub(crate) struct Unchecked {
    pub(crate) version: Version,
    pub(crate) servers: Vec<(String, Status)>,
    /// This instance has seen a loss, and its own invalidations may have gone with it even after
    /// another instance had noticed.
    pub(crate) saw_loss: bool,
}

impl ServerHistory {
    pub(crate) fn observe(&self, id: &str, status: Status) {
        let state = &mut *self.0.lock();
        let earlier = state.servers.get(id);
        let is_loss = !status.continues(earlier.map(|earlier| &earlier.identity))
            || earlier.is_some_and(|earlier| status.clock_has_stepped_since(earlier));
        state.now.losses += u64::from(is_loss && state.has_started);
        state.now.changes +=
            u64::from(earlier.is_none_or(|earlier| earlier.identity != status.identity));
        state.servers.insert(id.into(), status);
    }

    /// Forgets the nodes that have left, whose last state would outdate what others have stored.
    pub(crate) fn keep_only(&self, is_present: impl Fn(&str) -> bool) {
        let state = &mut *self.0.lock();
        state.servers.retain(|id, _| is_present(id));
        state.has_started = true;
    }

    pub(crate) fn losses(&self) -> u64 {
        self.0.lock().now.losses
    }

    pub(crate) fn add_cache(&self, cache: &str) {
        let state = &mut *self.0.lock();
        state.caches.entry(cache.into()).or_insert(Version { changes: 0, ..state.now });
    }

    pub(crate) fn check_again(&self, cache: &str) {
        if let Some(checked) = self.0.lock().caches.get_mut(cache) {
            checked.changes = 0;
        }
    }

    pub(crate) fn caches(&self) -> Vec<String> {
        self.0.lock().caches.keys().cloned().collect()
    }

    /// `None` if nothing has changed since the cache was last checked.
    pub(crate) fn unchecked(&self, cache: &str) -> Option<Unchecked> {
        let state = self.0.lock();
        let checked = state.caches.get(cache).copied().unwrap_or_default();
        (checked != state.now).then(|| Unchecked {
            version: state.now,
            servers: state.servers.clone().into_iter().collect(),
            saw_loss: checked.losses != state.now.losses,
        })
    }

    pub(crate) fn checked(&self, cache: &str, version: Version) {
        let mut state = self.0.lock();
        let checked = state.caches.entry(cache.into()).or_default();
        *checked = version.max(*checked);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(ids: [&str; 3], seconds: u64, at: Instant) -> Status {
        let [run, id, earlier_id] = ids;
        let info = format!(
            "run_id:{run}\r\nmaster_replid:{id}\r\nmaster_replid2:{earlier_id}\r\nserver_time_usec:{seconds}000000"
        );
        Status { asked: (at, at), ..Status::read(info, at).unwrap() }
    }

    #[test]
    fn a_restart_a_promotion_or_a_step_of_the_clock_is_a_loss_and_a_backup_is_not() {
        let start = Instant::now();
        for (ids, seconds, losses) in [
            (["a", "1", "0"], 110, 0),
            (["a", "2", "0"], 110, 0),
            (["b", "1", "0"], 110, 1),
            (["a", "3", "2"], 110, 1),
            (["a", "1", "0"], 113, 1),
            (["a", "1", "0"], 107, 1),
        ] {
            let history = ServerHistory::default();
            history.observe("", status(["a", "1", "0"], 100, start));
            history.keep_only(|_| true);
            history.observe("", status(ids, seconds, start + Duration::from_secs(10)));
            assert_eq!(history.losses(), losses, "{ids:?} at {seconds}");
        }
    }
}
