//! One count of calls in flight.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    Priority, Release,
    adaptive::{Controller, Range},
    builder::Settings,
    parking::Parking,
    seat::{Seat, Use},
};
use crate::{
    gate::Line,
    key::Claim,
    protocol::Outcome,
    stripe::OwnLine,
    sync::{AtomicUsize, Mutex},
    telemetry::{Counter, Gauge},
    time::{Epoch, after},
};

#[derive(Debug)]
pub(super) struct Compartment {
    limit: AtomicUsize,
    controller: Option<Mutex<Controller>>,
    epoch: Epoch,
    in_flight: OwnLine<AtomicUsize>,
    /// Absent from the compartment for all keys, whose calls are counted in their own.
    gauge: Option<Gauge>,
    pub(super) line: Arc<Line>,
    freed: Notify,
    freed_for_high: Notify,
    pub(super) release: Release,
    pub(super) reader_idle: Duration,
    pub(super) parking: Parking,
}

impl Compartment {
    pub(super) fn new(
        limit: usize,
        adaptive: Option<Range>,
        settings: &Settings,
        gauge: Option<Gauge>,
    ) -> Arc<Self> {
        Arc::new(Self {
            limit: AtomicUsize::new(limit),
            controller: adaptive.map(|range| Mutex::new(Controller::new(range, limit))),
            epoch: Epoch::now(),
            in_flight: OwnLine::default(),
            gauge,
            line: Arc::default(),
            freed: Notify::new(),
            freed_for_high: Notify::new(),
            release: settings.release,
            reader_idle: settings.reader_idle,
            parking: Parking::default(),
        })
    }

    pub(super) fn in_flight(&self) -> usize {
        self.reclaim();
        self.in_flight.0.load(SeqCst)
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    /// Calls beyond a lower limit go on, and none is admitted until enough have ended.
    pub(super) fn retune(&self, limit: usize, adaptive: Option<Range>) {
        match (&self.controller, adaptive) {
            (Some(controller), Some(range)) => {
                let mut controller = controller.lock();
                controller.range = range;
                self.set_limit(controller.limit());
            }
            _ => self.set_limit(limit),
        }
    }

    /// An idle compartment is as good as new, unless it has learnt a limit.
    pub(super) fn claim(self: &Arc<Self>) -> Claim {
        match Claim::while_used(self) {
            Claim::Lapsed if self.controller.is_some() => Claim::Weak { rank: 0 },
            claim => claim,
        }
    }

    /// Takes a seat under a fixed limit, if one is free and nobody waits.
    #[inline]
    pub(super) fn free_seat(self: &Arc<Self>, admitted: &Counter) -> Option<Seat> {
        (self.controller.is_none() && self.line.len() == 0 && self.take_below(self.limit()))
            .then(|| admitted.increment())
            .map(|()| Seat { compartment: self.clone(), state: Use::Held })
    }

    /// Takes a seat if one is free and nobody of the same priority or higher waits for it.
    #[inline]
    pub(super) fn try_seat(self: Arc<Self>, priority: Option<Priority>) -> Result<Seat, Arc<Self>> {
        if (self.line.len() == 0 || priority == Some(Priority::High)) && self.take(priority) {
            return Ok(self.seat());
        }
        if let Some(controller) = &self.controller {
            controller.lock().turned_away();
        }
        Err(self)
    }

    /// Waits for a seat. Only the caller at the front of a lane may.
    pub(super) async fn next_seat(self: Arc<Self>, priority: Option<Priority>) -> Seat {
        let freed =
            if priority == Some(Priority::High) { &self.freed_for_high } else { &self.freed };
        while !self.take(priority) {
            let look_again = match self.parking.next_forfeit() {
                Some(until) => self.epoch.instant_at(until),
                None => after(Instant::now(), self.reader_idle),
            };
            let _ = timeout_at(look_again, freed.notified()).await;
        }
        self.seat()
    }

    /// For a call that has been counted.
    fn seat(self: Arc<Self>) -> Seat {
        let state = self.controller.as_ref().map_or(Use::Held, |controller| Use::Timed {
            window: controller.lock().admitted(self.in_flight.0.load(SeqCst)),
            start: self.epoch.nanos_at(Instant::now()),
        });
        Seat { compartment: self, state }
    }

    fn wake_fronts(&self) {
        self.freed_for_high.notify_one();
        self.freed.notify_one();
    }

    fn set_limit(&self, limit: usize) {
        if self.limit.swap(limit, SeqCst) < limit {
            self.wake_fronts();
        }
    }

    #[inline]
    pub(super) fn take(&self, priority: Option<Priority>) -> bool {
        let limit = priority.map_or(self.limit(), |priority| priority.share_of(self.limit()));
        self.take_below(limit) || {
            self.reclaim();
            self.take_below(limit)
        }
    }

    #[inline]
    fn take_below(&self, limit: usize) -> bool {
        let add = |count| (count < limit).then_some(count + 1);
        let is_taken = self.in_flight.0.fetch_update(SeqCst, SeqCst, add).is_ok();
        self.gauge.iter().filter(|_| is_taken).for_each(Gauge::increment);
        is_taken
    }

    #[inline]
    pub(super) fn give_back(&self) {
        self.in_flight.0.fetch_sub(1, SeqCst);
        self.gauge.iter().for_each(Gauge::decrement);
        if self.line.len() > 0 {
            self.wake_fronts();
        }
    }

    pub(super) fn adapt(&self, window: u32, start: u64, outcome: Outcome) {
        if let Some(mut controller) = self.controller.as_ref().map(Mutex::lock) {
            let took = self.epoch.nanos_at(Instant::now()).saturating_sub(start);
            controller.ended(window, Duration::from_nanos(took), outcome);
            self.set_limit(controller.limit());
        }
    }

    /// When a seat that is parked now is forfeit. Never 0, even on a paused clock that lags the epoch.
    #[inline]
    pub(super) fn forfeit_time(&self) -> u64 {
        self.epoch.nanos_at(after(Instant::now(), self.reader_idle)).max(1)
    }

    #[cold]
    fn reclaim(&self) {
        let now = self.epoch.nanos_at(Instant::now());
        while self.parking.forfeit_one(now) {
            self.give_back();
        }
    }
}
