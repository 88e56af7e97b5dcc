//! The instances of the app on one side of a scenario.

use std::{ops::Range, pin::Pin, sync::Arc, time::Duration};

use axum::Router;
use seawall::{ConfigError, Redis};
use seawall_testkit::Running;
use tokio::time::Instant;
use tower::BoxError;

use crate::{
    backend::Backend,
    origin::Origin,
    redis::SharedRedis,
    replicas::Replicas,
    run::Side,
    scenarios::Scenario,
    transport::{Client, Sender, Server},
};

/// An app whose layers are still being filled.
pub type Loading = Pin<Box<dyn Future<Output = Result<Router, BoxError>> + Send>>;

/// How seawall is put in front of the app.
#[derive(Debug)]
pub enum Protection {
    /// On one instance.
    Layers(fn(Router) -> Result<Router, ConfigError>),
    /// On one instance, with something to load before it serves.
    LoadedLayers(fn(Router) -> Loading),
    /// On several instances that share Redis. The side without seawall has as many, and no Redis.
    Fleet {
        instances: usize,
        redis_outage: Range<Duration>,
        layers: fn(Router, Redis) -> Result<Router, ConfigError>,
    },
    /// In a client of several HTTP replicas, given their URLs. The side without seawall calls them
    /// in turn, dead or alive.
    Client {
        replicas: usize,
        one_dies_at: Duration,
        sender: fn(&[String]) -> Result<Sender, ConfigError>,
    },
}

/// Stops when it is dropped.
#[derive(Debug)]
pub(crate) struct Deployment {
    clients: Vec<Client>,
    _servers: Vec<Server>,
    redis: Option<SharedRedis>,
    replicas: Option<Replicas>,
}

impl Deployment {
    pub(crate) async fn start(
        scenario: &Scenario,
        side: Side,
        origin: &Arc<Origin>,
    ) -> Result<Self, BoxError> {
        let app = |ttl| scenario.transport.app(Backend::new(origin.clone(), ttl));
        let ordinary = || app(scenario.ordinary_cache_ttl);
        let (apps, redis) = match (side, &scenario.protection) {
            (_, &Protection::Client { replicas, one_dies_at, sender }) => {
                let replicas = Replicas::start(ordinary(), replicas, one_dies_at).await?;
                let clients = match side {
                    Side::Without => replicas.direct_clients(),
                    Side::With => vec![Client::http("", sender(&replicas.urls)?)],
                };
                return Ok(Self {
                    clients,
                    _servers: vec![],
                    redis: None,
                    replicas: Some(replicas),
                });
            }
            (Side::Without, Protection::Fleet { instances, .. }) => {
                ((0..*instances).map(|_| ordinary()).collect(), None)
            }
            (Side::Without, _) => (vec![ordinary()], None),
            (Side::With, Protection::Layers(layers)) => (vec![layers(app(None))?], None),
            (Side::With, Protection::LoadedLayers(load)) => (vec![load(app(None)).await?], None),
            (Side::With, Protection::Fleet { instances, redis_outage, layers }) => {
                let (redis, mut apps) = (SharedRedis::start(redis_outage.clone()).await, vec![]);
                for _ in 0..*instances {
                    apps.push(layers(app(None), redis.connect().await?)?);
                }
                (apps, Some(redis))
            }
        };

        let mut instances = Vec::new();
        for app in apps {
            instances.push(scenario.transport.serve(app).await?);
        }
        let (_servers, clients) = instances.into_iter().unzip();
        Ok(Self { clients, _servers, redis, replicas: None })
    }

    /// One for each instance, or one that balances over them all.
    pub(crate) fn clients(&self) -> impl Iterator<Item = &Client> + Clone {
        self.clients.iter()
    }

    /// Redis's outage or a replica's death, if any. It is called off when the result is dropped.
    pub(crate) fn schedule_outage(&self, started: Instant) -> Option<Running> {
        let outage = self.redis.as_ref().map(|redis| redis.schedule_outage(started));
        outage.or_else(|| Some(self.replicas.as_ref()?.schedule_death(started)))
    }
}
