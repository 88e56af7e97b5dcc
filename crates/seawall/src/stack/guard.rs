//! One type for a stack that guards closures.

use std::ops::Deref;

use seawall_core::{
    opaque_debug,
    policy::Off,
    watch::{Visit, Watched},
};

use super::{
    Stack,
    repeat::{AnyRepeat, IntoRepeat},
};

/// A stack that guards async closures, whichever layers it has.
///
/// It has no cache and no fallback, for their types depend on what a closure gives. `T` is what its
/// policies read, if you [give one](Stack::run_with) with each closure.
///
/// ```
/// use std::time::Duration;
///
/// use seawall::{prelude::*, stack::Guard};
///
/// struct Shop {
///     database: Guard,
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let stack = Stack::builder().breaker(Breaker::builder()).timeout(Duration::from_secs(2));
/// let shop = Shop { database: stack.build()?.into() };
///
/// let id = String::from("7");
/// let row = shop.database.run(async || id.parse::<u32>()).await?;
/// assert_eq!(row, 7);
/// # Ok(()) }
/// ```
pub struct Guard<T = ()>(Stack<T, Off, Off, AnyRepeat<T>>);

opaque_debug!(Guard<T>);

impl<T, R: IntoRepeat<T>> From<Stack<T, Off, Off, R>> for Guard<T> {
    fn from(Stack { guards, repeat, .. }: Stack<T, Off, Off, R>) -> Self {
        Self(Stack { guards, cache: Off, fallback: Off, repeat: repeat.into_repeat() })
    }
}

impl<T> Deref for Guard<T> {
    type Target = Stack<T, Off, Off, AnyRepeat<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> Clone for Guard<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched for Guard<T> {
    fn members(&self, visit: &mut Visit<'_>) {
        self.0.members(visit);
    }
}
