mod ejection;
mod membership;
mod repeats;
mod strategies;

use std::{convert::Infallible, num::NonZeroU32, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use seawall::{
    Rejection,
    balance::{BalancerBuilder, EndpointState::*},
    prelude::*,
};
use seawall_testkit::{Job, Origin, Reply, call, ms, rejection, secs, settle, spawn_all};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower::{BoxError, ServiceExt, discover::Change, util::BoxCloneService};

use crate::retry::retry;

type Endpoint = BoxCloneService<Job, Reply, BoxError>;

/// Replicas that do what the test says, whatever they are asked. A reply's key is the replica's.
struct Replicas(Vec<(Origin, Arc<Mutex<Job>>)>);

impl Replicas {
    fn new(jobs: impl IntoIterator<Item = Job>) -> Self {
        Self(jobs.into_iter().map(|job| (Origin::new(), Arc::new(Mutex::new(job)))).collect())
    }

    fn endpoint(&self, index: usize) -> (String, Endpoint) {
        let (origin, job) = self.0[index].clone();
        (
            index.to_string(),
            Endpoint::new(origin.map_request(move |_: Job| job.lock().key(index as u32))),
        )
    }

    fn all(&self) -> Vec<(String, Endpoint)> {
        (0..self.0.len()).map(|index| self.endpoint(index)).collect()
    }

    fn under(&self, builder: BalancerBuilder) -> Balancer<Endpoint> {
        builder.over(self.all()).unwrap()
    }

    fn set(&self, index: usize, job: Job) {
        *self.0[index].1.lock() = job;
    }

    fn calls(&self) -> Vec<usize> {
        self.0.iter().map(|(origin, _)| origin.calls.count()).collect()
    }
}

/// Who answered each of so many calls in turn, where `-` is a failure.
async fn answers(balancer: &Balancer<Endpoint>, calls: usize) -> String {
    let answer = async |_| {
        balancer.service().oneshot(Job::OK).await.map_or("-".into(), |reply| reply.key.to_string())
    };
    stream::iter(0..calls).then(answer).collect().await
}

fn names(balancer: &Balancer<Endpoint>) -> String {
    balancer.endpoints().into_iter().map(|endpoint| endpoint.name).collect()
}
