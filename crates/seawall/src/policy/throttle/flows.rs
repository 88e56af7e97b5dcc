//! The routes and quotas that a throttle is holding back.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_core::{
    Deadline, Rejection,
    admission::Decision,
    protocol::{Backpressure, Shed, Subject},
};
use tokio::time::{Instant, sleep};

use super::{Settings, ThrottlePermit, pace::Pace};
use crate::util::{counter::Counter, time::after};

/// `Retry-After` has no smaller value, so this only means "soon".
const SOON: Duration = Duration::from_secs(1);
/// A service may be back long before it said.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const KEPT_FOR: Duration = Duration::from_secs(120);
/// Flows beyond this many are not held back.
const MAX_FLOWS: usize = 10_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// Whom a refusal is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Flow {
    /// Every caller of a target.
    Target(u32),
    /// A caller and its credential, and a target or a host.
    QuotaOfTarget([u32; 3]),
    QuotaOfHost([u32; 3]),
}

#[derive(Debug)]
pub(super) struct Flows {
    pub(super) settings: ArcSwap<Settings>,
    pub(super) refused: Counter,
    state: Mutex<FlowsState>,
}

#[derive(Debug, Default)]
struct FlowsState {
    paces: HashMap<Flow, Pace>,
    pauses: HashMap<Flow, Pause>,
    next_sweep: Option<Instant>,
}

#[derive(Debug)]
struct Pause {
    until: Instant,
    /// For a host, the one target that has asked for it. It holds for the others once there is a second.
    only_target: Option<u32>,
}

fn flows(Subject { caller, credential, host, target, is_incoming, .. }: Subject) -> [Flow; 3] {
    // A client has one quota, whomever it calls for.
    let caller = if is_incoming { caller } else { 0 };
    [
        Flow::Target(target),
        Flow::QuotaOfTarget([caller, credential, target]),
        Flow::QuotaOfHost([caller, credential, host]),
    ]
}

impl Flows {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings: ArcSwap::from_pointee(settings),
            refused: Counter::default(),
            state: Mutex::default(),
        }
    }

    pub(super) fn admit(self: &Arc<Self>, subject: Subject) -> Decision<ThrottlePermit> {
        let ([target, quota, host], permit) =
            (flows(subject), ThrottlePermit { flows: self.clone(), subject });
        let (mut state, now) = (self.state.lock(), Instant::now());
        let pauses = [quota, host].into_iter().filter_map(|flow| state.pauses.get(&flow));
        let paused =
            pauses.filter(|pause| pause.only_target.is_none()).map(|pause| pause.until - now).max();
        let [for_target, for_quota] =
            [target, quota].map(|flow| state.paces.get_mut(&flow).map(|pace| pace.wait(now)));
        let retry_after = paused.max(for_quota).unwrap_or_default();
        let wait = retry_after.max(for_target.unwrap_or_default());

        if !wait.is_zero() && !self.can_wait(wait) {
            self.refused.increment();
            return if retry_after.is_zero() {
                Rejection::Overloaded
            } else {
                Rejection::RateLimited { retry_after }
            }
            .into();
        }
        for flow in [target, quota] {
            state.paces.entry(flow).and_modify(Pace::send);
        }
        if wait.is_zero() {
            return Decision::Admit(permit);
        }
        Decision::Wait(Box::pin(async move {
            sleep(wait).await;
            Ok(permit)
        }))
    }

    fn can_wait(&self, wait: Duration) -> bool {
        Some(wait) <= self.settings.load().max_wait
            && Deadline::current().is_none_or(|deadline| wait < deadline.remaining())
    }

    pub(super) fn record(&self, subject: Subject, Backpressure { shed, pause }: Backpressure) {
        let ([target, quota, host], now) = (flows(subject), Instant::now());
        let mut state = self.state.lock();
        let has_room = state.has_room(now);
        for (flow, kind) in [(target, Shed::Overload), (quota, Shed::Quota)] {
            match (state.paces.get_mut(&flow), shed) {
                (Some(pace), None) => pace.accepted(now),
                (Some(pace), Some(why)) if why == kind => pace.was_shed(why, now),
                (None, Some(why)) if why == kind && has_room => {
                    _ = state.paces.insert(flow, Pace::new(now))
                }
                _ => {}
            }
        }
        let Some(pause) = pause.filter(|pause| *pause > SOON && has_room) else { return };
        let until = after(now, pause.min(LONGEST_PAUSE));
        state.pauses.insert(quota, Pause { until, only_target: None });
        let pause = match state.pauses.get(&host).filter(|earlier| earlier.until > now) {
            Some(earlier) if earlier.only_target != Some(subject.target) => {
                Pause { until: until.min(earlier.until), only_target: None }
            }
            _ => Pause { until, only_target: Some(subject.target) },
        };
        state.pauses.insert(host, pause);
    }
}

impl FlowsState {
    fn has_room(&mut self, now: Instant) -> bool {
        if self.next_sweep <= Some(now) {
            self.next_sweep = Some(after(now, SWEEP_EVERY));
            self.paces.retain(|_, pace| now - pace.last_shed < KEPT_FOR);
            self.pauses.retain(|_, pause| pause.until > now);
        }
        self.paces.len() + self.pauses.len() < MAX_FLOWS
    }
}
