//! Telling a burst, which should wait, from a lasting overload, under which waiting only wastes time.
//!
//! This is CoDel with adaptive LIFO (Maurer, "Fail at Scale", 2015). Its sign is the queue's growth
//! and not its delay, so that it has no time to tune and a large burst is served whole.

use std::time::Duration;

use tokio::time::Instant;

/// An interval lasts at least this long, and until so many calls have been served.
const INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL_CALLS: f64 = 8.0;
/// A burst can take this long to arrive.
const LASTING: Duration = Duration::from_secs(1);
/// By how many standard deviations arrivals must exceed service for the newest to go first, and for the wait to be cut.
const NEWEST_FIRST: f64 = 2.0;
const CUT: f64 = 4.0;
/// A call may then wait this share of its own time, or until so many more are likely to have come, so
/// that there is one for each permit that comes back.
const WAIT_SHARE: f64 = 0.25;
const WAIT_ARRIVALS: u32 = 3;
/// Growth is measured over at most this many calls, or eight intervals.
const MEMORY: f64 = 512.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Discipline {
    #[default]
    Fifo,
    Lifo,
    /// As `Lifo`, and calls that have been passed over are refused.
    Cut,
}

#[derive(Debug, Default)]
pub(super) struct Codel {
    pub(super) discipline: Discipline,
    interval: Option<Counts>,
    /// Since the queue began to grow. `arrived` is only the excess.
    growth: Option<Counts>,
    /// The time between calls that are served, and between those that arrive, in the latest interval.
    gap: Option<Duration>,
    arrival_gap: Duration,
    pub(super) last_served: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Counts {
    since: Instant,
    arrived: f64,
    served: f64,
}

impl Counts {
    fn new(since: Instant) -> Self {
        Self { since, arrived: 0.0, served: 0.0 }
    }
}

impl Codel {
    /// How long a call takes, by Little's law.
    pub(super) fn service_time(&self, limit: usize) -> Option<Duration> {
        self.gap?.checked_mul(limit.try_into().ok()?)
    }

    pub(super) fn max_wait(&self, limit: usize) -> Option<Duration> {
        Some(
            self.service_time(limit)
                .filter(|_| self.discipline == Discipline::Cut)?
                .mul_f64(WAIT_SHARE)
                .max(self.arrival_gap * WAIT_ARRIVALS),
        )
    }

    /// Starts with the newest, for an overload that has been seen elsewhere.
    pub(super) fn expect_overload(&mut self, now: Instant) {
        *self = Self { discipline: Discipline::Lifo, last_served: Some(now), ..Self::default() };
    }

    pub(super) fn arrived(&mut self, was_empty: bool, limit: usize, now: Instant) {
        let idle = self.service_time(limit).unwrap_or_default().max(INTERVAL) * 2;
        if was_empty
            && (self.discipline == Discipline::Fifo
                || self.last_served.is_none_or(|then| now - then > idle))
        {
            *self = Self::default();
        }
        self.interval.get_or_insert(Counts::new(now)).arrived += 1.0;
    }

    /// Counts calls that found a permit free.
    pub(super) fn passed(&mut self, count: usize) {
        if let Some(interval) = &mut self.interval {
            (interval.arrived, interval.served) =
                (interval.arrived + count as f64, interval.served + count as f64);
        }
    }

    pub(super) fn served(&mut self, now: Instant) {
        self.last_served = Some(now);
        let interval = self.interval.get_or_insert(Counts::new(now));
        interval.served += 1.0;
        if interval.served >= INTERVAL_CALLS && now - interval.since >= INTERVAL {
            let ended = std::mem::replace(interval, Counts::new(now));
            self.judge(ended, now);
        }
    }

    fn judge(&mut self, Counts { since, arrived, served }: Counts, now: Instant) {
        (self.gap, self.arrival_gap) =
            (Some((now - since).div_f64(served)), (now - since).div_f64(arrived.max(1.0)));
        let growth = self.growth.get_or_insert(Counts::new(since));
        // However large a burst is, it counts as one interval of double the load.
        growth.arrived += (arrived - served).min(served);
        growth.served += served;
        let deviations = growth.arrived / growth.served.sqrt();
        self.discipline = if deviations > CUT && arrived > served && now - growth.since >= LASTING {
            Discipline::Cut
        } else if deviations > NEWEST_FIRST
            || (deviations > 0.0 && self.discipline > Discipline::Fifo)
        {
            Discipline::Lifo
        } else {
            Discipline::Fifo
        };
        if growth.served > MEMORY.max(8.0 * served) {
            (growth.arrived, growth.served) = (growth.arrived / 2.0, growth.served / 2.0);
        }
        self.growth.take_if(|_| deviations <= 0.0);
    }
}
