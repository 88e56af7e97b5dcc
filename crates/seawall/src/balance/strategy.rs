//! Choosing one of several endpoints.

use std::{
    hint::select_unpredictable,
    iter::repeat_with,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{
    endpoint::EndpointStats,
    load::Tick,
    members::{Members, score},
};
use crate::key::Digest;

/// Among so few, weighing each is as quick as a table, and interleaves weights exactly.
const FEW: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    RoundRobin,
    Weighted,
    LeastLoaded,
    Hashed,
}

#[derive(Debug, Default)]
pub(super) struct Chooser {
    turn: AtomicUsize,
    /// Apart, or a retry would use up the turn of the endpoint after the one that failed.
    repeat_turn: AtomicUsize,
    /// Held while credits move.
    weighing: Mutex<()>,
}

impl Chooser {
    /// The index of the choice. Each pass over `candidates` may give others, as health changes.
    pub(super) fn choose<'a>(
        &self,
        strategy: Strategy,
        mut candidates: impl Iterator<Item = (usize, &'a EndpointStats)> + Clone,
        key: Option<Digest>,
        is_repeat: bool,
        now: impl Fn() -> Tick,
    ) -> Option<usize> {
        let count = || Some(candidates.clone().count()).filter(|count| *count > 0);
        let chosen = match (strategy, key) {
            (Strategy::Hashed, Some(key)) => {
                let scored = candidates.map(|it| (score(it.1, key), it));
                scored.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, best)| best)
            }
            (Strategy::RoundRobin | Strategy::Hashed, _) => {
                let count = count()?;
                candidates.nth(self.next_turn(is_repeat) % count)
            }
            (Strategy::Weighted, _) => self.most_owed(candidates),
            (Strategy::LeastLoaded, _) => {
                let (first, second) = two_of(count()?);
                let (one, other) = (candidates.clone().nth(first)?, candidates.nth(second)?);
                Some(if is_less_loaded(other.1, one.1, now()) { other } else { one })
            }
        };
        chosen.map(|(index, _)| index)
    }

    /// As [`choose`](Self::choose), without a look at the state of every member.
    /// `None` if too many that it drew were no candidates.
    #[inline]
    pub(super) fn draw<S>(
        &self,
        strategy: Strategy,
        members: &Members<S>,
        is_candidate: impl Fn(usize) -> bool,
        key: Option<Digest>,
        is_repeat: bool,
        now: impl Fn() -> Tick,
    ) -> Option<usize> {
        let (count, is_candidate) = (members.len(), |index: &usize| is_candidate(*index));
        match (strategy, key) {
            _ if count < 2 => (0..count).find(is_candidate),
            (Strategy::Weighted, _) if count <= FEW => {
                let all = members.iter().map(|member| &*member.stats).enumerate();
                self.most_owed(all.filter(|(index, _)| is_candidate(index))).map(|(index, _)| index)
            }
            (Strategy::Weighted, _) => {
                let turns = (0..count).map(|_| self.next_turn(is_repeat) as u64);
                turns.map(|turn| members.by_weight(turn)).find(is_candidate)
            }
            (Strategy::Hashed, Some(key)) => members.by_key(key, |index| is_candidate(&index)),
            (Strategy::RoundRobin | Strategy::Hashed, _) => {
                // It goes on for as long as it takes, since endpoints that are out may be neighbours.
                (0..count).map(|_| self.next_turn(is_repeat) % count).find(is_candidate)
            }
            (Strategy::LeastLoaded, _) => {
                let or_another = |first, taken| {
                    let mut others = repeat_with(|| fastrand::usize(..count)).take(count);
                    let is_free = |index: &usize| Some(*index) != taken && is_candidate(index);
                    Some(first).filter(is_free).or_else(|| others.find(is_free))
                };
                let (one, other) = two_of(count);
                let one = or_another(one, None)?;
                let other = or_another(other, Some(one))?;
                let is_other = is_less_loaded(&members[other].stats, &members[one].stats, now());
                Some(select_unpredictable(is_other, other, one))
            }
        }
    }

    #[inline]
    fn next_turn(&self, is_repeat: bool) -> usize {
        if is_repeat { &self.repeat_turn } else { &self.turn }.fetch_add(1, Relaxed)
    }

    /// Each gains its weight in credit, and the one with the most pays for all.
    fn most_owed<'a>(
        &self,
        candidates: impl Iterator<Item = (usize, &'a EndpointStats)>,
    ) -> Option<(usize, &'a EndpointStats)> {
        let (_weighing, mut total) = (self.weighing.lock(), 0);
        let chosen = candidates.min_by_key(|(_, stats)| {
            let weight = i64::from(stats.weight.get());
            let credit = stats.credit.load(Relaxed) + weight;
            stats.credit.store(credit, Relaxed);
            total += weight;
            -credit
        })?;
        chosen.1.credit.fetch_sub(total, Relaxed);
        Some(chosen)
    }
}

/// Two indices below `count` at random, which differ unless there is only one.
#[inline]
fn two_of(count: usize) -> (usize, usize) {
    let (first, second) = (fastrand::usize(..count), fastrand::usize(..count.max(2) - 1));
    (first, (second + usize::from(second >= first)).min(count - 1))
}

/// An endpoint that has not answered yet is taken to be as fast as the other.
#[inline]
fn is_less_loaded(one: &EndpointStats, other: &EndpointStats, now: Tick) -> bool {
    let (own, others) = one.load.latency(now).zip(other.load.latency(now)).unwrap_or((1.0, 1.0));
    let load = |stats: &EndpointStats, latency: f64| {
        let calls = (stats.in_flight.load(Relaxed) + 1) as f64;
        latency.max(1e-6) * stats.load.penalty_factor(now) * calls
    };
    let weight = |stats: &EndpointStats| f64::from(stats.weight.get());
    load(one, own) * weight(other) < load(other, others) * weight(one)
}
