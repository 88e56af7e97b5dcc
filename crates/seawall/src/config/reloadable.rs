//! How each kind of stack takes a config.

use std::sync::Arc;

use seawall_core::{ConfigError, watch::join};

use super::reload::{Reload, Table};
use crate::{
    http::{cache::HttpCache, settings::KeySettings},
    stack::{AnyStack, Guards, HttpStack, Stack},
};

/// A stack that a config can make and change.
pub trait Reloadable: Clone {
    /// One with no policies.
    fn empty() -> Self;

    /// Takes the config, or changes nothing. Its clones change with it, once it has been loaded.
    fn load<'a>(&mut self, reload: &mut Reload<'a>) -> Result<(), ConfigError>
    where
        Self: 'a;

    /// The cache of its defaults.
    fn default_cache(&self) -> Option<HttpCache> {
        None
    }
}

impl Reloadable for HttpStack {
    fn empty() -> Self {
        Self::of(AnyStack::empty())
    }

    fn load<'a>(&mut self, reload: &mut Reload<'a>) -> Result<(), ConfigError>
    where
        Self: 'a,
    {
        let new = Arc::new(reload.routes(&self.table().load_full())?);
        reload.commit();
        let (old_table, mut retired) = (self.table().swap(new.clone()), self.retired());
        retired.retain(HttpCache::has_backlog);
        let mut gained: Vec<_> = new.caches_with_new_paths(&old_table).collect();
        for (name, scope) in &old_table.scopes {
            let Some(old) = scope.stack.http_cache() else { continue };
            let successor = new.scopes.get(name).and_then(|scope| scope.stack.http_cache());
            if successor.is_none_or(|new| !new.is(old)) {
                old.retire(successor);
                retired.push(old.clone());
            } else if gained.extract_if(.., |cache| cache.is(old)).count() > 0 {
                old.clear_soon();
            }
        }
        Ok(())
    }

    fn default_cache(&self) -> Option<HttpCache> {
        self.table().load().defaults.stack.http_cache().cloned()
    }
}

impl<T> Reloadable for Stack<T> {
    fn empty() -> Self {
        Self::of(Guards::default())
    }

    fn load<'a>(&mut self, reload: &mut Reload<'a>) -> Result<(), ConfigError>
    where
        Self: 'a,
    {
        const PLAIN: [&str; 6] =
            ["redis", "client_limit", "breaker", "origin_limit", "timeout", "bulkhead"];
        let http_only = |layer: &str, key| {
            Err(ConfigError::new(layer, key, "is for HTTP, not for a plain service"))
        };
        let scope = reload.scope("", &reload.config.tables);
        if let Some(table) = scope.tables.keys().find(|name| !PLAIN.contains(&name.as_str())) {
            return http_only(&join(&scope.name, table), "");
        }
        let keys = |table: &Table, _| {
            table
                .read::<KeySettings>()?
                .http_only()
                .map_or(Ok(()), |key| http_only(&table.name, key))?;
            Ok::<_, ConfigError>(Default::default())
        };
        let (new, guards) =
            (reload.guards(&scope, &self.guards, &keys, std::convert::identity)?, &mut self.guards);
        reload.commit();
        // After the first load, this is the timeout that is running.
        guards.timeout = new.timeout;
        guards.client_limit.take_live(&new.client_limit);
        guards.breaker.take_live(&new.breaker);
        guards.origin_limit.take_live(&new.origin_limit);
        guards.bulkhead.take_live(&new.bulkhead);
        Ok(())
    }
}
