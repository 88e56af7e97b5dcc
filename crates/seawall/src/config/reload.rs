//! Making a stack's policies from a config, and keeping those that are running where it can.
//!
//! Nothing that is running changes until the whole config has been found good.

use std::collections::BTreeMap;

use seawall_core::{ConfigError, settings::Configurable, watch::join};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    StackConfig,
    stores::Stores,
    table::{self, keys_of},
    tree::Map,
};
use crate::http::settings::KeySettings;

/// For each policy by name, what it was made with besides its own settings: its key, its sharing
/// rules or its store.
pub(super) type Contexts = BTreeMap<String, Map>;

/// One change of config, or the first.
pub struct Reload<'a> {
    /// The stack's name.
    pub(super) name: &'a str,
    pub(super) config: &'a StackConfig,
    pub(super) stores: &'a Stores,
    pub(super) old_contexts: &'a Contexts,
    pub(super) contexts: Contexts,
    pub(super) updates: Vec<Box<dyn FnOnce() + 'a>>,
}

impl std::fmt::Debug for Reload<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reload").field("name", &self.name).finish_non_exhaustive()
    }
}

impl<'a> Reload<'a> {
    /// The running policy if it can take the settings of the `new` one, and otherwise that.
    pub(super) fn keep<P: Configurable + Clone + 'a>(
        &mut self,
        table: &Table,
        context: Map,
        old: Option<P>,
        new: &P,
    ) -> P {
        let is_alike = self.note_context(table, context);
        let old = old.filter(|_| is_alike);
        let settings = new.settings();
        match old {
            Some(old) if old.can_update(&settings) => {
                let (running, new) = (old.clone(), new.clone());
                self.updates.push(Box::new(move || running.update(new.settings())));
                old
            }
            Some(old) if keys_of(&old.settings()) == keys_of(&settings) => old,
            _ => new.clone(),
        }
    }

    /// Whether it is the same as before.
    pub(super) fn note_context(&mut self, table: &Table, context: Map) -> bool {
        let is_alike = self.old_contexts.get(&table.name).is_some_and(|earlier| {
            context.iter().all(|(key, value)| {
                earlier.get(key) == Some(value) || KeySettings::LIVE.contains(&&**key)
            })
        });
        self.contexts.insert(table.name.clone(), context);
        is_alike
    }

    /// Gives the running policies their new settings. Nothing can fail after this.
    pub(super) fn commit(&mut self) {
        self.updates.drain(..).for_each(|update| update());
    }

    /// The tables of the defaults, of a named set or of a route.
    pub(super) fn scope(&self, name: &str, tables: &Map) -> Scope {
        // A copy of all routes for each route would take quadratic time.
        let own = |tables: &Map| {
            let own =
                tables.iter().filter(|(key, _)| !["routes", "policies"].contains(&key.as_str()));
            own.map(|(key, table)| (key.clone(), table.clone())).collect()
        };
        Scope {
            name: join(self.name, name),
            tables: own(tables),
            defaults: own(&self.config.tables),
        }
    }

    /// A table for the whole stack.
    pub(super) fn stack_table(&self, name: &str) -> Table {
        self.scope("", &self.config.tables).table_or_empty(name)
    }
}

pub(super) struct Scope {
    pub(super) name: String,
    pub(super) tables: Map,
    pub(super) defaults: Map,
}

impl Scope {
    /// One of its own tables, with the top-level one's keys where it has none. `None` if it is absent
    /// or turned off.
    pub(super) fn table(&self, name: &str) -> Option<Table> {
        self.tables(name).pop()
    }

    /// The same, where there may be a list of them. A list at the top level lends no keys.
    pub(super) fn tables(&self, name: &str) -> Vec<Table> {
        let Some(own) = self.tables.get(name) else { return Vec::new() };
        let table = |own: &Map| {
            let mut keys =
                self.defaults.get(name).and_then(Value::as_object).cloned().unwrap_or_default();
            keys.extend(own.clone());
            Table { name: join(&self.name, name), keys }
        };
        let list = own.as_array().map_or(std::slice::from_ref(own), Vec::as_slice);
        list.iter().filter_map(Value::as_object).map(table).collect()
    }

    pub(super) fn is_list(&self, name: &str) -> bool {
        self.tables.get(name).is_some_and(Value::is_array)
    }

    pub(super) fn table_or_empty(&self, name: &str) -> Table {
        self.table(name).unwrap_or_else(|| Table { name: join(&self.name, name), keys: Map::new() })
    }
}

pub(super) struct Table {
    /// The whole name of its layer.
    pub(super) name: String,
    pub(super) keys: Map,
}

impl Table {
    pub(super) fn read<S: Default + Serialize + DeserializeOwned>(&self) -> Result<S, ConfigError> {
        table::read(&self.name, &self.keys)
    }
}
