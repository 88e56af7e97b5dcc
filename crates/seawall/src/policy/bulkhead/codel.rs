//! Telling a burst, which should wait, from a lasting overload, under which waiting only wastes time.
//!
//! This is CoDel with adaptive LIFO (Maurer, "Fail at Scale", 2015), with no delay to tune. A queue that
//! grows may only be a long burst. So it is turned round and cut once the calls in excess are being lost
//! anyway, and until then serves everyone who would be served with no bulkhead.

use std::time::Duration;

use tokio::time::Instant;

/// An interval lasts at least this long, and until so many calls have been served.
const INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL_CALLS: f64 = 8.0;
/// An overload is forgotten after this long, in which this many calls, and twice the limit, could be served.
const IDLE: Duration = Duration::from_millis(200);
const IDLE_CALLS: usize = 32;
/// Callers can leave unseen, so a call that has waited this long, and so many times as long as calls
/// take, counts as lost.
const LONG_WAIT: Duration = Duration::from_secs(5);
const LONG_WAIT_TURNS: usize = 8;
/// Waiting is futile once this share of the calls in excess is lost, and so many in all. Turning a queue
/// round loses its oldest calls, which a few losses by chance do not justify.
const LOST_SHARE: f64 = 0.5;
const LOST_CALLS: f64 = 16.0;
/// Fewer losses than this in an interval may be chance.
const WASTED_TURNS: f64 = 6.0;
/// From this load, no call waits longer with the newest first than the last one would in order.
const STEEP: f64 = 2.0;
/// A burst can take this long to arrive.
const LASTING: Duration = Duration::from_secs(1);
/// Calls are of one burst if they come within this share of the time between calls that are served.
const TOGETHER: f64 = 0.02;
/// A few bursts come in a row by chance, so growth must last while this many could be served.
const LASTING_BURSTS: f64 = 8.0;
/// The usual size of a burst is a mean over about so many calls.
const BURST_MEMORY: f64 = 32.0;
/// By how many standard deviations arrivals must exceed service for the newest to go first, and for the wait to be cut.
const NEWEST_FIRST: f64 = 2.0;
const CUT: f64 = 4.0;
/// A call may then wait this share of its own time, or until the queue is likely to have grown by so many
/// calls. Few that are buried so deep are reached, and the rest leave one for each permit that comes back.
const WAIT_SHARE: f64 = 0.25;
const WAIT_GROWTH: f64 = 2.5;
/// Calls that come in bursts may wait through so many pauses between them, or the service would stand
/// idle in those. Timers and sockets leave short pauses in any traffic.
const WAIT_PAUSES: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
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
    growth: Option<Growth>,
    /// Whether waiting has been seen to be futile since the queue began to grow.
    is_futile: bool,
    /// The time between calls that are served, in the latest interval.
    gap: Option<Duration>,
    /// By how many calls the queue grows for each that is served.
    excess: f64,
    bursts: Bursts,
    last_arrived: Option<Instant>,
    pub(super) last_served: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Counts {
    since: Instant,
    arrived: f64,
    served: f64,
    lost: f64,
}

impl Counts {
    fn new(since: Instant) -> Self {
        Self { since, arrived: 0.0, served: 0.0, lost: 0.0 }
    }
}

/// How many calls arrive together.
#[derive(Debug, Default)]
struct Bursts {
    /// How many came with the latest call, before it.
    ahead: f64,
    mean_ahead: f64,
}

impl Bursts {
    fn count(&mut self, is_with_the_last: bool) {
        self.ahead = if is_with_the_last { self.ahead + 1.0 } else { 0.0 };
        self.mean_ahead += (self.ahead - self.mean_ahead) / BURST_MEMORY;
    }

    /// On average, a call has as many of its burst behind it as ahead.
    fn usual_size(&self) -> f64 {
        2.0 * self.mean_ahead + 1.0
    }
}

/// The intervals since the queue began to grow.
#[derive(Debug)]
struct Growth {
    since: Instant,
    intervals: f64,
    served: f64,
    /// The sum of each interval's arrivals less its service, and of the squares of those.
    calls: f64,
    squares: f64,
    lost: f64,
}

impl Growth {
    fn new(since: Instant) -> Self {
        Self { since, intervals: 0.0, served: 0.0, calls: 0.0, squares: 0.0, lost: 0.0 }
    }

    fn add(&mut self, Counts { arrived, served, lost, .. }: Counts) {
        self.lost += lost;
        if self.served > MEMORY.max(8.0 * served) {
            for sum in [&mut self.intervals, &mut self.served, &mut self.calls, &mut self.squares] {
                *sum /= 2.0;
            }
        }
        // However large a burst is, it counts as one interval of double the load, and if it is served in
        // a rush, as one of no load.
        let usual = if self.intervals > 0.0 { self.served / self.intervals } else { served };
        let calls = (arrived - served).clamp(-usual, served);
        (self.intervals, self.served) = (self.intervals + 1.0, self.served + served);
        (self.calls, self.squares) = (self.calls + calls, self.squares + calls * calls);
    }

    /// In standard deviations of calls that arrive one by one, at random.
    fn deviations(&self) -> f64 {
        self.calls / self.served.sqrt()
    }

    /// Calls that come in bursts vary more than that, and so must show more growth.
    fn is_lasting(&self, bursts: &Bursts, now: Instant) -> bool {
        let variance = self.squares - self.calls * self.calls / self.intervals;
        self.calls > CUT * variance.max(self.served).sqrt()
            && self.served >= (LASTING_BURSTS * bursts.usual_size()).min(MEMORY / 2.0)
            && now - self.since >= LASTING
    }
}

