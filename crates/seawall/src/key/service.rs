//! Telling apart the services that one layer wraps, where requests do not.

use std::sync::{
    Once, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use seawall_core::protocol::ServiceId;

use super::{Digest, Digester};

const UNADDRESSED: &str = "one layer wraps several clients whose requests name no host, so each \
    has state of its own that no other instance shares. To share it, give requests an authority, \
    as with a tonic client's `with_origin`";

/// The services that one layer has wrapped.
#[derive(Debug)]
pub(crate) struct Services {
    first: OnceLock<u64>,
    has_several: AtomicBool,
    /// Instances may wrap their clients in any order, so they must not agree on the names.
    salt: Digest,
    warning: Once,
}

impl Default for Services {
    fn default() -> Self {
        let (first, has_several) = Default::default();
        Self { first, has_several, salt: Digest::unique(), warning: Once::new() }
    }
}

impl Services {
    /// Notes one more, unless it is known already.
    pub(crate) fn add(&self, service: ServiceId) {
        if *self.first.get_or_init(|| service.number) != service.number && !self.has_several() {
            self.has_several.store(true, Relaxed);
        }
    }

    pub(crate) fn has_several(&self) -> bool {
        self.has_several.load(Relaxed)
    }

    /// What sets this service apart, or `None` if it is the only one or none in particular.
    pub(crate) fn name(&self, service: ServiceId) -> Option<Digest> {
        (service.number > 0 && (service.is_one_of_several || self.has_several())).then(|| {
            self.warning.call_once(|| tracing::warn!("{UNADDRESSED}"));
            Digester::new("service").field(self.salt.0).field(service.number.to_le_bytes()).digest()
        })
    }
}
