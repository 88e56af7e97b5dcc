//! The cases of `get_or_load` with string keys, beside moka's `try_get_with`.

use std::convert::Infallible;

use seawall::prelude::*;
use tower::{BoxError, Service, service_fn};

use super::{
    contest::Contest,
    driver::{Expect, KEYS},
    plain::{TTL, contest, echo},
};

/// Room for about as many entries on each side, so that both evict while they miss.
const PEER_ENTRIES: u64 = 2 * KEYS as u64;
const MAX_SIZE: u64 = 1 << 20;

pub(crate) fn hit() -> Result<Contest, BoxError> {
    lookups(Expect::Hit)
}

pub(crate) fn miss() -> Result<Contest, BoxError> {
    lookups(Expect::Miss)
}

fn lookups(expect: Expect) -> Result<Contest, BoxError> {
    let seawall = Cache::<String, u32>::builder().max_size(MAX_SIZE).build()?;
    let peer = moka::future::Cache::builder().max_capacity(PEER_ENTRIES).time_to_live(TTL).build();
    // Leaked, so that neither side clones its cache for each call.
    let (seawall, peer) = &*Box::leak(Box::new((seawall, peer)));
    let load = |id| async move { echo::<Infallible>().call(id).await };
    Ok(contest(
        service_fn(move |id| async move {
            seawall.get_or_load(key(id), move || load(id)).await.map(|found| *found)
        }),
        service_fn(move |id| peer.try_get_with(key(id), load(id))),
        expect,
    ))
}

fn key(id: u32) -> String {
    ["customer:profile:", itoa::Buffer::new().format(id)].concat()
}
