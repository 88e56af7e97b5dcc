use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use super::{Bulkhead, Compartments, adaptive::Range, compartment::Compartment};
use crate::{
    ConfigError,
    config::Check,
    gate::{Door, Queue, keyed_builder},
    key::{Global, Keyed, PerRequest, Reader, Reads},
    telemetry::Gauge,
};

const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(1);

/// When an HTTP or gRPC call gives its permit back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// When the response's body ends, so that streams count.
    AtBodyEnd,
    /// When the response's head comes.
    AtHead,
}

/// Which calls a bulkhead sheds first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Admitted while under 60% of the limit is in use. It never queues.
    Low,
    /// Admitted while under 85% of the limit is in use.
    Normal,
    /// Admitted up to the limit, ahead of any queue.
    High,
}

impl Priority {
    pub(super) fn share_of(self, limit: usize) -> usize {
        let percent = match self {
            Self::Low => 60,
            Self::Normal => 85,
            Self::High => return limit,
        };
        (limit.saturating_mul(percent) / 100).max(1)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) max_concurrent: usize,
    pub(super) adaptive: Option<Range>,
    pub(super) max_total: Option<usize>,
    queue: Option<usize>,
    max_wait: Option<Duration>,
    pub(super) release: Release,
    pub(super) reader_idle: Duration,
    pub(super) max_keys: usize,
}

impl Settings {
    pub(super) fn compartment(&self, in_flight: &Gauge) -> Arc<Compartment> {
        Compartment::new(self.max_concurrent, self.adaptive, self, Some(in_flight.clone()))
    }

    pub(super) fn queue(&self) -> Option<Queue> {
        let length = self.queue.or(self.max_wait.map(|_| self.max_concurrent))?;
        let max_wait = self.max_wait.unwrap_or(DEFAULT_MAX_WAIT);
        (length > 0).then_some(Queue { length, max_wait })
    }
}

/// The settings of a [`Bulkhead`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BulkheadBuilder<K = Global> {
    settings: Settings,
    reader: K,
}

impl BulkheadBuilder {
    pub(super) fn new(max_concurrent: usize) -> Self {
        let settings = Settings {
            name: "bulkhead".into(),
            max_concurrent,
            adaptive: None,
            max_total: None,
            queue: None,
            max_wait: None,
            release: Release::AtBodyEnd,
            reader_idle: Duration::from_secs(30),
            max_keys: 10_000,
        };
        Self { settings, reader: Global }
    }
}

impl<K: Reader> BulkheadBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Lets up to this many calls for each key wait for a permit, in order of arrival.
    pub fn queue(mut self, length: usize) -> Self {
        self.settings.queue = Some(length);
        self
    }

    /// Lets calls wait this long for a permit.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.settings.max_wait = Some(time);
        self
    }

    /// For a keyed bulkhead, also limits the calls of all keys together.
    pub fn max_total(mut self, limit: usize) -> Self {
        self.settings.max_total = Some(limit);
        self
    }

    /// Lets the limit move within this range, to wherever latency starts to rise. The number that
    /// the builder began with is where it starts.
    pub fn adapt_within(mut self, range: RangeInclusive<usize>) -> Self {
        self.settings.adaptive = Some(Range { min: *range.start(), max: *range.end() });
        self
    }

    /// Keeps part of the limit for the calls that matter more.
    pub fn priority_by<T>(
        self,
        priority: impl Fn(&T) -> Priority + Send + Sync + 'static,
    ) -> BulkheadBuilder<PerRequest<T>>
    where
        K: Reads<T>,
    {
        self.reading(|reader| reader.closures().priority = Some(Arc::new(priority)))
    }

    /// When a permit is given back.
    pub fn release(mut self, when: Release) -> Self {
        self.settings.release = when;
        self
    }

    /// How long a caller may leave its response unread before the permit is free for others.
    ///
    /// If it reads on later it needs a permit again, and its stream is cut if there is none.
    pub fn reader_idle(mut self, time: Duration) -> Self {
        self.settings.reader_idle = time;
        self
    }

    /// How many keys can have calls in flight under a limit of their own.
    pub fn max_keys(mut self, count: usize) -> Self {
        self.settings.max_keys = count;
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(mut self) -> Result<Bulkhead<K>, ConfigError> {
        if let Some(Range { min, max }) = self.settings.adaptive {
            self.settings.max_concurrent = self.settings.max_concurrent.max(min).min(max);
        }
        let settings = &self.settings;
        let check = Check::layer(&settings.name)?;
        check.earlier(self.reader.fault())?;
        let is_range = settings.adaptive.is_none_or(|range| (1..=range.max).contains(&range.min));
        check.that("adapt_within", is_range, "must start at 1 or more, and not be empty")?;
        check.positive("max_concurrent", Some(settings.max_concurrent))?;
        let roomy = settings.max_total.is_none_or(|total| total >= settings.max_concurrent);
        check.that("max_total", roomy, "must be at least `max_concurrent`")?;
        check.positive("max_wait", settings.max_wait)?;
        check.positive("reader_idle", Some(settings.reader_idle))?;
        check.positive("max_keys", Some(settings.max_keys))?;
        Ok(Bulkhead(Door::new(
            &self.settings.name.clone(),
            Compartments::new(self.settings),
            self.reader,
        )))
    }
}

keyed_builder!(BulkheadBuilder);
