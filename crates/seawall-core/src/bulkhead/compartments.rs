//! All the compartments of one bulkhead.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::{Permit, Priority, builder::Settings, compartment::Compartment, seat::Seat};
use crate::{
    Rejection,
    counter::Counter,
    gate::{Admission, Gate, Place},
    key::{Facts, KeyId, KeyTable},
    retune::Retune,
    telemetry::{self, Gauge, IN_FLIGHT},
    time::after,
};

/// The state of a [`Bulkhead`](super::Bulkhead).
#[derive(Debug)]
pub struct Compartments {
    settings: ArcSwap<Settings>,
    pub(super) by_key: KeyTable<Arc<Compartment>>,
    pub(super) total: Option<Arc<Compartment>>,
    pub(super) refused: Counter,
    in_flight: Gauge,
}

/// What came of asking one compartment for a seat.
enum Request {
    Seated(Seat),
    Queued(Place, Arc<Compartment>),
}

impl Request {
    async fn seat(self, priority: Option<Priority>, until: Instant) -> Option<Seat> {
        match self {
            Self::Seated(seat) => Some(seat),
            Self::Queued(place, compartment) => {
                place.wait(until, compartment.next_seat(priority)).await
            }
        }
    }
}

impl Compartments {
    pub(super) fn new(settings: Settings) -> Self {
        let in_flight = Gauge::new(IN_FLIGHT, &settings.name, &[]);
        Self {
            by_key: KeyTable::new(settings.compartment(&in_flight), settings.max_keys),
            total: settings.max_total.map(|limit| Compartment::new(limit, None, &settings, None)),
            refused: Counter::default(),
            in_flight,
            settings: ArcSwap::from_pointee(settings),
        }
    }

    pub(super) fn limit(&self, key: Option<KeyId>) -> usize {
        self.by_key
            .peek(key, |compartment| compartment.limit())
            .unwrap_or(self.settings.load().max_concurrent)
    }

    pub(super) fn try_acquire(&self, key: Option<KeyId>) -> Result<Permit, Rejection> {
        let own = self.compartment(key).try_seat(None).map_err(|_| self.refuse())?;
        let in_total = self.total.clone().map(|total| total.try_seat(None)).transpose();
        Ok(Permit::new(own, in_total.map_err(|_| self.refuse())?))
    }

    #[inline]
    fn compartment(&self, key: Option<KeyId>) -> Arc<Compartment> {
        let create = || self.settings.load().compartment(&self.in_flight);
        self.by_key.with(key, Instant::now, Compartment::claim, create, Arc::clone)
    }

    #[inline]
    fn ask(&self, compartment: Arc<Compartment>, priority: Option<Priority>) -> Option<Request> {
        match compartment.try_seat(priority) {
            Ok(seat) => Some(Request::Seated(seat)),
            Err(_) if priority == Some(Priority::Low) => None,
            Err(full) => {
                let place = full.line.join(self.settings.load().queue()?.length, 1)?;
                let is_high = priority == Some(Priority::High);
                Some(Request::Queued(if is_high { place.express() } else { place }, full))
            }
        }
    }

    /// `in_total` is present if the key's own seat was to be had at once.
    fn wait(
        self: Arc<Self>,
        own: Request,
        in_total: Option<Request>,
        priority: Option<Priority>,
    ) -> Admission<Permit> {
        let max_wait = self.settings.load().queue().map(|queue| queue.max_wait);
        let until = after(Instant::now(), max_wait.unwrap_or_default());
        Admission::Later(Box::pin(async move {
            let seated = async {
                let own = own.seat(priority, until).await?;
                let in_total = match (in_total, &self.total) {
                    (Some(asked), _) => asked,
                    (None, Some(total)) => self.ask(total.clone(), priority)?,
                    (None, None) => return Some(Permit::new(own, None)),
                };
                Some(Permit::new(own, Some(in_total.seat(priority, until).await?)))
            };
            seated.await.ok_or_else(|| self.refuse().into())
        }))
    }

    fn refuse(&self) -> Rejection {
        self.refused.increment();
        tracing::debug!(layer = &*self.settings.load().name, "bulkhead full");
        Rejection::Overloaded
    }
}

impl Retune for Compartments {
    fn retune(&self, model: &Self) {
        let settings = model.settings.load_full();
        let Settings { max_concurrent, adaptive, max_total, .. } = *settings;
        self.settings.store(settings);
        self.by_key.visit(None, |compartment| compartment.retune(max_concurrent, adaptive));
        if let Some((total, limit)) = self.total.as_ref().zip(max_total) {
            total.retune(limit, None);
        }
    }
}

impl Gate for Compartments {
    type Pass = Permit;

    #[inline]
    fn enter_at_once(&self, facts: &Facts, admitted: &telemetry::Counter) -> Option<Permit> {
        (facts.key.is_none() && facts.priority.is_none() && self.total.is_none()).then_some(())?;
        Some(Permit::new(self.by_key.shared().free_seat(admitted)?, None))
    }

    fn enter(this: &Arc<Self>, facts: &Facts) -> Admission<Permit> {
        let priority = facts.priority;
        let own = match this.ask(this.compartment(facts.key), priority) {
            Some(Request::Seated(own)) => own,
            Some(queued) => return this.clone().wait(queued, None, priority),
            None => return Admission::Refused(this.refuse().into()),
        };
        let Some(total) = &this.total else { return Admission::Now(Permit::new(own, None)) };
        match this.ask(total.clone(), priority) {
            Some(Request::Seated(seat)) => Admission::Now(Permit::new(own, Some(seat))),
            Some(queued) => this.clone().wait(Request::Seated(own), Some(queued), priority),
            None => Admission::Refused(this.refuse().into()),
        }
    }
}
