//! One count of calls in flight.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use crossbeam_utils::CachePadded;
use seawall_core::{Outcome, telemetry::Gauge};
use tokio::time::Instant;

use super::{
    Priority, Release,
    adaptive::{Controller, Range},
    automatic::Automatic,
    codel::Discipline,
    compartment_permit::{CompartmentPermit, PermitState, Timing},
    idle_readers::IdleReaders,
    queue::{Capacity, Queue},
    settings::Settings,
};
use crate::{
    key::Claim,
    util::{
        sync::{AtomicUsize, Mutex},
        time::{Epoch, after},
    },
};

/// What moves a compartment's limit.
#[derive(Debug)]
pub(super) enum Control {
    Fixed(usize),
    Adaptive(Box<Mutex<Controller>>),
    Automatic(Box<Mutex<Automatic>>),
}

#[derive(Debug)]
pub(super) struct Compartment {
    limit: AtomicUsize,
    control: Control,
    epoch: Epoch,
    in_flight: CachePadded<AtomicUsize>,
    /// Absent from the compartment for all keys, whose calls are counted in their own.
    gauge: Option<Gauge>,
    pub(super) queue: Queue,
    pub(super) release: Release,
    pub(super) reader_idle: Duration,
    pub(super) idle_readers: IdleReaders,
}

impl Compartment {
    pub(super) fn new(control: Control, settings: &Settings, gauge: Option<Gauge>) -> Arc<Self> {
        let limit = match &control {
            Control::Fixed(limit) => *limit,
            Control::Adaptive(controller) => controller.lock().limit(),
            Control::Automatic(automatic) => automatic.lock().limit(),
        };
        Arc::new(Self {
            limit: AtomicUsize::new(limit),
            control,
            epoch: Epoch::now(),
            in_flight: CachePadded::default(),
            gauge,
            queue: Queue::default(),
            release: settings.release(),
            reader_idle: settings.reader_idle,
            idle_readers: IdleReaders::default(),
        })
    }

