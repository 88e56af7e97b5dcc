//! The tables `client_limit` and `origin_limit`, either of which may be a list of limits.

use seawall_core::{ConfigError, check::Check, settings::unit, watch::join};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    policies::ReadKeys,
    reload::{Reload, Scope},
    stores::{SharedSettings, StoreUse},
    table::{self, Part, fault, keys_of, part},
};
use crate::{
    http::settings::{Key, KeySettings},
    key::{Keyed, PerRequest},
    policy::limit::{RateLimit, RateLimitBuilder, Settings, TAKEN, automatic_name},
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
        for mut table in scope.tables(slot) {
            // An error in the other keys then names the limit.
            let own_name = table.read::<ListedSettings>()?.name;
            table.name = join(&group, own_name.as_deref().unwrap_or_default());
            let (extractor, key_settings) = keys(&table, usual_key.clone())?;
            let settings = Settings { is_reloaded: true, ..table.read()? };
            if own_name.is_none() && scope.is_list(slot) {
                table.name = automatic_name(&group, &settings, &extractor);
            }
            let is_taken = limiter.as_ref().is_some_and(|all| all.only(&table.name).is_some());
            Check::layer(&table.name)?.that("name", !is_taken, TAKEN)?;

            let mut context = keys_of(&key_settings);
            let builder = RateLimitBuilder::new(settings)
                .name(&table.name)
                .in_group(&group)
                .reading(|own| *own = extractor);
            let old = old.as_ref().and_then(|old| old.only(&table.name));
            let new = match self.stores.for_table(&table, StoreUse::Limits, &mut context)? {
                #[cfg(feature = "redis")]
                Some(redis) => builder.shared(redis),
                _ => builder,
            }
            .build()?;
            let new = new.with_state_of(&self.keep(&table, context, old, &new));
            limiter = Some(limiter.into_iter().fold(new, |new, earlier| earlier.joined(new)));
        }
        let Some(old) = old else { return Ok(limiter) };
        let renamed =
            limiter.as_ref().and_then(|new| old.name_not_in(new).zip(new.name_not_in(&old)));
        if let Some((gone, new)) = renamed {
            self.updates.push(Box::new(move || {
                tracing::warn!(
                    layer = &*new,
                    gone = &*gone,
                    "a new limit starts with a full count"
                );
            }));
        }
        let (limiter, switch_handles) = old.hand_over(limiter);
        self.updates.push(Box::new(switch_handles));
        Ok(limiter)
    }
}
