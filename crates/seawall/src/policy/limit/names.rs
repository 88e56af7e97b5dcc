//! The names of limits that the user has not named. State is kept under them.

use seawall_core::{settings::Unit, watch::join};

use super::Settings;

/// A name for each of a group's unnamed limits. It depends on neither their order nor their counts,
/// so no change gives one limit another's state. Limits that nothing tells apart get the same.
pub(crate) fn automatic_names(group: &str, limits: &[Settings]) -> Vec<String> {
    if limits.len() == 1 {
        return vec![group.into()];
    }
    let has_any_key = limits.iter().any(|limit| limit.has_key);
    let name = |limit: &Settings| {
        let period = limit.rate.period.write().as_str().unwrap_or_default().replace(' ', "");
        join(&join(group, &period), if has_any_key && !limit.has_key { "global" } else { "" })
    };
    limits.iter().map(name).collect()
}
