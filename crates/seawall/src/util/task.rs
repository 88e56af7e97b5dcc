//! Background tasks that end with the layer that they work for.

use tokio::{runtime::Handle, sync::watch};

/// Held by a layer's handles and services, and never by its tasks.
#[derive(Debug)]
pub(crate) struct KeepAlive(
    #[expect(dead_code, reason = "its drop is the signal")] watch::Sender<()>,
);

/// Spawns tasks that end when the [`KeepAlive`] is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Alive(watch::Receiver<()>);

impl Alive {
    pub(crate) fn new() -> (KeepAlive, Self) {
        let (sender, receiver) = watch::channel(());
        (KeepAlive(sender), Self(receiver))
    }

    pub(crate) fn spawn(&self, task: impl Future + Send + 'static) {
        let mut owner = self.0.clone();
        // Outside a runtime, as when one shuts down, there is nothing left to do the work for.
        let Ok(runtime) = Handle::try_current() else { return };
        runtime.spawn(async move {
            tokio::select! {
                _ = task => {}
                _ = owner.changed() => {}
            }
        });
    }
}
