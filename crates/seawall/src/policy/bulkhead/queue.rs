//! The calls that wait for one compartment's permits.

use std::{
    collections::BTreeMap,
    sync::atomic::{
        AtomicBool,
        Ordering::{Relaxed, SeqCst},
    },
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::{
    Priority,
    codel::{Codel, Discipline},
    shares::Shares,
};
use crate::util::sync::{AtomicUsize, Mutex};

/// In the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    High,
    /// Callers that have had little.
    Light,
    /// Only this one is turned round or cut.
    Usual,
}

/// What the queue knows of a call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Applicant {
    pub(super) priority: Option<Priority>,
    pub(super) caller: Option<u64>,
    pub(super) deadline: Option<Instant>,
    /// False where the user has set `max_wait`, and so is promised the order of arrival.
    pub(super) is_managed: bool,
}

/// What the queue knows of the permits that it waits for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub(super) limit: usize,
    /// The most that the queue may do, whatever it has seen itself.
    pub(super) sternest: Discipline,
    /// A bound for ordinary calls, if one is known. The queue's own measure has streams in it too.
    pub(super) service_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place(Lane, u64);

#[derive(Debug)]
struct Waiting {
    applicant: Applicant,
    since: Instant,
    /// Dropping it refuses the call.
    grant: oneshot::Sender<()>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    len: AtomicUsize,
    /// While it is overloaded, the calls that have passed it by are counted too.
    is_overloaded: AtomicBool,
    passed: AtomicUsize,
    state: Mutex<QueueState>,
}

#[derive(Debug, Default)]
struct QueueState {
    /// By order of arrival.
    lanes: [BTreeMap<u64, Waiting>; 3],
    arrivals: u64,
    codel: Codel,
    shares: Shares,
}

impl Queue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    #[inline]
    pub(super) fn pass_by(&self) {
        if self.is_overloaded.load(Relaxed) {
            self.passed.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn expect_overload(&self, gap: Duration) {
        self.state.lock().codel.expect_overload(gap, Instant::now());
    }

    pub(super) fn forget_overload(&self) {
        self.state.lock().codel = Codel::default();
    }

    /// Where calls are slow, a longer pause than `time` is usual.
    pub(super) fn has_moved_within(&self, time: Duration, limit: usize) -> bool {
        let codel = &self.state.lock().codel;
        let usual = codel.service_time(limit).unwrap_or_default().saturating_mul(2);
        codel.last_served.is_some_and(|then| then.elapsed() < time.max(usual))
    }

    /// `None` if `length` calls wait already. One that would go before the oldest of them takes its place.
    pub(super) fn join(
        &self,
        applicant: Applicant,
        length: usize,
        limit: usize,
    ) -> Option<(Place, oneshot::Receiver<()>)> {
        let (mut state, since) = (self.state.lock(), Instant::now());
        let caller = applicant.caller.filter(|_| applicant.is_managed);
        let lane = match caller {
            _ if applicant.priority == Some(Priority::High) => Lane::High,
            Some(caller) if state.shares.is_light(caller) => Lane::Light,
            _ => Lane::Usual,
        };
        if applicant.is_managed {
            state.codel.arrived(self.passed.swap(0, Relaxed), self.len() == 0, limit, since);
            self.is_overloaded.store(state.codel.discipline > Discipline::Fifo, Relaxed);
        }
        if self.len() >= length {
            state.codel.lost();
            let is_ahead = lane != Lane::Usual || state.codel.discipline > Discipline::Fifo;
            let oldest =
                state.usual().first_key_value().filter(|_| is_ahead && applicant.is_managed);
            let oldest = Place(Lane::Usual, *oldest?.0);
            self.remove(&mut state, oldest);
        }
        // Charged now, so that a burst from one caller does not all count as light.
        if let Some(caller) = caller.filter(|_| lane == Lane::Light) {
            state.shares.charge(caller);
        }
        state.arrivals += 1;
        let (place, (grant, granted)) = (Place(lane, state.arrivals), oneshot::channel());
        state.lanes[lane as usize].insert(place.1, Waiting { applicant, since, grant });
        self.len.fetch_add(1, SeqCst);
        Some((place, granted))
    }

    pub(super) fn leave(&self, place: Place) {
        let mut state = self.state.lock();
        if self.remove(&mut state, place).is_some() {
            state.codel.lost();
        }
    }

    /// A call was given up after it had been started.
    pub(super) fn abandoned(&self) {
        if self.len() > 0 {
            self.state.lock().codel.abandoned();
        }
    }

    /// Gives out the permits that `take` can get, and refuses the calls that should wait no longer.
    pub(super) fn serve(
        &self,
        Capacity { limit, sternest, service_time }: Capacity,
        take: impl Fn(Option<Priority>) -> bool,
    ) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if let Some(since) = state.usual().first_key_value().map(|(_, oldest)| oldest.since) {
            state.codel.waited(now - since, limit);
        }
        while let Some(max_wait) =
            state.codel.max_wait(limit).filter(|_| sternest == Discipline::Cut)
            && let Some((&number, _)) =
                state.usual().first_key_value().filter(|(_, oldest)| now - oldest.since > max_wait)
        {
            self.remove(&mut state, Place(Lane::Usual, number));
        }
        while let Some((place, Applicant { priority, caller, deadline, is_managed })) =
            state.next(sternest)
        {
            let needs = state.codel.service_time(limit).filter(|_| is_managed && self.len() > 1);
            let needs = needs.map(|needs| needs.min(service_time.unwrap_or(needs)));
            if deadline.zip(needs).is_some_and(|(deadline, needs)| deadline - now < needs) {
                self.remove(&mut state, place);
                state.codel.lost();
                continue;
            }
            if !take(priority) {
                return;
            }
            if is_managed {
                state.codel.served(now);
            }
            if let Some(caller) = caller.filter(|_| is_managed && place.0 == Lane::Usual) {
                state.shares.charge(caller);
            }
            // A waiter leaves the queue before it drops its receiver.
            _ = self.remove(&mut state, place).map(|waiting| waiting.grant.send(()));
        }
    }

    fn remove(&self, state: &mut QueueState, Place(lane, number): Place) -> Option<Waiting> {
        state.lanes[lane as usize].remove(&number).inspect(|_| _ = self.len.fetch_sub(1, SeqCst))
    }
}

impl QueueState {
    fn usual(&self) -> &BTreeMap<u64, Waiting> {
        &self.lanes[Lane::Usual as usize]
    }

    fn next(&self, sternest: Discipline) -> Option<(Place, Applicant)> {
        [Lane::High, Lane::Light, Lane::Usual].into_iter().find_map(|lane| {
            let waiting = &self.lanes[lane as usize];
            let is_turned =
                lane == Lane::Usual && self.codel.discipline.min(sternest) > Discipline::Fifo;
            let (number, next) =
                if is_turned { waiting.last_key_value() } else { waiting.first_key_value() }?;
            Some((Place(lane, *number), next.applicant))
        })
    }
}
