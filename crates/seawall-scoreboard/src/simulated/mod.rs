//! The scenarios that are simulated.
//!
//! Real stacks and balancers run against simulated replicas and callers, on tokio's paused clock.
//! `list.rs` has the scenarios, and `score.rs` what each must reach.

mod best;
mod callers;
mod list;
mod replica;
mod scenario;
mod score;
mod simulation;
mod stacks;
#[cfg(test)]
mod tests;

use std::thread;

use self::{
    scenario::{Protocol, SCALES, Scale, Scenario},
    score::Score,
    simulation::Run,
    stacks::DEFAULTS,
};
use crate::{Options, row::Row};

/// The worst run of each scenario at each scale.
pub(crate) fn rows(options: &Options) -> impl Iterator<Item = Row> {
    let at_each_scale =
        |scenario: Scenario| SCALES.iter().map(move |scale| (scenario.clone(), scale));
    let runs = list::all().into_iter().flat_map(at_each_scale);
    runs.filter(|(scenario, scale)| options.wants(scenario.name, scale.rate))
        .filter_map(|(scenario, scale)| Some(worst(&scenario, scale, options.seeds)?.row()))
}

fn worst<'a>(scenario: &'a Scenario, scale: &'a Scale, seeds: u64) -> Option<Score<'a>> {
    let scores = |protocol| -> Vec<_> {
        (0..seeds)
            .map(|seed| Score::of(Run { scenario, scale, protocol, seed }, DEFAULTS))
            .collect()
    };
    let (http, grpc) = thread::scope(|threads| {
        let grpc = threads.spawn(|| scores(Protocol::Grpc));
        (scores(Protocol::Http), grpc.join().expect("a simulation panicked"))
    });
    let rank = |score: &Score<'_>| (score.shortfall().is_none(), score.margin());
    http.into_iter()
        .chain(grpc)
        .reduce(|one, other| if rank(&other) < rank(&one) { other } else { one })
}
