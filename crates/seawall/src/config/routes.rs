//! A config's defaults, named sets of policies and routes, as one table of routes.

use std::collections::BTreeMap;

use seawall_core::{ConfigError, check::Check, watch::join};
use serde_json::Value;

use super::{
    format::RouteSettings,
    policies::POLICY_TABLES,
    reload::{Reload, Table},
    table::{self, fault},
    tree::Map,
};
use crate::{
    http::{
        HttpSettings,
        settings::{
            CallerSettings, GrpcSettings, Key, KeySettings, ReplaySettings, StatusSettings,
        },
    },
    stack::{AnyStack, Overrides, RouteSpec, RouteTable, Slot},
};

impl Reload<'_> {
    pub(super) fn routes(&mut self, old: &RouteTable) -> Result<RouteTable, ConfigError> {
        let (tables, mut scopes, mut routes) = (&self.config.tables, BTreeMap::new(), Vec::new());
        let mut add = |reload: &mut Self, name: String, tables: &Map| {
            let old =
                old.scopes.get(&name).map_or_else(AnyStack::empty, |scope| scope.stack.clone());
            let overrides = reload.overrides(&name, tables, &old)?;
            scopes.insert(name, overrides);
            Ok::<_, ConfigError>(())
        };
        add(self, String::new(), tables)?;
        let sets = tables.get("policies").and_then(Value::as_object).cloned().unwrap_or_default();
        for (name, tables) in
            sets.iter().filter_map(|(name, tables)| Some((name, tables.as_object()?)))
        {
            add(self, join("policies", name), tables)?;
        }
        for tables in tables
            .get("routes")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_object)
        {
            let RouteSettings { pattern, uses, exempt, priority } = table::read("routes", tables)?;
            let pattern = pattern.unwrap_or_default();
            let own = RouteSpec::scope_of(&pattern);
            if let Some(name) = uses.iter().find(|name| !sets.contains_key(*name)) {
                let known: Vec<_> = sets.keys().collect();
                let problem = format_args!("`policies` has no `{name}`. It has {known:?}");
                return Err(fault(&join(&own, "use"), problem));
            }
            add(self, own.clone(), tables)?;
            let names = uses.iter().map(|name| join("policies", name)).chain([own]).collect();
            routes.push(RouteSpec { pattern, scopes: (!exempt).then_some(names), priority });
        }
        routes
            .iter()
            .filter_map(|route| route.scopes.as_deref())
            .try_for_each(|names| check_apart(names, &scopes))?;
        RouteTable::new(scopes, routes, Some(&self.protocol()?))
    }

    fn overrides(
        &mut self,
        name: &str,
        tables: &Map,
        old: &AnyStack,
    ) -> Result<Overrides, ConfigError> {
        let (scope, config, caller) = (self.scope(name, tables), self.config, self.caller()?);
        let keys = |table: &Table, usual| {
            let settings = table.read::<KeySettings>()?.resolved(usual, &caller);
            Ok((settings.extractor(&config.keys, &Check::layer(&table.name)?)?, settings))
        };
        let own = POLICY_TABLES
            .iter()
            .filter(|table| tables.contains_key(table.name))
            .map(|table| table.slot);
        let slots = own.chain(name.is_empty().then_some(Slot::Timeout)).collect();
        let mut overrides = Overrides::new(self.stack(&scope, old, &keys)?, slots);
        for table in ["retry", "hedge"].into_iter().filter_map(|name| scope.table(name)) {
            let size = table.read::<ReplaySettings>()?.max_replay_size;
            overrides.max_replay = overrides.max_replay.max(size.map(|size| size.0 as usize));
        }
        self.add_custom(&scope, old, &mut overrides)?;
        Ok(overrides)
    }

    /// What `client_limit` says of proxies holds for the whole stack, unless `caller` says otherwise.
    fn caller(&self) -> Result<CallerSettings, ConfigError> {
        let caller: CallerSettings = self.stack_table("caller").read()?;
        caller.address()?;
        let key = KeySettings::default().resolved(Key::caller(), &caller);
        key.extractor(&self.config.keys, &Check::layer("caller")?)?;
        let limits = self.scope("", &self.config.tables).tables("client_limit");
        limits.iter().try_fold(caller, |caller, limit| Ok(caller.or_proxies_of(limit.read()?)))
    }

    fn protocol(&self) -> Result<HttpSettings, ConfigError> {
        let mut protocol = HttpSettings::default();
        self.caller()?.add_to(&mut protocol)?;
        self.stack_table("grpc").read::<GrpcSettings>()?.add_to(&mut protocol)?;
        self.stack_table("statuses").read::<StatusSettings>()?.add_to(&mut protocol);
        Ok(protocol)
    }
}

/// Fails if two of a route's sets of policies fill one slot, for one would be dropped.
fn check_apart(names: &[String], scopes: &BTreeMap<String, Overrides>) -> Result<(), ConfigError> {
    let mut owners = BTreeMap::new();
    for name in names {
        let Overrides { slots, custom, .. } = &scopes[name];
        for table in slots.iter().map(|slot| slot.name()).chain(custom.iter().map(|name| &**name)) {
            if let Some(earlier) = owners.insert(table, name).filter(|earlier| *earlier != name) {
                let problem = format_args!(
                    "`{earlier}` and `{name}` both have a `{table}`, and a route takes only one"
                );
                return Err(fault(&join(&names[names.len() - 1], "use"), problem));
            }
        }
    }
    Ok(())
}
