//! A database table that is read a list of rows at a time.

use std::{future::pending, io, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

/// Keys from this one up have no row.
pub const ABSENT: u32 = 1_000_000;

/// How a query goes.
#[derive(Clone, Copy, Debug)]
pub enum Query {
    Takes(Duration),
    FailsAfter(Duration),
    PanicsAfter(Duration),
    Hangs,
}

impl Query {
    pub const OK: Self = Self::Takes(Duration::ZERO);
}

/// Each row holds the number of the query that read it, from 1.
#[derive(Clone, Debug, Default)]
pub struct Table(Arc<Mutex<Vec<Vec<u32>>>>);

type Rows = BoxFuture<'static, io::Result<Vec<(u32, usize)>>>;

impl Table {
    /// A loader for `get_many_or_load`.
    pub fn loader(&self, query: Query) -> impl Fn(Vec<u32>) -> Rows + Clone + Send + use<> {
        let table = self.clone();
        move |keys| table.select(keys, query)
    }

    pub fn select(&self, mut keys: Vec<u32>, query: Query) -> Rows {
        keys.sort_unstable();
        let mut queries = self.0.lock();
        queries.push(keys.clone());
        let number = queries.len();
        Box::pin(async move {
            match query {
                Query::Takes(time) => sleep(time).await,
                Query::FailsAfter(time) => {
                    sleep(time).await;
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                Query::PanicsAfter(time) => {
                    sleep(time).await;
                    std::panic::resume_unwind(Box::new("scripted panic"));
                }
                Query::Hangs => pending().await,
            }
            Ok(keys
                .into_iter()
                .rev()
                .filter(|key| *key < ABSENT)
                .map(|key| (key, number))
                .collect())
        })
    }

    /// The keys of each query so far, sorted.
    pub fn queries(&self) -> Vec<Vec<u32>> {
        self.0.lock().clone()
    }
}
