//! Whether a record is as late as every invalidation of its tags.

use std::collections::HashMap;

use fred::{
    error::Error,
    types::{FromValue, Value},
};

use crate::store::Validity;

/// When a record's load began, and the record's tags, as its `m:` field has them.
#[derive(Clone, Debug)]
pub(super) struct Stamp {
    /// The time of the cache's latest invalidation as the load began.
    pub(super) time: u64,
    /// 32 hex digits for each.
    pub(super) tags: String,
}

/// Some of a cache's invalidations, as they stood at one moment.
#[derive(Debug)]
pub(super) struct Invalidations {
    /// When each tag was last invalidated, with `*` and `lost`.
    times: HashMap<String, u64>,
    latest: u64,
    /// None after this time is left out.
    complete_after: u64,
}

impl FromValue for Invalidations {
    fn from_value(reply: Value) -> Result<Self, Error> {
        let (complete_after, times): (u64, HashMap<String, u64>) = reply.convert()?;
        Ok(Self { latest: times.values().copied().max().unwrap_or(0), times, complete_after })
    }
}

impl Invalidations {
    /// Whether they can judge a record although they were read apart from it, and without its tags.
    pub(super) fn cover(&self, stamp: &Stamp) -> bool {
        // A later stamp may be that of a load that began after they were read.
        stamp.time <= self.latest && (stamp.tags.is_empty() || stamp.time >= self.complete_after)
    }

    /// `None` if the record has been invalidated.
    pub(super) fn validity(&self, stamp: &Stamp) -> Option<Validity> {
        let is_later = |name: &str| self.times.get(name).is_some_and(|time| *time > stamp.time);
        let mut tags = stamp.tags.as_bytes().chunks(32).flat_map(str::from_utf8);
        // Without `*` the set has been lost, and so has the knowledge of what is outdated.
        if !self.times.contains_key("*") || is_later("*") || tags.any(is_later) {
            return None;
        }
        // `lost` is when invalidations were last lost. A stamp later than all here is from those too.
        let may_be_outdated = is_later("lost") || stamp.time > self.latest;
        Some(if may_be_outdated { Validity::Expired } else { Validity::Current })
    }
}
