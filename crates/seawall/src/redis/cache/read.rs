//! Reading records, and checking them against the cache's invalidations in the same round trip.

use std::{iter::once, time::Duration};

use fred::{
    error::Error,
    types::{FromValue, Value},
};

use super::{
    hex,
    invalidations::{Invalidations, Stamp},
};
use crate::{
    redis::{
        dialer::describe,
        link::{Invocation, Link},
        script,
    },
    store::{Place, Reading, StoreError, Validity},
};

/// In a cluster the invalidations are on one node, and are asked for before the records' tags are
/// known. This many of the latest for each place are likely to reach back to when it was loaded.
const INVALIDATIONS_PER_PLACE: usize = 8;
const MAX_INVALIDATIONS: usize = 1024;

/// A place as it is stored, before its record is checked.
#[derive(Default)]
struct Stored {
    reading: Reading,
    /// Present if there is a record.
    stamp: Option<Stamp>,
    is_expired: bool,
}

/// The reply of one script.
struct Found {
    places: Vec<Stored>,
    invalidations: Option<Invalidations>,
}

impl Link {
    pub(super) async fn read(
        &self,
        places: &[Place],
    ) -> Result<Vec<(Reading, Validity)>, StoreError> {
        let Some(Place { cache, .. }) = places.first() else { return Ok(Vec::new()) };
        let (keys, patience) = (&self.context.keys, self.patience());
        self.check_history(cache, patience).await?;

        let (together, invalidations) = (self.places_per_script(), keys.invalidations(cache));
        let is_cluster = together == 1;
        let read = |places: &[Place]| {
            let names = places.iter().map(|place| keys.place(place));
            let names = names.chain((!is_cluster).then(|| invalidations.clone()));
            let are_alike = places.iter().all(|place| place.variant == places[0].variant);
            let named = if are_alike { &places[..1] } else { places };
            let variants = named.iter().map(|place| hex(place.variant));
            Invocation::new(
                &script::READ,
                names,
                once((places.len() as i64).into()).chain(variants),
            )
        };
        let count = (places.len() * INVALIDATIONS_PER_PLACE).min(MAX_INVALIDATIONS);
        let latest = is_cluster.then(|| self.invalidations(cache, count, []));
        let scripts = places.chunks(together).map(read).chain(latest).collect();
        let mut replies = self.run_all(scripts, patience).await?;

        let mut latest: Option<Invalidations> =
            replies.pop_if(|_| is_cluster).map(parse).transpose()?;
        let found: Vec<Found> = replies.into_iter().map(parse).collect::<Result<_, _>>()?;
        let stamps = found.iter().flat_map(|found| &found.places).flat_map(|place| &place.stamp);
        if latest.as_ref().is_some_and(|latest| !stamps.clone().all(|stamp| latest.cover(stamp))) {
            let exact = vec![self.invalidations(cache, 1, stamps)];
            latest = self.run_all(exact, patience).await?.pop().map(parse).transpose()?;
        }

        let mut readings = Vec::with_capacity(places.len());
        for Found { places, invalidations } in found {
            let invalidations = invalidations.as_ref().or(latest.as_ref());
            readings.extend(places.into_iter().map(|place| place.checked(invalidations)));
        }
        Ok(readings)
    }

    /// Asks for the cache's latest `count` invalidations, and for those that bear on these records.
    pub(super) fn invalidations<'a>(
        &self,
        cache: &str,
        count: usize,
        stamps: impl IntoIterator<Item = &'a Stamp>,
    ) -> Invocation {
        let tags: String = stamps.into_iter().map(|stamp| &*stamp.tags).collect();
        let key = self.context.keys.invalidations(cache);
        Invocation::new(&script::VALIDATE, [key], [(count as i64).into(), tags.into()])
    }
}

pub(super) fn parse<T: FromValue>(reply: Value) -> Result<T, StoreError> {
    reply.convert().map_err(describe)
}

impl FromValue for Found {
    fn from_value(reply: Value) -> Result<Self, Error> {
        let (now, fields, invalidations): (u64, Value, Value) = reply.convert()?;
        let mut fields = fields.into_array().into_iter();
        let mut places = Vec::with_capacity(fields.len() / 2);
        while let Some((meta, record)) = fields.next().zip(fields.next()) {
            places.push(Stored::parse(&meta, record, now).unwrap_or_default());
        }
        let invalidations = (!invalidations.is_null()).then(|| invalidations.convert());
        Ok(Self { places, invalidations: invalidations.transpose()? })
    }
}

impl Stored {
    /// `None` if the place is empty or damaged. `written_at` in the scripts must agree with it.
    fn parse(meta: &Value, record: Value, now: u64) -> Option<Self> {
        let meta = str::from_utf8(meta.as_bytes()?).ok()?;
        let (meta, is_expired) =
            meta.strip_suffix(" expired").map_or((meta, false), |meta| (meta, true));
        let (written, rest) = meta.split_once(' ')?;
        let (time, tags) = rest.split_once(' ')?;
        let (version, time) = (written.parse().ok()?, time.parse().ok()?);
        if !tags.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let age = Duration::from_micros(now.saturating_sub(version));
        let record = record.as_bytes().map(|bytes| (bytes.to_vec(), age));
        let stamp = record.is_some().then(|| Stamp { time, tags: tags.into() });
        Some(Self { reading: Reading { version, record }, stamp, is_expired })
    }

    fn checked(self, invalidations: Option<&Invalidations>) -> (Reading, Validity) {
        let Self { reading, stamp, is_expired } = self;
        match invalidations.zip(stamp).and_then(|(all, stamp)| all.validity(&stamp)) {
            Some(validity) => (reading, if is_expired { Validity::Expired } else { validity }),
            None => (Reading { record: None, ..reading }, Validity::Expired),
        }
    }
}
