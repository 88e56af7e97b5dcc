//! A write on its way through a cache or a coalescer.

use tokio::runtime::Handle;

use super::{Effect, SharingPolicy};

/// The resources that a write may have changed. If its caller leaves, they are expired.
pub(super) struct PendingWrite<F: SharingPolicy> {
    policy: F,
    keys: Vec<F::Key>,
}

impl<F: SharingPolicy> PendingWrite<F> {
    pub(super) fn new(policy: F, key: F::Key) -> Self {
        Self { policy, keys: vec![key] }
    }

    pub(super) async fn settle(mut self, effect: Effect<F::Key>) {
        match effect {
            Effect::Changed(keys) => {
                self.keys = keys;
                while let Some(key) = self.keys.pop() {
                    self.policy.clone().invalidate(key).await;
                }
            }
            Effect::Unknown => {
                while let Some(key) = self.keys.pop() {
                    self.policy.expire(key).await;
                }
            }
            Effect::Failed => self.keys.drain(..).for_each(|key| self.policy.expire_soon(key)),
        }
    }
}

impl<F: SharingPolicy> Drop for PendingWrite<F> {
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else { return };
        for key in self.keys.drain(..) {
            runtime.spawn(self.policy.expire(key));
        }
    }
}
