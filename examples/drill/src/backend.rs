//! What both servers' handlers call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    load::Query,
    origin::{Down, Origin},
};

/// The origin, behind an ordinary look-aside cache if it is given a TTL.
///
/// Against no cache at all, any cache would win. This one is what seawall's has to beat.
/// It remembers "not found" too.
#[derive(Clone, Debug)]
pub(crate) struct Backend {
    origin: Arc<Origin>,
    ttl: Option<Duration>,
    entries: Arc<Mutex<HashMap<Query, Entry>>>,
}

#[derive(Debug)]
struct Entry {
    page: Option<String>,
    expires: Instant,
}

impl Backend {
    pub(crate) fn new(origin: Arc<Origin>, ttl: Option<Duration>) -> Self {
        Self { origin, ttl, entries: Arc::default() }
    }

    pub(crate) async fn read(&self, query: Query) -> Result<Option<String>, Down> {
        if let Some(entry) = self.entries.lock().get(&query)
            && Instant::now() < entry.expires
        {
            return Ok(entry.page.clone());
        }
        let page = self.origin.read(query).await?;
        if let Some(ttl) = self.ttl {
            let entry = Entry { page: page.clone(), expires: Instant::now() + ttl };
            self.entries.lock().insert(query, entry);
        }
        Ok(page)
    }
}
