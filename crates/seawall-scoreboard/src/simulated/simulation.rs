//! One run of a scenario, without layers or with them.

use std::time::Duration;

use tokio::{
    runtime::Builder,
    time::{Instant, sleep_until},
};

use super::{
    callers::Call,
    replica::{OriginCall, Replica},
    scenario::{Protocol, Scale, Scenario},
    stacks,
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Run<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) scale: &'a Scale,
    pub(super) protocol: Protocol,
    pub(super) seed: u64,
}

#[derive(Debug)]
pub(super) struct Results {
    /// For each call that counts, how long its answer took, if it had one in time.
    pub(super) answers: Vec<Option<Duration>>,
    pub(super) origin_calls: Vec<OriginCall>,
    /// The longest that a replica went on with a call after its caller's time was up.
    pub(super) overrun: Duration,
}

impl Run<'_> {
    /// Without a config, calls go to the replicas in turn.
    pub(super) fn simulate(self, calls: &[Call], config: Option<&str>) -> Results {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        // seawall draws its jitter and its choices from this.
        fastrand::seed(self.seed);
        runtime.expect("the runtime has no I/O").block_on(async {
            let replicas: Vec<_> =
                (0..self.scenario.replicas).map(|index| Replica::new(index, self)).collect();
            let client = match config {
                Some(config) => stacks::guarded(self, config, &replicas).await,
                None => stacks::in_turn(replicas.clone()),
            };
            let (start, mut scored, mut answers) = (Instant::now(), Vec::new(), Vec::new());
            for call in calls {
                sleep_until(start + call.due).await;
                let answer = tokio::spawn(call.make(client.clone(), self.protocol));
                scored.extend(call.is_scored.then_some(answer));
            }
            for answer in scored {
                answers.push(answer.await.expect("no call panics"));
            }
            Results {
                answers,
                origin_calls: replicas.iter().flat_map(|replica| replica.calls()).collect(),
                overrun: replicas.iter().map(|replica| replica.overrun()).max().unwrap_or_default(),
            }
        })
    }
}
