//! Which tables a config may have, and where.

use seawall_core::{
    ConfigError,
    context::Priority,
    settings::{list, unit},
    watch::join,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    limits,
    policies::POLICY_TABLES,
    stores::RedisSettings,
    table::{self, Part, as_table, fault, part, unknown},
    tree::Map,
};
use crate::{
    http::settings::{CallerSettings, GrpcSettings, StatusSettings},
    stack::Slot,
};

/// The tables that are for the whole stack.
const STACK_TABLES: [(&str, Part); 4] = [
    ("redis", part::<RedisSettings>),
    ("grpc", part::<GrpcSettings>),
    ("statuses", part::<StatusSettings>),
    ("caller", part::<CallerSettings>),
];

const ROUTE_KEYS: [&str; 4] = ["match", "use", "exempt", "priority"];

/// What a route has besides its tables.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RouteSettings {
    #[serde(rename = "match", with = "unit")]
    pub(super) pattern: Option<String>,
    #[serde(rename = "use", with = "list")]
    pub(super) uses: Vec<String>,
    #[serde(with = "unit")]
    pub(super) exempt: bool,
    #[serde(with = "unit")]
    pub(super) priority: Option<Priority>,
}

/// Checks the name and the form of every key, and spells each value in one way.
pub(super) fn tidy(mut config: Map) -> Result<Map, ConfigError> {
    let mut tidied = Map::new();
    for (name, part) in STACK_TABLES {
        if let Some(keys) = config.remove(name) {
            tidied.insert(name.into(), table::tidy(name, &keys, &[part])?.into());
        }
    }
    if let Some(sets) = config.remove("policies") {
        let sets = as_table("policies", &sets)?.iter().map(|(name, tables)| {
            let path = join("policies", name);
            Ok((name.clone(), tidy_policies(&path, as_table(&path, tables)?, &[])?.into()))
        });
        tidied.insert("policies".into(), sets.collect::<Result<Map, ConfigError>>()?.into());
    }
    if let Some(routes) = config.remove("routes") {
        let routes = routes
            .as_array()
            .ok_or_else(|| fault("routes", "expected a list of tables, as `[[routes]]`"))?;
        let routes = routes
            .iter()
            .enumerate()
            .map(|(index, route)| tidy_route(&format!("routes[{index}]"), route));
        tidied.insert("routes".into(), routes.collect::<Result<_, _>>()?);
    }
    let others = STACK_TABLES.map(|(name, _)| name);
    tidied.extend(tidy_policies("", &config, &[&others[..], &["policies", "routes"]].concat())?);
    Ok(tidied)
}

fn tidy_route(path: &str, route: &Value) -> Result<Value, ConfigError> {
    let mut tables = as_table(path, route)?.clone();
    let settings: RouteSettings = table::read(path, &tables)?;
    let mut tidied = table::keys_of(&settings);
    tables.retain(|key, _| !tidied.contains_key(key));
    if settings.pattern.is_none() {
        tidy_policies(path, &tables, &ROUTE_KEYS)?;
        return Err(fault(&join(path, "match"), r#"is required, such as "GET /items/{id}""#));
    }
    if settings.exempt && !(tables.is_empty() && settings.uses.is_empty()) {
        return Err(fault(
            &join(path, "exempt"),
            "cannot go with a policy. To turn off only some, write `breaker = false`",
        ));
    }
    tidied.extend(tidy_policies(path, &tables, &ROUTE_KEYS)?);
    Ok(tidied.into())
}

/// `others` are the keys that could also have stood here.
fn tidy_policies(path: &str, tables: &Map, others: &[&str]) -> Result<Map, ConfigError> {
    let tidy = |(name, keys): (&String, &Value)| {
        let own_path = join(path, name);
        let keys = match POLICY_TABLES.iter().find(|table| table.name == name) {
            Some(_) if *keys == false => keys.clone(),
            Some(table)
                if matches!(table.slot, Slot::ClientLimit | Slot::OriginLimit)
                    && let Some(list) = keys.as_array() =>
            {
                limits::tidy(&own_path, list)?
            }
            Some(table) => table::tidy(&own_path, keys, table.parts)?.into(),
            // Only code knows these tables, so they are checked when the stack is built.
            None if name == "custom" => as_table(&own_path, keys)?.clone().into(),
            None => {
                let known = POLICY_TABLES.iter().map(|table| table.name).chain(["custom"]);
                return Err(unknown(path, name, known.chain(others.iter().copied())));
            }
        };
        Ok((name.clone(), keys))
    };
    tables.iter().map(tidy).collect()
}
