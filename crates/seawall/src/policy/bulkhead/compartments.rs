//! All the compartments of one bulkhead.

use std::{cell::LazyCell, sync::Arc};

use arc_swap::ArcSwap;
use seawall_core::{
    CallContext, Deadline, Rejection, admission::Decision, protocol::Subject, telemetry::Gauge,
};
use tokio::time::Instant;

use super::{
    Permit, Priority,
    compartment::{Compartment, Control},
    compartment_permit::CompartmentPermit,
    queue::Applicant,
    run_queue::RunQueue,
    settings::Settings,
    waiter::{Patience, Waiter},
};
use crate::{
    key::{KeyId, KeyTable},
    util::{counter::Counter, metrics::IN_FLIGHT},
};

/// The state of a [`Bulkhead`](super::Bulkhead).
#[derive(Debug)]
pub(crate) struct Compartments {
    pub(super) settings: ArcSwap<Settings>,
    pub(super) by_key: KeyTable<Arc<Compartment>>,
    pub(super) total: Option<Arc<Compartment>>,
    /// Present if the limit is automatic.
    run_queue: Option<Arc<RunQueue>>,
    pub(super) refused: Counter,
    in_flight: Gauge,
}

/// What came of asking one compartment for a permit.
enum Acquisition {
    Acquired(CompartmentPermit),
    Queued(Waiter, Patience),
}

impl Acquisition {
    async fn permit(self, start: Instant) -> Option<CompartmentPermit> {
        match self {
            Self::Acquired(permit) => Some(permit),
            Self::Queued(waiter, patience) => waiter.permit(patience, start).await,
        }
    }
}

impl Compartments {
    pub(super) fn new(settings: Settings) -> Self {
        let in_flight = Gauge::new(IN_FLIGHT, &settings.name, &[]);
        Self {
            by_key: KeyTable::new(settings.compartment(&in_flight), settings.max_keys),
            total: settings
                .max_total
                .map(|limit| Compartment::new(Control::Fixed(limit), &settings, None)),
            run_queue: settings.is_automatic().then(RunQueue::new),
            refused: Counter::default(),
            in_flight,
            settings: ArcSwap::from_pointee(settings),
        }
    }

    pub(super) fn limit(&self, key: Option<KeyId>) -> usize {
        self.by_key
            .peek(key, |compartment| compartment.limit())
            .unwrap_or(self.settings.load().limit())
    }

    pub(super) fn try_acquire(&self, key: Option<KeyId>) -> Result<Permit, Rejection> {
        let own = self
            .compartment(key)
            .try_unlimited(Instant::now())
            .or_else(|limited| limited.try_acquire(None))
            .map_err(|_| self.refuse())?;
        let in_total = self.total.clone().map(|total| total.try_acquire(None)).transpose();
        Ok(Permit::new(own, in_total.map_err(|_| self.refuse())?))
    }

    #[inline]
    fn compartment(&self, key: Option<KeyId>) -> Arc<Compartment> {
        let create = || self.settings.load().compartment(&self.in_flight);
        self.by_key.with(key, Instant::now, Compartment::claim, create, Arc::clone)
    }

    #[inline]
    fn ask(
        &self,
        compartment: Arc<Compartment>,
        priority: Option<Priority>,
        caller: impl FnOnce() -> Option<u64>,
    ) -> Option<Acquisition> {
        match compartment.try_acquire(priority) {
            Ok(permit) => Some(Acquisition::Acquired(permit)),
            Err(full) => self.queue(full, priority, caller),
        }
    }

    #[cold]
    fn queue(
        &self,
        full: Arc<Compartment>,
        priority: Option<Priority>,
        caller: impl FnOnce() -> Option<u64>,
    ) -> Option<Acquisition> {
        let patience =
            self.settings.load().patience().filter(|_| priority != Some(Priority::Low))?;
        let (deadline, is_managed) =
            (Deadline::current().map(Deadline::instant), patience.is_managed);
        let applicant = Applicant { priority, caller: caller(), deadline, is_managed };
        Some(Acquisition::Queued(Waiter::join(full, applicant, patience.length)?, patience))
    }

