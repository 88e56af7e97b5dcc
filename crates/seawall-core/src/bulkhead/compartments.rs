//! All the compartments of one bulkhead.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    Permit,
    builder::Settings,
    compartment::{Compartment, Seat},
};
use crate::{
    Rejection,
    counter::Counter,
    gate::{Admission, Gate, Place, Queue},
    key::{Facts, KeyId, KeyTable},
    time::after,
};

/// The state of a [`Bulkhead`](super::Bulkhead).
#[derive(Debug)]
pub struct Compartments {
    settings: Settings,
    queue: Option<Queue>,
    pub(super) by_key: KeyTable<Arc<Compartment>>,
    pub(super) total: Option<Arc<Compartment>>,
    pub(super) refused: Counter,
}

/// What came of asking one compartment for a seat.
enum Request {
    Seated(Seat),
    Queued(Place, Arc<Compartment>),
}

impl Request {
    async fn seat(self, until: Instant) -> Option<Seat> {
        match self {
            Self::Seated(seat) => Some(seat),
            Self::Queued(place, compartment) => place.wait(until, compartment.next_seat()).await,
        }
    }
}

impl Compartments {
    pub(super) fn new(settings: Settings) -> Self {
        let shared = Compartment::new(settings.max_concurrent, &settings);
        Self {
            queue: settings.queue(),
            by_key: KeyTable::new(shared, settings.max_keys),
            total: settings.max_total.map(|limit| Compartment::new(limit, &settings)),
            refused: Counter::default(),
            settings,
        }
    }

    pub(super) fn try_acquire(&self, key: Option<KeyId>) -> Result<Permit, Rejection> {
        let own = self.compartment(key).try_seat().map_err(|_| self.refuse())?;
        let in_total = self.total.clone().map(Compartment::try_seat).transpose();
        Ok(Permit::new(own, in_total.map_err(|_| self.refuse())?))
    }

    #[inline]
    fn compartment(&self, key: Option<KeyId>) -> Arc<Compartment> {
        let create = || Compartment::new(self.settings.max_concurrent, &self.settings);
        self.by_key.get_while_used(key, Instant::now, create)
    }

    #[inline]
    fn ask(&self, compartment: Arc<Compartment>) -> Option<Request> {
        match compartment.try_seat() {
            Ok(seat) => Some(Request::Seated(seat)),
            Err(full) => Some(Request::Queued(full.line.join(self.queue?.length, 1)?, full)),
        }
    }

    /// `in_total` is present if the key's own seat was to be had at once.
    fn wait(self: Arc<Self>, own: Request, in_total: Option<Request>) -> Admission<Permit> {
        let until =
            after(Instant::now(), self.queue.map(|queue| queue.max_wait).unwrap_or_default());
        Admission::Later(Box::pin(async move {
            let seated = async {
                let own = own.seat(until).await?;
                let in_total = match (in_total, &self.total) {
                    (Some(asked), _) => Some(asked.seat(until).await?),
                    (None, Some(total)) => Some(self.ask(total.clone())?.seat(until).await?),
                    (None, None) => None,
                };
                Some(Permit::new(own, in_total))
            };
            seated.await.ok_or_else(|| self.refuse().into())
        }))
    }

    fn refuse(&self) -> Rejection {
        self.refused.increment();
        tracing::debug!(layer = &*self.settings.name, "bulkhead full");
        Rejection::Overloaded
    }
}

impl Gate for Compartments {
    type Pass = Permit;

    #[inline]
    fn enter(this: &Arc<Self>, facts: &Facts) -> Admission<Permit> {
        let own = match this.ask(this.compartment(facts.key)) {
            Some(Request::Seated(own)) => own,
            Some(queued) => return this.clone().wait(queued, None),
            None => return Err(this.refuse()).into(),
        };
        let Some(total) = &this.total else {
            return Admission::Now(Permit::new(own, None));
        };
        match this.ask(total.clone()) {
            Some(Request::Seated(seat)) => Admission::Now(Permit::new(own, Some(seat))),
            Some(queued) => this.clone().wait(Request::Seated(own), Some(queued)),
            None => Err(this.refuse()).into(),
        }
    }
}
