//! Many keys, with one call to the origin and one call to the shared store for each step.
//!
//! Each key takes the way of a single one, in a [`Fetch`](super::fetch::Fetch) of its own, and so
//! has all its guarantees. But where that would call the store or the origin, it puts its request
//! in a queue. Once no key can go further, the [`Driver`] sends each queue as one call, as
//! DataLoader does.
//!
//! A batch loads the keys that it leads without waiting for those that others lead. So two batches
//! never wait for each other in a ring.

mod driver;
mod queue;
mod store;

use parking_lot::Mutex;
use seawall_core::{BoxFuture, Deadline};

pub(super) use self::driver::{Driver, Running};
use self::store::StoreQueues;
use super::background::Background;

/// What the keys of a batch share.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) store: StoreQueues,
    /// False if the loader borrows from its caller, and so must end when that leaves.
    pub(super) can_detach: bool,
    /// Loads that no longer have a caller, until the driver takes them.
    adopted: Mutex<Vec<(Background, BoxFuture<()>)>>,
}

impl Batch {
    fn detachable() -> Self {
        Self { can_detach: true, ..Self::default() }
    }

    /// Takes over a load whose key has been answered or given up.
    pub(super) fn adopt(&self, kind: Background, load: impl Future + Send + 'static) {
        let load = Deadline::scope(None, async { _ = load.await });
        self.adopted.lock().push((kind, Box::pin(load)));
    }
}
