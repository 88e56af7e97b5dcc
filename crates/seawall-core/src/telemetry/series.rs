//! One series, which counts on for a recorder that is installed after its layer was built.

use std::sync::{
    Arc, Once, OnceLock,
    atomic::{AtomicI64, Ordering::SeqCst},
};

use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder, with_recorder};

use super::{Labels, Metric};

static METADATA: Metadata<'_> = Metadata::new("seawall", Level::INFO, Some("seawall"));
const LATE: &str = "the metrics recorder was installed after seawall's layers were built. Counts are \
    kept, but each series appears only when it next changes, and earlier times are not in the \
    histograms. Install the recorder first";

#[derive(Debug)]
pub(super) struct Series<H> {
    metric: Metric,
    key: Key,
    handle: OnceLock<H>,
    /// The sum of the changes that were made while there was no recorder.
    missed: AtomicI64,
}

pub(super) trait Handle {
    fn register(recorder: &dyn Recorder, metric: Metric, key: &Key) -> Self;

    fn catch_up(&self, _missed: i64) {}
}

impl<H: Handle> Series<H> {
    pub(super) fn new(metric: Metric, layer: &Arc<str>, labels: Labels<'_>) -> Self {
        let others = labels.iter().map(|(name, value)| Label::new(*name, value.to_string()));
        let labels: Vec<_> =
            [Label::new("layer", layer.clone())].into_iter().chain(others).collect();
        let key = Key::from_parts(metric.name, labels);
        let handle = with_recorder(|recorder| {
            Some(H::register(recorder, metric, &key)).filter(|_| is_installed(recorder))
        });
        Self {
            metric,
            key,
            handle: handle.map(OnceLock::from).unwrap_or_default(),
            missed: 0.into(),
        }
    }

    /// `change` is what `apply` adds to a count.
    #[inline]
    pub(super) fn update(&self, change: i64, apply: impl FnOnce(&H)) {
        match self.handle.get() {
            Some(handle) => apply(handle),
            None => with_recorder(|recorder| self.update_late(recorder, change, apply)),
        }
    }

    fn update_late(&self, recorder: &dyn Recorder, change: i64, apply: impl FnOnce(&H)) {
        static WARNING: Once = Once::new();
        let register = || H::register(recorder, self.metric, &self.key);
        if is_installed(recorder) {
            WARNING.call_once(|| tracing::warn!("{LATE}"));
            apply(self.handle.get_or_init(register));
        } else {
            self.missed.fetch_add(change, SeqCst);
            apply(&register());
        }
        self.handle.get().inspect(|handle| handle.catch_up(self.missed.swap(0, SeqCst)));
    }
}

/// The facade does not say whether it has a recorder, but its stand-in has no size. A real one that
/// has none either is still told of every change, only more slowly.
fn is_installed(recorder: &dyn Recorder) -> bool {
    size_of_val(recorder) > 0
}

impl Handle for Counter {
    fn register(recorder: &dyn Recorder, metric: Metric, key: &Key) -> Self {
        recorder.describe_counter(metric.name.into(), None, metric.help.into());
        recorder.register_counter(key, &METADATA)
    }

    fn catch_up(&self, missed: i64) {
        self.increment(missed.unsigned_abs());
    }
}

impl Handle for Gauge {
    fn register(recorder: &dyn Recorder, metric: Metric, key: &Key) -> Self {
        recorder.describe_gauge(metric.name.into(), None, metric.help.into());
        recorder.register_gauge(key, &METADATA)
    }

    fn catch_up(&self, missed: i64) {
        self.increment(missed as f64);
    }
}

impl Handle for Histogram {
    fn register(recorder: &dyn Recorder, metric: Metric, key: &Key) -> Self {
        recorder.describe_histogram(metric.name.into(), None, metric.help.into());
        recorder.register_histogram(key, &METADATA)
    }
}
