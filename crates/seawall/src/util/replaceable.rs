//! How a handle follows its policy through reloads.

use std::sync::{Arc, OnceLock};

/// The state of a policy that a reload can replace.
pub(crate) trait Replaceable: Sized {
    fn successor(&self) -> &OnceLock<Arc<Self>>;

    fn replace_with(&self, new: &Arc<Self>) {
        _ = self.successor().set(new.clone());
    }

    /// The state that is in this one's place now.
    fn current(self: &Arc<Self>) -> &Arc<Self> {
        self.successor().get().map_or(self, Self::current)
    }
}
