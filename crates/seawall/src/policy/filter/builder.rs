use std::{f64::consts::LN_2, fmt, sync::Arc};

use seawall_core::{ConfigError, check::Check};

use super::{FilterState, KeyFilter};
use crate::store::{FilterShape, FilterStore};

const MIN_BYTES: f64 = 64.0;
/// Redis's strings hold no more.
const MAX_BYTES: f64 = (512u32 << 20) as f64;

/// The settings of a [`KeyFilter`].
#[derive(Clone)]
#[must_use]
pub struct KeyFilterBuilder {
    name: Option<Arc<str>>,
    capacity: u64,
    error_rate: f64,
    store: Option<Arc<dyn FilterStore>>,
}

impl KeyFilterBuilder {
    pub(super) fn new(capacity: u64) -> Self {
        Self { name: None, capacity, error_rate: 0.01, store: None }
    }

    /// Names the filter in logs and errors, and in a shared store, which needs a name.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The share of absent keys that it admits when it is at its capacity.
    pub fn error_rate(mut self, share: f64) -> Self {
        self.error_rate = share;
        self
    }

    /// Shares the filter with every instance that has one of the same name and size.
    pub fn shared(mut self, store: impl FilterStore) -> Self {
        self.store = Some(Arc::new(store));
        self
    }

    /// Checks the settings and makes the filter, which is not loaded yet.
    pub fn build(self) -> Result<KeyFilter, ConfigError> {
        let name = self.name.clone().unwrap_or_else(|| "key_filter".into());
        let check = Check::layer(&name)?;
        check.shared_name(self.store.is_none() || self.name.is_some())?;
        check.positive("capacity", Some(self.capacity))?;
        check.share("error_rate", Some(self.error_rate))?;

        let hashes = (-self.error_rate.log2()).max(1.0);
        let bytes = (self.capacity as f64 * hashes / LN_2 / 8.0).ceil().max(MIN_BYTES);
        check.that("capacity", bytes <= MAX_BYTES, "needs more than 512 MiB at this error rate")?;
        let shape = FilterShape { name, bytes: bytes as usize, hashes: hashes.round() as u32 };
        Ok(KeyFilter(Arc::new(FilterState::new(shape, self.store))))
    }
}

impl fmt::Debug for KeyFilterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyFilterBuilder").finish_non_exhaustive()
    }
}
