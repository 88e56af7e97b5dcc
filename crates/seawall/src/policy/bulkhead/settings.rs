//! A bulkhead's settings, and their builder.

use std::{
    hash::{BuildHasher, Hash},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use foldhash::fast::FixedState;
use seawall_core::{
    ConfigError,
    admission::AdmissionLayer,
    check::Check,
    settings::{Unit, unit},
    telemetry::Gauge,
    words,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Bulkhead, Compartments, KeyedCompartments, Priority,
    adaptive::{Controller, Range},
    automatic::Automatic,
    compartment::{Compartment, Control},
    waiter::Patience,
};
use crate::{
    key::{Extract, Extractor, Global, Keyed, PerRequest, RequestFn, keyed_builder},
    util::sync::Mutex,
};

const DEFAULT_LIMIT: usize = 1024;
/// Where an adaptive limit starts.
const DEFAULT_START: usize = 20;
/// Where no `max_wait` is set, a call waits this long at most, and less if the queue stands still.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MAX_STANDSTILL: Duration = Duration::from_secs(1);
const AUTOMATIC_QUEUE: usize = 1 << 16;

/// When an HTTP or gRPC call gives its permit back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// When the response's body ends, so that streams count.
    AtBodyEnd,
    /// When the response's head comes.
    AtHead,
}

words!(Release { "at_body_end" => AtBodyEnd, "at_head" => AtHead });

impl Unit for Range {
    const EXPECTED: &str = "the least and the most, such as [8, 128]";

    fn read(value: &Value) -> Option<Self> {
        let [min, max] = Vec::read(value)?.try_into().ok()?;
        Some(Self { min, max })
    }

    fn write(&self) -> Value {
        vec![self.min, self.max].into()
    }
}

/// A bulkhead's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(with = "unit")]
    pub(crate) max_concurrent: Option<usize>,
    #[serde(with = "unit")]
    pub(crate) adapt_within: Option<Range>,
    #[serde(with = "unit")]
    pub(crate) max_total: Option<usize>,
    #[serde(with = "unit")]
    pub(crate) queue: Option<usize>,
    #[serde(with = "unit")]
    pub(crate) max_wait: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) release: Option<Release>,
    #[serde(with = "unit")]
    pub(crate) reader_idle: Duration,
    #[serde(with = "unit")]
    pub(crate) max_keys: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "bulkhead".into(),
            max_concurrent: None,
            adapt_within: None,
            max_total: None,
            queue: None,
            max_wait: None,
            release: None,
            reader_idle: Duration::from_secs(30),
            max_keys: 10_000,
        }
    }
}

impl Settings {
    /// With the defaults that depend on other settings spelled out.
    pub(super) fn in_force(&self) -> Self {
        let max_concurrent = (!self.is_automatic()).then(|| self.limit());
        Self { max_concurrent, release: Some(self.release()), ..self.clone() }
    }

    pub(super) fn is_automatic(&self) -> bool {
        (self.max_concurrent, self.adapt_within, self.max_total) == (None, None, None)
            && self.release != Some(Release::AtBodyEnd)
    }

    pub(super) fn release(&self) -> Release {
        self.release.unwrap_or(if self.is_automatic() {
            Release::AtHead
        } else {
            Release::AtBodyEnd
        })
    }

    /// The limit, or where an adaptive one starts.
    pub(super) fn limit(&self) -> usize {
        match self.adapt_within {
            Some(Range { min, max }) => {
                self.max_concurrent.unwrap_or(DEFAULT_START).max(min).min(max)
            }
            None if self.is_automatic() => usize::MAX,
            None => self.max_concurrent.unwrap_or(DEFAULT_LIMIT),
        }
    }

