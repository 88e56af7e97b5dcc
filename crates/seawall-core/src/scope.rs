//! Thread-locals that hold a value while a layer calls or polls what is inside it.

use std::{cell::Cell, thread::LocalKey};

/// Puts a thread-local's earlier value back when dropped.
pub(crate) struct Scope<T: 'static>(&'static LocalKey<Cell<Option<T>>>, Option<T>);

impl<T> Scope<T> {
    #[inline(always)]
    pub(crate) fn enter(key: &'static LocalKey<Cell<Option<T>>>, value: Option<T>) -> Self {
        Self(key, key.replace(value))
    }
}

impl<T> Drop for Scope<T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.set(self.1.take());
    }
}
