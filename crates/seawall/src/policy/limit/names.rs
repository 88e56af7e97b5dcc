//! The names of limits that the user has not named. State is kept under them.

use seawall_core::{settings::Unit, watch::join};

use super::Settings;
use crate::key::Extractor;

/// The name of a limit in a list. It depends on no other limit and not on its own count, so adding,
/// removing or reordering limits moves no state. Limits that nothing tells apart get the same.
pub(crate) fn automatic_name(group: &str, limit: &Settings, key: &impl Extractor) -> String {
    let period = limit.rate.period.write().as_str().unwrap_or_default().replace(' ', "");
    join(&join(group, &period), if key.info().has_key { "" } else { "global" })
}