impl Codel {
    /// How long a call takes, by Little's law.
    pub(super) fn service_time(&self, limit: usize) -> Option<Duration> {
        self.gap?.checked_mul(limit.try_into().ok()?)
    }

    pub(super) fn max_wait(&self, limit: usize) -> Option<Duration> {
        let gap = self.gap.filter(|_| self.discipline == Discipline::Cut)?;
        let gaps = (limit as f64 * WAIT_SHARE).max(WAIT_GROWTH / self.excess);
        let steady = Duration::try_from_secs_f64(gap.as_secs_f64() * gaps).ok()?;
        let pause = gap.mul_f64((self.bursts.usual_size() - 1.0) / (1.0 + self.excess));
        Some(steady.max(pause.saturating_sub(SHORTEST_PAUSE).saturating_mul(WAIT_PAUSES)))
    }

    /// Starts with the newest, for an overload that has been seen elsewhere. A call is served in each `gap`.
    pub(super) fn expect_overload(&mut self, gap: Duration, now: Instant) {
        let (gap, last_arrived) = (Some(gap), Some(now));
        *self = Self { discipline: Discipline::Lifo, gap, last_arrived, ..Self::default() };
    }

    /// Counts a call that must wait, and those that have `passed` since the last with no need to.
    pub(super) fn arrived(&mut self, passed: usize, was_empty: bool, limit: usize, now: Instant) {
        let idle = self
            .service_time(limit.saturating_mul(2).max(IDLE_CALLS))
            .unwrap_or_default()
            .max(IDLE);
        // A queue that is cut is often empty, so an overload is over only once no call has had to wait.
        let is_over = self.last_arrived.max(self.last_served).is_none_or(|then| now - then > idle);
        if was_empty && (self.discipline == Discipline::Fifo || is_over) {
            *self = Self::default();
        }
        let passed = if self.interval.is_some() { passed as f64 } else { 0.0 };
        let together = self.gap.unwrap_or_default().mul_f64(TOGETHER);
        let last_arrived = self.last_arrived.replace(now);
        self.bursts.count(last_arrived.is_some_and(|then| now - then <= together));
        self.count(passed + 1.0, passed, now);
    }

    /// Counts a call that left the queue with no permit, or found it full.
    pub(super) fn lost(&mut self) {
        self.interval.iter_mut().for_each(|interval| interval.lost += 1.0);
    }

    /// Calls that are started too late end early, so a queue can waste every turn and yet not grow.
    pub(super) fn abandoned(&mut self) {
        self.lost();
        if self.interval.is_some_and(|interval| interval.lost >= WASTED_TURNS) {
            self.discipline = self.discipline.max(Discipline::Lifo);
        }
    }

    /// Notes how long the oldest call has waited.
    pub(super) fn waited(&mut self, time: Duration, limit: usize) {
        self.is_futile |= time >= LONG_WAIT
            && self
                .service_time(limit.saturating_mul(LONG_WAIT_TURNS))
                .is_some_and(|long| time >= long);
    }

    pub(super) fn served(&mut self, now: Instant) {
        self.last_served = Some(now);
        self.count(0.0, 1.0, now);
    }

    fn count(&mut self, arrived: f64, served: f64, now: Instant) {
        let interval = self.interval.get_or_insert(Counts::new(now));
        interval.arrived += arrived;
        interval.served += served;
        if interval.served >= INTERVAL_CALLS && now - interval.since >= INTERVAL {
            let ended = std::mem::replace(interval, Counts::new(now));
            self.judge(ended, now);
        }
    }

    fn judge(&mut self, interval @ Counts { since, arrived, served, lost }: Counts, now: Instant) {
        self.gap = Some((now - since).div_f64(served));
        let growth = self.growth.get_or_insert(Growth::new(since));
        growth.add(interval);
        // The long run's figure is steadier, but cannot pass double the load.
        let latest = arrived / served - 1.0;
        self.excess = if latest > 1.0 { latest } else { growth.calls / growth.served };
        let deviations = growth.deviations();
        let is_growing = deviations > NEWEST_FIRST;
        self.is_futile |= arrived > served
            && lost >= (arrived - served) * LOST_SHARE
            && growth.lost >= LOST_CALLS;
        self.is_futile &= deviations > 0.0;
        self.discipline = if !self.is_futile {
            if arrived >= served * STEEP { Discipline::Lifo } else { Discipline::Fifo }
        } else if arrived > served && growth.is_lasting(&self.bursts, now) {
            Discipline::Cut
        } else if is_growing || self.discipline > Discipline::Fifo {
            Discipline::Lifo
        } else {
            Discipline::Fifo
        };
        self.growth.take_if(|_| deviations <= 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each interval serves ten calls, loses so many, and has the next of these numbers of arrivals.
    fn is_ever_cut(arrivals: &[u32], lost: f64) -> bool {
        let (mut codel, mut now) = (Codel::default(), Instant::now());
        arrivals.iter().cycle().take(24).any(|arrived| {
            let since = now;
            now += INTERVAL;
            codel.judge(Counts { since, arrived: f64::from(*arrived), served: 10.0, lost }, now);
            codel.discipline == Discipline::Cut
        })
    }

    #[test]
    fn the_same_growth_is_cut_if_it_is_steady_and_not_if_it_comes_in_bursts() {
        assert!(is_ever_cut(&[14, 13, 13], 5.0));
        assert!(!is_ever_cut(&[20, 20, 0], 5.0));
    }

    #[test]
    fn growth_is_not_cut_while_few_of_the_calls_in_excess_are_lost() {
        assert!(!is_ever_cut(&[14, 13, 13], 1.0));
    }
}
