//! The share of callers that a perfect stack could have answered, worked out from the scenario.
//!
//! It knows at once which replicas are in trouble, holds every page that has been loaded, and may
//! repeat a tenth of reads.

use std::{collections::HashMap, time::Duration};

use super::{
    callers::Call,
    scenario::{Flow, Route, Trouble, Volume},
    simulation::Run,
};

const REPEATS: f64 = 0.1;

pub(super) fn share(run: Run<'_>, calls: &[Call]) -> f64 {
    let (mut loaded, mut sum, mut count) = (HashMap::new(), 0.0, 0.0);
    for call in calls.iter().filter(|call| call.is_scored) {
        let (chance, took) = at_origin(run, call);
        if call.route == Route::Page && chance > 0.0 {
            loaded.entry(call.id).or_insert(call.due + took);
        }
        let page = loaded.get(&call.id).filter(|_| call.route == Route::Page);
        let (chance, ready) = page.map_or((chance, call.due + took), |ready| (1.0, *ready));
        if ready <= call.due + call.patience {
            sum += chance;
        }
        count += 1.0;
    }
    sum / count
}

/// The chance that some replica answers the call, and how long the quickest of them takes.
fn at_origin(Run { scenario, scale, .. }: Run<'_>, call: &Call) -> (f64, Duration) {
    let moment = call.due.div_duration_f64(scale.length);
    let load =
        |flow: &Flow| if let Volume::Load(load) = flow.volume { load * flow.work } else { 0.0 };
    let offered: f64 = scenario
        .flows
        .iter()
        .filter(|flow| flow.is_scored && flow.during.contains(&moment))
        .map(load)
        .sum();
    let attempts = if call.route == Route::Order { 1.0 } else { 1.0 + REPEATS };
    let (mut capacity, mut luck, mut quickest) = (0.0, 0.0_f64, Duration::MAX);
    for replica in 0..scenario.replicas {
        let mut took = call.work;
        match scenario
            .fault_at(replica, call.route, moment)
            .map(|fault| (fault.trouble, fault.during.end))
        {
            Some((
                Trouble::Dead
                | Trouble::Restarting
                | Trouble::Hangs
                | Trouble::HoldsWorkers
                | Trouble::Stalls,
                _,
            )) => {
                continue;
            }
            Some((Trouble::Fails(_, share), _)) => luck = luck.max((1.0 - share) * attempts),
            Some((Trouble::Sheds(_, load), _)) => capacity += load / offered,
            Some((Trouble::Slower(times), _)) => (luck, took) = (1.0, took.mul_f64(times)),
            Some((Trouble::Queues | Trouble::QueuesForGood, _)) => capacity += 1.0 / offered,
            Some((Trouble::Slow(times) | Trouble::Trickles(times), _)) => {
                (luck, took) = (1.0, scale.patience.mul_f64(times))
            }
            Some((Trouble::Paused, end)) => {
                (luck, took) = (1.0, took + scale.length.mul_f64(end - moment))
            }
            None => luck = 1.0,
        }
        quickest = quickest.min(took);
    }
    (luck.max(capacity).min(1.0), quickest.min(scale.length))
}
