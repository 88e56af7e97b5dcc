//! The tasks that keep a balancer's endpoints up to date. They end when the balancer is dropped.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    num::NonZeroU32,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use seawall_core::{ConfigError, check::Check};
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::discover::{Change, Discover};

use super::{Balancer, set::EndpointSet};
use crate::util::time::after;

/// How soon a lookup that failed is tried again, if its interval is longer.
const RETRY_LOOKUP: Duration = Duration::from_secs(1);
const LOOKUP_WITHIN: Duration = Duration::from_secs(10);
const CHANGES_AT_ONCE: usize = 256;

impl<S: Clone + Send + 'static, K> Balancer<S, K> {
    /// Adds and removes endpoints as a stream says, each named by its key's text. If the stream
    /// fails or ends, they stay as they are.
    pub fn discover<D>(&self, changes: D) -> Result<(), ConfigError>
    where
        D: Discover<Service = S, Key: Display, Error: Display> + Send + 'static,
    {
        let endpoints = self.endpoints_for("discover", None)?;
        self.0.tasks.spawn(async move {
            let mut changes = pin!(changes);
            let changes = stream::poll_fn(|cx| {
                changes.as_mut().poll_discover(cx).map(|change| match change? {
                    Ok(Change::Insert(key, service)) => Some((key.to_string(), Some(service))),
                    Ok(Change::Remove(key)) => Some((key.to_string(), None)),
                    Err(error) => {
                        tracing::error!(layer = &*endpoints.settings.name, %error, "discovery failed");
                        None
                    }
                })
            });
            let mut batches = changes.ready_chunks(CHANGES_AT_ONCE);
            while let Some(batch) = batches.next().await {
                let mut latest: BTreeMap<_, _> = batch.into_iter().collect();
                let leaving: Vec<_> = latest.extract_if(.., |_, service| service.is_none()).collect();
                let leaving: Vec<_> = leaving.iter().map(|(name, _)| name.as_str()).collect();
                let joining = |(name, service): (_, Option<S>)| Some((name, NonZeroU32::MIN, service?));
                endpoints.change(latest.into_iter().filter_map(joining), &leaving);
                yield_now().await;
            }
        });
        Ok(())
    }

    /// Looks up the named endpoints now and then at this interval, adding those that are new and
    /// removing those that have gone. A lookup that fails or finds none changes nothing.
    ///
    /// It returns after the first lookup, whether or not that succeeded.
    pub async fn follow<Fut, E>(
        &self,
        every: Duration,
        mut look_up: impl FnMut() -> Fut + Send + 'static,
    ) -> Result<(), ConfigError>
    where
        Fut: Future<Output = Result<Vec<(String, S)>, E>> + Send + 'static,
        E: Display + 'static,
    {
        let mut followed = Followed {
            endpoints: self.endpoints_for("follow", Some(every))?,
            names: BTreeSet::new(),
        };
        let mut found = followed.update(look_up()).await;
        self.0.tasks.spawn(async move {
            loop {
                sleep(if found { every } else { every.min(RETRY_LOOKUP) }).await;
                found = followed.update(look_up()).await;
            }
        });
        Ok(())
    }

    /// Checks every endpoint at this interval. A check that takes longer than that has failed.
    ///
    /// An endpoint gets no calls until it has passed one, nor after it has failed two in a row.
    pub fn check_health<Fut>(
        &self,
        every: Duration,
        is_healthy: impl Fn(S) -> Fut + Send + 'static,
    ) -> Result<(), ConfigError>
    where
        Fut: Future<Output = bool> + Send + 'static,
    {
        let endpoints = self.endpoints_for("check_health", Some(every))?;
        endpoints.is_checked.store(true, Relaxed);
        self.0.tasks.spawn(async move {
            loop {
                let (next_round, mut checks) = (after(Instant::now(), every), JoinSet::new());
                for endpoint in endpoints.members.load_full().iter() {
                    let (check, stats) =
                        (is_healthy(endpoint.service.lock().clone()), endpoint.stats.clone());
                    let peers = endpoints.peers.clone();
                    checks.spawn(async move {
                        if stats.checked(timeout(every, check).await == Ok(true)) {
                            peers.start_ramp(&stats);
                        }
                    });
                }
                while checks.join_next().await.is_some() {}
                sleep_until(next_round).await;
            }
        });
        Ok(())
    }

    fn endpoints_for(
        &self,
        setting: &'static str,
        every: Option<Duration>,
    ) -> Result<Arc<EndpointSet<S>>, ConfigError> {
        let check = Check::layer(&self.0.endpoints.settings.name)?;
        check.positive(setting, every)?;
        check.in_runtime(setting)?;
        Ok(self.0.endpoints.clone())
    }
}

/// The endpoints that one lookup is answerable for.
struct Followed<S> {
    endpoints: Arc<EndpointSet<S>>,
    names: BTreeSet<String>,
}

impl<S> Followed<S> {
    async fn update<E: Display>(
        &mut self,
        lookup: impl Future<Output = Result<Vec<(String, S)>, E>>,
    ) -> bool {
        let problem = match timeout(LOOKUP_WITHIN, lookup).await {
            Ok(Ok(found)) if !found.is_empty() => {
                self.replace(found.into_iter().collect());
                return true;
            }
            Ok(Ok(_)) => "none was found".into(),
            Ok(Err(error)) => error.to_string(),
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!(
            layer = &*self.endpoints.settings.name,
            problem,
            "endpoints could not be looked up"
        );
        false
    }

    /// An endpoint that is still there keeps its health and its connections.
    fn replace(&mut self, found: BTreeMap<String, S>) {
        let before = std::mem::replace(&mut self.names, found.keys().cloned().collect());
        let new = found.into_iter().filter(|(name, _)| !before.contains(name));
        let gone: Vec<_> = before.difference(&self.names).map(String::as_str).collect();
        self.endpoints.change(new.map(|(name, service)| (name, NonZeroU32::MIN, service)), &gone);
    }
}
