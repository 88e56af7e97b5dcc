//! The circuit by which a balancer ejects one endpoint.

use std::sync::Arc;

use seawall_core::protocol::Upload;
use tokio::time::Instant;

use super::{Admitted, Breaker, State, Ticket, circuit::Circuit};

/// It holds the circuit itself, since a balancer looks at several for each call.
#[derive(Debug)]
pub(crate) struct EndpointCircuit(Arc<Circuit>);

impl EndpointCircuit {
    pub(crate) fn of(breaker: &Breaker) -> Self {
        Self(breaker.circuits().shared().clone())
    }

    pub(crate) fn state(&self) -> State {
        self.0.state()
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.0.passing_generation().is_some()
    }

    #[inline]
    pub(crate) fn would_admit(&self, now: Instant) -> bool {
        self.0.would_admit(now)
    }

    /// Admits a call, which must then be given its [`ticket`](Self::ticket).
    #[inline]
    pub(crate) fn enter(&self) -> Option<Admitted> {
        self.0.enter(None).ok()
    }

    /// Starts a call. For one that was not admitted, the ticket judges it, and it does not count.
    #[inline]
    pub(crate) fn ticket(
        &self,
        entry: Option<Admitted>,
        upload: Option<Upload>,
        now: Instant,
    ) -> Ticket {
        let entry = entry.unwrap_or(Admitted::Ordinary { generation: u64::MAX });
        let mut ticket = Ticket::new(self.0.clone(), entry, None);
        ticket.start_alone(upload, now);
        ticket
    }

    pub(crate) fn trip(&self) {
        self.0.update(|engine| engine.trip(Instant::now()));
    }

    pub(crate) fn reset(&self) {
        self.0.update(|engine| engine.set(State::Closed));
    }
}
