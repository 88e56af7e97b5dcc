//! The layers that hear one connection's events.

use std::{collections::HashSet, mem::take, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    redis::{events::Message, keys::escaped},
    store::{Event, Listener},
};

/// How many of the latest messages, at least, are known again when another node passes them on.
const REMEMBERED: usize = 8192;
/// How long another instance can have written to a deposed primary before it says so.
const LOSS_TOLD_WITHIN: Duration = Duration::from_secs(4);

pub(crate) struct Listeners {
    pub(crate) database: u8,
    state: Mutex<Hearing>,
}

#[derive(Default)]
struct Hearing {
    /// `None` while there is no session.
    heard_all_until: Option<Instant>,
    /// What that was when the last session ended.
    heard_before: Option<Instant>,
    /// Each with its layer's escaped name.
    listeners: Vec<(String, Listener)>,
    recent: HashSet<u64>,
    earlier: HashSet<u64>,
}

impl Listeners {
    pub(crate) fn new(database: u8) -> Self {
        Self { database, state: Mutex::default() }
    }

    pub(crate) fn add(&self, layer: &str, listener: Listener) {
        let mut state = self.state.lock();
        if let Some(until) = state.heard_all_until {
            listener.send(Event::Listening);
            listener.send(Event::Heard { until });
        }
        state.listeners.push((escaped(layer).to_string(), listener));
    }

    pub(crate) fn connected(&self) {
        let (mut state, until) = (self.state.lock(), Instant::now());
        state.heard_all_until = Some(until);
        state.send(None, Event::Listening);
        state.send(None, Event::Heard { until });
    }

    pub(crate) fn heard_all_until(&self, until: Instant) {
        let mut state = self.state.lock();
        state.heard_all_until = Some(until);
        state.send(None, Event::Heard { until });
    }

    pub(crate) fn disconnected(&self) {
        let mut state = self.state.lock();
        if let Some(since) = state.heard_all_until.take() {
            state.heard_before = Some(since);
            state.send(None, Event::Deaf { since });
        }
    }

    /// Whether the primaries have been checked since this moment.
    pub(crate) fn has_heard_since(&self, moment: Instant) -> bool {
        let state = self.state.lock();
        state.heard_all_until.or(state.heard_before) >= Some(moment)
    }

    #[cfg(feature = "config")]
    pub(crate) fn hand_over(&self, to: &Self) {
        let listeners = take(&mut self.state.lock().listeners);
        to.state.lock().listeners.extend(listeners);
    }

    /// Events since the last heartbeat may have been missed, but later ones will be heard.
    pub(crate) fn tell_of_gap(&self) {
        self.state.lock().gap(None, Duration::ZERO);
    }

    pub(crate) fn tell_all(&self, event: Event) {
        self.state.lock().send(None, event);
    }

    pub(crate) fn tell(&self, message: &[u8]) {
        let (Message { cache, event, database, id }, mut state) =
            (Message::parse(message), self.state.lock());
        if database.is_some_and(|database| database != self.database)
            || id.is_some_and(|id| state.has_seen(id))
        {
            return;
        }
        match event {
            Some(Event::DataLost) => state.gap(Some(cache), LOSS_TOLD_WITHIN),
            Some(event) => state.send(Some(cache), event),
            // It may be a later version's invalidation.
            None => state.gap(None, Duration::ZERO),
        }
    }
}

impl Hearing {
    fn send(&mut self, only: Option<&str>, event: Event) {
        self.listeners.retain(|(name, listener)| {
            only.is_some_and(|only| only != name) || listener.send(event)
        });
    }

    /// The gap began with the last heartbeat, or this long ago if that is earlier.
    fn gap(&mut self, only: Option<&str>, ago: Duration) {
        let Some(until) = self.heard_all_until else { return };
        let since = Instant::now().checked_sub(ago).map_or(until, |then| then.min(until));
        for event in [Event::Deaf { since }, Event::Listening, Event::Heard { until }] {
            self.send(only, event);
        }
    }

    fn has_seen(&mut self, id: u64) -> bool {
        if self.recent.len() == REMEMBERED {
            self.earlier = take(&mut self.recent);
        }
        self.earlier.contains(&id) || !self.recent.insert(id)
    }
}
