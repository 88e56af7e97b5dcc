//! The tables `client_limit` and `origin_limit`, either of which may be a list of limits.

use std::iter::zip;

use seawall_core::{
    ConfigError,
    check::Check,
    settings::{Configurable, unit},
    watch::join,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    policies::ReadKeys,
    reload::{Reload, Scope, Table},
    stores::{SharedSettings, StoreUse},
    table::{self, Part, fault, keys_of, part},
    tree::Map,
};
use crate::{
    http::settings::{Key, KeySettings},
    key::{Extractor, Keyed, PerRequest},
    policy::limit::{RateLimit, RateLimitBuilder, Settings, TAKEN, automatic_names},
};

pub(super) const LIMIT: &[Part] = &[part::<Settings>, part::<KeySettings>, part::<SharedSettings>];
const MAX_LIMITS: usize = 16;

/// What a limit in a list has besides.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ListedSettings {
    #[serde(with = "unit")]
    name: Option<String>,
}

/// As [`table::tidy`], for a list of limits.
pub(super) fn tidy(path: &str, limits: &[Value]) -> Result<Value, ConfigError> {
    if !(1..=MAX_LIMITS).contains(&limits.len()) {
        return Err(fault(path, format_args!("a list has 1 to {MAX_LIMITS} limits")));
    }
    let parts = [LIMIT, &[part::<ListedSettings>]].concat();
    let tidy =
        |(index, limit)| table::tidy(&format!("{path}[{index}]"), limit, &parts).map(Value::from);
    limits.iter().enumerate().map(tidy).collect()
}

/// The tables of one slot, each with the whole name of its limit.
fn named(
    group: &str,
    mut tables: Vec<Table>,
    has_key: impl Fn(&Table) -> Result<bool, ConfigError>,
) -> Result<Vec<Table>, ConfigError> {
    let mut unnamed = Vec::new();
    for table in &mut tables {
        match table.read::<ListedSettings>()?.name {
            Some(name) => table.name = join(group, &name),
            None => unnamed.push((Settings { has_key: has_key(table)?, ..table.read()? }, table)),
        }
    }
    let (settings, unnamed): (Vec<_>, Vec<_>) = unnamed.into_iter().unzip();
    zip(unnamed, automatic_names(group, &settings)).for_each(|(table, name)| table.name = name);
    Ok(tables)
}

impl<'a> Reload<'a> {
    /// The limiter of one slot, if it has one. Each of the limits of `old` stays where it can.
    pub(super) fn limiter<T: 'a>(
        &mut self,
        scope: &Scope,
        (slot, usual_key): (&str, Key),
        keys: &ReadKeys<'_, T>,
        old: Option<RateLimit<PerRequest<T>>>,
    ) -> Result<Option<RateLimit<PerRequest<T>>>, ConfigError> {
        let (group, mut limiter) = (join(&scope.name, slot), None::<RateLimit<_>>);
        let has_key = |table: &Table| Ok(keys(table, usual_key.clone())?.0.info().has_key);
        let tables = named(&group, scope.tables(slot), has_key)?;
        let is_gone = |(name, _): &(&str, _)| tables.iter().all(|table| table.name != *name);
        let mut gone: Vec<_> = old.iter().flat_map(RateLimit::each).filter(is_gone).collect();
        for table in &tables {
            let is_taken = limiter.as_ref().is_some_and(|all| all.only(&table.name).is_some());
            Check::layer(&table.name)?.that("name", !is_taken, TAKEN)?;

            let (extractor, key_settings) = keys(table, usual_key.clone())?;
            let mut context = keys_of(&key_settings);
            let builder = RateLimitBuilder::new(Settings { is_reloaded: true, ..table.read()? })
                .name(&table.name)
                .in_group(&group)
                .reading(|own| *own = extractor);
            let old = old.as_ref().and_then(|old| old.only(&table.name));
            let new = match self.stores.for_table(table, StoreUse::Limits, &mut context)? {
                #[cfg(feature = "redis")]
                Some(redis) => builder.shared(redis),
                _ => builder,
            }
            .build()?;
            let renamed = old.is_none().then(|| self.renamed(&mut gone, &context, &new)).flatten();
            let kept = self.keep(table, context, old, &new);
            let new = new.with_state_of(&renamed.unwrap_or(kept));
            limiter = Some(limiter.into_iter().fold(new, |new, earlier| earlier.joined(new)));
        }
        drop(gone);
        let Some(old) = old else { return Ok(limiter) };
        let (limiter, switch_handles) = old.hand_over(limiter);
        self.updates.push(Box::new(switch_handles));
        Ok(limiter)
    }

    /// The `new` limit with the counts of one that is `gone`, if only its name has changed.
    fn renamed<T: 'a>(
        &mut self,
        gone: &mut Vec<(&str, RateLimit<PerRequest<T>>)>,
        context: &Map,
        new: &RateLimit<PerRequest<T>>,
    ) -> Option<RateLimit<PerRequest<T>>> {
        let (index, renamed) = gone.iter().enumerate().find_map(|(index, (name, old))| {
            Some((index, self.had_context(name, context).then(|| new.renaming(old))??))
        })?;
        gone.remove(index);
        let (running, new) = (renamed.clone(), new.clone());
        self.updates.push(Box::new(move || running.update(new.settings())));
        Some(renamed)
    }
}
