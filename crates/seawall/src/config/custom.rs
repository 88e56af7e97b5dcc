//! The tables of the user's own policies.

use std::{collections::BTreeMap, sync::Arc};

use seawall_core::{
    ConfigError,
    admission::{Admission, AdmissionLayer},
    settings::Configurable,
    watch::{Watched, join},
};
use serde_json::Value;

use super::{
    reload::{Reload, Scope, Table},
    table::{as_table, fault, read_all},
    tree::Map,
};
use crate::{
    http::Parts,
    stack::{AnyStack, CustomPolicy, Overrides, Stage},
};

/// In the order in which their policies are asked.
#[derive(Clone, Default)]
pub(super) struct CustomKinds(Vec<CustomKind>);

#[derive(Clone)]
struct CustomKind {
    name: String,
    stage: Stage,
    build: Arc<Build>,
}

/// Makes a policy from its table, or keeps the one that is running.
type Build = dyn Fn(
        &mut Reload<'_>,
        &Table,
        Option<&CustomPolicy<Parts>>,
    ) -> Result<CustomPolicy<Parts>, ConfigError>
    + Send
    + Sync;

impl CustomKinds {
    pub(super) fn insert<A>(
        &mut self,
        name: &str,
        stage: Stage,
        build: impl Fn(&str, A::Settings) -> Result<A, ConfigError> + Send + Sync + 'static,
    ) where
        A: Admission<Parts> + Configurable + Watched + Send + Sync + 'static,
    {
        let member = join("custom", name);
        let build = move |reload: &mut Reload<'_>,
                          table: &Table,
                          old: Option<&CustomPolicy<Parts>>| {
            let new = AdmissionLayer::new(
                &table.name,
                build(&table.name, read_all(&table.name, table.keys.clone())?)?,
            )?;
            Ok(CustomPolicy::new(
                &member,
                reload.keep(table, Map::new(), old.and_then(CustomPolicy::downcast).cloned(), &new),
            ))
        };
        self.0.retain(|kind| kind.name != name);
        self.0.push(CustomKind { name: name.into(), stage, build: Arc::new(build) });
    }

    /// Adds those of `earlier` that it has no kind of its own for.
    pub(super) fn inherit(&mut self, earlier: &Self) {
        let missing: Vec<_> =
            earlier.0.iter().filter(|kind| self.find(&kind.name).is_none()).cloned().collect();
        self.0.splice(..0, missing);
    }

    fn find(&self, name: &str) -> Option<&CustomKind> {
        self.0.iter().find(|kind| kind.name == name)
    }
}

impl Reload<'_> {
    /// Adds the policies of a scope's `custom` table.
    pub(super) fn add_custom(
        &mut self,
        scope: &Scope,
        old: &AnyStack,
        overrides: &mut Overrides,
    ) -> Result<(), ConfigError> {
        let tables =
            |all: &Map| all.get("custom").and_then(Value::as_object).cloned().unwrap_or_default();
        let scope = Scope {
            name: join(&scope.name, "custom"),
            tables: tables(&scope.tables),
            defaults: tables(&scope.defaults),
        };
        let kinds = &self.config.kinds;
        for (name, keys) in &scope.tables {
            let path = join(&scope.name, name);
            kinds.find(name).ok_or_else(|| {
                let known: Vec<_> = kinds.0.iter().map(|kind| &kind.name).collect();
                fault(
                    &path,
                    format_args!(
                        "no policy has this name. With `with_policy`, code has named {known:?}"
                    ),
                )
            })?;
            if *keys != false {
                as_table(&path, keys)?;
            }
            overrides.custom.push(join("custom", name).into());
        }
        let running: BTreeMap<_, _> = old
            .guards
            .for_calls
            .iter()
            .chain(old.guards.for_attempts.iter())
            .map(|custom| (&*custom.name, custom))
            .collect();
        for kind in &kinds.0 {
            if let Some(table) = scope.table(&kind.name) {
                let policy =
                    (kind.build)(self, &table, running.get(&*join("custom", &kind.name)).copied())?;
                overrides.stack.guards.list(kind.stage).push(policy);
            }
        }
        Ok(())
    }
}
