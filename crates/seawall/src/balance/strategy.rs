//! Choosing one of several endpoints.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{
    endpoint::EndpointStats,
    load::Tick,
    members::{Members, score},
};
use crate::key::Digest;

/// With half the endpoints out, so many draws fail to give two about once in 4,000 calls.
const MAX_DRAWS: usize = 16;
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
        now: Tick,
    ) -> Option<usize> {
        let count = || Some(candidates.clone().count()).filter(|count| *count > 0);
        let chosen = match (strategy, key) {
            (Strategy::Hashed, Some(key)) => {
                let scored = candidates.map(|it| (score(it.1, key), it));
                scored.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, best)| best)
            }
            (Strategy::RoundRobin | Strategy::Hashed, _) => {
                let count = count()?;
                let turn = if is_repeat { &self.repeat_turn } else { &self.turn };
                candidates.nth(turn.fetch_add(1, Relaxed) % count)
            }
            (Strategy::Weighted, _) => self.most_owed(candidates),
            (Strategy::LeastLoaded, _) => {
                let count = count()?;
                let first = fastrand::usize(..count);
                let second = (first + 1 + fastrand::usize(..count.max(2) - 1)) % count;
                let (one, other) = (candidates.clone().nth(first)?, candidates.nth(second)?);
                Some(if is_less_loaded(other.1, one.1, now) { other } else { one })
            }
        };
        chosen.map(|(index, _)| index)
    }

    /// As [`choose`](Self::choose), without a look at the state of every member.
    /// `None` if the strategy must see them all, or if too many that it drew were no candidates.
    #[inline]
    pub(super) fn draw<'a, S>(
        &self,
        strategy: Strategy,
        members: &Members<S>,
        candidate: impl Fn(usize) -> Option<&'a EndpointStats>,
        key: Option<Digest>,
        now: Tick,
    ) -> Option<usize> {
        let with_index = |index| Some((index, candidate(index)?));
        let (count, is_candidate) = (members.len(), |index: &usize| candidate(*index).is_some());
        match (strategy, key) {
            _ if count < 2 => (0..count).find(is_candidate),
            (Strategy::Weighted, _) if count <= FEW => None,
            (Strategy::Weighted, _) => {
                let turns = (0..MAX_DRAWS).map(|_| self.turn.fetch_add(1, Relaxed) as u64);
                turns.map(|turn| members.by_weight(turn)).find(is_candidate)
            }
            (Strategy::Hashed, Some(key)) => members.by_key(key, |index| is_candidate(&index)),
            (Strategy::RoundRobin | Strategy::Hashed, _) => {
                // It goes on for as long as it takes, since endpoints that are out may be neighbours.
                (0..count).map(|_| self.turn.fetch_add(1, Relaxed) % count).find(is_candidate)
            }
            (Strategy::LeastLoaded, _) => {
                let mut drawn =
                    (0..MAX_DRAWS).map(|_| fastrand::usize(..count)).filter_map(with_index);
                let one = drawn.next()?;
                let other = drawn.find(|other| other.0 != one.0)?;
                Some(if is_less_loaded(other.1, one.1, now) { other.0 } else { one.0 })
            }
        }
    }

    /// Each gains its weight in credit, and the one with the most pays for all.
    fn most_owed<'a>(
        &self,
        candidates: impl Iterator<Item = (usize, &'a EndpointStats)>,
    ) -> Option<(usize, &'a EndpointStats)> {
        let (_weighing, mut total) = (self.weighing.lock(), 0);
        let chosen = candidates.min_by_key(|(_, stats)| {
            let weight = i64::from(stats.weight.get());
            total += weight;
            -(stats.credit.fetch_add(weight, Relaxed) + weight)
        })?;
        chosen.1.credit.fetch_sub(total, Relaxed);
        Some(chosen)
    }
}

/// An endpoint that has not answered yet is taken to be as fast as the other.
fn is_less_loaded(one: &EndpointStats, other: &EndpointStats, now: Tick) -> bool {
    let [(own, own_penalty), (others, others_penalty)] = [one, other].map(|stats| {
        let load = stats.load.lock();
        (load.latency(now), load.penalty_factor(now))
    });
    let (own, others) = own.zip(others).unwrap_or((1.0, 1.0));
    let load = |stats: &EndpointStats, latency: f64, penalty: f64| {
        latency.max(1e-6) * penalty * (stats.in_flight.load(Relaxed) + 1) as f64
    };
    let weight = |stats: &EndpointStats| f64::from(stats.weight.get());
    load(one, own, own_penalty) * weight(other) < load(other, others, others_penalty) * weight(one)
}
