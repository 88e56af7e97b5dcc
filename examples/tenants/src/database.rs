//! What stands in for the app's database.

use std::{io, time::Duration};

use seawall::limit::Plan;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const QUERY_TIME: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Tenant(pub(crate) u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    id: u32,
    name: String,
}

pub(crate) fn tenant_with(api_key: &str) -> Option<Tenant> {
    match api_key {
        "free-key" => Some(Tenant(1)),
        "paid-key" => Some(Tenant(2)),
        _ => None,
    }
}

/// A tenant's words for a day. `None` is the free plan.
pub(crate) async fn plan_of(tenant: Tenant) -> io::Result<Option<Plan>> {
    sleep(QUERY_TIME).await;
    Ok((tenant == Tenant(2)).then_some(Plan::per_day(10_000)))
}

pub(crate) async fn check_password(account: &str, password: &str) -> io::Result<()> {
    sleep(QUERY_TIME).await;
    let is_right = (account, password) == ("ada", "lovelace");
    if is_right { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Each tenant has the items up to 50.
pub(crate) async fn items(keys: Vec<(Tenant, u32)>) -> io::Result<Vec<((Tenant, u32), Item)>> {
    println!("one query for {} items", keys.len());
    sleep(QUERY_TIME).await;
    let row = |(tenant, id): (Tenant, u32)| {
        ((tenant, id), Item { id, name: format!("item {id} of tenant {}", tenant.0) })
    };
    Ok(keys.into_iter().filter(|(_, id)| *id <= 50).map(row).collect())
}
