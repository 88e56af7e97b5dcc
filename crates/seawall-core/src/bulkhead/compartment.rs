//! One count of calls in flight, and the seats that it hands out.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    Priority, Release,
    adaptive::{Controller, Range},
    builder::Settings,
};
use crate::{gate::Line, key::Claim, protocol::Outcome, telemetry::Gauge, time::after};

#[derive(Debug)]
pub(super) struct Compartment {
    limit: AtomicUsize,
    controller: Option<Mutex<Controller>>,
    in_flight: AtomicUsize,
    /// Absent from the compartment for all keys, whose calls are counted in their own.
    gauge: Option<Gauge>,
    pub(super) line: Arc<Line>,
    freed: Notify,
    freed_for_high: Notify,
    pub(super) release: Release,
    pub(super) reader_idle: Duration,
    parked: Mutex<Parked>,
}

/// The seats whose bodies are between reads. A body that is never polled cannot run a timer, so
/// whoever needs such a seat takes it once its time is up.
#[derive(Debug, Default)]
struct Parked {
    /// When each seat is forfeit. Numbers and times rise together.
    until: BTreeMap<u64, Instant>,
    next_number: u64,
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
            in_flight: AtomicUsize::new(0),
            gauge,
            line: Arc::default(),
            freed: Notify::new(),
            freed_for_high: Notify::new(),
            release: settings.release,
            reader_idle: settings.reader_idle,
            parked: Mutex::default(),
        })
    }

    pub(super) fn in_flight(&self) -> usize {
        self.reclaim(Instant::now());
        self.in_flight.load(SeqCst)
    }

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

    /// Takes a seat if one is free and nobody of the same priority or higher waits for it.
    #[inline]
    pub(super) fn try_seat(self: Arc<Self>, priority: Option<Priority>) -> Result<Seat, Arc<Self>> {
        if (self.line.len() == 0 || priority == Some(Priority::High)) && self.take(priority) {
            return Ok(Seat::new(self));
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
            let now = Instant::now();
            let next_forfeit = self.parked.lock().until.values().next().copied();
            let look_again = next_forfeit.unwrap_or_else(|| after(now, self.reader_idle));
            let _ = timeout_at(look_again, freed.notified()).await;
        }
        Seat::new(self)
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
    fn take(&self, priority: Option<Priority>) -> bool {
        let limit = priority.map_or(self.limit(), |priority| priority.share_of(self.limit()));
        let add = |count| (count < limit).then_some(count + 1);
        let take = || self.in_flight.fetch_update(SeqCst, SeqCst, add).is_ok();
        let is_taken = take() || {
            self.reclaim(Instant::now());
            take()
        };
        self.gauge.iter().filter(|_| is_taken).for_each(Gauge::increment);
        is_taken
    }

    #[inline]
    fn give_back(&self) {
        self.in_flight.fetch_sub(1, SeqCst);
        self.gauge.iter().for_each(Gauge::decrement);
        if self.line.len() > 0 {
            self.wake_fronts();
        }
    }

    #[cold]
    fn reclaim(&self, now: Instant) {
        let mut parked = self.parked.lock();
        while let Some(oldest) = parked.until.first_entry()
            && *oldest.get() <= now
        {
            oldest.remove();
            self.give_back();
        }
    }
}

/// One call's share of a compartment, given back when dropped.
#[derive(Debug)]
pub(super) struct Seat {
    pub(super) compartment: Arc<Compartment>,
    parked_as: Option<u64>,
    /// For an adaptive limit, the call's window and start, until its answer has been timed.
    timing: Option<(u32, Instant)>,
}

impl Seat {
    #[inline]
    fn new(compartment: Arc<Compartment>) -> Self {
        let timing = compartment.controller.as_ref().map(|controller| {
            (controller.lock().admitted(compartment.in_flight.load(SeqCst)), Instant::now())
        });
        Self { compartment, parked_as: None, timing }
    }

    /// The head of the response has come, or never will.
    #[inline]
    pub(super) fn answered(&mut self, outcome: impl FnOnce() -> Outcome) {
        if let (Some((window, start)), Some(controller)) =
            (self.timing.take(), &self.compartment.controller)
        {
            let (outcome, mut controller) = (outcome(), controller.lock());
            controller.ended(window, start.elapsed(), outcome);
            self.compartment.set_limit(controller.limit());
        }
    }

    /// Starts the time in which the caller must read on.
    pub(super) fn park(&mut self) {
        let mut parked = self.compartment.parked.lock();
        let number = parked.next_number;
        parked.next_number += 1;
        parked.until.insert(number, after(Instant::now(), self.compartment.reader_idle));
        self.parked_as = Some(number);
    }

    /// The caller reads on. False if the seat was forfeit and no other is free.
    pub(super) fn resume(&mut self) -> bool {
        let seated = self.leave_parking() || self.compartment.take(None);
        if seated {
            self.parked_as = None;
        }
        seated
    }

    /// Whether the seat is still this call's.
    #[inline]
    fn leave_parking(&self) -> bool {
        self.parked_as
            .is_none_or(|number| self.compartment.parked.lock().until.remove(&number).is_some())
    }
}

impl Drop for Seat {
    #[inline]
    fn drop(&mut self) {
        self.answered(|| Outcome::Abandoned);
        if self.leave_parking() {
            self.compartment.give_back();
        }
    }
}