    pub(super) fn in_flight(&self) -> usize {
        self.reclaim();
        self.in_flight.load(SeqCst)
            + self.automatic().map_or(0, |automatic| automatic.lock().unlimited)
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    /// Calls beyond a lower limit go on, and none is admitted until enough have ended.
    pub(super) fn take_settings(&self, limit: usize, adaptive: Option<Range>) {
        match (&self.control, adaptive) {
            (Control::Adaptive(controller), Some(range)) => {
                let mut controller = controller.lock();
                controller.range = range;
                self.limit.store(controller.limit(), SeqCst);
            }
            (Control::Automatic(_), _) => {}
            _ => self.limit.store(limit, SeqCst),
        }
        self.serve_queue();
    }

    /// An idle compartment is as good as new, unless it has learnt a limit.
    pub(super) fn claim(self: &Arc<Self>) -> Claim {
        match Claim::while_used(self) {
            Claim::Lapsed if !matches!(self.control, Control::Fixed(_)) => Claim::Weak { rank: 0 },
            claim => claim,
        }
    }

    /// A permit of an automatic compartment that has no limit now.
    #[inline]
    pub(super) fn try_unlimited(
        self: Arc<Self>,
        start: Instant,
    ) -> Result<CompartmentPermit, Arc<Self>> {
        if !self.automatic().is_some_and(|automatic| self.admit_unlimited(automatic, start)) {
            return Err(self);
        }
        self.gauge.iter().for_each(Gauge::increment);
        Ok(CompartmentPermit {
            compartment: self,
            state: PermitState::Unlimited,
            timing: Some(Timing { window: 0, start }),
            is_running: false,
        })
    }

    #[inline]
    fn admit_unlimited(&self, automatic: &Mutex<Automatic>, now: Instant) -> bool {
        let mut automatic = automatic.lock();
        let is_lifted = automatic.lift_if_hung(now);
        let is_admitted = automatic.admit_unlimited();
        if is_lifted {
            self.limit.store(automatic.limit(), SeqCst);
            drop(automatic);
            self.queue.forget_overload();
            self.serve_queue();
        }
        is_admitted
    }

    /// Takes a permit if one is free and nobody of the same priority or higher waits for it.
    #[inline]
    pub(super) fn try_acquire(
        self: Arc<Self>,
        priority: Option<Priority>,
    ) -> Result<CompartmentPermit, Arc<Self>> {
        if (self.queue.len() == 0 || priority == Some(Priority::High)) && self.take(priority) {
            self.queue.pass_by();
            return Ok(self.permit());
        }
        self.with_controller(Controller::turned_away);
        Err(self)
    }

    /// For a call that has been counted.
    #[inline]
    pub(super) fn permit(self: Arc<Self>) -> CompartmentPermit {
        let mut permit = CompartmentPermit {
            compartment: self,
            state: PermitState::Held,
            timing: None,
            is_running: false,
        };
        if !matches!(permit.compartment.control, Control::Fixed(_)) {
            Self::start_timing(&mut permit);
        }
        permit
    }

    fn start_timing(permit: &mut CompartmentPermit) {
        let (this, start) = (&permit.compartment, Instant::now());
        let in_flight = this.in_flight.load(SeqCst);
        let (window, lease) = match this.automatic().map(Mutex::lock) {
            Some(mut automatic) => (automatic.admitted(in_flight, start), Some(automatic.lease())),
            None => (this.with_controller(|controller| controller.admitted(in_flight)), None),
        };
        permit.timing = window.map(|window| Timing { window, start });
        if let Some(lease) = lease {
            permit.mark_idle_for(lease);
        }
    }

    #[inline]
    pub(super) fn serve_queue(&self) {
        if self.queue.len() > 0 {
            self.serve_waiters();
        }
    }

    #[cold]
    fn serve_waiters(&self) {
        let (sternest, service_time) =
            self.automatic().map_or((Discipline::Cut, None), |automatic| {
                let automatic = automatic.lock();
                (automatic.sternest(), automatic.service_time())
            });
        let capacity = Capacity { limit: self.limit(), sternest, service_time };
        self.queue.serve(capacity, |priority| self.take_share(priority));
    }

    #[inline]
    pub(super) fn take(&self, priority: Option<Priority>) -> bool {
        self.take_share(priority) || {
            self.reclaim();
            self.take_share(priority)
        }
    }

    #[inline]
    fn take_share(&self, priority: Option<Priority>) -> bool {
        let share = |percent| (self.limit().saturating_mul(percent) / 100).max(1);
        let limit = match priority {
            Some(Priority::Low) => share(60),
            Some(Priority::Normal) => share(85),
            Some(Priority::High) | None => self.limit(),
        };
        let add = |count| (count < limit).then_some(count + 1);
        let is_taken = self.in_flight.fetch_update(SeqCst, SeqCst, add).is_ok();
        self.gauge.iter().filter(|_| is_taken).for_each(Gauge::increment);
        is_taken
    }

    #[inline]
    pub(super) fn give_back(&self) {
        self.in_flight.fetch_sub(1, SeqCst);
        self.gauge.iter().for_each(Gauge::decrement);
        self.serve_queue();
    }

    /// Tells whatever moves the limit how a call went.
    pub(super) fn adapt(
        &self,
        Timing { window, start }: Timing,
        state: PermitState,
        outcome: Outcome,
    ) {
        let (now, before) = (Instant::now(), self.limit());
        // The limit is stored under the lock, so that the latest wins.
        let store = |limit| {
            if limit != self.limit() {
                self.limit.store(limit, SeqCst);
            }
            limit
        };
        let limit = match &self.control {
            Control::Fixed(_) => return,
            Control::Adaptive(controller) => {
                let mut controller = controller.lock();
                controller.ended(window, now - start, outcome);
                store(controller.limit())
            }
            Control::Automatic(automatic) => {
                let mut automatic = automatic.lock();
                if let PermitState::Unlimited = state {
                    self.gauge.iter().for_each(Gauge::decrement);
                    automatic.unlimited_ended(now - start, outcome, now);
                } else {
                    automatic.ended(window, now - start, outcome, now);
                }
                store(automatic.limit())
            }
        };
        if limit > before {
            self.serve_queue();
        } else if limit < before && before == usize::MAX {
            let baseline = self.with_controller(|controller| controller.baseline());
            self.queue.expect_overload(baseline.unwrap_or_default().div_f64(limit as f64));
        }
    }

    /// When a permit that is idle from now is reclaimed. Never 0, even on a paused clock that lags the epoch.
    #[inline]
    pub(super) fn reclaim_time(&self, idle: Duration) -> u64 {
        self.epoch.nanos_at(after(Instant::now(), idle)).max(1)
    }

    /// Takes back the idle permits whose time is up, and says when to look again.
    #[cold]
    pub(super) fn reclaim(&self) -> Instant {
        let now = Instant::now();
        while self.idle_readers.reclaim_one(self.epoch.nanos_at(now)) {
            self.give_back();
        }
        // A permit that has just been given out may not have its lease yet.
        let soonest =
            self.automatic().map_or(self.reader_idle, |automatic| automatic.lock().lease());
        self.idle_readers
            .next_reclaim()
            .map_or(after(now, soonest), |until| self.epoch.instant_at(until))
    }

    #[inline]
    fn automatic(&self) -> Option<&Mutex<Automatic>> {
        if let Control::Automatic(automatic) = &self.control { Some(automatic) } else { None }
    }

    #[inline]
    fn with_controller<T>(&self, action: impl FnOnce(&mut Controller) -> T) -> Option<T> {
        match &self.control {
            Control::Fixed(_) => None,
            Control::Adaptive(controller) => Some(action(&mut controller.lock())),
            Control::Automatic(automatic) => automatic.lock().controller().map(action),
        }
    }
}