    /// Whether compartments that were made under these settings can take those.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |it: &Self| {
            let start = it.adapt_within.map(|_| it.max_concurrent.unwrap_or(DEFAULT_START));
            (
                start,
                it.is_automatic(),
                it.max_total.is_some(),
                it.release(),
                it.reader_idle,
                it.max_keys,
            )
        };
        shape(self) == shape(other)
    }

    pub(super) fn compartment(&self, in_flight: &Gauge) -> Arc<Compartment> {
        let control = match self.adapt_within {
            Some(range) => {
                Control::Adaptive(Box::new(Mutex::new(Controller::new(range, self.limit()))))
            }
            None if self.is_automatic() => {
                Control::Automatic(Box::new(Mutex::new(Automatic::new())))
            }
            None => Control::Fixed(self.limit()),
        };
        Compartment::new(control, self, Some(in_flight.clone()))
    }

    /// `None` if there is no queue.
    pub(super) fn patience(&self) -> Option<Patience> {
        let usual = if self.is_automatic() {
            Some(AUTOMATIC_QUEUE)
        } else {
            self.max_wait.map(|_| self.limit())
        };
        let (length, max_wait) = (self.queue.or(usual)?, self.max_wait.unwrap_or(LONGEST_WAIT));
        let is_managed = self.max_wait.is_none();
        let max_standstill =
            if is_managed && !self.is_automatic() { MAX_STANDSTILL } else { max_wait };
        (length > 0).then_some(Patience { length, max_wait, max_standstill, is_managed })
    }
}

/// The settings of a [`Bulkhead`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BulkheadBuilder<K: Extractor = Global> {
    settings: Settings,
    extractor: K,
    priority: RequestFn<K, Priority>,
    tenant: RequestFn<K, u64>,
}

impl BulkheadBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            extractor: Global,
            priority: RequestFn::default(),
            tenant: RequestFn::default(),
        }
    }
}

impl<K: Extractor> BulkheadBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Lets up to this many calls for each key wait for a permit.
    pub fn queue(mut self, length: usize) -> Self {
        self.settings.queue = Some(length);
        self
    }

    /// Lets calls wait this long for a permit, in order of arrival whatever the load.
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
        self.settings.adapt_within = Some(Range { min: *range.start(), max: *range.end() });
        self
    }

    /// Keeps part of the limit for the calls that matter more.
    pub fn priority_by<T>(
        self,
        priority: impl Fn(&T) -> Priority + Send + Sync + 'static,
    ) -> BulkheadBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let mut builder = self.reading(|_| {});
        builder.priority.set("priority_by", &mut builder.extractor, priority);
        builder
    }

    /// Tells callers apart by this, and not by address, when the [queue](super#the-queue) gives each a
    /// fair share. It should be something that they cannot make up, such as an authenticated tenant.
    pub fn fair_share_by<T, Tenant: Hash>(
        self,
        tenant: impl Fn(&T) -> Tenant + Send + Sync + 'static,
    ) -> BulkheadBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let mut builder = self.reading(|_| {});
        let hash = move |request: &T| FixedState::default().hash_one(tenant(request));
        builder.tenant.set("fair_share_by", &mut builder.extractor, hash);
        builder
    }

    /// When a permit is given back.
    pub fn release(mut self, when: Release) -> Self {
        self.settings.release = Some(when);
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
    pub fn build(self) -> Result<Bulkhead<K>, ConfigError> {
        let Self { settings, extractor, priority, tenant } = self;
        let check = Check::layer(&settings.name)?;
        check.earlier(extractor.info().fault.as_ref())?;
        let is_range =
            settings.adapt_within.is_none_or(|range| (1..=range.max).contains(&range.min));
        check.that("adapt_within", is_range, "must start at 1 or more, and not be empty")?;
        check.positive("max_concurrent", Some(settings.limit()))?;
        let roomy = settings.max_total.is_none_or(|total| total >= settings.limit());
        check.that("max_total", roomy, "must be at least `max_concurrent`")?;
        check.positive("max_wait", settings.max_wait)?;
        check.positive("reader_idle", Some(settings.reader_idle))?;
        check.positive("max_keys", Some(settings.max_keys))?;
        let (name, compartments) = (settings.name.clone(), Arc::new(Compartments::new(settings)));
        let current = Arc::new(ArcSwap::new(compartments.clone()));
        let policy = KeyedCompartments { compartments, current, extractor, priority, tenant };
        AdmissionLayer::with_causes(&name, policy, &["overloaded", "denied"]).map(Bulkhead)
    }
}

keyed_builder!(BulkheadBuilder, priority, tenant);