    /// `in_total` is present if the key's own permit was to be had at once.
    fn wait(
        self: Arc<Self>,
        own: Acquisition,
        in_total: Option<Acquisition>,
        priority: Option<Priority>,
        caller: Option<u64>,
    ) -> Decision<Permit> {
        let start = Instant::now();
        Decision::Wait(Box::pin(async move {
            let is_held = async {
                let own = own.permit(start).await?;
                let in_total = match (in_total, &self.total) {
                    (Some(asked), _) => asked,
                    (None, Some(total)) => self.ask(total.clone(), priority, || caller)?,
                    (None, None) => return Some(Permit::new(own, None)),
                };
                Some(Permit::new(own, Some(in_total.permit(start).await?)))
            };
            is_held.await.ok_or_else(|| self.refuse().into())
        }))
    }

    fn refuse(&self) -> Rejection {
        self.refused.increment();
        Rejection::Overloaded
    }

    /// Calls in flight and in queues keep their places.
    pub(super) fn update(&self, settings: Settings) {
        let (limit, Settings { adapt_within, max_total, .. }) = (settings.limit(), &settings);
        self.settings.store(Arc::new(settings.clone()));
        self.by_key.visit(None, |compartment| compartment.take_settings(limit, *adapt_within));
        if let Some((total, limit)) = self.total.as_ref().zip(*max_total) {
            total.take_settings(limit, None);
        }
    }

    #[inline]
    pub(super) fn admit(
        self: &Arc<Self>,
        key: Option<KeyId>,
        priority: Option<Priority>,
        tenant: impl Fn() -> Option<u64>,
        subject: impl FnOnce() -> Option<Subject>,
    ) -> Decision<Permit> {
        let (mut compartment, subject) = (self.compartment(key), LazyCell::new(subject));
        let priority = priority.or_else(|| CallContext::inherited().priority);
        if let Some(run_queue) = &self.run_queue {
            let now = Instant::now();
            // A client's call belongs to work that has been taken on already.
            let can_go = |subject: Subject| subject.is_incoming && !subject.is_health_check;
            if run_queue.is_overloaded(now)
                && priority != Some(Priority::High)
                && subject.is_some_and(can_go)
            {
                return self.refuse().into();
            }
            compartment = match compartment.try_unlimited(now) {
                Ok(permit) => return Decision::Admit(Permit::new(permit, None)),
                Err(_) if subject.is_some_and(|subject| subject.is_health_check) => {
                    return Decision::Skip;
                }
                Err(limited) => limited,
            };
        }
        let caller = || tenant().or_else(|| subject.map(|subject| subject.caller.into()));
        match (compartment.try_acquire(priority), &self.total) {
            (Ok(own), None) => Decision::Admit(Permit::new(own, None)),
            (Ok(own), Some(total)) => self.admit_in_total(own, total, priority, caller),
            (Err(full), _) => match self.queue(full, priority, caller) {
                Some(queued) => self.clone().wait(queued, None, priority, caller()),
                None => self.refuse().into(),
            },
        }
    }

    fn admit_in_total(
        self: &Arc<Self>,
        own: CompartmentPermit,
        total: &Arc<Compartment>,
        priority: Option<Priority>,
        caller: impl FnOnce() -> Option<u64>,
    ) -> Decision<Permit> {
        match self.ask(total.clone(), priority, caller) {
            Some(Acquisition::Acquired(permit)) => Decision::Admit(Permit::new(own, Some(permit))),
            Some(queued) => {
                self.clone().wait(Acquisition::Acquired(own), Some(queued), priority, None)
            }
            None => self.refuse().into(),
        }
    }
}
