//! The endpoints as they stand at one moment, with the tables that make a choice among many quick.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use quick_cache::sync::Cache;

use super::endpoint::{Endpoint, EndpointStats};
use crate::key::Digest;

const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
/// To score so many endpoints takes about as long as to remember a new key.
const QUICK_TO_SCORE: usize = 256;
const REMEMBERED_KEYS: usize = 16_384;

/// In order of name.
pub(super) struct Members<S> {
    endpoints: Vec<Arc<Endpoint<S>>>,
    shares: OnceLock<Shares>,
    /// The endpoint that each recent key goes to, which among many takes long to work out.
    homes: OnceLock<Cache<Digest, usize>>,
}

/// The weights, laid end to end. Steps of about the golden ratio of their sum visit every point once in
/// a cycle, and as evenly as any steps can (Knuth, "The Art of Computer Programming", 6.4).
struct Shares {
    groups: Vec<Group>,
    total: u64,
    step: u64,
}

/// The endpoints that have one weight. Even a large fleet has few such groups.
struct Group {
    weight: u64,
    /// The sum of the weights in the groups before it.
    start: u64,
    /// Each one's seed and index.
    endpoints: Vec<(u64, usize)>,
}

impl<S> Members<S> {
    pub(super) fn new(endpoints: Vec<Arc<Endpoint<S>>>) -> Self {
        Self { endpoints, shares: OnceLock::new(), homes: OnceLock::new() }
    }

    /// The index of the endpoint that has this turn, by weight. There must be one.
    #[inline]
    pub(super) fn by_weight(&self, turn: u64) -> usize {
        let Shares { groups, total, step } = self.shares();
        let point = (u128::from(turn) * u128::from(*step) % u128::from(*total)) as u64;
        let group = &groups[groups.partition_point(|group| group.start <= point) - 1];
        group.endpoints[((point - group.start) / group.weight) as usize].1
    }

    /// The index of the candidate that has the highest [`score`] for a key.
    pub(super) fn by_key(
        &self,
        key: Digest,
        is_candidate: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let best =
            if self.len() > QUICK_TO_SCORE { self.home(key) } else { self.highest(key, |_| true) }?;
        if is_candidate(best) { Some(best) } else { self.highest(key, is_candidate) }
    }

    fn home(&self, key: Digest) -> Option<usize> {
        let homes = self.homes.get_or_init(|| Cache::new(REMEMBERED_KEYS));
        homes
            .get(&key)
            .or_else(|| self.highest(key, |_| true).inspect(|home| homes.insert(key, *home)))
    }

    /// Among equal weights the highest draw wins, which spares the others a logarithm.
    #[inline]
    fn highest(&self, key: Digest, is_candidate: impl Fn(usize) -> bool) -> Option<usize> {
        let of_each_weight = self.shares().groups.iter().filter_map(|group| {
            let mut best = None;
            for (seed, index) in &group.endpoints {
                let draw = draw(*seed, key);
                if best.is_none_or(|(highest, _)| draw > highest) && is_candidate(*index) {
                    best = Some((draw, *index));
                }
            }
            best.map(|(_, index)| index)
        });
        let score = |index: &usize| score(&self[*index].stats, key);
        of_each_weight.max_by(|one, other| score(one).total_cmp(&score(other)))
    }

    fn shares(&self) -> &Shares {
        self.shares.get_or_init(|| Shares::of(self.iter().map(|endpoint| &*endpoint.stats)))
    }
}

impl<S> Deref for Members<S> {
    type Target = [Arc<Endpoint<S>>];

    fn deref(&self) -> &Self::Target {
        &self.endpoints
    }
}

impl Shares {
    fn of<'a>(endpoints: impl Iterator<Item = &'a EndpointStats>) -> Self {
        let mut by_weight = BTreeMap::<_, Vec<_>>::new();
        for (index, stats) in endpoints.enumerate() {
            by_weight.entry(u64::from(stats.weight.get())).or_default().push((stats.seed, index));
        }
        let (mut groups, mut total) = (Vec::new(), 0);
        for (weight, endpoints) in by_weight {
            let start = total;
            total += weight * endpoints.len() as u64;
            groups.push(Group { weight, start, endpoints });
        }
        let mut steps = (total as f64 * GOLDEN_RATIO) as u64..total;
        Self { groups, total, step: steps.find(|step| are_coprime(*step, total)).unwrap_or(1) }
    }
}

fn are_coprime(one: u64, other: u64) -> bool {
    if other == 0 { one == 1 } else { are_coprime(other, one % other) }
}

/// Rendezvous hashing: a key goes to the endpoint that draws the highest score for it. The draws
/// are independent, so taking an endpoint away changes no other's keys. Instances of different
/// releases must agree, so it must never change.
pub(super) fn score(stats: &EndpointStats, key: Digest) -> f64 {
    let chance = (draw(stats.seed, key) as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(stats.weight.get()) / -chance.ln()
}

/// 52 bits.
#[inline]
fn draw(seed: u64, key: Digest) -> u64 {
    let mut bits = u128::from_le_bytes(key.0) as u64 ^ seed;
    for multiplier in [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb] {
        bits = (bits ^ (bits >> 31)).wrapping_mul(multiplier);
    }
    bits >> 12
}
