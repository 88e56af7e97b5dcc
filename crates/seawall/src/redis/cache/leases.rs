//! Taking, renewing and giving up leases, in one round trip however many there are.

use std::time::Duration;

use fred::types::Value;

use super::{
    hex,
    invalidations::{Invalidations, Stamp},
    read::parse,
};
use crate::{
    redis::{
        link::{Invocation, Link},
        script::{self, Script},
    },
    store::{Acquire, Acquired, Digest, End, Lease, Place, StoreError, Validity},
    util::time::FOREVER,
};

impl Link {
    pub(super) async fn acquire(
        &self,
        requests: &[(Place, Digest, Acquire)],
        time: Duration,
    ) -> Result<Vec<Acquired>, StoreError> {
        let Some((Place { cache, .. }, ..)) = requests.first() else { return Ok(Vec::new()) };
        let (context, patience) = (&self.context, self.patience());
        let arguments = requests.iter().map(|(place, owner, when)| {
            let (version, [channel, seized]) = match when {
                Acquire::IfUnchanged(version) => (version.to_string(), ["".into(), "".into()]),
                Acquire::ByInvalidating => (String::new(), context.seized(place, *owner)),
            };
            (place, [hex(*owner), millis(time), version.into(), channel, seized])
        });
        let leases = self.run_all(self.for_places(&script::ACQUIRE, arguments), patience);
        let stamp = async {
            self.check_history(cache, patience).await?;
            let invalidations = context.keys.invalidations(cache);
            self.run::<String>(&script::STAMP, &[&invalidations], [], patience).await
        };
        let (held, stamp) = tokio::join!(leases, stamp);
        if requests.iter().any(|(.., when)| *when == Acquire::ByInvalidating) {
            self.note_change();
        }
        let acquired = |(held, (_, owner, _)): (i64, &(_, Digest, _))| {
            Ok(match u64::try_from(held) {
                Ok(0) => Acquired::Granted(Lease { owner: *owner, stamp: stamp.clone()? }),
                Ok(micros) => Acquired::Held(Duration::from_micros(micros)),
                Err(_) => Acquired::Changed,
            })
        };
        numbers(held?)?.into_iter().zip(requests).map(acquired).collect()
    }

    pub(super) async fn renew(
        &self,
        leases: &[(Place, Lease)],
        time: Duration,
    ) -> Result<Vec<bool>, StoreError> {
        let arguments =
            leases.iter().map(|(place, lease)| (place, [hex(lease.owner), millis(time)]));
        let scripts = self.for_places(&script::RENEW, arguments);
        let renewed = numbers(self.run_all(scripts, self.patience()).await?)?;
        Ok(renewed.into_iter().map(|renewed| renewed == 1).collect())
    }

    /// A record is checked while it is written. If it is outdated, every reader finds that too.
    pub(super) async fn release(
        &self,
        mut leases: Vec<(Place, Lease, End)>,
    ) -> Result<Vec<bool>, StoreError> {
        let Some(cache) = leases.first().map(|(place, ..)| place.cache.clone()) else {
            return Ok(Vec::new());
        };
        let (patience, mut stamps) = (self.patience(), Vec::new());
        let arguments = leases.iter_mut().map(|(place, lease, end)| {
            let [channel, released] = self.context.released(place, !matches!(end, End::Abandoned));
            let (action, bytes, tags, keep_for) = match end {
                End::Write(record) => {
                    let tags: String = record.tags.iter().map(Digest::to_string).collect();
                    ("write", std::mem::take(&mut record.bytes), Some(tags), record.keep_for)
                }
                End::Delete => ("delete", Vec::new(), None, Duration::ZERO),
                End::Empty | End::Abandoned => ("keep", Vec::new(), None, Duration::ZERO),
            };
            let time = lease.stamp.parse().unwrap_or(0);
            stamps.push(tags.clone().map(|tags| Stamp { time, tags }));
            let (owner, record, stamp) =
                (hex(lease.owner), Value::Bytes(bytes.into()), lease.stamp.as_str().into());
            let tags = tags.unwrap_or_default().into();
            (
                &*place,
                [owner, channel, released, action.into(), record, stamp, tags, millis(keep_for)],
            )
        });
        let mut scripts = self.for_places(&script::RELEASE, arguments);

        let writes = stamps.iter().any(Option::is_some);
        if writes {
            self.check_history(&cache, patience).await?;
            scripts.push(self.invalidations(&cache, 2, stamps.iter().flatten()));
        }
        let mut replies = self.run_all(scripts, patience).await?;
        let invalidations: Option<Invalidations> =
            replies.pop_if(|_| writes).map(parse).transpose()?;
        let is_current = |stamp: &Stamp| {
            invalidations.as_ref().and_then(|all| all.validity(stamp)) == Some(Validity::Current)
        };
        let released = numbers(replies)?.into_iter().zip(&stamps);
        Ok(released
            .map(|(held, stamp)| held == 1 && stamp.as_ref().is_none_or(is_current))
            .collect())
    }

    /// As few invocations as can run a script that uses `each_place` on all these places.
    fn for_places<'a, const N: usize>(
        &self,
        script: &'static Script,
        mut places: impl ExactSizeIterator<Item = (&'a Place, [Value; N])>,
    ) -> Vec<Invocation> {
        let (together, mut invocations) = (self.places_per_script(), Vec::new());
        while places.len() > 0 {
            let (mut keys, mut arguments) = (Vec::new(), Vec::new());
            for (place, own) in places.by_ref().take(together) {
                keys.push(self.context.keys.place(place));
                arguments.push(hex(place.variant));
                arguments.extend(own);
            }
            invocations.push(Invocation::new(script, keys, arguments));
        }
        invocations
    }
}

/// What `each_place` gave for each place, in order.
fn numbers(replies: Vec<Value>) -> Result<Vec<i64>, StoreError> {
    replies.into_iter().flat_map(Value::into_array).map(parse).collect()
}

/// Rounded up, for Redis takes no expiry of zero.
fn millis(time: Duration) -> Value {
    (time.min(FOREVER).as_micros().div_ceil(1000).max(1) as i64).into()
}
