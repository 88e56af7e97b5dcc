use std::{hash::Hash, sync::Arc};

use seawall_core::{
    Rejection,
    watch::{Command, CommandFuture, Force, Watched},
};
use serde_json::{Value, json};
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::Instant,
};

use super::{Circuits, State, Ticket, circuit::Circuit};
use crate::key::KeyId;

/// Reads and controls a [`Breaker`](super::Breaker): all its circuits, or one [`key`](Self::key)'s.
#[derive(Clone, Debug)]
pub struct BreakerHandle {
    circuits: Arc<Circuits>,
    key: Option<KeyId>,
}

impl Watched for BreakerHandle {
    fn snapshot(&self) -> Option<Value> {
        let (state, settings) = (self.state().as_str(), self.circuits.settings.load());
        Some(
            json!({ "type": "breaker", "state": state, "key_count": self.keys(), "open_targets": self.circuits.open_targets(), "settings": settings.in_force() }),
        )
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        match command {
            Command::Force(Force::Open) => self.force_open(),
            Command::Force(Force::Closed) => self.force_closed(),
            Command::Force(Force::Auto) => self.reset(),
            _ => return None,
        }
        Some(Box::pin(async { Ok(()) }))
    }
}

impl BreakerHandle {
    pub(super) fn new(circuits: Arc<Circuits>) -> Self {
        Self { circuits, key: None }
    }

    /// A handle on one key's circuit. Give the type that the key's closure returns, or a `&str`
    /// for a header, host or route.
    pub fn key(&self, key: impl Hash) -> Self {
        Self { circuits: self.circuits.clone(), key: Some(KeyId::of(key)) }
    }

    /// The state now. Of several circuits, that of the one least open to calls.
    pub fn state(&self) -> State {
        self.circuits.state(self.key)
    }

    /// The changes of state from now on.
    ///
    /// No timer runs: a change that is due, such as open to half-open, happens at the next call
    /// or the next reading of the state.
    pub fn transitions(&self) -> Transitions {
        Transitions { events: self.circuits.events.subscribe(), key: self.key }
    }

    /// Refuses every call until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.circuits.set(self.key, State::ForcedOpen);
    }

    /// Passes every call until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.circuits.set(self.key, State::ForcedClosed);
    }

    /// Closes the circuit, forgets its history and lets it work by itself again.
    pub fn reset(&self) {
        self.circuits.set(self.key, State::Closed);
    }

    /// How many keys have a circuit.
    pub fn keys(&self) -> usize {
        self.circuits.keys()
    }

    /// Asks to make a call that does not go through a tower service.
    pub fn try_acquire(&self) -> Result<Ticket, Rejection> {
        let mut ticket = self.circuits.with(self.key, |circuit| Circuit::admit(circuit, None))?;
        ticket.start_alone(None, Instant::now());
        Ok(ticket)
    }
}

/// A circuit's change of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transition {
    /// Whose circuit it is, if the breaker is keyed. Compare it with [`KeyId::of`].
    pub key: Option<KeyId>,
    /// The state before.
    pub from: State,
    /// The state after.
    pub to: State,
}

/// A breaker's changes of state, in order.
#[derive(Debug)]
pub struct Transitions {
    events: broadcast::Receiver<Transition>,
    key: Option<KeyId>,
}

impl Transitions {
    /// The next change, or `None` once the breaker is gone. A watcher that falls more than 256
    /// changes behind misses the oldest.
    pub async fn next(&mut self) -> Option<Transition> {
        loop {
            match self.events.recv().await {
                Ok(change) if self.key.is_none() || self.key == change.key => return Some(change),
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    }
}
