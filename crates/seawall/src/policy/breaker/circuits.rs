//! All the circuits of one breaker.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::{sync::broadcast, time::Instant};

use super::{State, Transition, circuit::Circuit, settings::Settings};
use crate::{
    key::{KeyId, KeyTable},
    util::sync::Mutex,
};

/// How many transitions a watcher may fall behind before it misses the oldest.
const BACKLOG: usize = 256;

/// The state of a [`Breaker`](super::Breaker).
#[derive(Debug)]
pub(crate) struct Circuits {
    pub(super) settings: ArcSwap<Settings>,
    table: KeyTable<Arc<Circuit>>,
    /// The circuit of calls without a key.
    shared: Arc<Circuit>,
    /// What the whole breaker was last forced or reset to, which new circuits start in.
    usual: Mutex<State>,
    pub(super) events: broadcast::Sender<Transition>,
}

impl Circuits {
    pub(super) fn new(settings: Settings) -> Self {
        let (events, max_keys) = (broadcast::Sender::new(BACKLOG), settings.max_keys);
        let settings = ArcSwap::from_pointee(settings);
        let shared = Circuit::new(settings.load_full(), None, events.clone());
        Self {
            settings,
            table: KeyTable::new(shared.clone(), max_keys),
            shared,
            usual: Mutex::new(State::Closed),
            events,
        }
    }

    #[inline]
    pub(super) fn shared(&self) -> &Arc<Circuit> {
        &self.shared
    }

    #[inline]
    pub(super) fn with<T>(&self, key: Option<KeyId>, action: impl FnOnce(&Arc<Circuit>) -> T) -> T {
        if key.is_none() { action(self.shared()) } else { self.with_keyed(key, action) }
    }

    fn with_keyed<T>(&self, key: Option<KeyId>, action: impl FnOnce(&Arc<Circuit>) -> T) -> T {
        let now = Instant::now();
        let create = || {
            let circuit = Circuit::new(self.settings.load_full(), key, self.events.clone());
            circuit.update(|engine| {
                engine.set(self.usual());
                engine.take_transitions();
            });
            circuit
        };
        self.table.with(
            key,
            || now,
            |circuit| Circuit::claim(circuit, self.usual(), now),
            create,
            action,
        )
    }

    /// The state of a key, or with `None` that of the circuit least open to calls.
    pub(super) fn state(&self, key: Option<KeyId>) -> State {
        let mut worst = None;
        self.table.visit(key, |circuit| worst = worst.max(Some(circuit.state())));
        worst.unwrap_or_else(|| self.usual())
    }

    pub(super) fn set(&self, key: Option<KeyId>, state: State) {
        let set = |circuit: &Arc<Circuit>| circuit.update(|engine| engine.set(state));
        if key.is_some() {
            return self.with(key, set);
        }
        *self.usual.lock() = state;
        self.table.visit(None, set);
    }

    pub(super) fn open_targets(&self) -> usize {
        let mut count = 0;
        self.table.visit(None, |circuit| {
            count += circuit.update(|engine| engine.adaptive.open_targets())
        });
        count
    }

    pub(super) fn keys(&self) -> usize {
        let now = Instant::now();
        self.table.len(|circuit| Circuit::claim(circuit, self.usual(), now))
    }

    pub(super) fn update(&self, settings: Settings) {
        let settings = Arc::new(settings);
        self.settings.store(settings.clone());
        self.table.resize(settings.max_keys);
        self.table.visit(None, |circuit| circuit.take_settings(&settings));
    }

    #[cfg(feature = "config")]
    pub(super) fn forget_history(&self) {
        self.set(None, self.usual());
    }

    fn usual(&self) -> State {
        *self.usual.lock()
    }
}
