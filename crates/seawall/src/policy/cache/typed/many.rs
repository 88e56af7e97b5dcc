//! Looking up many keys at once.

use std::hash::Hash;

use foldhash::{HashMap, HashMapExt};
use futures_util::future::BoxFuture;
use seawall_core::Error;

use super::{
    AnyError, Cache, Cached, LoadError,
    loader::{ClosureLoader, Lookup},
};
use crate::policy::{
    cache::{
        batch::{Driver, Running},
        fetch::Fetch,
    },
    share::VariantKey,
};

type Loaded<V, E> = Result<V, LoadError<E>>;
type Lookups<V, E> = Result<Vec<Cached<V>>, Error<LoadError<E>>>;

impl<K, T> Cache<K, Option<T>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    T: Clone + Send + Sync + 'static,
{
    /// The value of each key, in the order given, with one call of `load` for all that are missing.
    ///
    /// `load` gives the rows that exist, with their keys and in any order. A key that it leaves out
    /// is `None`, and is remembered as "not found". Each key is treated as
    /// [`get_or_load`](Self::get_or_load) treats one, so `load` is not given keys that another
    /// caller or instance is loading. Only if such a load ends with nothing to share is a clone of
    /// `load` called again, for its keys.
    ///
    /// It is an error if any key has neither a value nor a stale one.
    ///
    /// `load` may run in the background after this returns, so it must own what it uses. For one
    /// that borrows, use [`get_many_or_load_scoped`](Self::get_many_or_load_scoped).
    ///
    /// ```
    /// use seawall::prelude::*;
    ///
    /// async fn select_names(ids: &[u32]) -> std::io::Result<Vec<(u32, String)>> {
    ///     Ok(ids.iter().filter(|id| **id < 10).map(|id| (*id, format!("user {id}"))).collect())
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// let names = Cache::builder().build()?;
    /// let page = names.get_many_or_load([7, 99], async |missing| select_names(&missing).await).await?;
    /// assert_eq!([page[0].as_deref(), page[1].as_deref()], [Some("user 7"), None]);
    /// # Ok(()) }
    /// ```
    pub fn get_many_or_load<Fut, Rows, E, Kind>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
    ) -> impl Future<Output = Result<Vec<Cached<Option<T>>>, Error<LoadError<E>>>> + Send
    where
        Fut: Future<Output = Result<Rows, E>> + Send + 'static,
        Rows: IntoIterator<Item = (K, T)>,
        E: AnyError<Kind>,
    {
        let share: fn(E) -> _ = LoadError::new;
        self.get_many(keys.into_iter().collect(), move || {
            Driver::owning(&self.0.engine, Box::new(move |keys| rows(keys, load.clone(), share)))
        })
    }

    /// As [`get_many_or_load`](Self::get_many_or_load), for a loader that borrows from its caller.
    /// It gives up what [`get_or_load_scoped`](Self::get_or_load_scoped) does.
    pub fn get_many_or_load_scoped<'a, Fut, Rows, E, Kind>(
        &'a self,
        keys: impl IntoIterator<Item = K>,
        load: impl FnOnce(Vec<K>) -> Fut + Clone + Send + 'a,
    ) -> impl Future<Output = Result<Vec<Cached<Option<T>>>, Error<LoadError<E>>>> + Send
    where
        Fut: Future<Output = Result<Rows, E>> + Send + 'a,
        Rows: IntoIterator<Item = (K, T)>,
        E: AnyError<Kind>,
    {
        let share: fn(E) -> _ = LoadError::new;
        self.get_many(keys.into_iter().collect(), move || {
            Driver::scoped(&self.0.engine, Box::new(move |keys| rows(keys, load.clone(), share)))
        })
    }
}

impl<K, V> Cache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Takes what it can from the local tier, and makes one batch of the other keys.
    async fn get_many<'a, E: Send + Sync + 'static>(
        &self,
        keys: Vec<K>,
        driver: impl FnOnce() -> Driver<'a, K, V, Loaded<V, E>>,
    ) -> Lookups<V, E> {
        let (mut answers, mut missing) = (Vec::with_capacity(keys.len()), Vec::new());
        // Where each missing key first comes, and where it comes again.
        let (mut firsts, mut positions, mut repeats) = (HashMap::new(), Vec::new(), Vec::new());
        for (position, key) in keys.into_iter().enumerate() {
            let mut slot = VariantKey::first(key);
            let hit = self.local_hit(&mut slot);
            if hit.is_none() {
                let first = *firsts.entry(slot.key.clone()).or_insert(position);
                if first == position {
                    positions.push(position);
                    missing.push(slot.key);
                } else {
                    repeats.push((first, position));
                }
            }
            answers.push(hit);
        }
        if !missing.is_empty() {
            for (position, lookup) in
                positions.into_iter().zip(self.fetch_all(driver(), missing).await)
            {
                answers[position] = Some(lookup?);
            }
        }
        for (first, position) in repeats {
            answers[position] = answers[first].clone();
        }
        Ok(answers.into_iter().flatten().collect())
    }

    pub(super) fn fetch_all<'a, E: Send + Sync + 'static>(
        &self,
        driver: Driver<'a, K, V, Loaded<V, E>>,
        keys: Vec<K>,
    ) -> Running<'a, K, V, Loaded<V, E>, Lookup<V, E>> {
        driver.run(keys, |key, batch, origin| {
            let slot = VariantKey::first(key.clone());
            let loader = ClosureLoader::new(move || origin.load(key));
            Box::pin(Fetch::answer(self.0.engine.clone(), slot, loader, Some(batch)))
        })
    }
}

/// Calls the loader, and gives each key its row, its absence or the error. A row that was not asked
/// for is dropped, since nothing would show whether it has been invalidated meanwhile.
fn rows<'a, K, T, Fut, Rows, E>(
    keys: Vec<K>,
    load: impl FnOnce(Vec<K>) -> Fut + Send + 'a,
    share: fn(E) -> LoadError<E>,
) -> BoxFuture<'a, Vec<Loaded<Option<T>, E>>>
where
    K: Hash + Eq + Clone + Send + 'a,
    Fut: Future<Output = Result<Rows, E>> + Send + 'a,
    Rows: IntoIterator<Item = (K, T)>,
    E: 'a,
{
    Box::pin(async move {
        match load(keys.clone()).await.map_err(share) {
            Ok(rows) => {
                let mut rows: HashMap<K, T> = rows.into_iter().collect();
                keys.iter().map(|key| Ok(rows.remove(key))).collect()
            }
            Err(error) => keys.iter().map(|_| Err(error.clone())).collect(),
        }
    })
}
